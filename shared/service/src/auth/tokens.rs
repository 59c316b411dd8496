//! The three tokens of an installation.

use std::{
    env, fmt,
    fs::File,
    io,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::{HeaderMap, header::AUTHORIZATION};
use resurgo_core::refusal::Refused;
use resurgo_proto::ErrorReason;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use crate::{
    config::{Home, home::stage},
    secrets::{self, SecretError, Variables},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenRole {
    Admin,
    Chat,
    /// A gateway, towards the coordinator.
    Peer,
}

impl TokenRole {
    pub const ALL: [Self; 3] = [Self::Admin, Self::Chat, Self::Peer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Chat => "chat",
            Self::Peer => "peer",
        }
    }

    pub fn variable(self) -> String {
        format!("RESURGO_{}_TOKEN", self.name().to_uppercase())
    }
}

impl fmt::Display for TokenRole {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for TokenRole {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = |role: &Self| role.name().eq_ignore_ascii_case(text);
        Self::ALL.into_iter().find(named).ok_or("the roles are admin, chat and peer")
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error("cannot store a token in {}: {cause}; set {} instead", dir.display(), role.variable())]
    Store { role: TokenRole, dir: PathBuf, cause: io::Error },
    #[error("the {0} token must be printable ASCII without spaces")]
    Malformed(TokenRole),
    #[error("the {0} and {1} tokens are the same; give each role its own")]
    Shared(TokenRole, TokenRole),
}

/// One role's token: from the environment, or from the home folder, where it is made on first use.
pub fn token(home: &Home, role: TokenRole) -> Result<SecretString, TokenError> {
    find(home, role, &|name| env::var(name).ok())
}

fn find(home: &Home, role: TokenRole, vars: Variables) -> Result<SecretString, TokenError> {
    let token = match secrets::lookup(&role.variable(), vars)? {
        Some(token) => token,
        None => {
            let (dir, file) = (home.tokens(), home.tokens().join(role.name()));
            if !file.exists() {
                make(&dir, &file).map_err(|cause| TokenError::Store { role, dir, cause })?;
            }
            secrets::from_file(&file)?
        }
    };
    let printable = token.expose_secret().bytes().all(|byte| byte.is_ascii_graphic());
    if printable { Ok(token) } else { Err(TokenError::Malformed(role)) }
}

/// Of processes that start together one wins, and none can read half a token.
fn make(dir: &Path, file: &Path) -> io::Result<()> {
    let token = format!("rsg_{}\n", URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()));
    match stage(dir, &token)?.persist_noclobber(file) {
        Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error),
        _ => File::open(dir)?.sync_all(),
    }
}

/// The tokens that a server accepts. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Tokens(Arc<[(TokenRole, SecretString)]>);

impl Tokens {
    /// On a read-only file system, a role that the environment gives no token stays closed.
    pub fn load(home: &Home) -> Result<Self, TokenError> {
        Self::load_from(home, &|name| env::var(name).ok())
    }

    fn load_from(home: &Home, vars: Variables) -> Result<Self, TokenError> {
        let (mut tokens, mut unstored) = (Vec::new(), None);
        for role in TokenRole::ALL {
            match find(home, role, vars) {
                Ok(token) => tokens.push((role, token)),
                Err(error @ TokenError::Store { .. }) => unstored = unstored.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        match unstored {
            Some(error) if tokens.is_empty() => Err(error),
            _ => Self::new(tokens),
        }
    }

    pub fn new(
        tokens: impl IntoIterator<Item = (TokenRole, SecretString)>,
    ) -> Result<Self, TokenError> {
        let tokens = Self(tokens.into_iter().collect());
        for (role, token) in tokens.0.iter() {
            if let Some(other) = tokens.role(token.expose_secret()).filter(|other| other != role) {
                return Err(TokenError::Shared(*role, other));
            }
        }
        Ok(tokens)
    }

    /// The role that `bearer` gives. The time taken does not depend on how much of a token matches.
    pub fn role(&self, bearer: &str) -> Option<TokenRole> {
        self.0.iter().fold(None, |found, (role, token)| {
            let matches = token.expose_secret().as_bytes().ct_eq(bearer.as_bytes());
            if matches.into() { Some(*role) } else { found }
        })
    }

    /// The role of an HTTP request, if it is among those `allowed`.
    pub fn authorize(
        &self,
        headers: &HeaderMap,
        allowed: &[TokenRole],
    ) -> Result<TokenRole, Refused> {
        let bearer = headers.get(AUTHORIZATION).and_then(|value| {
            let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
        });
        let Some(role) = bearer.and_then(|bearer| self.role(bearer)) else {
            let message = "the token is missing or wrong; send \"authorization: Bearer TOKEN\", \
                           with the token that `resurgo token` prints";
            return Err(Refused::new(ErrorReason::Unauthenticated, message));
        };
        if !allowed.contains(&role) {
            let needed = allowed.iter().map(|role| role.name()).collect::<Vec<_>>().join(" or ");
            let message = format!("this call needs the {needed} token, not the {role} token");
            return Err(Refused::forbidden(message));
        }
        Ok(role)
    }

    pub(crate) fn secrets(&self) -> Vec<SecretString> {
        self.0.iter().map(|(_, token)| token.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt, sync::Barrier, thread};

    use super::{TokenRole::*, *};

    fn given(name: &str) -> Option<String> {
        (name == "RESURGO_ADMIN_TOKEN").then(|| "from-env\r\n".into())
    }

    #[test]
    fn processes_that_start_together_agree_on_one_private_token() {
        let dir = tempfile::tempdir().unwrap();
        let home = Home::new(Some(dir.path().join("home")));
        let start = Barrier::new(8);
        let racer = || {
            start.wait();
            find(&home, Peer, &|_| None).unwrap().expose_secret().to_owned()
        };
        let seen = thread::scope(|scope| {
            [(); 8].map(|()| scope.spawn(racer)).map(|racer| racer.join().unwrap())
        });
        assert!(seen.iter().all(|token| *token == seen[0]));

        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(home.dir()), mode(&home.tokens().join("peer"))), (0o700, 0o600));
        assert_eq!(fs::read_dir(home.tokens()).unwrap().count(), 1);
    }

    #[test]
    fn a_token_from_the_environment_needs_no_writable_home() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let home = Home::new(Some(file.path().join("unwritable")));
        assert_eq!(Tokens::load_from(&home, &given).unwrap().role("from-env"), Some(Admin));

        let error = Tokens::load_from(&home, &|_| None).unwrap_err().to_string();
        assert!(error.contains("set RESURGO_ADMIN_TOKEN instead"), "{error}");
    }

    #[test]
    fn two_roles_cannot_share_a_token() {
        let error = Tokens::new([(Admin, "same".into()), (Chat, "same".into())]).unwrap_err();
        assert!(matches!(error, TokenError::Shared(Admin, Chat)));
    }

    #[test]
    fn only_the_whole_token_of_an_allowed_role_is_let_in() {
        let tokens = Tokens::new([(Admin, "alpha".into()), (Chat, "gamma".into())]).unwrap();
        let ask = |header: &str| {
            let headers = HeaderMap::from_iter([(AUTHORIZATION, header.parse().unwrap())]);
            tokens.authorize(&headers, &[Admin]).map_err(|refused| refused.reason)
        };
        assert_eq!(ask("Bearer alpha"), Ok(Admin));
        assert_eq!(ask("bearer  alpha"), Ok(Admin));
        assert_eq!(ask("Bearer gamma"), Err(ErrorReason::Forbidden));
        for wrong in ["Bearer alph", "Bearer alphaa", "Bearer ", "Basic alpha", "alpha", ""] {
            assert_eq!(ask(wrong), Err(ErrorReason::Unauthenticated), "{wrong:?}");
        }
    }
}
