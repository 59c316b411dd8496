//! How each platform spells marks and text, and how it measures a message.

use resurgo_proto::Platform;

use super::{
    mentions::JOINER,
    spans::{Mark, Span},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    TelegramHtml,
    Mrkdwn,
    MatrixHtml,
    Markdown,
}

impl Dialect {
    pub(super) fn of(platform: Platform) -> Self {
        match platform {
            Platform::Telegram => Self::TelegramHtml,
            Platform::Slack => Self::Mrkdwn,
            Platform::Matrix => Self::MatrixHtml,
            Platform::Webhook | Platform::Unspecified => Self::Markdown,
        }
    }

    /// The most that the markup, and the plain text, may each measure.
    pub(super) fn limit(self) -> usize {
        match self {
            Self::TelegramHtml => 4096,
            Self::Mrkdwn => 4000,
            // Both forms travel in one event of at most 65,536 bytes.
            Self::MatrixHtml => 30_000,
            // The whole payload should stay under 20 kB.
            Self::Markdown => 18_000,
        }
    }

    /// Telegram ignores all marks after the 100th, links included, and splits some that nest.
    pub(super) fn most_marks(self) -> usize {
        if self == Self::TelegramHtml { 80 } else { usize::MAX }
    }

    /// UTF-16 units for Telegram, bytes for Slack, and bytes as JSON for the others.
    pub(super) fn size(self, text: &str) -> usize {
        let size = |c: char| match (self, c) {
            (Self::TelegramHtml, _) => c.len_utf16(),
            // Leaves room to defuse a mention.
            (_, '@' | '!') => 1 + JOINER.len_utf8(),
            (Self::Mrkdwn, _) => c.len_utf8(),
            (_, '"' | '\\' | '\n' | '\r' | '\t') => 2,
            (_, '\0'..='\x1f') => 6,
            _ => c.len_utf8(),
        };
        text.chars().map(size).sum()
    }

    pub(super) fn open(self, mark: &Mark, markup: &mut String) {
        match (self.is_html(), mark) {
            (true, Mark::Link(url)) => markup.extend(["<a href=\"", &escape_url(url), "\">"]),
            (true, Mark::Block { language, .. }) if language.is_empty() => {
                markup.push_str("<pre><code>");
            }
            (true, Mark::Block { language, .. }) => {
                markup.extend(["<pre><code class=\"language-", language, "\">"]);
            }
            (true, _) => markup.extend(["<", tag(mark), ">"]),
            (false, Mark::Link(url)) => markup.extend(["<", &escape_url(url), "|"]),
            (false, Mark::Quote) => markup.push_str("> "),
            (false, Mark::Block { language, fence }) => {
                // Slack would show the language as the first line of code.
                markup.extend([&**fence, if self == Self::Mrkdwn { "" } else { language }, "\n"]);
            }
            (false, _) => markup.push_str(symbol(mark)),
        }
    }

    pub(super) fn close(self, mark: &Mark, markup: &mut String) {
        match (self.is_html(), mark) {
            (true, Mark::Block { .. }) => markup.push_str("</code></pre>"),
            (true, _) => markup.extend(["</", tag(mark), ">"]),
            (false, Mark::Block { fence, .. }) => markup.extend(["\n", fence]),
            (false, _) => markup.push_str(symbol(mark)),
        }
    }

    /// Plain text has no links, so the address follows the label.
    pub(super) fn close_plain(self, mark: &Mark, plain: &mut String) {
        if let Mark::Link(url) = mark {
            format!(" ({url})").chars().for_each(|c| self.write_plain(c, plain));
        }
    }

    pub(super) fn write(self, c: char, span: &Span<'_>, markup: &mut String) {
        match (self, c) {
            (Self::Markdown, _) => markup.push(c),
            (Self::MatrixHtml, '\n') if !span.is_block() => {
                if !markup.ends_with("</pre>") && !markup.ends_with("</blockquote>") {
                    markup.push_str("<br>");
                }
            }
            (Self::Mrkdwn, '\n') if span.marks.contains(&Mark::Quote) => markup.push_str("\n> "),
            // Slack has no escape for backticks, and three in a row would be a fence.
            (Self::Mrkdwn, '`') if markup.ends_with('`') => markup.extend([JOINER, c]),
            _ => escape(c, markup),
        }
    }

    pub(super) fn write_plain(self, c: char, plain: &mut String) {
        // Slack reads `<…>` as a link or a mention even with its markup off.
        if self == Self::Mrkdwn { escape(c, plain) } else { plain.push(c) }
    }

    fn is_html(self) -> bool {
        matches!(self, Self::TelegramHtml | Self::MatrixHtml)
    }
}

fn tag(mark: &Mark) -> &'static str {
    match mark {
        Mark::Quote => "blockquote",
        Mark::Bold => "b",
        Mark::Italic => "i",
        Mark::Strike => "del",
        Mark::Code | Mark::Block { .. } => "code",
        Mark::Link(_) => "a",
    }
}

fn symbol(mark: &Mark) -> &'static str {
    match mark {
        Mark::Bold => "*",
        Mark::Italic => "_",
        Mark::Strike => "~",
        Mark::Code => "`",
        Mark::Link(_) => ">",
        Mark::Quote | Mark::Block { .. } => "",
    }
}

fn escape(c: char, out: &mut String) {
    match c {
        '&' => out.push_str("&amp;"),
        '<' => out.push_str("&lt;"),
        '>' => out.push_str("&gt;"),
        _ => out.push(c),
    }
}

/// A link's address holds no other special character.
fn escape_url(url: &str) -> String {
    url.replace('&', "&amp;")
}
