//! The commands that a user can type in any chat.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control<'a> {
    Stop,
    New,
    Status,
    /// `id` is as typed, and may be empty.
    Decide {
        approve: bool,
        id: &'a str,
    },
    Last,
    Help,
}

pub const HELP: &str = "\
/stop ends the running and queued turns.
/new (or /reset) does that too, and starts a new conversation.
/status shows what this session is doing.
/approve ID and /deny ID answer a request to run a tool.
/last sends the last reply again.
/help shows this.";

impl<'a> Control<'a> {
    /// Anything else that starts with a slash is a message.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut words = text.trim_start().strip_prefix('/')?.split(char::is_whitespace);
        let name = words.next().filter(|name| name.len() < 10)?.to_ascii_lowercase();
        let mut arguments = words.filter(|word| !word.is_empty());
        match (name.as_str(), arguments.next(), arguments.next()) {
            ("stop", None, _) => Some(Self::Stop),
            ("new" | "reset", None, _) => Some(Self::New),
            ("status", None, _) => Some(Self::Status),
            ("last", None, _) => Some(Self::Last),
            ("help", None, _) => Some(Self::Help),
            ("approve" | "deny", id, None) => {
                Some(Self::Decide { approve: name == "approve", id: id.unwrap_or_default() })
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_read_as_people_type_them() {
        assert_eq!(Control::parse(" /New\r\n"), Some(Control::New));
        assert_eq!(
            Control::parse("/deny  x1 "),
            Some(Control::Decide { approve: false, id: "x1" })
        );
    }

    #[test]
    fn other_text_with_a_slash_is_a_message() {
        for text in ["/etc/hosts", "/new york is big", "/ stop", "stop", "/", "/approve a b"] {
            assert_eq!(Control::parse(text), None, "{text}");
        }
    }
}
