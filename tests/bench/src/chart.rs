//! Bar charts as SVG, two to a row.

use crate::suites::rounded;

const PANEL_WIDTH: usize = 420;
const PANEL_HEIGHT: usize = 140;
const LABEL_WIDTH: usize = 140;
const LONGEST_BAR: f64 = 210.0;

pub(crate) struct Panel {
    pub(crate) title: &'static str,
    pub(crate) bars: Vec<(&'static str, f64)>,
}

pub(crate) fn svg(panels: &[Panel]) -> String {
    let (width, height) = (2 * PANEL_WIDTH, panels.len().div_ceil(2) * PANEL_HEIGHT + 10);
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" {}>"#,
            r##"font-family="sans-serif" font-size="13" fill="#1f2933""##
        ),
        r#"<rect width="100%" height="100%" rx="8" fill="white"/>"#.to_owned(),
    ];
    for (index, Panel { title, bars }) in panels.iter().enumerate() {
        let (x, top) = (index % 2 * PANEL_WIDTH + 16, index / 2 * PANEL_HEIGHT + 28);
        lines.push(format!(r#"<text x="{x}" y="{top}" font-weight="bold">{title}</text>"#));
        let longest = bars.iter().map(|&(_, value)| value).fold(0.0, f64::max);
        for (row, &(name, value)) in bars.iter().enumerate() {
            let (left, y) = (x + LABEL_WIDTH, top + 25 + row * 23);
            let length = (value / longest * LONGEST_BAR).ceil() as usize;
            let colour = if name.starts_with("Resurgo") { "#0f766e" } else { "#9aa5b1" };
            let (bar_top, after, value) = (y - 13, left + length + 6, rounded(value));
            lines.extend([
                format!(r#"<text x="{x}" y="{y}">{name}</text>"#),
                format!(r#"<rect x="{left}" y="{bar_top}" width="{length}" height="17" fill="{colour}"/>"#),
                format!(r#"<text x="{after}" y="{y}">{value}</text>"#),
            ]);
        }
    }
    lines.join("\n") + "\n</svg>\n"
}
