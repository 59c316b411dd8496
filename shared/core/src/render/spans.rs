//! Flattens Markdown into runs of text, each with the few marks that every platform can show.

use std::{collections::BTreeSet, rc::Rc};

use pulldown_cmark::{CodeBlockKind, CowStr, Event, LinkType, Options, Parser, Tag, TagEnd};

/// Longer addresses are shown as text, so that reopening a link always fits in a chunk.
const LINK_BYTES: usize = 500;
const LANGUAGE_BYTES: usize = 32;
const DEEPEST_INDENT: usize = 6;
/// An em space, because HTML collapses plain ones.
const INDENT: &str = "\u{2003}";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    Quote,
    Bold,
    Italic,
    Strike,
    Code,
    Link(Rc<str>),
    Block { language: Rc<str>, fence: Rc<str> },
}

/// Text with its marks, outermost first. No kind of mark appears twice.
#[derive(Debug)]
pub(super) struct Span<'a> {
    pub(super) marks: Vec<Mark>,
    pub(super) text: CowStr<'a>,
}

impl<'a> Span<'a> {
    pub(super) fn unmarked(text: &'a str) -> Self {
        Self { marks: Vec::new(), text: text.into() }
    }

    pub(super) fn is_block(&self) -> bool {
        matches!(self.marks.last(), Some(Mark::Block { .. }))
    }
}

pub(super) fn is_language(info: &str) -> bool {
    info.len() <= LANGUAGE_BYTES
        && info.chars().all(|c| c.is_ascii_alphanumeric() || "+#-_.".contains(c))
}

/// Other schemes can mention people or run code, and Telegram drops a link whose host has no dot
/// without a word. Those addresses stay text.
fn is_linkable(url: &str) -> bool {
    let address = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://"));
    let host = address.and_then(|address| address.split(['/', '?', '#']).next());
    host.is_some_and(|host| host.contains('.'))
        && url.len() <= LINK_BYTES
        && !url.contains(|c: char| c.is_whitespace() || c.is_control() || "<>\"|`".contains(c))
}

fn in_link(marks: &[Mark]) -> bool {
    marks.iter().any(|mark| matches!(mark, Mark::Link(_)))
}

pub(super) fn flatten(markdown: &str) -> Vec<Span<'_>> {
    // Tables stay as their source lines: no platform shows them, and parsing drops surplus cells.
    let mut parser = Parser::new_ext(markdown, Options::ENABLE_STRIKETHROUGH);
    let mut flat = Flattener::default();
    parser.by_ref().for_each(|event| flat.take(event));

    // A line such as `[note]: remember` parses as a link definition, which shows nothing.
    let mut unused: Vec<_> = (parser.reference_definitions().iter())
        .filter(|(_, definition)| !flat.linked.contains(&*definition.dest))
        .map(|(_, definition)| definition.span.clone())
        .collect();
    unused.sort_by_key(|range| range.start);
    for range in unused {
        flat.separate(1);
        flat.write(markdown[range].into());
    }
    flat.spans
}

/// What to undo, and to say, when an element ends.
#[derive(Default)]
struct Element {
    marked: bool,
    suffix: String,
    first_span: usize,
}

#[derive(Default)]
struct Flattener<'a> {
    spans: Vec<Span<'a>>,
    marks: Vec<Mark>,
    elements: Vec<Element>,
    /// The next number of each open list, or `None` for bullets.
    lists: Vec<Option<u64>>,
    /// Line breaks that are owed before the next text.
    breaks: usize,
    /// A bullet has just been written, so the item's first block stays on its line.
    after_bullet: bool,
    linked: BTreeSet<String>,
}

impl<'a> Flattener<'a> {
    fn take(&mut self, event: Event<'a>) {
        match event {
            Event::Start(tag) => self.start(tag),
            Event::End(tag) => self.end(tag),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => self.line(text),
            Event::Code(text) => {
                self.write(text);
                // Slack cannot show a backtick in inline code, and Telegram drops a link around it.
                let fits = |span: &&mut Span<'_>| !span.text.contains('`') && !in_link(&span.marks);
                if let Some(span) = self.spans.last_mut().filter(fits) {
                    span.marks.push(Mark::Code);
                }
            }
            Event::SoftBreak | Event::HardBreak => self.breaks += 1,
            Event::Rule => {
                self.separate(2);
                self.write("———".into());
                self.separate(2);
            }
            // The rest belongs to extensions that are off.
            _ => {}
        }
    }

    fn start(&mut self, tag: Tag<'a>) {
        let mut suffix = String::new();
        let mark = match tag {
            Tag::Emphasis => Some(Mark::Italic),
            Tag::Strong => Some(Mark::Bold),
            Tag::Strikethrough => Some(Mark::Strike),
            Tag::Link { link_type, dest_url, title, .. }
            | Tag::Image { link_type, dest_url, title, .. } => {
                self.linked.insert(dest_url.to_string());
                let nested = in_link(&self.marks);
                let shown = matches!(link_type, LinkType::Autolink | LinkType::Email);
                let mark = (is_linkable(&dest_url) && !nested && !shown)
                    .then(|| Mark::Link(dest_url.as_ref().into()));
                let address = if mark.is_some() || shown { "" } else { &dest_url };
                for aside in [address, &title].into_iter().filter(|aside| !aside.is_empty()) {
                    suffix.push_str(&format!(" ({aside})"));
                }
                mark
            }
            Tag::List(first) => {
                self.separate(if self.lists.is_empty() { 2 } else { 1 });
                self.lists.push(first);
                None
            }
            Tag::Item => {
                self.bullet();
                None
            }
            Tag::CodeBlock(kind) => Some(self.block(kind)),
            block => {
                self.separate(2);
                match block {
                    Tag::Heading { .. } => Some(Mark::Bold),
                    Tag::BlockQuote(_) => Some(Mark::Quote),
                    _ => None,
                }
            }
        };
        let mark = mark.filter(|mark| !self.marks.contains(mark));
        self.elements.push(Element {
            marked: mark.is_some(),
            suffix,
            first_span: self.spans.len(),
        });
        self.marks.extend(mark);
    }

    fn end(&mut self, tag: TagEnd) {
        let element = self.elements.pop().unwrap_or_default();
        if element.marked
            && let Some(Mark::Link(url)) = self.marks.pop()
            && self.spans[element.first_span..].iter().all(|span| span.text.trim().is_empty())
        {
            // A link without a label would be invisible.
            self.write(url.to_string().into());
        }
        self.write(element.suffix.into());
        match tag {
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough => {}
            TagEnd::Link | TagEnd::Image => {}
            TagEnd::Item => {
                self.after_bullet = false;
                self.separate(1);
            }
            TagEnd::List(_) => {
                self.lists.pop();
                self.separate(if self.lists.is_empty() { 2 } else { 1 });
            }
            _ => {
                self.breaks = 0;
                self.separate(2);
            }
        }
    }

    fn bullet(&mut self) {
        let indent = INDENT.repeat(self.lists.len().saturating_sub(1).min(DEEPEST_INDENT));
        let bullet = match self.lists.last_mut() {
            Some(Some(number)) => {
                *number += 1;
                format!("{indent}{}. ", *number - 1)
            }
            _ => format!("{indent}• "),
        };
        self.separate(1);
        self.write(bullet.into());
        self.after_bullet = true;
    }

    fn block(&mut self, kind: CodeBlockKind<'a>) -> Mark {
        self.after_bullet = false;
        self.separate(2);
        let language = match kind {
            CodeBlockKind::Fenced(info) if is_language(&info) => info.as_ref().into(),
            CodeBlockKind::Fenced(info) => {
                self.write(info);
                self.separate(1);
                "".into()
            }
            CodeBlockKind::Indented => "".into(),
        };
        Mark::Block { language, fence: "```".into() }
    }

    fn separate(&mut self, breaks: usize) {
        if !self.after_bullet {
            self.breaks = self.breaks.max(breaks);
        }
    }

    /// Holds back a final line break, which is dropped if the block ends there.
    fn line(&mut self, text: CowStr<'a>) {
        match text.strip_suffix('\n') {
            Some(line) => {
                self.write(line.to_owned().into());
                self.breaks += 1;
            }
            None => self.write(text),
        }
    }

    fn write(&mut self, text: CowStr<'a>) {
        if text.is_empty() {
            return;
        }
        let (marks, continued) = match self.marks.last() {
            // Code blocks stand alone, and go on over their line breaks.
            Some(block @ Mark::Block { .. }) => {
                let begun = self.elements.last().is_some_and(|e| e.first_span < self.spans.len());
                (vec![block.clone()], begun.then(|| block.clone()))
            }
            _ => (self.marks.clone(), self.marks.first().filter(|m| **m == Mark::Quote).cloned()),
        };
        if let Some(last) = self.spans.last().filter(|_| self.breaks > 0) {
            let marks = continued.filter(|mark| last.marks.contains(mark)).into_iter().collect();
            self.spans.push(Span { marks, text: "\n".repeat(self.breaks).into() });
        }
        (self.breaks, self.after_bullet) = (0, false);
        self.spans.push(Span { marks, text });
    }
}
