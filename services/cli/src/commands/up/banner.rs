//! What `up` prints once the pair is ready.

use std::io::{self, IsTerminal};

use resurgo_service::{
    auth::{self, TokenRole},
    config::Config,
    secrets::ExposeSecret,
};

use crate::{commands::Files, output::say};

pub(super) fn print(config: &Config, files: &Files) {
    let (gateway, coordinator) = (&config.gateway, &config.coordinator);
    let web = config.local_url(gateway.http_listen);
    // Anything but a terminal may be a log, which must hold no token.
    let sign_in = match auth::token(&config.home, TokenRole::Admin) {
        Ok(token) if io::stdout().is_terminal() => {
            format!("{web}/#token={}", percent_encode(token.expose_secret()))
        }
        _ => format!("{web}/  (sign in with the token that `resurgo token` prints)"),
    };
    let model = match config.model.provider {
        Some(_) => config.model.name.clone(),
        None => format!("built-in, offline; set [model] in {}", config.file().display()),
    };
    let flags: String = [("--home", &files.home), ("--config", &files.config)]
        .iter()
        .filter_map(|(flag, path)| Some(format!(" {flag} {:?}", path.as_ref()?)))
        .collect();

    // Nobody reading is no reason to stop serving.
    let _ = say!(
        "Resurgo is up.

  Web chat     {sign_in}
  OpenAI API   {web}/v1
  gRPC         {} (gateway), {} (coordinator)
  Metrics      {web}/metrics, {}/metrics
  Model        {model}
  Home         {}

Try, in another terminal:

  resurgo{flags} chat
  resurgo{flags} status
",
        gateway.listen,
        coordinator.listen,
        config.local_url(coordinator.http_listen),
        config.home.dir().display(),
    );
}

/// A token from the environment may hold characters that mean something in a URL.
fn percent_encode(token: &str) -> String {
    let encode = |byte: u8| match byte {
        b'-' | b'.' | b'_' | b'~' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    token.bytes().map(encode).collect()
}
