//! The fixed limits, and the checks that input must pass before it joins a batch.

use resurgo_proto::{Admit, Bytes, Image};

use crate::refusal::Refused;

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

pub const TEXT_BYTES: usize = MIB;
pub const IMAGE_BYTES: usize = 10 * MIB;
pub const IMAGES: usize = 100;
pub const KEY_BYTES: usize = 200;
pub const CONTEXT_BYTES: usize = 16 * KIB;
pub const QUEUED_TURNS: usize = 100;
pub const MODEL_STEPS: u32 = 100;
pub const TOOL_OUTPUT_BYTES: usize = 64 * KIB;
/// The text, calls and provider blocks of one model response together.
pub const RESPONSE_BYTES: usize = 4 * MIB;
/// The largest gRPC message that a client may send: a full message, with room to be refused by name.
pub const REQUEST_BYTES: usize = 16 * MIB;
/// The largest frame on a gateway's link.
pub const FRAME_BYTES: usize = 128 * MIB;

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

pub fn check_admit(admit: &Admit) -> Result<(), Refused> {
    check_session_key(&admit.session)?;
    check_size("the idempotency key", admit.key.len(), KEY_BYTES)?;
    let (Some(input), Some(claim)) = (&admit.input, &admit.claim) else {
        return Err(Refused::invalid("the message has no input or no claim"));
    };
    if input.text.trim().is_empty() && input.images.is_empty() && admit.refusal.is_empty() {
        return Err(Refused::invalid("the message is empty; send some text or an image"));
    }
    check_size("the text", input.text.len(), TEXT_BYTES)?;
    let context = claim.context.iter().map(|(key, value)| key.len() + value.len()).sum();
    check_size("the context", context, CONTEXT_BYTES)?;
    check_images(&input.images)
}

pub fn check_session_key(key: &str) -> Result<(), Refused> {
    if key.is_empty() {
        return Err(Refused::invalid("the session key is empty; name a session, such as \"main\""));
    }
    if key.contains(char::is_control) {
        return Err(Refused::invalid("the session key holds a control character; remove it"));
    }
    check_size("the session key", key.len(), KEY_BYTES)
}

/// Goes by the content: names and labels lie, and a model refuses a conversation over a wrong type.
pub fn recognise_image(data: Bytes) -> Option<Image> {
    let media_type = match data[..] {
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', ..] => "image/gif",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
        _ => return None,
    };
    Some(Image { media_type: media_type.to_owned(), data })
}

fn check_images(images: &[Image]) -> Result<(), Refused> {
    if images.len() > IMAGES {
        let count = images.len();
        return Err(Refused::over_limit(format!("{count} images are over the limit of {IMAGES}")));
    }
    for image in images {
        if !IMAGE_TYPES.contains(&image.media_type.as_str()) || image.data.is_empty() {
            return Err(Refused::invalid(format!(
                "an image is empty or of the type {:?}; send one of {}",
                clip(&image.media_type, 40),
                IMAGE_TYPES.join(", ")
            )));
        }
    }
    check_size("the image data", images.iter().map(|image| image.data.len()).sum(), IMAGE_BYTES)
}

pub fn check_size(what: &str, bytes: usize, limit: usize) -> Result<(), Refused> {
    if bytes <= limit {
        return Ok(());
    }
    let limit = match limit {
        MIB.. => format!("{} MiB", limit / MIB),
        KIB.. => format!("{} KiB", limit / KIB),
        _ => format!("{limit} bytes"),
    };
    Err(Refused::over_limit(format!(
        "{what} has {bytes} bytes, over the limit of {limit}; shorten it"
    )))
}

/// For a request that is too large to be read at all.
pub fn far_too_large() -> Refused {
    let (text, images) = (TEXT_BYTES / MIB, IMAGE_BYTES / MIB);
    Refused::over_limit(format!(
        "the request is far over the limit of {text} MiB of text and {images} MiB of images; \
         shorten it"
    ))
}

/// At most `bytes` from the start of `text`, in whole characters.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The start of `text`, for a list or a notice.
pub fn excerpt(text: &str) -> String {
    let start = clip(text, 200);
    if start.len() < text.len() { format!("{start}…") } else { text.to_owned() }
}

/// Cuts a tool's output to what may enter the transcript, and says so.
pub fn cut_output(mut output: String) -> String {
    if output.len() > TOOL_OUTPUT_BYTES {
        let remark = format!("\n[Output cut to 64 KiB; it had {} bytes.]", output.len());
        output.truncate(output.floor_char_boundary(TOOL_OUTPUT_BYTES - remark.len()));
        output.push_str(&remark);
    }
    output
}
