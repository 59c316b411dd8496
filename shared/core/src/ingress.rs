//! Decides what a chat platform's message becomes: a turn, a one-line refusal, or nothing.

use std::{fmt::Write, time::Duration};

use resurgo_proto::{
    Admit, Claim, Image, Input, InputKind, Platform, ReplyMode, Role, Route, Source,
};
use sha2::{Digest, Sha256};

use crate::{
    control::Control,
    limits::{self, KEY_BYTES, clip},
    time::Time,
};

/// In `allow_from`, lets everyone in as a guest.
pub const ANYONE: &str = "*";

/// Older messages are history, and start no turn. Keys are kept for longer than this, so a
/// platform's replay is always either recognised or too old.
pub const HORIZON: Duration = Duration::from_hours(24);

pub fn is_history(sent: Time, now: Time) -> bool {
    now.since(sent) > HORIZON
}

/// Who may talk to one channel account, and how it answers.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub platform: Platform,
    /// Such as `telegram` or `webhook:shop`. The keys of its sessions start with it.
    pub account: String,
    pub allow_from: Vec<String>,
    pub owners: Vec<String>,
    pub reply_mode: ReplyMode,
}

/// The account as its platform knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bot {
    pub identity: String,
    /// How text mentions it, such as `@my_bot` or `<@U123>`.
    pub handle: String,
    /// What clients put in the text in place of a mention. By itself it mentions nobody.
    pub display_name: String,
}

/// A message in no platform's shape.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inbound {
    /// The same each time that the platform delivers this message.
    pub id: String,
    pub sender: String,
    pub sender_name: String,
    pub chat: String,
    pub thread: String,
    /// What a reply refers to.
    pub message_id: String,
    pub direct: bool,
    /// It is meant for the bot whatever its text says, as a reply to the bot is.
    pub addressed: bool,
    pub text: String,
    pub images: Vec<Image>,
    /// Why it cannot be read, in a line for its sender.
    pub unreadable: Option<String>,
}

impl Policy {
    /// Whether the message is for the agent, and so whether its images are worth fetching.
    pub fn welcomes(&self, bot: &Bot, message: &Inbound) -> bool {
        bot.is_addressed(message) && self.lists(&message.sender)
    }

    pub fn lists(&self, sender: &str) -> bool {
        self.role(sender).is_some()
    }

    /// `None` for talk in a group that is not meant for the bot.
    pub fn admit(&self, bot: &Bot, message: Inbound) -> Option<Admit> {
        let role = self.role(&message.sender);
        // Notices ask for bare commands. A stranger's is more likely meant for another bot.
        let commands = role.is_some() && Control::parse(&message.text).is_some();
        if !commands && !bot.is_addressed(&message) {
            return None;
        }
        let (account, identity, sender) = (&self.account, &bot.identity, &message.sender);
        let (place, id) = match (role, message.thread.as_str()) {
            // One session, and one key for each sender, so they are told once wherever they ask.
            (None, _) => ("#unlisted".to_owned(), sender),
            (_, "") => (message.chat.clone(), &message.id),
            (_, thread) => (format!("{}:{thread}", message.chat), &message.id),
        };
        let (session, key) = (format!("{account}:{place}"), format!("{identity}:{id}"));
        let refusal = if role.is_none() { Some(unlisted(sender)) } else { message.unreadable };
        let speaker = if message.sender_name.is_empty() { sender } else { &message.sender_name };
        let input = Input {
            text: bot.strip_address(&message.text),
            images: message.images,
            kind: InputKind::Message.into(),
            sender: if message.direct { String::new() } else { one_line(speaker) },
        };
        let claim = Claim {
            source: Source::Channel.into(),
            requester: message.sender,
            role: role.unwrap_or(Role::Guest).into(),
            reply_mode: self.reply_mode.into(),
            route: Some(Route {
                platform: self.platform.into(),
                account: account.clone(),
                chat: message.chat,
                thread: message.thread,
                message_id: message.message_id,
            }),
            direct: message.direct,
            ..Claim::default()
        };
        let mut admit = Admit {
            session: fit(session),
            key: fit(key),
            input: Some(input),
            claim: Some(claim),
            ..Admit::default()
        };
        let invalid = || limits::check_admit(&admit).err();
        let refusal =
            refusal.or_else(|| invalid().map(|why| format!("I cannot take that: {why}.")));
        if let Some(refusal) = refusal {
            admit.input = Some(Input { kind: InputKind::Aside.into(), ..Input::default() });
            admit.refusal = refusal;
        }
        Some(admit)
    }

    fn role(&self, sender: &str) -> Option<Role> {
        if self.owners.iter().any(|owner| owner == sender) {
            return Some(Role::Owner);
        }
        self.allow_from.iter().any(|id| id == sender || id == ANYONE).then_some(Role::Guest)
    }
}

impl Bot {
    fn is_addressed(&self, message: &Inbound) -> bool {
        let text = &message.text;
        message.direct
            || message.addressed
            || text.char_indices().any(|(at, _)| after_name(&text[at..], &self.handle).is_some())
    }

    /// Turns `@bot /status` and `/status@bot` into `/status`.
    fn strip_address(&self, text: &str) -> String {
        let start = text.trim_start();
        let by_display_name = || {
            let rest = after_name(start.trim_start_matches('@'), &self.display_name)?;
            (rest.starts_with(':') || rest.trim_start().starts_with('/')).then_some(rest)
        };
        let text = (after_name(start, &self.handle).or_else(by_display_name))
            .map(|rest| rest.trim_start_matches([':', ',']).trim_start())
            .filter(|rest| !rest.is_empty())
            .unwrap_or(text);
        // Slack keeps `/status` for itself, so its users type a space first.
        let Some(name) = text.trim_start().strip_prefix('/') else { return text.to_owned() };
        let suffix = name.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let rest = after_name(suffix, &self.handle).unwrap_or(suffix);
        format!("/{}{rest}", &name[..name.len() - suffix.len()])
    }
}

/// The chat that a session key stands for, if it is a channel's.
pub fn route_of_session(key: &str) -> Option<Route> {
    let (name, place) = key.split_once(':')?;
    let (platform, account, place) = match name {
        "telegram" => (Platform::Telegram, name, place),
        "slack" => (Platform::Slack, name, place),
        "matrix" => (Platform::Matrix, name, place),
        "webhook" => {
            let (_, place) = place.split_once(':')?;
            (Platform::Webhook, &key[..key.len() - place.len() - 1], place)
        }
        _ => return None,
    };
    // A Matrix room's id has colons of its own, and a thread's starts with a dollar sign.
    let thread_at = place.find(if platform == Platform::Matrix { ":$" } else { ":" });
    let (chat, thread) = thread_at.map_or((place, ""), |at| (&place[..at], &place[at + 1..]));
    Some(Route {
        platform: platform.into(),
        account: account.to_owned(),
        chat: chat.to_owned(),
        thread: thread.to_owned(),
        message_id: String::new(),
    })
}

/// The rest of `text`, if it starts with `name` and not with a longer name.
fn after_name<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(name.len())?;
    let more = rest.strip_prefix(['.', '-']).unwrap_or(rest);
    let goes_on =
        !name.ends_with('>') && more.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
    (!name.is_empty() && start.eq_ignore_ascii_case(name) && !goes_on).then_some(rest)
}

fn unlisted(sender: &str) -> String {
    let id = clip(sender, 255);
    format!("You are not listed. Ask my operator to add your id, `{id}`, to `allow_from`.")
}

fn one_line(name: &str) -> String {
    clip(name, 100).replace(char::is_control, " ")
}

/// Platforms' ids can be longer than a key may be. A hash keeps shortened ones apart.
fn fit(key: String) -> String {
    const HASH_BYTES: usize = 16;
    if key.len() <= KEY_BYTES && !key.contains(char::is_control) {
        return key;
    }
    let start = clip(&key, KEY_BYTES - 2 * HASH_BYTES - 1).replace(char::is_control, "");
    Sha256::digest(&key)[..HASH_BYTES].iter().fold(start + "#", |mut fitted, byte| {
        let _ = write!(fitted, "{byte:02x}");
        fitted
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit(message: Inbound) -> Option<Admit> {
        let policy = Policy {
            account: "telegram".into(),
            allow_from: vec!["guest".into()],
            owners: vec!["owner".into()],
            ..Policy::default()
        };
        let bot = Bot { identity: "7".into(), handle: "@my_bot".into(), display_name: "Bo".into() };
        policy.admit(&bot, message)
    }

    fn direct(sender: &str, text: &str) -> Inbound {
        Inbound { direct: true, ..in_group(sender, text) }
    }

    fn in_group(sender: &str, text: &str) -> Inbound {
        let (id, chat) = ("1".into(), "42".into());
        Inbound { id, chat, sender: sender.into(), text: text.into(), ..Inbound::default() }
    }

    #[test]
    fn listed_senders_get_their_role_and_a_session_for_each_thread() {
        let owner = admit(direct("owner", "hi")).unwrap();
        assert_eq!((owner.session.as_str(), owner.key.as_str()), ("telegram:42", "7:1"));
        assert_eq!(owner.claim.unwrap().role(), Role::Owner);
        let guest = admit(Inbound { thread: "9".into(), ..direct("guest", "hi") }).unwrap();
        assert_eq!(guest.session, "telegram:42:9");
        assert_eq!(guest.claim.unwrap().role(), Role::Guest);
    }

    #[test]
    fn an_unknown_sender_gets_one_key_and_none_of_their_text_is_kept() {
        let first = admit(direct("stranger", "secret")).unwrap();
        let elsewhere =
            Inbound { id: "2".into(), chat: "5".into(), ..in_group("stranger", "@my_bot") };
        let second = admit(elsewhere).unwrap();
        assert_eq!((&first.session, &first.key), (&second.session, &second.key));
        assert!(first.refusal.contains("`stranger`"));
        assert!(!format!("{first:?}").contains("secret"));
    }

    #[test]
    fn in_a_group_only_a_mention_or_a_listed_senders_command_counts() {
        for (text, heard) in [
            ("hello", None),
            ("Bo: hello", None),
            ("ask @my_bot2", None),
            ("/status@other_bot", None),
            ("@other_bot /new", None),
            ("/roll", None),
            ("/approve 12", Some("/approve 12")),
            ("ask @My_Bot.", Some("ask @My_Bot.")),
            ("@my_bot", Some("@my_bot")),
            ("@my_bot: /new", Some("/new")),
            (" /stop@my_bot", Some("/stop")),
            ("/approve@my_bot 12", Some("/approve 12")),
        ] {
            let input = admit(in_group("guest", text)).and_then(|admit| admit.input);
            assert_eq!(input.map(|input| input.text).as_deref(), heard);
        }
        assert_eq!(admit(in_group("stranger", "/help")), None);
        let pill = admit(Inbound { addressed: true, ..in_group("guest", "Bo: /stop") }).unwrap();
        assert_eq!(pill.input.unwrap().text, "/stop");
    }

    #[test]
    fn input_that_cannot_be_taken_becomes_a_valid_refusal() {
        let video = Inbound { unreadable: Some("No videos.".into()), ..direct("guest", "look") };
        let long = direct("guest", &"x".repeat(limits::TEXT_BYTES + 1));
        for (message, reason) in [(video, "No videos."), (long, "limit of 1 MiB")] {
            let refused = admit(message).unwrap();
            assert!(refused.refusal.contains(reason));
            assert_eq!(limits::check_admit(&refused), Ok(()));
        }
    }

    #[test]
    fn overlong_ids_give_distinct_keys_within_the_limit() {
        let [a, b] = ["a", "b"].map(|end| {
            let id = format!("\n{}{end}", "é".repeat(200));
            admit(Inbound { chat: id.clone(), id, ..direct("guest", "hi") }).unwrap()
        });
        assert!(a.refusal.is_empty() && a.session.starts_with("telegram:"));
        assert!(a.session != b.session && a.key != b.key);
    }
}
