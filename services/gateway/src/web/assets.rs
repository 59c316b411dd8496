//! The pages' files, served from the binary.

use std::sync::LazyLock;

use axum::{
    Router,
    response::{IntoResponse, Response},
    routing::get,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, StatusCode, header};
use sha2::{Digest, Sha256};

/// Nothing is loaded from elsewhere, no inline script runs, and no other page can frame these.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'";

macro_rules! files {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("assets/", $path))),)*] };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "chat/call.js",
    "chat/composer.js",
    "chat/feed.js",
    "chat/outbox.js",
    "chat/page.js",
    "chat/transcript.js",
    "chat/turn.js",
    "control/lists.js",
    "control/overview.js",
    "control/page.js",
    "control/parts.js",
    "control/session.js",
    "control/timeline.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "icons.js",
    "index.html",
    "links.js",
    "main.js",
    "recents.js",
    "sidebar.js",
    "sign-in.js",
    "styles/base.css",
    "styles/chat.css",
    "styles/control.css",
    "styles/shell.css",
    "styles/timeline.css",
    "styles/turn.css",
    "timing.js",
    "widgets.js",
];

/// Stands for all the files, so that a browser never mixes those of two versions.
static ETAG: LazyLock<String> = LazyLock::new(|| {
    let hash = FILES.iter().fold(Sha256::new(), |hash, (_, text)| hash.chain_update(text));
    format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(&hash.finalize()[..12]))
});

pub(super) fn routes() -> Router {
    FILES.iter().fold(Router::new(), |routes, &(name, text)| {
        let path = if name == "index.html" { "/".to_owned() } else { format!("/assets/{name}") };
        routes.route(&path, get(async move |request: HeaderMap| serve(name, text, &request)))
    })
}

fn serve(name: &str, text: &'static str, request: &HeaderMap) -> Response {
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::ETAG, ETAG.as_str()),
        (header::CACHE_CONTROL, "no-cache"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    if request.get(header::IF_NONE_MATCH).is_some_and(|cached| *cached == *ETAG) {
        return (StatusCode::NOT_MODIFIED, headers).into_response();
    }
    (headers, text).into_response()
}
