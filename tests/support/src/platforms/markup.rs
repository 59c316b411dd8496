//! Reads the bot's markup as a platform would, sharing no code with the renderer.

const TAGS: [&str; 9] = ["a", "b", "blockquote", "code", "del", "i", "pre", "s", "u"];

/// The text of `html`, unless a tag is unknown or unmatched. `<br>` counts only with `breaks`.
pub(super) fn html_text(html: &str, breaks: bool) -> Option<String> {
    let mut open = Vec::new();
    let mut parts = html.split('<');
    let mut text = parts.next()?.to_owned();
    for part in parts {
        let (tag, rest) = part.split_once('>')?;
        match tag.split(' ').next()? {
            "br" if breaks => text.push('\n'),
            name if TAGS.contains(&name) => open.push(name),
            name if name.strip_prefix('/')? == open.pop()? => {}
            _ => return None,
        }
        text.push_str(rest);
    }
    open.is_empty().then(|| unescape(&text))
}

pub(super) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub(super) fn unescape(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}
