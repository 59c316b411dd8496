//! The pages' files, served from the binary.

use std::sync::LazyLock;

use axum::{
    Router,
    extract::Path,
    response::{IntoResponse, Response},
    routing::get,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::header;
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

/// A hash of all the files. It is part of their URLs, so a browser needs to fetch each only once.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let hash = FILES.iter().fold(Sha256::new(), |hash, (_, text)| hash.chain_update(text));
    BASE64_URL_SAFE_NO_PAD.encode(&hash.finalize()[..9])
});

/// It names every module, so that they load together instead of one import after another.
static INDEX: LazyLock<String> = LazyLock::new(|| {
    let modules = FILES.iter().filter(|(name, _)| name.ends_with(".js"));
    let preloads =
        modules.map(|(name, _)| format!(r#"<link rel="modulepreload" href="assets/{name}">"#));
    include_str!("assets/index.html")
        .replace("</head>", &(String::from_iter(preloads) + "</head>"))
        .replace("assets/", &format!("assets/{}/", *VERSION))
});

pub(super) fn routes() -> Router {
    let index = Router::new().route("/", get(async || serve("index.html", &INDEX, false)));
    FILES.iter().fold(index, |routes, &(name, text)| {
        // During an upgrade a page may ask one gateway for the files of another.
        let file = async move |Path(version): Path<String>| serve(name, text, version == *VERSION);
        routes.route(&format!("/assets/{{version}}/{name}"), get(file))
    })
}

fn serve(name: &str, text: &'static str, immutable: bool) -> Response {
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CACHE_CONTROL, if immutable { "max-age=31536000, immutable" } else { "no-cache" }),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    (headers, text).into_response()
}
