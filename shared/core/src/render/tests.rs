//! Examples of each dialect, and properties that hold for any Markdown.

use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use resurgo_proto::Platform::{self, Matrix, Slack, Telegram, Webhook};

use super::render;

const PLATFORMS: [Platform; 4] = [Telegram, Slack, Matrix, Webhook];

fn markup(platform: Platform, markdown: &str) -> Vec<String> {
    render(platform, markdown).into_iter().map(|chunk| chunk.markup).collect()
}

#[test]
fn each_platform_gets_its_own_markup() {
    let text = "# Hi\n\n*a* `b` [c](https://x.test/?a&b) <u>\n\n- d\n- e\n\n```rust\n1 < 2\n```";
    let telegram = "<b>Hi</b>\n\n<i>a</i> <code>b</code> <a href=\"https://x.test/?a&amp;b\">c</a> \
        &lt;u&gt;\n\n• d\n• e\n\n<pre><code class=\"language-rust\">1 &lt; 2</code></pre>";
    let slack = "*Hi*\n\n_a_ `b` <https://x.test/?a&amp;b|c> &lt;u&gt;\n\n• d\n• e\n\n\
        ```\n1 &lt; 2\n```";
    assert_eq!(markup(Telegram, text), [telegram]);
    assert_eq!(markup(Slack, text), [slack]);
    assert_eq!(markup(Matrix, text), [telegram.replace('\n', "<br>")]);
    assert_eq!(markup(Webhook, text), [text]);
    let plain = "Hi\n\na b c (https://x.test/?a&b) <u>\n\n• d\n• e\n\n1 < 2";
    assert_eq!(render(Telegram, text)[0].plain, plain);
}

#[test]
fn markdown_that_would_show_nothing_is_still_said() {
    assert_eq!(markup(Telegram, "```\n```"), ["```\n```"]);
    assert_eq!(markup(Telegram, "Yes\n\n[note]: remember"), ["Yes\n\n[note]: remember"]);
    assert_eq!(markup(Telegram, "![](https://x.test/a.png)"), ["https://x.test/a.png"]);
}

#[test]
fn a_link_cannot_smuggle_a_mention_or_a_script() {
    assert_eq!(markup(Slack, "[hi](!everyone)"), ["hi (!everyone)"]);
    assert_eq!(markup(Matrix, "[hi](javascript:x)"), ["hi (javascript:x)"]);
}

#[test]
fn no_address_is_left_where_telegram_would_drop_it() {
    assert_eq!(markup(Telegram, "[`a`](https://x.test)"), ["<a href=\"https://x.test\">a</a>"]);
    assert_eq!(markup(Telegram, "[a](http://localhost:80/b.c)"), ["a (http://localhost:80/b.c)"]);
    assert_eq!(markup(Telegram, "[a](mailto:b@x.test)"), ["a (mailto:b@x.test)"]);
    let chunks = markup(Telegram, &format!("{}[b](https://x.test)", "**a** ".repeat(150)));
    assert!(chunks.iter().all(|chunk| chunk.matches("</").count() <= 100), "{chunks:?}");
    assert_eq!(chunks.concat().matches("</").count(), 151);
}

#[test]
fn a_long_code_block_is_cut_between_lines_and_refenced() {
    let text = format!("```sh\n{}```", "  echo one two\n".repeat(3000));
    for (platform, open, close) in [
        (Telegram, "<pre><code class=\"language-sh\">", "</code></pre>"),
        (Slack, "```\n", "\n```"),
        (Webhook, "```sh\n", "\n```"),
    ] {
        let chunks = markup(platform, &text);
        let code = chunks.iter().map(|chunk| {
            chunk.trim_end().strip_prefix(open).and_then(|rest| rest.strip_suffix(close)).unwrap()
        });
        assert_eq!(code.flat_map(str::lines).collect::<Vec<_>>(), ["  echo one two"; 3000]);
        assert!(chunks.len() > 1);
    }
}

#[test]
fn a_cut_keeps_a_joined_emoji_whole() {
    let family = "👨\u{200d}👩\u{200d}👧";
    for chunk in markup(Telegram, &format!("x{}", family.repeat(2000))) {
        assert_eq!(chunk.trim_start_matches('x').replace(family, ""), "");
    }
}

#[test]
fn deep_nesting_neither_overflows_nor_multiplies_the_text() {
    for nesting in ["> ", "- ", "*a ", "[", "![a"] {
        let text = format!("{}end", nesting.repeat(5000));
        assert!(markup(Telegram, &text).concat().len() < 20 * text.len());
    }
}

fn any_markdown() -> impl Strategy<Value = String> {
    let syntax = "**|*|_|~~|`|```|\n```rs\n|\n```\n|\n|\n\n|\r\n|\n> |\n- |\n1. |\n# |\n    | |[|\
        ](https://x.test/a&b)|](x)|<div>|</b>|&|&amp;|<|>|\"|\\|\0|😀|é|\n---\n|@| @room |\
        @channel |@**here** |<!everyone>|word |two words";
    let piece = prop_oneof![
        8 => select(syntax.split('|').collect::<Vec<_>>()).prop_map(str::to_owned),
        1 => any::<char>().prop_map(String::from),
    ];
    let repeats = prop_oneof![30 => Just(1), 1 => 1..2500_usize];
    let text = prop::collection::vec((piece, repeats), 0..60).prop_map(|pieces| {
        pieces.iter().map(|(piece, count)| piece.repeat(*count)).collect::<String>()
    });
    // Some are repeated until they pass even the widest limit, so that cuts fall everywhere.
    (text, prop_oneof![4 => Just(1), 1 => Just(35_000_usize)])
        .prop_map(|(text, length)| text.repeat(length.div_ceil(text.len().max(1))))
}

fn unescape(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

/// The text of `html`, which must have known tags in matching pairs.
fn text_of_html(html: &str) -> String {
    let mut open = Vec::new();
    let mut parts = html.split('<');
    let mut text = parts.next().unwrap().to_owned();
    for part in parts {
        let (tag, rest) = part.split_once('>').unwrap();
        match tag.split(' ').next().unwrap() {
            "br" => {}
            name @ ("a" | "b" | "i" | "del" | "code" | "pre" | "blockquote") => open.push(name),
            closing => assert_eq!(closing.strip_prefix('/'), Some(open.pop().unwrap())),
        }
        text.push_str(rest);
    }
    assert!(open.is_empty() && !text.contains('>'));
    unescape(&text)
}

/// The letters inside fenced code blocks.
fn fenced_letters(markdown: &str) -> String {
    let (mut letters, mut fenced) = (String::new(), false);
    for event in Parser::new(markdown) {
        match event {
            Event::Start(Tag::CodeBlock(kind)) => fenced = kind.is_fenced(),
            Event::End(TagEnd::CodeBlock) => fenced = false,
            Event::Text(text) if fenced => {
                letters.extend(text.chars().filter(|c| c.is_alphabetic()))
            }
            _ => {}
        }
    }
    letters
}

fn assert_says_all(said: &str, markdown: &str) {
    assert!(said.matches('😀').count() <= markdown.matches('😀').count(), "some text is doubled");
    let mut said = said.chars();
    for event in Parser::new_ext(markdown, Options::ENABLE_STRIKETHROUGH) {
        if let Event::Text(text) | Event::Code(text) | Event::Html(text) | Event::InlineHtml(text) =
            event
        {
            for wanted in text.chars().filter(|c| !c.is_whitespace()) {
                assert!(said.any(|c| c == wanted), "{wanted:?} is missing or out of order");
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn chunks_fit_and_mention_no_crowd(markdown in any_markdown()) {
        for platform in PLATFORMS {
            let chunks = render(platform, &markdown);
            prop_assert_eq!(chunks.is_empty(), markdown.trim().is_empty());
            for text in chunks.iter().flat_map(|chunk| [&chunk.markup, &chunk.plain]) {
                let json = serde_json::to_string(text).unwrap().len() - 2;
                let fits = match platform {
                    Telegram => text.encode_utf16().count() <= 4096,
                    Slack => text.len() <= 4000,
                    Matrix => json <= 30_000,
                    _ => json <= 18_000,
                };
                prop_assert!(fits && !text.trim().is_empty());
                let crowds = [" @room ", " @channel ", " @here ", "<!everyone>"];
                prop_assert!(platform == Telegram || !crowds.iter().any(|c| text.contains(c)));
            }
        }
    }

    #[test]
    fn code_is_still_fenced_when_each_markdown_chunk_is_read_alone(markdown in any_markdown()) {
        let fenced: String = markup(Webhook, &markdown).iter().map(|it| fenced_letters(it)).collect();
        let mut fenced = fenced.chars();
        prop_assert!(fenced_letters(&markdown).chars().all(|wanted| fenced.any(|c| c == wanted)));
    }

    #[test]
    fn chunks_are_valid_and_hold_all_text_in_order(markdown in any_markdown()) {
        for platform in [Telegram, Matrix] {
            let chunks = render(platform, &markdown);
            let shown: String = chunks.iter().map(|chunk| text_of_html(&chunk.markup)).collect();
            assert_says_all(&shown, &markdown);
            assert_says_all(&chunks.into_iter().map(|c| c.plain).collect::<String>(), &markdown);
        }
        let (slack, plain): (Vec<_>, String) =
            render(Slack, &markdown).into_iter().map(|chunk| (chunk.markup, chunk.plain)).unzip();
        assert_says_all(&unescape(&plain), &markdown);
        prop_assert!(slack.iter().all(|chunk| chunk.matches("```").count().is_multiple_of(2)));
        assert_says_all(&unescape(&slack.concat()), &markdown);
        let letters = |text: &str| text.replace(|c: char| !c.is_alphabetic(), "").replace("rs", "");
        let webhook = letters(&markup(Webhook, &markdown).concat());
        prop_assert_eq!(webhook.replace("amp", ""), letters(&markdown).replace("amp", ""));
    }
}
