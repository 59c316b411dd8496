//! Log lines on stderr.

use std::{
    env,
    io::{self, IsTerminal, Write},
};

use tracing::{Level, Metadata};
use tracing_subscriber::{
    EnvFilter, Layer, Registry,
    filter::{FilterExt, filter_fn},
    fmt,
};

use super::OWN_TARGETS;
use crate::{config::LogFormat, secrets::Redactor};

pub(super) fn layer(format: LogFormat, redactor: Redactor) -> impl Layer<Registry> {
    let layer = fmt::layer()
        .with_writer(move || Line { redactor: redactor.clone(), to: io::stderr() })
        // It would report a closed stderr on stderr, and panic.
        .log_internal_errors(false);
    let colour = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none();
    let layer = match format {
        LogFormat::Text => layer.with_ansi(colour).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).with_current_span(false).boxed(),
    };
    layer.with_filter(filter().and(filter_fn(belongs_in_logs).with_max_level_hint(Level::TRACE)))
}

/// The other spans are for traces, and cost nothing while none are exported.
fn belongs_in_logs(metadata: &Metadata<'_>) -> bool {
    metadata.is_event() || metadata.fields().field("trace_id").is_some()
}

fn filter() -> EnvFilter {
    let chosen = env::var("RUST_LOG").ok().filter(|directives| !directives.is_empty());
    let default = || format!("warn,{}", OWN_TARGETS.map(|own| format!("{own}=info")).join(","));
    EnvFilter::new(chosen.unwrap_or_else(default))
}

/// Takes one whole event a write. It is the last guard against libraries that log a URL with a
/// token in it, and against text that would forge a line of its own.
struct Line<W> {
    redactor: Redactor,
    to: W,
}

impl<W: Write> Write for Line<W> {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = self.redactor.redact(String::from_utf8_lossy(event).into_owned());
        let line = text.trim_end().replace('\n', "\\n").replace('\r', "\\r") + "\n";
        self.to.write_all(line.as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_becomes_one_line_without_secrets() {
        let mut line = Line { redactor: Redactor::new(["123:canary".into()]), to: Vec::new() };
        line.write_all(b"GET /bot123:canary/getMe\r\nERROR forged\n").unwrap();
        assert_eq!(line.to, b"GET /bot[redacted]/getMe\\r\\nERROR forged\n");
    }
}
