//! Each check can fail: a sound ledger passes, and one flaw in it is named.

use std::sync::Arc;

use resurgo_proto::{
    Claim, Entry, Input, InputKind, ModelResponse, Notice, NoticeKind, Role, entry::Body,
};

use super::Invariant::{self, *};
use crate::ledger::*;

const OWNER: Owner = Owner { turn: 1, epoch: 1, boot: 1 };
const ATTEMPT: Attempt =
    Attempt { turn: 1, epoch: 1, dispatch: 7, progress: 0, charged: 1, limit: 3, refunded: false };

fn input(text: &str) -> Body {
    Body::Input(Input { text: text.into(), kind: InputKind::Message.into(), ..Input::default() })
}

fn reply() -> Body {
    Body::Response(ModelResponse { text: "hello".into(), ..ModelResponse::default() })
}

fn add_turn(ledger: &mut Ledger, turn: &str, bodies: impl IntoIterator<Item = Body>) {
    let entries = &mut ledger.transcripts[0].entries;
    for body in bodies {
        let number = entries.len() as u64 + 1;
        entries.push(Entry { number, turn_id: turn.into(), time_ms: 0, body: Some(body) });
    }
}

fn request(texts: &[&str]) -> ModelRequest {
    let messages = texts.iter().map(|text| Message::User(Digest::of(text))).collect();
    ModelRequest { conversation: Digest::of("main"), messages }
}

fn sound() -> Ledger {
    let owed = |key: &str| Owed { key: key.into(), chat: "chat".into(), ..Owed::default() };
    let mut ledger = Ledger {
        transcripts: vec![Transcript { session: "main".into(), ..Transcript::default() }],
        accepted: vec![Accepted {
            session: "main".into(),
            text: "hi".into(),
            ..Accepted::default()
        }],
        effects: vec![Effect { id: "call".into(), announced: true, permitted: true }],
        requests: vec![request(&["hi"]), request(&["hi", "more"])],
        ownership: vec![Ownership::Dispatched(OWNER), Ownership::Wrote(OWNER)],
        starts: vec![(1, 1)],
        attempts: vec![ATTEMPT],
        authority: vec![Authority { granted: Arc::default(), used: Arc::default() }],
        owed: vec![owed("one"), owed("two")],
        posted: vec!["one".into(), "two".into()],
        expected: vec![Expected { session: "main".into(), prefix: "hi".into() }],
        slots: vec![(1, 1000)],
        unfinished: Vec::new(),
    };
    add_turn(&mut ledger, "a", [input("hi"), reply()]);
    ledger
}

#[track_caller]
fn breaks(invariant: Invariant, flaw: impl FnOnce(&mut Ledger)) {
    let mut ledger = sound();
    flaw(&mut ledger);
    let violations = ledger.violations();
    assert!(violations.iter().any(|it| it.invariant == invariant), "{violations:?}");
}

#[test]
fn a_sound_ledger_has_no_violation() {
    assert_eq!(sound().violations(), []);
}

#[test]
fn lost_doubled_and_unanswered_input_is_found() {
    breaks(InputKept, |ledger| ledger.accepted[0].turn_id = Some("b".into()));
    breaks(InputStoredOnce, |ledger| add_turn(ledger, "b", [input("hi"), reply()]));
    breaks(InputStoredOnce, |ledger| {
        let (key, accepted) = ("key".to_owned(), ledger.accepted[0].clone());
        let as_turn =
            |id: &str| Accepted { key: key.clone(), turn_id: Some(id.into()), ..accepted.clone() };
        ledger.accepted = vec![as_turn("a"), as_turn("b")];
    });
    breaks(EverythingEnds, |ledger| add_turn(ledger, "b", [input("anyone?")]));
    breaks(HeardOnce, |ledger| ledger.expected[0].prefix = "Subagent".into());
    breaks(SlotFiresOnce, |ledger| ledger.slots.push((1, 1000)));
}

#[test]
fn a_second_owner_and_a_broken_budget_are_found() {
    breaks(OneOwner, |ledger| ledger.ownership.push(Ownership::Wrote(Owner { boot: 2, ..OWNER })));
    breaks(OneOwner, |ledger| add_turn(ledger, "a", [reply()]));
    breaks(DispatchStartsOnce, |ledger| ledger.starts.push((1, 1)));
    breaks(BudgetKept, |ledger| ledger.attempts.push(ATTEMPT));
    breaks(BudgetKept, |ledger| ledger.attempts[0].refunded = true);
    breaks(OneDispatchIdPerCycle, |ledger| {
        ledger.attempts.push(Attempt { dispatch: 8, charged: 2, ..ATTEMPT });
    });
    breaks(TombstonesHold, |ledger| {
        let tombstone = Notice { kind: NoticeKind::Tombstone.into(), text: "closed".into() };
        add_turn(ledger, "b", [input("crash"), Body::Notice(tombstone)]);
        add_turn(ledger, "c", [input("again"), reply()]);
    });
}

#[test]
fn a_wrong_effect_or_request_is_found() {
    breaks(EffectAnnounced, |ledger| ledger.effects[0].announced = false);
    breaks(EffectAtMostOnce, |ledger| ledger.effects.push(ledger.effects[0].clone()));
    breaks(AuthorityKept, |ledger| {
        ledger.authority[0].used = Arc::new(Claim { role: Role::Admin.into(), ..Claim::default() });
    });
    breaks(RequestExtends, |ledger| ledger.requests.push(request(&["other"])));
    breaks(RequestValid, |ledger| {
        let call = Message::Assistant { text: Digest::of(""), calls: vec![Digest::of("call")] };
        ledger.requests[1].messages.insert(1, call);
    });
}

#[test]
fn a_lost_doubled_or_overtaken_message_is_found() {
    breaks(MessageDelivered, |ledger| ledger.posted.truncate(1));
    breaks(MessageNotDoubled, |ledger| ledger.posted.push("two".into()));
    breaks(MessagesInOrder, |ledger| ledger.posted.reverse());
}
