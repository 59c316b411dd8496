//! A gateway's copy of the part of a session that the model may still need.

use resurgo_proto::{Bytes, CallOutcome, Dispatch, Entry, entry::Body};

use crate::{compaction, journal::Progress, request::is_for_the_model};

#[derive(Clone, Debug, Default)]
pub struct Transcript {
    /// The session's entries from its floor on, but for those that have been shed.
    entries: Vec<Entry>,
    through: u64,
    session_id: u64,
}

impl Transcript {
    /// Brings a cached or empty transcript in line with a dispatch, as far as the dispatch allows.
    pub fn adopt(&mut self, dispatch: &mut Dispatch) {
        if self.session_id != dispatch.session_id || self.through > dispatch.newest {
            *self = Self { session_id: dispatch.session_id, ..Self::default() };
        }
        self.raise_floor(dispatch.floor);
        self.extend(std::mem::take(&mut dispatch.entries));
    }

    fn raise_floor(&mut self, floor: u64) {
        self.through = self.through.max(floor.saturating_sub(1));
        self.entries.drain(..self.entries.partition_point(|entry| entry.number < floor));
    }

    /// The number of the last entry that it has or has no need of. Read on from here to fill it.
    pub fn through(&self) -> u64 {
        self.through
    }

    /// Takes the entries that continue it, and drops those that it has or that would leave a gap.
    pub fn extend(&mut self, entries: impl IntoIterator<Item = Entry>) {
        for mut entry in entries {
            if entry.number == self.through + 1 {
                self.through = entry.number;
                if let Some(Body::Response(response)) = &mut entry.body {
                    // Copies, or a cached entry would keep the whole frame that it came in alive.
                    response.setup_hash = Bytes::copy_from_slice(&response.setup_hash);
                    response.provider_blocks = Bytes::copy_from_slice(&response.provider_blocks);
                }
                self.entries.push(entry);
            }
        }
    }

    /// Takes what has been read, up to the entry `last` that the turn's owner was told of. A read is
    /// not fenced, so what follows may be a later owner's intent, which would pass for this one's.
    /// It goes by name, too, which a deleted session may have left to another.
    pub fn fill(&mut self, session_id: u64, page: Vec<Entry>, last: u64) {
        if session_id == self.session_id {
            self.extend(page.into_iter().take_while(|entry| entry.number <= last));
        }
    }

    /// Forgets what has piled up before the turn without a model call, such as commands and the
    /// reports of schedules, and that no model will see. If any of it was meant for the model,
    /// what is left is still too much for one, so it is summarised or cut before any request.
    pub fn shed(&mut self, turn_id: &str, context_tokens: usize) {
        let is_earlier = |entry: &Entry| {
            entry.turn_id.as_str() < turn_id && !matches!(entry.body, Some(Body::Summary(_)))
        };
        self.entries.retain(|entry| !is_earlier(entry) || is_for_the_model(entry));
        let earlier = self.entries.iter().filter(|entry| is_earlier(entry));
        if let Some(oldest) = compaction::overgrown_at(earlier, context_tokens) {
            self.entries.retain(|entry| !is_earlier(entry) || entry.number >= oldest);
        }
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Folds into `progress` the entries of the turn that it has not seen.
    pub fn catch_up(&self, turn_id: &str, progress: &mut Progress) {
        let unseen = self.entries.partition_point(|entry| entry.number <= progress.last);
        for entry in self.entries[unseen..].iter().filter(|entry| entry.turn_id == turn_id) {
            progress.record(entry);
        }
    }
}

/// Whether these entries record the call's outcome as unknown, which makes a late result evidence.
pub fn gave_up_on(entries: &[Entry], call_id: &str) -> bool {
    entries.iter().any(|entry| {
        matches!(&entry.body, Some(Body::Result(result))
            if result.call_id == call_id && result.outcome() == CallOutcome::MayHaveRun)
    })
}

#[cfg(test)]
mod tests {
    use resurgo_proto::{Input, InputKind, Intent, ModelResponse, Setup, Summary, ToolCall};

    use super::*;
    use crate::{journal::CallPhase, request::History};

    #[test]
    fn a_late_read_does_not_pass_a_later_owners_intent_off_as_this_ones() {
        let calls = vec![ToolCall { id: "pay".into(), ..ToolCall::default() }];
        let bodies = [
            Body::Response(ModelResponse { calls, ..ModelResponse::default() }),
            Body::Intent(Intent { call_id: "pay".into() }),
        ];
        let entry = |(number, body)| Entry { number, body: Some(body), ..Entry::default() };
        let (mut transcript, mut progress) = (Transcript::default(), Progress::default());

        transcript.fill(0, (1..).zip(bodies).map(entry).collect(), 1);
        transcript.catch_up("", &mut progress);
        assert_eq!(progress.current().unwrap().phase, CallPhase::Proposed);
    }

    #[test]
    fn a_pile_of_input_is_shed_down_to_what_still_calls_for_a_summary() {
        let input = |kind: InputKind| {
            Body::Input(Input { text: "x".repeat(400), kind: kind.into(), ..Input::default() })
        };
        let pile = [InputKind::Message, InputKind::Aside].into_iter().cycle().take(1000);
        let bodies = [("3", input(InputKind::Message)), ("1", Body::Summary(Summary::default()))]
            .into_iter()
            .chain(pile.map(|kind| ("2", input(kind))));
        let mut transcript = Transcript::default();
        transcript.extend((1..).zip(bodies).map(|(number, (turn_id, body))| Entry {
            number,
            turn_id: turn_id.into(),
            body: Some(body),
            ..Entry::default()
        }));

        transcript.shed("3", 200);
        let kept = Vec::from_iter(transcript.entries().iter().map(|entry| entry.number));
        assert_eq!((kept, transcript.through()), (vec![1, 2, 995, 997, 999, 1001], 1002));
        assert!(History::of(transcript.entries(), "3").is_near_limit(&Setup::default(), 200));
    }

    #[test]
    fn the_entries_of_a_deleted_sessions_successor_do_not_stand_in_for_its_own() {
        let mut transcript = Transcript::default();
        transcript.adopt(&mut Dispatch { session_id: 1, newest: 1, ..Dispatch::default() });
        for (session_id, through) in [(2, 0), (1, 1)] {
            transcript.fill(session_id, vec![Entry { number: 1, ..Entry::default() }], 1);
            assert_eq!(transcript.through(), through);
        }
    }
}
