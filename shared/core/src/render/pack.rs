//! Fills chunks up to the platform's limit, and cuts each at the best place in its second half.

use resurgo_proto::Chunk;

use super::{
    dialect::Dialect,
    mentions,
    spans::{Mark, Span},
};

pub(super) fn pack(dialect: Dialect, spans: &[Span<'_>]) -> Vec<Chunk> {
    let mut chunks = Vec::new();
    let mut next = Some(Place::default());
    while let Some(start) = next {
        let mut draft = Draft::new(dialect);
        next = draft.fill(spans, start);
        chunks.extend(draft.finish());
    }
    chunks
}

#[derive(Clone, Copy, Default)]
struct Place {
    span: usize,
    offset: usize,
}

/// Places to cut, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Seam {
    /// Inside what is seen as one character, such as a family emoji.
    Cluster,
    Character,
    Word,
    Line,
    Paragraph,
}

impl Seam {
    fn between(previous: char, rest: &str, in_block: bool) -> Self {
        match rest.chars().next() {
            Some('\n') if !in_block && rest.starts_with("\n\n") => Self::Paragraph,
            Some('\n') => Self::Line,
            Some(' ') if !in_block => Self::Word,
            Some(
                '\u{300}'..='\u{36f}'
                | '\u{200d}'
                | '\u{fe0f}'
                | '\u{1f1e6}'..='\u{1f1ff}'
                | '\u{1f3fb}'..='\u{1f3ff}',
            ) => Self::Cluster,
            _ if previous == '\u{200d}' => Self::Cluster,
            _ => Self::Character,
        }
    }
}

/// A state of the draft that can be closed within the limit.
#[derive(Clone, Copy)]
struct Cut<'a> {
    seam: Seam,
    resume: Place,
    open: &'a [Mark],
    markup_len: usize,
    plain_len: usize,
    visible: bool,
}

struct Draft<'a> {
    dialect: Dialect,
    chunk: Chunk,
    open: &'a [Mark],
    /// Platforms refuse a message of nothing but white space.
    visible: bool,
    marks_opened: usize,
}

impl<'a> Draft<'a> {
    fn new(dialect: Dialect) -> Self {
        Self { dialect, chunk: Chunk::default(), open: &[], visible: false, marks_opened: 0 }
    }

    /// Writes as much as fits, and returns where the next chunk starts.
    fn fill(&mut self, spans: &'a [Span<'_>], start: Place) -> Option<Place> {
        let (dialect, limit) = (self.dialect, self.dialect.limit());
        let (mut markup_size, mut plain_size) = (0, 0);
        let mut best: Option<Cut<'a>> = None;
        let mut previous = None;
        for (index, span) in spans.iter().enumerate().skip(start.span) {
            let (markup_reserve, plain_reserve) = self.closing_size(&span.marks);
            let skipped = if index == start.span { start.offset } else { 0 };
            for (at, c) in span.text[skipped..].char_indices() {
                let offset = skipped + at;
                let (markup_len, plain_len) = (self.chunk.markup.len(), self.chunk.plain.len());
                if let Some(previous) = previous {
                    let seam = Seam::between(previous, &span.text[offset..], span.is_block());
                    let early = markup_size.max(plain_size) < limit / 2
                        && self.marks_opened < dialect.most_marks() / 2;
                    let seam = if early { Seam::Cluster } else { seam };
                    if best.is_none_or(|best| seam >= best.seam) {
                        // The space or line break at a cut belongs to neither chunk.
                        let offset = offset + usize::from(seam >= Seam::Word);
                        let resume = Place { span: index, offset };
                        let (open, visible) = (self.open, self.visible);
                        best = Some(Cut { seam, resume, open, markup_len, plain_len, visible });
                    }
                } else if c == '\n' {
                    continue;
                }
                self.write(c, span);
                previous = Some(c);
                markup_size += dialect.size(&self.chunk.markup[markup_len..]);
                plain_size += dialect.size(&self.chunk.plain[plain_len..]);
                let size = (markup_size + markup_reserve).max(plain_size + plain_reserve);
                if (size > limit || self.marks_opened > dialect.most_marks())
                    && let Some(cut) = best
                {
                    self.chunk.markup.truncate(cut.markup_len);
                    self.chunk.plain.truncate(cut.plain_len);
                    (self.open, self.visible) = (cut.open, cut.visible);
                    return Some(cut.resume);
                }
            }
        }
        None
    }

    fn write(&mut self, c: char, span: &'a Span<'_>) {
        if !std::ptr::eq(self.open, span.marks.as_slice()) {
            self.switch(&span.marks);
        }
        self.dialect.write(c, span, &mut self.chunk.markup);
        self.dialect.write_plain(c, &mut self.chunk.plain);
        self.visible |= !c.is_whitespace();
    }

    fn switch(&mut self, marks: &'a [Mark]) {
        let kept = self.open.iter().zip(marks).take_while(|(open, wanted)| open == wanted).count();
        for mark in self.open[kept..].iter().rev() {
            self.dialect.close(mark, &mut self.chunk.markup);
            self.dialect.close_plain(mark, &mut self.chunk.plain);
        }
        for mark in &marks[kept..] {
            self.dialect.open(mark, &mut self.chunk.markup);
        }
        self.marks_opened += marks.len() - kept;
        self.open = marks;
    }

    fn closing_size(&self, marks: &'a [Mark]) -> (usize, usize) {
        let mut closing = Self { open: marks, ..Self::new(self.dialect) };
        closing.switch(&[]);
        (self.dialect.size(&closing.chunk.markup), self.dialect.size(&closing.chunk.plain))
    }

    fn finish(mut self) -> Option<Chunk> {
        self.switch(&[]);
        self.visible.then(|| match self.dialect {
            // Telegram has no mass mention.
            Dialect::TelegramHtml => self.chunk,
            _ => Chunk {
                markup: mentions::defuse(&self.chunk.markup),
                plain: mentions::defuse(&self.chunk.plain),
            },
        })
    }
}
