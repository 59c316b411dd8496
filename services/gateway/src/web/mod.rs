//! The gateway's HTTP edges: the pages, the JSON API behind them, and the OpenAI-compatible API.
//!
//! Every call shows a bearer token. There is no cookie and no CORS header, so a browser has no
//! credential that another site could make it send.

mod admin;
mod assets;
mod chat;
mod extract;
mod markdown;
mod method;
mod openai;
mod problem;

use axum::{Router, routing::any};
use http::{Method, Uri};
use resurgo_core::refusal::Refused;
use resurgo_service::auth::Tokens;

use self::problem::Problem;
use crate::api::Chat;

#[derive(Clone)]
struct Web {
    chat: Chat,
    tokens: Tokens,
}

pub(crate) fn router(chat: Chat, tokens: Tokens) -> Router {
    Router::new()
        .merge(openai::routes())
        .merge(chat::routes())
        .merge(admin::routes())
        .route("/v1/{*unknown}", any(unknown))
        .route("/api/{*unknown}", any(unknown))
        .method_not_allowed_fallback(unknown)
        .with_state(Web { chat, tokens })
        .merge(assets::routes())
}

async fn unknown(method: Method, uri: Uri) -> Problem {
    let path = uri.path();
    Refused::not_found(format!("{method} {path:.200} is not served; check the method and the path"))
        .into()
}
