//! Keeps Markdown as it was written, but marks its code blocks so that a cut refences them.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use super::spans::{Mark, Span, is_language};

/// Leaves room for code in every chunk, however many backticks the code holds.
const LONGEST_FENCE: usize = 1000;

pub(super) fn spans(markdown: &str) -> Vec<Span<'_>> {
    let mut spans = Vec::new();
    let mut copied = 0;
    let mut events = Parser::new(markdown).into_offset_iter();
    while let Some((event, range)) = events.next() {
        let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) = event else { continue };
        let mut code = String::new();
        for (event, _) in events.by_ref() {
            match event {
                Event::Text(text) => code.push_str(&text),
                Event::End(TagEnd::CodeBlock) => break,
                _ => {}
            }
        }
        spans.push(Span::unmarked(markdown[copied..range.start].trim_end()));
        spans.push(Span::unmarked("\n\n"));
        let language = if is_language(&info) {
            info.as_ref()
        } else {
            code.insert_str(0, &format!("{info}\n"));
            ""
        };
        let marks = vec![Mark::Block { language: language.into(), fence: fence(&code).into() }];
        spans.push(Span { marks, text: code.trim_end_matches('\n').to_owned().into() });
        if !markdown[range.end..].starts_with('\n') {
            spans.push(Span::unmarked("\n"));
        }
        copied = range.end;
    }
    spans.push(Span::unmarked(&markdown[copied..]));
    spans
}

/// The shortest fence that nothing in `code` can close.
fn fence(code: &str) -> String {
    let needed = |symbol| {
        let longest = code.split(|c| c != symbol).map(str::len).max().unwrap_or(0);
        (longest + 1).clamp(3, LONGEST_FENCE)
    };
    let (backticks, tildes) = (needed('`'), needed('~'));
    if backticks <= tildes { "`".repeat(backticks) } else { "~".repeat(tildes) }
}
