//! The files of `deploy/`, with no container engine: the real tools check them, and each container
//! that they describe runs as a process.

mod compose;
mod container;
mod kubernetes;

use serde_json::Value;

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).to_owned()
}

/// The entries of an object of strings, if there is one.
fn pairs(object: &Value) -> impl Iterator<Item = (String, String)> {
    object.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value)))
}
