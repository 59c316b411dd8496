//! Bearer tokens: where they come from, which role each gives, and the checks on both ends.

mod interceptors;
mod tokens;

pub use self::{
    interceptors::{Bearer, Require},
    tokens::{TokenError, TokenRole, Tokens, token},
};
