//! `resurgo acp`: the Agent Client Protocol on standard input and output, over a gateway.
//!
//! The editor owns resumption, so a turn that a crash interrupts fails, and the editor carries on.

mod bridge;
mod caveat;
mod translate;

use agent_client_protocol::{
    Agent, Stdio, on_receive_notification, on_receive_request,
    schema::ProtocolVersion,
    v1::schema::{
        AgentCapabilities, CancelNotification, Implementation, InitializeRequest,
        InitializeResponse, LoadSessionRequest, NewSessionRequest, NewSessionResponse,
        PromptCapabilities, PromptRequest,
    },
};

use self::{bridge::Bridge, caveat::caveat};
use crate::client::Client;

pub(super) async fn run(client: &Client) -> anyhow::Result<()> {
    let bridge = Bridge::new(client.gateway()?);
    // Handlers run one at a time, so whatever waits is spawned: a cancellation must get through.
    let agent = Agent
        .v1()
        .name("resurgo")
        .on_receive_request(
            async |_: InitializeRequest, responder, _| responder.respond(introduction()),
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: NewSessionRequest, responder, _| {
                let session = format!("acp-{:016x}", rand::random::<u64>()).into();
                bridge.set_caveat(&session, caveat(client, &request.cwd, &request.mcp_servers));
                responder.respond(NewSessionResponse::new(session))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: LoadSessionRequest, responder, editor| {
                let caveat = caveat(client, &request.cwd, &request.mcp_servers);
                bridge.set_caveat(&request.session_id, caveat);
                let load = bridge.load(request, editor.clone());
                editor.spawn(async { responder.respond_with_result(load.await) })
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: PromptRequest, responder, editor| {
                let prompt = bridge.prompt(request, editor.clone());
                editor.spawn(async { responder.respond_with_result(prompt.await) })
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async |notification: CancelNotification, _| {
                bridge.cancel(&notification.session_id);
                Ok(())
            },
            on_receive_notification!(),
        );
    Ok(agent.connect_to(Stdio::new()).await?)
}

fn introduction() -> InitializeResponse {
    let prompts = PromptCapabilities::new().image(true).embedded_context(true);
    InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(
            AgentCapabilities::new().load_session(true).prompt_capabilities(prompts),
        )
        .agent_info(Implementation::new("resurgo", env!("CARGO_PKG_VERSION")))
}
