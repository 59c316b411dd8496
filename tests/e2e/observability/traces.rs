//! What an OTLP receiver and a reader of the logs see of a turn.

use std::{collections::BTreeSet, fs};

use anyhow::{Context, Result};
use axum::{body::Bytes, routing::post};
use futures::future::try_join_all;
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value},
    trace::v1::Span,
};
use prost::Message;
use resurgo_proto::TurnStatus;
use resurgo_test_support::{
    cluster::{ADMIN_TOKEN, Cluster, request},
    model::{Answer, FakeModel},
    wait::in_time,
};
use serde_json::Value;
use tokio::{net::TcpListener, sync::watch};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, service::Routes};

use super::read_then_hold;

const TRACE: u128 = 0x4bf9_2f35_77b3_4da6_a3ce_929d_0e0e_4736;
const CALLERS_SPAN: u64 = 0x00f0_67aa_0ba9_02b7;
const SECRET: &str = "the-content-of-a-conversation";

/// Each span, after the name of its service.
type Spans = Vec<(String, Span)>;

/// Takes OTLP over both gRPC and HTTP.
#[derive(Clone, Default)]
struct Receiver(watch::Sender<Spans>);

impl Receiver {
    fn serve(&self, listener: TcpListener) -> AbortOnDropHandle<std::io::Result<()>> {
        let receiver = self.clone();
        let over_http = post(async move |body: Bytes| {
            receiver.take(ExportTraceServiceRequest::decode(body).expect("valid OTLP"));
        });
        let grpc = Routes::new(TraceServiceServer::new(self.clone()));
        let routes = grpc.into_axum_router().route("/v1/traces", over_http);
        AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future()))
    }

    fn take(&self, export: ExportTraceServiceRequest) {
        for batch in export.resource_spans {
            let resource = batch.resource.unwrap_or_default();
            let service = attribute(&resource.attributes, "service.name").unwrap_or_default();
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.send_modify(|all| all.extend(spans.map(|span| (service.clone(), span))));
        }
    }

    /// The first span of this name.
    async fn span(&self, name: &str) -> Result<Span> {
        let find = |spans: &Spans| spans.iter().find(|(_, span)| span.name == name).cloned();
        let mut changes = self.0.subscribe();
        let spans = in_time(name, changes.wait_for(|spans| find(spans).is_some())).await??;
        Ok(find(&spans).context("it is there")?.1)
    }
}

#[tonic::async_trait]
impl TraceService for Receiver {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.take(request.into_inner());
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

fn attribute(attributes: &[KeyValue], key: &str) -> Option<String> {
    match attributes.iter().find(|it| it.key == key)?.value.clone()?.value? {
        any_value::Value::StringValue(text) => Some(text),
        any_value::Value::IntValue(number) => Some(number.to_string()),
        _ => None,
    }
}

/// The coordinator exports over gRPC, and the gateway over HTTP.
fn export_to(cluster: &Cluster, collector: &TcpListener) -> Result<()> {
    cluster.set_env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", collector.local_addr()?));
    cluster.set_env("OTEL_BSP_SCHEDULE_DELAY", 20);
    cluster.coordinator.set_env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    Ok(())
}

#[tokio::test]
async fn a_turn_is_one_trace_across_a_crash_and_both_services() -> Result<()> {
    let model = FakeModel::start(read_then_hold).await?;
    let cluster = Cluster::new(model.config() + "[log]\nformat = \"json\"")?;
    let (receiver, listener) = (Receiver::default(), TcpListener::bind("127.0.0.1:0").await?);
    export_to(&cluster, &listener)?;
    let _server = receiver.serve(listener);
    fs::write(cluster.workspace().join("notes.txt"), SECRET)?;
    cluster.boot().await?;

    let mut call = Request::new(request("s", SECRET, "key"));
    let traceparent = format!("00-{TRACE:032x}-{CALLERS_SPAN:016x}-01");
    call.metadata_mut().insert("traceparent", traceparent.parse()?);
    cluster.client().chat().send_message(call).await?;
    model.wait_for_count(SECRET, 2).await?;
    let admission = receiver.span("send_message").await?;
    let tool = receiver.span("execute_tool").await?;
    cluster.gateway.restart().await?;
    model.release();
    // The killed process never ended its `turn`, so this is the resumed one.
    let resumed = receiver.span("turn").await?;
    let recovery = receiver.span("recovery").await?;

    assert_eq!(admission.parent_span_id, CALLERS_SPAN.to_be_bytes());
    assert_eq!([&resumed.parent_span_id, &recovery.parent_span_id], [&admission.span_id; 2]);
    assert_eq!(attribute(&tool.attributes, "gen_ai.tool.name").as_deref(), Some("read_file"));
    let mut spans = receiver.0.borrow().clone();
    assert!(!format!("{spans:?}").contains(SECRET), "content reached the collector: {spans:#?}");
    spans.retain(|(_, span)| span.name != "restore");
    assert!(spans.iter().all(|(_, span)| span.trace_id == TRACE.to_be_bytes()), "{spans:#?}");
    let services = BTreeSet::from_iter(spans.iter().map(|(service, _)| service.as_str()));
    assert_eq!(services, ["resurgo-coordinator", "resurgo-gateway"].into());

    spans.retain(|(_, span)| span.name == "chat fake");
    let [(_, before), (_, after)] = &spans[..] else { panic!("not two model calls: {spans:#?}") };
    assert_eq!(
        [&before.parent_span_id, &after.parent_span_id],
        [&tool.parent_span_id, &resumed.span_id]
    );
    for (key, value) in [
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "openai"),
        ("gen_ai.request.model", FakeModel::NAME),
        ("gen_ai.usage.input_tokens", &Answer::INPUT_TOKENS.to_string()),
        ("gen_ai.usage.output_tokens", &Answer::OUTPUT_TOKENS.to_string()),
    ] {
        assert_eq!(attribute(&after.attributes, key).as_deref(), Some(value), "{key}");
    }
    Ok(())
}

#[tokio::test]
async fn a_secret_in_a_logged_warning_does_not_reach_the_collector() -> Result<()> {
    let complain = format!("echo refused {ADMIN_TOKEN} >&2; exit 1");
    let cluster =
        Cluster::new(format!("[hooks.before_agent_reply]\ncommand = ['sh', '-c', '{complain}']"))?;
    let (receiver, listener) = (Receiver::default(), TcpListener::bind("127.0.0.1:0").await?);
    export_to(&cluster, &listener)?;
    let _server = receiver.serve(listener);
    cluster.boot().await?;
    cluster.client().ask("s", "hello", "").await?;
    receiver.span("turn").await?;

    let spans = format!("{:?}", receiver.0.borrow());
    assert!(spans.contains("refused [redacted]") && !spans.contains(ADMIN_TOKEN), "{spans}");
    Ok(())
}

#[tokio::test]
async fn json_logs_tie_a_recovery_to_its_trace_without_a_collector() -> Result<()> {
    let model = FakeModel::start(|request| Answer::echo(request).held()).await?;
    let cluster = Cluster::start(model.config() + "[log]\nformat = \"json\"").await?;
    let mut call = Request::new(request("s", SECRET, "key"));
    let traceparent = format!("00-{TRACE:032x}-{CALLERS_SPAN:016x}-01");
    call.metadata_mut().insert("traceparent", traceparent.parse()?);
    cluster.client().chat().send_message(call).await?;
    cluster.gateway.restart().await?;
    cluster.coordinator.wait_for_log("main-session-restart-recovery").await?;
    cluster.kill().await?;

    let log = cluster.coordinator.log() + &cluster.gateway.log();
    assert!(!log.contains(SECRET));
    let lines: Vec<Value> = log.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let decision = lines.iter().find(|line| line["target"] == "main-session-restart-recovery");
    let decision = decision.context("no decision was logged")?;
    assert_eq!(decision["spans"][0]["trace_id"], format!("{TRACE:032x}"), "{decision}");
    assert_eq!([&decision["session"], &decision["action"]], ["s", "resume"]);
    Ok(())
}

#[tokio::test]
async fn a_collector_that_hangs_and_then_dies_holds_up_no_turn_and_no_shutdown() -> Result<()> {
    let cluster = Cluster::new("")?;
    let collector = TcpListener::bind("127.0.0.1:0").await?;
    export_to(&cluster, &collector)?;
    // Whatever waited for an export, or for room in the queue, would outlast the test.
    cluster.set_env("OTEL_EXPORTER_OTLP_TIMEOUT", 600_000);
    cluster.set_env("OTEL_BSP_MAX_QUEUE_SIZE", 8);
    cluster.boot().await?;
    let turns = async |key: &str| -> Result<()> {
        let (client, names) = (cluster.client(), Vec::from_iter((0..30).map(|it| it.to_string())));
        let turns = try_join_all(names.iter().map(|name| client.ask(name, "hello", key))).await?;
        assert!(turns.iter().all(|turn| turn.status() == TurnStatus::Completed));
        Ok(())
    };

    turns("first").await?;
    let both = async { tokio::try_join!(collector.accept(), collector.accept()) };
    let unanswered = in_time("both exporters", both).await??;
    turns("while it hangs").await?;
    cluster.gateway.stop().await?;
    cluster.gateway.start().await?;
    drop((collector, unanswered));
    turns("after it died").await?;
    cluster.gateway.stop().await?;
    cluster.coordinator.stop().await
}
