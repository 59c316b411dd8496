//! Markdown from a model as HTML that can run nothing and fetch nothing.

use pulldown_cmark::{
    Alignment, CodeBlockKind, Event, LinkType, Options, Parser, Tag, TagEnd, html,
};

const SCHEMES: [&str; 3] = ["https://", "http://", "mailto:"];

pub(super) fn to_html(markdown: &str) -> String {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    // For each link or image that is open, whether it was kept as a link.
    let mut kept = Vec::new();
    let events = Parser::new_ext(markdown, options).filter_map(|event| match event {
        Event::Html(text) | Event::InlineHtml(text) => Some(Event::Text(text)),
        Event::Start(Tag::HtmlBlock) => Some(Event::Start(Tag::CodeBlock(CodeBlockKind::Indented))),
        Event::End(TagEnd::HtmlBlock) => Some(Event::End(TagEnd::CodeBlock)),
        // An image becomes a link, since its URL could carry the conversation to another host.
        Event::Start(
            Tag::Link { link_type, dest_url, title, id }
            | Tag::Image { link_type, dest_url, title, id },
        ) => {
            let keep =
                (link_type == LinkType::Email || is_safe(&dest_url)) && !kept.contains(&true);
            kept.push(keep);
            keep.then_some(Event::Start(Tag::Link { link_type, dest_url, title, id }))
        }
        Event::End(TagEnd::Link | TagEnd::Image) => kept.pop()?.then_some(Event::End(TagEnd::Link)),
        // Alignment would be an inline style, which the pages' policy forbids.
        Event::Start(Tag::Table(columns)) => {
            Some(Event::Start(Tag::Table(vec![Alignment::None; columns.len()])))
        }
        Event::SoftBreak => Some(Event::HardBreak),
        other => Some(other),
    });
    let mut rendered = String::new();
    html::push_html(&mut rendered, events);
    rendered
}

fn is_safe(url: &str) -> bool {
    let starts_with =
        |scheme: &&str| url.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme));
    SCHEMES.iter().any(starts_with)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use regex::Regex;

    use super::*;

    #[test]
    fn html_stays_text() {
        assert_eq!(to_html("a <b onclick=x>b"), "<p>a &lt;b onclick=x&gt;b</p>\n");
        assert_eq!(
            to_html("<script>x</script>"),
            "<pre><code>&lt;script&gt;x&lt;/script&gt;</code></pre>\n"
        );
    }

    #[test]
    fn only_web_and_mail_links_are_links() {
        assert_eq!(
            to_html("[a](HTTPS://b.example)"),
            "<p><a href=\"HTTPS://b.example\">a</a></p>\n"
        );
        for url in ["javascript:x", "java&#115;cript:x", "data:text/html,x", "/api/me", "#token=x"]
        {
            assert_eq!(to_html(&format!("[a]({url})")), "<p>a</p>\n");
        }
    }

    #[test]
    fn an_image_is_a_link_to_it() {
        assert_eq!(
            to_html("![a](http://b.example)"),
            "<p><a href=\"http://b.example\">a</a></p>\n"
        );
    }

    const PIECES: &[&str] = &[
        "<",
        ">",
        "<img src=x>",
        "<script>",
        "![",
        "[",
        "]",
        "](",
        ")",
        "\"",
        "`",
        "```",
        "\n",
        " ",
        "javascript:x",
        "http://a",
        "a@b.c",
        "|a|\n|-:|\n",
        "- [x] ",
        "&quot;",
        "]: ",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_text_yields_a_tag_that_runs_or_fetches(
            texts in prop::collection::vec(prop::collection::vec(prop::sample::select(PIECES), 0..24), 8),
        ) {
            static HARMLESS: std::sync::LazyLock<Regex> = std::sync::LazyLock::new(|| {
                let plain = r"/?(p|a|pre|code|ul|li|table|thead|tbody|tr|th|td|blockquote|h\d|em)|(br|hr) /";
                let link = r#"a href="(http://|mailto:)[^"]*"( title="[^"]*")?"#;
                let rest = r#"code class="language-[^"]*"|input disabled="" type="checkbox"( checked="")?/"#;
                Regex::new(&format!("<({plain}|{link}|{rest})>")).unwrap()
            });
            for pieces in texts {
                let html = to_html(&pieces.concat());
                prop_assert!(!HARMLESS.replace_all(&html, "").contains('<'), "{html}");
            }
        }
    }
}
