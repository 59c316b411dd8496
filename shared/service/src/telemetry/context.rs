//! W3C trace context. A turn stores one `traceparent` at admission, and each process hangs its
//! spans off that, so the trace stays whole although a killed process loses its own spans.

use opentelemetry::{
    Context,
    trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState},
};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// An `info_span!` that is part of the trace `traceparent`, and whose log lines show its
/// `trace_id`: `span_in!(&claim.traceparent, "turn", session = %key)`.
#[macro_export]
macro_rules! span_in {
    ($traceparent:expr, $name:literal $(, $($fields:tt)*)?) => {{
        let span = ::tracing::info_span!(
            parent: None, $name, trace_id = ::tracing::field::Empty $(, $($fields)*)?
        );
        $crate::telemetry::set_parent(&span, $traceparent);
        span
    }};
}

/// The `traceparent` to store for a new turn, whose admission is `span`. The turn joins the
/// caller's trace if `caller` is valid, and starts one otherwise.
pub fn start_trace(span: &Span, caller: Option<&str>) -> String {
    let caller = caller.and_then(valid_traceparent);
    if let Some(caller) = &caller {
        adopt(span, caller);
    }
    traceparent_of(span).or(caller).unwrap_or_else(new_traceparent)
}

/// Makes `span` a child of `traceparent`, and fills its `trace_id` field if it has one. Call it
/// before the span is entered. An invalid or empty `traceparent` changes nothing.
pub fn set_parent(span: &Span, traceparent: &str) {
    if !span.is_disabled() {
        span.record("trace_id", trace_id(traceparent));
        adopt(span, traceparent);
    }
}

fn adopt(span: &Span, traceparent: &str) {
    if let Some(parent) = parse(traceparent) {
        // This fails when traces are not exported, and then there is nothing to do.
        let _ = span.set_parent(Context::new().with_remote_span_context(parent));
    }
}

/// `None` unless traces are exported.
pub fn traceparent_of(span: &Span) -> Option<String> {
    let context = span.context();
    Some(context.span().span_context()).filter(|context| context.is_valid()).map(print)
}

/// The start of a new, sampled trace.
fn new_traceparent() -> String {
    let (trace, span) = (rand::random::<u128>().max(1), rand::random::<u64>().max(1));
    format!("00-{trace:032x}-{span:016x}-01")
}

/// A caller's header in its standard form, if it is valid.
fn valid_traceparent(text: &str) -> Option<String> {
    parse(text.trim()).as_ref().map(print)
}

fn trace_id(traceparent: &str) -> Option<&str> {
    parse(traceparent).and(traceparent.get(3..35))
}

fn parse(text: &str) -> Option<SpanContext> {
    let mut parts = text.split('-');
    let mut hex = |digits| {
        let part = parts.next().filter(|part| part.len() == digits)?;
        let is_hex = part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        u128::from_str_radix(part, 16).ok().filter(|_| is_hex)
    };
    let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    // Later versions may add parts.
    if version == 0xff || (version == 0 && parts.next().is_some()) {
        return None;
    }
    let (trace, span) = (TraceId::from(trace), SpanId::from(u64::try_from(span).ok()?));
    let flags = TraceFlags::new(u8::try_from(flags).ok()?);
    Some(SpanContext::new(trace, span, flags, true, TraceState::NONE)).filter(SpanContext::is_valid)
}

fn print(context: &SpanContext) -> String {
    format!("00-{}-{}-{:02x}", context.trace_id(), context.span_id(), context.trace_flags())
}

#[cfg(test)]
mod tests {
    use opentelemetry::trace::TracerProvider;
    use opentelemetry_sdk::trace::SdkTracerProvider;
    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    const CALLER: &str = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01";

    #[test]
    fn only_a_well_formed_traceparent_is_valid() {
        assert_eq!(valid_traceparent(CALLER).unwrap(), CALLER);
        assert_eq!(valid_traceparent(&format!("01{}-more", &CALLER[2..])).unwrap(), CALLER);
        let zero = format!("00-{}-0123456789abcdef-01", "0".repeat(32));
        for bad in ["", "00", &CALLER.to_uppercase(), &format!("{CALLER}-more"), &zero] {
            assert_eq!(valid_traceparent(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_turn_has_a_trace_even_when_nothing_is_exported() {
        assert_eq!(start_trace(&Span::none(), Some(CALLER)), CALLER);
        assert!(trace_id(&start_trace(&Span::none(), Some("nonsense"))).is_some());
    }

    #[test]
    fn spans_of_a_later_process_join_the_callers_trace() {
        let tracer = SdkTracerProvider::builder().build().tracer("test");
        let layer = tracing_opentelemetry::layer().with_tracer(tracer);
        let _default = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));

        let stored = start_trace(&tracing::info_span!("admit"), Some(CALLER));
        let resumed = traceparent_of(&span_in!(&stored, "turn", attempt = 2)).unwrap();
        assert_eq!([trace_id(&stored), trace_id(&resumed)], [trace_id(CALLER); 2]);
        assert!(stored != CALLER && resumed != stored);
    }
}
