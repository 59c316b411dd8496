//! The gRPC interceptors that show a token and that demand one.

use secrecy::{ExposeSecret, SecretString};
use tonic::{Request, Status, metadata::AsciiMetadataValue, service::Interceptor};

use super::{TokenError, TokenRole, Tokens, token};
use crate::{config::Home, status};

/// Lets only some roles through, and puts the caller's [`TokenRole`] in the request's extensions.
#[derive(Clone, Debug)]
pub struct Require {
    tokens: Tokens,
    roles: &'static [TokenRole],
}

impl Require {
    pub fn new(tokens: Tokens, roles: &'static [TokenRole]) -> Self {
        Self { tokens, roles }
    }
}

impl Interceptor for Require {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let role = self.tokens.authorize(request.metadata().as_ref(), self.roles);
        request.extensions_mut().insert(role.map_err(status::to_status)?);
        Ok(request)
    }
}

/// Adds a token to each call of a client.
#[derive(Clone, Debug)]
pub struct Bearer(AsciiMetadataValue);

impl Bearer {
    pub fn load(home: &Home, role: TokenRole) -> Result<Self, TokenError> {
        Self::new(&token(home, role)?).ok_or(TokenError::Malformed(role))
    }

    /// `None` if the token cannot stand in a header.
    pub fn new(token: &SecretString) -> Option<Self> {
        let mut value: AsciiMetadataValue =
            format!("Bearer {}", token.expose_secret()).parse().ok()?;
        value.set_sensitive(true);
        Some(Self(value))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}
