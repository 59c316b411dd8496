//! The suites. Each prints its figures, and fails if any reply is wrong.

pub(crate) mod bursts;
pub(crate) mod chats;
pub(crate) mod compare;
pub(crate) mod history;
pub(crate) mod interfaces;
pub(crate) mod steps;
pub(crate) mod stored;

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// With three or four significant digits.
pub(crate) fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().filter(|&edge| value < edge).count();
    format!("{value:.decimals$}")
}

fn report(what: &str, value: f64, unit: &str) {
    println!("{what:<64} {:>8} {unit}", rounded(value));
}
