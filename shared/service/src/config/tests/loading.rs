//! Files, overrides, defaults and mistakes.

use std::{path::Path, time::Duration};

use secrecy::ExposeSecret;

use super::{Installation, assert_says};
use crate::config::{Config, ConfigError, Home, Provider};

fn load(text: &str, variables: &[(&str, &str)]) -> Result<Config, ConfigError> {
    Installation::with(text).load(variables)
}

#[test]
fn no_file_gives_loopback_listeners_and_the_offline_model() {
    let config = load("", &[]).unwrap();
    assert_eq!(config.gateway.listen.to_string(), "127.0.0.1:7410");
    assert_eq!(config.gateway.coordinator_url, ["http://127.0.0.1:7411"]);
    assert_eq!(config.tools.workspace, config.home.dir().join("workspace"));
    assert_eq!(config.model.provider, None);
    assert!(config.database_url().unwrap().is_none());
}

#[test]
fn the_defaults_are_the_times_and_counts_that_the_manual_promises() {
    let Config { coordinator, gateway, model, recovery, .. } = load("", &[]).unwrap();
    for (key, duration, seconds) in [
        ("leader_lease", coordinator.leader_lease, 5),
        ("coordinator_wait", gateway.coordinator_wait, 10),
        ("drain_timeout", gateway.drain_timeout, 5 * 60),
        ("progress_timeout", model.progress_timeout, 120),
        ("retry_for", model.retry_for, 60),
        ("lease", recovery.lease, 10),
        ("reconnect_grace", recovery.reconnect_grace, 2),
        ("wave_timeout", recovery.wave_timeout, 10),
        ("breaker_window", recovery.breaker_window, 5 * 60),
        ("approval_ttl", recovery.approval_ttl, 30 * 60),
        ("task_grace", recovery.task_grace, 5 * 60),
        ("subagent_max_age", recovery.subagent_max_age, 2 * 3600),
        ("schedule_grace", recovery.schedule_grace, 3600),
        ("delivery_ttl", recovery.delivery_ttl, 12 * 3600),
        ("restart_timeout", recovery.restart_timeout, 10 * 60),
    ] {
        assert_eq!(duration, Duration::from_secs(seconds), "{key}");
    }
    assert_eq!((recovery.max_attempts, recovery.breaker_boots, gateway.max_turns), (3, 3, 10_000));
    let others = [gateway.http_listen, coordinator.listen, coordinator.http_listen];
    assert!(others.iter().all(|address| address.ip().is_loopback()));
}

#[test]
fn a_named_file_must_exist() {
    let installation = Installation::with("");
    let file = installation.home.dir().join("other.toml");
    assert_says(Config::load(&installation.home, Some(&file)), &["cannot read", "other.toml"]);
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let text = "\u{feff}[agent]\r\ninstructions = '''\r\none\r\ntwo'''\r\n";
    assert_eq!(load(text, &[]).unwrap().agent.instructions, "one\ntwo");
}

#[test]
fn durations_are_written_as_people_write_them() {
    for (text, millis) in [("500ms", 500), ("1h30m", 5_400_000), ("2 days", 172_800_000), ("0s", 0)]
    {
        let config = load(&format!("gateway.drain_timeout = '{text}'"), &[]).unwrap();
        assert_eq!(config.gateway.drain_timeout, Duration::from_millis(millis));
    }
    for bad in ["5", "'5'", "'-1s'", "'1 month'", "'99999999h'"] {
        assert_says(load(&format!("gateway.drain_timeout = {bad}"), &[]), &["line 1", "\"5m\""]);
    }
}

#[test]
fn an_unknown_key_names_the_file_the_line_and_the_valid_keys() {
    let text = "\u{feff}# ours\r\n[gateway]\r\nnam = 'a'\r\n";
    let expected = ["resurgo.toml, line 3", "unknown key `nam`", "`name`", "`drain_timeout`"];
    assert_says(load(text, &[("RESURGO_GATEWAY__MAX_TURNS", "5")]), &expected);
}

#[test]
fn a_value_of_the_wrong_shape_is_told_how_to_write_it() {
    for (text, remedy) in [
        ("model.provider = ollama", "must be in \"straight quotes\""),
        ("model.provider = 'Ollama'", "unknown value `Ollama`"),
        ("tools.exec = true", "a word in \"quotes\""),
        ("channels.telegram.owners = '12345'", "a list in [brackets]"),
        ("mcp.shop.command = ['python3']", "list, expected a string"),
        ("[model.fallbacks]\nname = 'small'", "[[two brackets]]"),
    ] {
        assert_says(load(text, &[]), &["line 1", remedy]);
    }
}

#[test]
fn an_override_takes_the_type_of_its_key() {
    let variables = [
        ("RESURGO_GATEWAY__NAME", "123"),
        ("RESURGO_GATEWAY__MAX_TURNS", "123"),
        ("RESURGO_GATEWAY__COORDINATOR_URL", "['http://a:1', 'http://b:1']"),
        ("RESURGO_GATEWAY__LISTEN", ""),
        ("RESURGO_TOOLS__CODE_MODE", "false"),
        ("RESURGO_TOOLS__GUEST", "read_file, list_dir"),
        ("RESURGO_AGENT__INSTRUCTIONS", "[true]"),
        ("RESURGO_MODEL__FALLBACKS", "[{ name = 'small', context_tokens = 8000 }]"),
        ("RESURGO_MCP__SHOP__COMMAND", "shop"),
        ("RESURGO_MCP__SHOP__ENV__Region", "7"),
        ("RESURGO_CHANNELS__TELEGRAM__OWNERS", "12345"),
        ("RESURGO_ADMIN_TOKEN", "not a key"),
    ];
    let config = load("[gateway]\nname = 'file'\ndrain_timeout = '1s'", &variables).unwrap();
    assert_eq!((config.gateway.name_at(1).as_str(), config.gateway.max_turns), ("123", 123));
    assert_eq!(config.gateway.drain_timeout, Duration::from_secs(1));
    assert_eq!(config.gateway.coordinator_url, ["http://a:1", "http://b:1"]);
    assert!(!config.tools.code_mode);
    assert_eq!(config.tools.guest, ["read_file", "list_dir"]);
    assert_eq!(config.agent.instructions, "[true]");
    assert_eq!(config.model.fallbacks[0].provider, Some(Provider::OpenAi));
    assert_eq!(config.mcp["shop"].env["Region"].expose_secret(), "7");
    assert_eq!(config.channels.telegram.unwrap().owners, ["12345"]);
}

#[test]
fn a_bad_override_is_named_with_what_is_wrong() {
    for (name, value, problem) in [
        ("RESURGO_GATEWAY__NAM", "a", "unknown key `nam`"),
        ("RESURGO_GATEWAYS__NAME", "a", "unknown key `gateways`"),
        ("RESURGO_GATEWAY__MAX_TURNS", "many", "\"many\""),
        ("RESURGO_GATEWAY__MAX_TURNS", "0", "at least 1"),
        ("RESURGO_TOOLS__EXEC", "yes", "`allow`"),
        ("RESURGO_MODEL__FALLBACKS", "[{ nam = 'small' }]", "unknown key `nam`"),
        ("RESURGO_CHANNELS__TELEGRAM__OWNERS", "*", "list each owner"),
    ] {
        assert_says(load("log.format = 'json'", &[(name, value)]), &[name, problem]);
    }
}

#[test]
fn a_config_that_cannot_work_is_refused_at_its_line() {
    for (text, expected) in [
        ("\n[model]\nprovider = 'gemini'", "line 2: model.name is missing"),
        ("[mcp.shop]\nargs = []", "line 1: mcp.shop needs either a command or a url"),
        ("[hooks.before_agent_reply]", "hooks.before_agent_reply.command is missing"),
        ("[tls]\nclient_auth = true", "line 2: tls.client_auth needs"),
        ("[recovery]\nlease = '0s'", "line 2: recovery.lease must be"),
        ("[agent]\ntimezone = 'Mars/Base'", "line 2: \"Mars/Base\" is no IANA time zone"),
        ("[gateway]\nlisten = 7410", "line 2: expected an address and a port"),
        ("[gateway]\ncoordinator_url = 'a:1'", "line 2: expected a URL"),
        ("[gateway]\nname = ", "line 2"),
    ] {
        assert_says(load(text, &[]), &[expected]);
    }
}

#[test]
fn the_agent_can_never_be_allowed_to_change_what_guards_it() {
    let keys = ["model.base_url", "model.api_key_env", "model", "tools.exec", "tools.workspace"];
    for key in keys.into_iter().chain(["gateway.update_command", "channels.telegram.owners", "*"]) {
        assert_says(load(&format!("tools.config_allow = ['{key}']"), &[]), &["cannot list", key]);
    }
}

#[test]
fn a_guest_tool_must_be_built_in_or_belong_to_a_server() {
    let guest = |tool| load(&format!("mcp.wiki.command = 'w'\ntools.guest = ['{tool}']"), &[]);
    assert!(guest("read_file").is_ok() && guest("wiki__search").is_ok());
    for tool in ["readfile", "search", "shop__search", "*"] {
        assert_says(guest(tool), &["tools.guest", tool, "read_file"]);
    }
}

#[test]
fn secrets_stay_out_of_errors_and_debug_output_and_are_redacted() {
    for text in ["coordinator.database_url = 'canary", "model.api_key_env = 'sk-canary'"] {
        assert!(!assert_says(load(text, &[]), &["line 1"]).contains("canary"));
    }
    let text = "coordinator.database_url = 'postgres://me:canary-one@db/x'\n\
                mcp.shop.command = 'shop'\n\
                mcp.shop.env = { api_key = 'canary-two', HOME = '/srv/shop' }";
    let installation = Installation::with(text);
    let config = installation.load(&[]).unwrap();
    assert!(!format!("{config:?}").contains("canary"));

    let redacted = config.redactor().redact("canary-one canary-two /srv/shop".into());
    assert_eq!(redacted, "[redacted] [redacted] /srv/shop");
}

#[test]
fn short_passwords_are_redacted_and_short_settings_are_not() {
    let text = "coordinator.database_url = 'postgres://me:tiger@db/x'\n\
                mcp.shop.command = 'shop'\n\
                mcp.shop.env = { SHOP_TOKEN = 'ab12', MAX_TOKENS = '4096', SORT_KEY = 'name' }";
    let redactor = Installation::with(text).load(&[]).unwrap().redactor();
    assert_eq!(redactor.redact("tiger ab12 4096 name".into()), "[redacted] [redacted] 4096 name");
}

#[test]
fn only_the_gateways_check_needs_the_named_secrets() {
    let config = load("model = { name = 'm', api_key_env = 'NO_SUCH_KEY' }", &[]).unwrap();
    assert_says(config.check_secrets(), &["the model \"m\"", "NO_SUCH_KEY is not set"]);

    let local = load("model = { name = 'm', base_url = 'http://127.0.0.1:1' }", &[]).unwrap();
    assert_eq!(local.model.key_variable(), None);
}

#[test]
fn a_coordinator_on_all_addresses_gives_out_one_that_can_be_dialled() {
    let config = load("coordinator.listen = '0.0.0.0:9'", &[]).unwrap();
    assert_eq!(config.gateway.coordinator_url, ["http://127.0.0.1:9"]);
    let url = config.advertise_url(config.coordinator.listen);
    assert!(url.ends_with(":9") && !url.contains("0.0.0.0:") && !url.contains("//127."), "{url}");
}

#[test]
fn the_default_read_paths_leave_out_a_home_under_etc() {
    let home = Home::new(Some("/etc/resurgo".into()));
    let paths = Config::from_toml(&home, "").unwrap().tools.read_paths;
    assert!(!paths.iter().any(|path| home.dir().starts_with(path)));
    assert!(paths.iter().any(|path| path == Path::new("/etc/passwd")));
}
