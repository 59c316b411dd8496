//! Changes that the agent asks for, and their trial.

use std::fs;

use super::{Installation, assert_says};
use crate::config::Config;

const FILE: &str = "\
# Ours.
[model]
# The cheap one.
name = \"small\"   # for now
base_url = \"http://127.0.0.1:1\"

[tools]
config_allow = [\"model.name\", \"model.context_tokens\", \"gateway.drain_timeout\"]
";
const PATCH: &str = r#"{"model.name": "large"}"#;

#[test]
fn a_patch_changes_only_its_value_and_keeps_comments_and_line_ends() {
    for text in [FILE.to_owned(), FILE.replace('\n', "\r\n")] {
        let installation = Installation::with(&text);
        let config = installation.load(&[]).unwrap();
        config.check_patch(PATCH).unwrap();
        assert_eq!(installation.text(), text);

        config.apply_patch(PATCH).unwrap();
        assert_eq!(installation.text(), text.replace("small", "large"));
        assert_eq!(config.reload().unwrap().model.name, "large");
    }
}

#[test]
fn a_patch_can_add_and_remove_keys_and_its_text_stays_text() {
    let installation = Installation::with(FILE);
    let config = installation.load(&[]).unwrap();
    let name = "x\"\n[tools]\nexec = \"allow";
    let patch = serde_json::json!({
        "model": { "name": name, "context_tokens": 9000 },
        "gateway.drain_timeout": "1s",
    });
    config.apply_patch(&patch.to_string()).unwrap();
    let patched = config.reload().unwrap();
    assert_eq!((patched.model.name.as_str(), patched.model.context_tokens), (name, 9000));
    assert_eq!(patched.gateway.drain_timeout.as_secs(), 1);

    config.apply_patch(r#"{"model.context_tokens": null}"#).unwrap();
    assert_eq!(config.reload().unwrap().model.context_tokens, 128_000);
}

#[test]
fn a_refused_patch_says_why_and_writes_nothing() {
    let installation = Installation::with(FILE);
    let config = installation.load(&[("RESURGO_GATEWAY__DRAIN_TIMEOUT", "1s")]).unwrap();
    for (patch, why) in [
        (r#"{"model.name": "large", "tools.exec": "allow"}"#, "\"tools.exec\" is not in"),
        (r#"{"model": {"base_url": "http://127.0.0.1:2"}}"#, "\"model.base_url\" is not in"),
        (r#"{"model.name": ""}"#, "model.name is missing"),
        (r#"{"model.name": [1]}"#, "takes text or a whole number"),
        (r#"{"model.context_tokens": "lots"}"#, "expected u32"),
        (r#"{"gateway.drain_timeout": "2s"}"#, "RESURGO_GATEWAY__DRAIN_TIMEOUT overrides"),
        ("model.name = 'large'", "must be a JSON object"),
        (
            &format!(r#"{{"a{}": 1}}"#, "b".repeat(5000)),
            &format!("a{}\" is not in", "b".repeat(99)),
        ),
    ] {
        assert_says(config.apply_patch(patch), &["patch is refused", why]);
    }
    assert_eq!(installation.text(), FILE);
    assert_eq!(fs::read_dir(installation.home.dir()).unwrap().count(), 1);
}

#[test]
fn a_failed_boot_restores_the_last_config_that_booted_and_keeps_the_reason() {
    let installation = Installation::with(FILE);
    let old = installation.load(&[]).unwrap();
    old.apply_patch(PATCH).unwrap();
    old.apply_patch(r#"{"model.name": "huge"}"#).unwrap();
    old.confirm().unwrap();

    assert!(old.reload().unwrap().roll_back("no such model").unwrap());
    assert_eq!(installation.text(), FILE);

    let restored = old.reload().unwrap();
    assert_eq!(restored.rollback_reason().as_deref(), Some("no such model"));
    restored.confirm().unwrap();
    assert_eq!(restored.rollback_reason(), None);
}

#[test]
fn a_config_that_no_longer_loads_is_rolled_back_only_while_on_trial() {
    let installation = Installation::with(FILE);
    let (home, file) = (&installation.home, installation.home.config_file());
    installation.load(&[]).unwrap().apply_patch(PATCH).unwrap();
    fs::write(&file, "model = { name = 'large', api_key_env = 'NO_SUCH_KEY' }").unwrap();

    let booted = Config::load_for_boot(home, None).unwrap();
    assert_eq!(booted.model.name, "small");
    assert!(booted.rollback_reason().unwrap().contains("NO_SUCH_KEY"));

    fs::write(&file, "nonsense = 1").unwrap();
    assert_says(Config::load_for_boot(home, None), &["unknown key `nonsense`"]);
}

#[test]
fn a_confirmed_patch_is_never_rolled_back() {
    let installation = Installation::with(FILE);
    installation.load(&[]).unwrap().apply_patch(PATCH).unwrap();
    let booted = installation.load(&[]).unwrap();
    booted.confirm().unwrap();
    assert!(!booted.roll_back("the port is in use").unwrap());
    assert!(installation.text().contains("large"));
}
