//! Between the protocol's content and Resurgo's messages and entries.

use agent_client_protocol::{
    Error,
    v1::schema::{
        ContentBlock, ContentChunk, EmbeddedResourceResource, ImageContent, PermissionOption,
        PermissionOptionKind, RequestPermissionRequest, SessionId, SessionUpdate, ToolCall,
        ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields, ToolKind,
    },
};
use base64::{Engine, engine::general_purpose::STANDARD};
use resurgo_core::catalog::Builtin;
use resurgo_proto::{
    ApprovalRequest, CallOutcome, Entry, Image, InputKind, SendMessageRequest, entry::Body,
};

use crate::{
    client::message,
    output::transcript::{self, Voice},
};

/// The id of the option that approves a call.
pub(super) const ALLOW: &str = "allow";

pub(super) fn prompt(
    session: &str,
    blocks: Vec<ContentBlock>,
) -> Result<SendMessageRequest, Error> {
    let refuse = |why: &str| Error::invalid_params().data(why);
    let (mut parts, mut images) = (Vec::new(), Vec::new());
    for block in blocks {
        match block {
            ContentBlock::Text(text) => parts.push(text.text),
            ContentBlock::ResourceLink(link) => {
                parts.push(format!("[{}]({})", link.name, link.uri))
            }
            ContentBlock::Resource(embedded) => match embedded.resource {
                EmbeddedResourceResource::TextResourceContents(file) => {
                    parts.push(format!("<file uri={:?}>\n{}\n</file>", file.uri, file.text));
                }
                _ => return Err(refuse("only text resources can be embedded")),
            },
            ContentBlock::Image(image) => {
                let data =
                    STANDARD.decode(image.data).map_err(|_| refuse("an image is not base64"))?;
                images.push(Image { media_type: image.mime_type, data: data.into() });
            }
            _ => return Err(refuse("only text, images and resources are supported")),
        }
    }
    Ok(SendMessageRequest { images, client_resumes: true, ..message(session, parts.join("\n")) })
}

pub(super) fn agent_text(text: impl Into<String>) -> SessionUpdate {
    SessionUpdate::AgentMessageChunk(ContentChunk::new(text.into().into()))
}

/// How `entry` appears in an editor.
pub(super) fn updates(entry: &Entry) -> Vec<SessionUpdate> {
    match &entry.body {
        Some(Body::Input(input)) if input.kind() == InputKind::Message => {
            let images = input.images.iter().map(|image| {
                ContentBlock::Image(ImageContent::new(
                    STANDARD.encode(&image.data),
                    &image.media_type,
                ))
            });
            let blocks = std::iter::once(input.text.clone().into()).chain(images);
            blocks.map(|block| SessionUpdate::UserMessageChunk(ContentChunk::new(block))).collect()
        }
        Some(Body::Response(response)) => {
            let text = (!response.text.is_empty()).then(|| agent_text(&response.text));
            let calls = response.calls.iter().map(|call| {
                let shown = ToolCall::new(call.id.clone(), transcript::call_title(call));
                let shown = shown.kind(kind(&call.name)).raw_input(arguments(&call.arguments));
                SessionUpdate::ToolCall(shown)
            });
            text.into_iter().chain(calls).collect()
        }
        Some(Body::Intent(intent)) => {
            let fields = ToolCallUpdateFields::new().status(ToolCallStatus::InProgress);
            vec![SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(intent.call_id.clone(), fields))]
        }
        Some(Body::Result(result)) => {
            let status = match result.outcome() {
                CallOutcome::Done => ToolCallStatus::Completed,
                _ => ToolCallStatus::Failed,
            };
            let output = vec![result.output.clone().into()];
            let fields = ToolCallUpdateFields::new().status(status).content(output);
            vec![SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(result.call_id.clone(), fields))]
        }
        // The editor shows approvals in its own way, and commands are not part of the conversation.
        Some(Body::ApprovalRequest(_) | Body::ApprovalDecision(_) | Body::Input(_)) => Vec::new(),
        _ => (transcript::lines(entry).into_iter())
            .map(|(voice, text)| match voice {
                Voice::Agent => agent_text(text),
                _ => agent_text(format!("[{text}]\n\n")),
            })
            .collect(),
    }
}

pub(super) fn permission_request(
    session: SessionId,
    approval: &ApprovalRequest,
) -> RequestPermissionRequest {
    let fields = ToolCallUpdateFields::new()
        .content(vec![transcript::approval(approval).into()])
        .raw_input(arguments(&approval.arguments));
    let options = vec![
        PermissionOption::new(ALLOW, "Allow once", PermissionOptionKind::AllowOnce),
        PermissionOption::new("deny", "Deny", PermissionOptionKind::RejectOnce),
    ];
    let call = ToolCallUpdate::new(approval.call_id.clone(), fields);
    RequestPermissionRequest::new(session, call, options)
}

fn arguments(text: &str) -> serde_json::Value {
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}

fn kind(tool: &str) -> ToolKind {
    match Builtin::named(tool) {
        Some(Builtin::ReadFile | Builtin::ListDir) => ToolKind::Read,
        Some(Builtin::SearchFiles) => ToolKind::Search,
        Some(Builtin::WriteFile | Builtin::EditFile) => ToolKind::Edit,
        Some(Builtin::Exec | Builtin::CodeExec | Builtin::CodeWait) => ToolKind::Execute,
        _ => ToolKind::Other,
    }
}

#[cfg(test)]
mod tests {
    use agent_client_protocol::v1::schema::{AudioContent, ResourceLink};

    use super::*;

    #[test]
    fn a_prompt_becomes_one_message_that_the_editor_resumes() {
        let link = ContentBlock::ResourceLink(ResourceLink::new("a.rs", "file:///a.rs"));
        let image = ContentBlock::Image(ImageContent::new("AQI=", "image/png"));
        let request = prompt("s", vec!["Review".into(), link, image]).unwrap();
        assert_eq!(request.text, "Review\n[a.rs](file:///a.rs)");
        assert_eq!(*request.images[0].data, [1, 2]);
        assert!(request.client_resumes);
    }

    #[test]
    fn content_that_the_agent_cannot_take_is_refused_rather_than_dropped() {
        let audio = ContentBlock::Audio(AudioContent::new("AQI=", "audio/wav"));
        assert_eq!(prompt("s", vec![audio]).unwrap_err().code, Error::invalid_params().code);
    }
}
