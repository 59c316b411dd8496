//! What `/metrics` shows: everything in Prometheus's default registry.

use std::sync::LazyLock;

use http::StatusCode;
use prometheus::{IntCounterVec, TextEncoder, register_int_counter_vec};
use tonic::Code;

pub(crate) const FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

static RESPONSES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Calls answered, by the status with which the answer began.";
    register_int_counter_vec!("resurgo_responses_total", help, &["protocol", "code"])
        .expect("the name is valid and registered once")
});

/// The registry in the text format, with the process metrics under Resurgo's prefix.
pub fn render() -> String {
    let mut families = prometheus::gather();
    for family in families.iter_mut().filter(|family| family.name().starts_with("process_")) {
        family.set_name(format!("resurgo_{}", family.name()));
    }
    TextEncoder::new().encode_to_string(&families).unwrap_or_default()
}

pub(crate) fn count_grpc(code: Code) {
    RESPONSES.with_label_values(&["grpc", &format!("{code:?}")]).inc();
}

pub(crate) fn count_http(code: StatusCode) {
    RESPONSES.with_label_values(&["http", code.as_str()]).inc();
}
