//! A real Prometheus, with the scrape config, the alerts and the dashboard of `deploy/`.

use std::{collections::BTreeSet, fs};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use reqwest::Method;
use resurgo_test_support::{
    cluster::{Cluster, free_address},
    model::{Answer, FakeModel},
    platforms::{Chat, FakePlatform, Said, Webhook},
    program::{Daemon, get, in_repository, read_from_repository, run},
    wait::eventually,
};
use serde_json::{Value, json};
use tokio::process::Command;

use super::read_then_hold;

const ALERTS: &str = "deploy/observability/alerts.yaml";
const MANUAL: &str = "docs/observability.md";
const TURNS: usize = 50;

struct Prometheus {
    url: String,
    _server: Daemon,
}

impl Prometheus {
    fn start(cluster: &Cluster) -> Result<Self> {
        let config = read_from_repository("deploy/observability/prometheus.yaml")?
            .replace("15s", "500ms")
            .replace("alerts.yaml", &in_repository(ALERTS).display().to_string())
            .replace("coordinator:7413", &cluster.coordinator.http.to_string())
            .replace("gateway:7412", &cluster.gateway.http.to_string());
        fs::write(cluster.scratch().join("prometheus.yml"), config)?;
        let address = free_address();
        let mut command = Command::new("prometheus");
        command.arg(format!("--web.listen-address={address}")).current_dir(cluster.scratch());
        Ok(Self { url: format!("http://{address}"), _server: Daemon::spawn(&mut command)? })
    }

    async fn api(&self, path: &str, query: &[(&str, &str)]) -> Result<Value> {
        let body = get(&format!("{}/api/v1/{path}", self.url), query).await?;
        Ok(serde_json::from_str::<Value>(&body)?["data"].take())
    }

    async fn wait_for_result(&self, query: &str) -> Result<()> {
        eventually(query, async || {
            let data = self.api("query", &[("query", query)]).await?;
            ensure!(!items(&data["result"]).is_empty(), "the result is empty");
            Ok(())
        })
        .await
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn metrics_named_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("resurgo_") || word.starts_with("openclaw_")).collect()
}

fn dashboard_queries() -> Result<Vec<String>> {
    let text = read_from_repository("deploy/observability/grafana/dashboard.json")?;
    let dashboard: Value = serde_json::from_str(&text.replace("$__rate_interval", "5m"))?;
    let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    targets.map(|target| Ok(target["expr"].as_str().context("no query")?.to_owned())).collect()
}

/// Kills each service under turns in flight, and sees them complete.
async fn storm(cluster: &Cluster, model: &FakeModel, prometheus: &Prometheus) -> Result<()> {
    let client = cluster.client();
    let names = Vec::from_iter((0..TURNS).map(|number| format!("turn-{number}")));
    try_join_all(names.iter().map(|name| client.send(name, name, "key"))).await?;
    model.wait_for("every second call", |ledger| ledger.requests.len() == 2 * TURNS).await?;
    prometheus.wait_for_result(&format!("resurgo_turns{{status='running'}} == {TURNS}")).await?;

    cluster.coordinator.kill().await?;
    prometheus.wait_for_result("ALERTS{alertname='ResurgoNoLeader'}").await?;
    prometheus.wait_for_result("ALERTS{alertname='ResurgoGatewayUnlinked'}").await?;
    cluster.gateway.kill().await?;
    cluster.coordinator.start().await?;
    prometheus.wait_for_result("ALERTS{alertname='ResurgoRecoveryStuck'}").await?;
    // `increase` misses the first event unless its series was already there.
    prometheus.wait_for_result("resurgo_turns_settled_total{status='needs_resend'} == 0").await?;

    cluster.gateway.start().await?;
    model.release();
    try_join_all(names.iter().map(|name| client.ask(name, name, "key"))).await?;
    let labels = "active_work_kind='main', state='tool_result', action='resume'";
    for counter in [
        format!("openclaw_session_recovery_total{{{labels}, status='completed'}}"),
        format!("openclaw_session_recovery_age_seconds_count{{{labels}, status='started'}}"),
        "resurgo_turns_settled_total{status='completed'}".to_owned(),
    ] {
        prometheus.wait_for_result(&format!("{counter} == {TURNS}")).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Prometheus"]
async fn prometheus_follows_a_storm_and_every_query_finds_its_metrics() -> Result<()> {
    let (model, webhook) = (FakeModel::start(read_then_hold).await?, Webhook::start(false).await);
    let cluster = Cluster::new(format!("{}{}", model.config(), webhook.config()))?;
    webhook.env().into_iter().for_each(|(name, value)| cluster.set_env(name, value));
    fs::write(cluster.workspace().join("notes.txt"), "hello")?;
    let prometheus = Prometheus::start(&cluster)?;
    cluster.boot().await?;

    storm(&cluster, &model, &prometheus).await?;
    webhook.attach(&cluster.gateway.http_url());
    webhook.stage().say(Said::new(Chat::Direct(1), "hello"));
    webhook.stage().until("the reply", |ledger| ledger.visible.len() == 1).await;
    prometheus.wait_for_result("resurgo_channel_sends_total{outcome='delivered'} == 1").await?;
    prometheus.wait_for_result("resurgo_channel_up == 1").await?;
    // On a busy machine, commits may really be slow.
    prometheus.wait_for_result("absent(ALERTS{alertname!='ResurgoSlowCommits'})").await?;

    let queries = dashboard_queries()?;
    assert!(!queries.is_empty());
    for query in queries {
        prometheus.wait_for_result(&query).await?;
    }
    let rules = prometheus.api("rules", &[]).await?;
    let rules = items(&rules["groups"][0]["rules"]);
    assert!(!rules.is_empty() && rules.iter().all(|rule| rule["health"] == "ok"), "{rules:#?}");
    for metric in metrics_named_in(&read_from_repository(ALERTS)?) {
        prometheus.wait_for_result(metric).await?;
    }

    let exported = cluster.coordinator.metrics().await? + &cluster.gateway.metrics().await?;
    let families = exported.lines().filter_map(|it| it.strip_prefix("# TYPE ")?.split(' ').next());
    let own = families.filter(|name| !name.starts_with("resurgo_process_"));
    let manual = read_from_repository(MANUAL)?;
    let mut documented = metrics_named_in(&manual);
    documented.remove("resurgo_process_");
    assert_eq!(own.collect::<BTreeSet<_>>(), documented);
    Ok(())
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_config_and_the_alerts_pass_their_tests() -> Result<()> {
    for arguments in [["check", "config", "prometheus.yaml"], ["test", "rules", "alerts.test.yaml"]]
    {
        let folder = in_repository("deploy/observability");
        run(Command::new("promtool").args(arguments).current_dir(folder)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn no_label_holds_what_a_client_or_a_model_can_choose() -> Result<()> {
    const CHOSEN: &str = "freely-chosen";
    let model = FakeModel::start(|request| match request.results()[..] {
        [] => Answer::call(CHOSEN, json!({})),
        _ => Answer::error(400, CHOSEN).held(),
    })
    .await?;
    let cluster = Cluster::start(model.config()).await?;
    let client = cluster.client();
    client.send(CHOSEN, CHOSEN, CHOSEN).await?;
    model.wait_for_count(CHOSEN, 2).await?;
    cluster.gateway.restart().await?;
    model.release();
    let turn = client.ask(CHOSEN, CHOSEN, CHOSEN).await?.turn_id;
    cluster.gateway.request(Method::POST, &format!("/webhooks/{CHOSEN}")).send().await?;

    let exported = cluster.coordinator.metrics().await? + &cluster.gateway.metrics().await?;
    assert!(exported.contains("openclaw_session_recovery_age_seconds_count{"));
    assert!(!exported.contains(CHOSEN) && !exported.contains(&turn), "{exported}");
    Ok(())
}

#[test]
fn every_alert_has_a_test_and_a_runbook_entry() -> Result<()> {
    let (alerts, manual) = (read_from_repository(ALERTS)?, read_from_repository(MANUAL)?);
    let tests = read_from_repository("deploy/observability/alerts.test.yaml")?;
    let after = |text: &str, prefix| -> BTreeSet<String> {
        text.lines().filter_map(|it| Some(it.trim().strip_prefix(prefix)?.to_owned())).collect()
    };
    let names = after(&alerts, "- alert: Resurgo");
    assert!(!names.is_empty());
    assert_eq!(after(&tests, "- alertname: Resurgo"), names);
    assert_eq!(after(&manual, "### Resurgo"), names);
    Ok(())
}
