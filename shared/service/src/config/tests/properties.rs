//! Properties of reading and patching a config.

use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::json;

use super::*;

/// Any characters but a line's end or a byte-order mark at the edges, among TOML's own.
const TEXT: &str = r#"[a-z0-9\["'{](?s:.|[\n\]"'#=,\\]|true){0,10}[a-z0-9\]"'}]"#;
const LINES: [&str; 6] = ["[gateway]", "[model]", "[mcp.a]", "name = ", "drain_timeout = ", "["];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_file_loads_or_is_refused_by_name(
        lines in prop::collection::vec((select(&LINES), prop::option::of(TEXT)), 1..5),
    ) {
        let lines = lines.into_iter().map(|(start, rest)| start.to_owned() + &rest.unwrap_or_default());
        if let Err(error) = Installation::with(&Vec::from_iter(lines).join("\n")).load(&[]) {
            prop_assert!(error.to_string().contains("resurgo.toml"), "{error}");
        }
    }

    #[test]
    fn a_variable_gives_a_text_key_exactly_its_text(text in TEXT) {
        let config = Installation::with("").load(&[("RESURGO_AGENT__INSTRUCTIONS", &text)])?;
        prop_assert_eq!(config.agent.instructions, text);
    }

    #[test]
    fn a_patch_sets_its_key_to_exactly_its_text_and_no_other_key(text in TEXT, end in "\r?\n") {
        let file = ["[tools]", "config_allow = ['agent.instructions']", "exec = 'deny'"].join(&end);
        let installation = Installation::with(&file);
        installation.load(&[])?.apply_patch(&json!({ "agent.instructions": text }).to_string())?;
        prop_assert!(installation.text().starts_with(&file));
        prop_assert_eq!(installation.load(&[])?.agent.instructions, text);
    }
}
