//! `resurgo token`: a role's bearer token, made on first use.

use resurgo_service::{
    auth::{self, TokenRole},
    config::Home,
    secrets::ExposeSecret,
};
use serde_json::json;

use crate::output::{Format, print_json, say};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// admin (everything), chat (its own sessions) or peer (a gateway's link)
    #[arg(long, default_value_t = TokenRole::Admin)]
    role: TokenRole,
}

pub(crate) fn run(args: &Args, home: &Home, format: Format) -> anyhow::Result<()> {
    let token = auth::token(home, args.role)?;
    if format.json {
        print_json(&json!({ "role": args.role.name(), "token": token.expose_secret() }))
    } else {
        say!("{}", token.expose_secret())
    }
}
