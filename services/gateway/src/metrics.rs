//! The gateway's own metrics. Models and channels keep theirs beside their code.

use std::sync::LazyLock;

use prometheus::{
    IntCounter, IntCounterVec, IntGauge, register_int_counter, register_int_counter_vec,
    register_int_gauge,
};

const UNIQUE: &str = "each metric is registered once";

pub(crate) static TURNS: LazyLock<IntGauge> = LazyLock::new(|| {
    register_int_gauge!("resurgo_gateway_running_turns", "Turns that this gateway holds.")
        .expect(UNIQUE)
});

pub(crate) static LINKED: LazyLock<IntGauge> = LazyLock::new(|| {
    register_int_gauge!("resurgo_gateway_linked", "1 while it has a stream to the coordinator.")
        .expect(UNIQUE)
});

pub(crate) static LINKS: LazyLock<IntCounter> = LazyLock::new(|| {
    register_int_counter!("resurgo_gateway_links_total", "Streams that were welcomed.")
        .expect(UNIQUE)
});

pub(crate) static TOOL_CALLS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Tool calls that ran in this gateway. All MCP tools count as `mcp`.";
    register_int_counter_vec!("resurgo_tool_calls_total", help, &["tool", "outcome"]).expect(UNIQUE)
});
