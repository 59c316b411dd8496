//! Which rows a batch needs, and which idle sessions may be forgotten.

use std::collections::HashSet;

use resurgo_proto::{Admit, command::Body};

use super::{Coordinator, Input, Operation, write::evidence_key};
use crate::{
    control::Control,
    ids::{DeliveryId, SessionKey},
    state::{Loaded, Needs, Snapshot},
    time::Time,
};

impl Coordinator {
    /// What deciding these inputs at `now` would need and memory lacks. Ask again after
    /// [`supply`](Self::supply), since one row can lead to another.
    pub fn needs(&self, now: Time, inputs: &[Input]) -> Needs {
        let mut needs = Lack { core: self, needs: Needs::default() };
        for input in inputs {
            match input {
                Input::Frame(_, frame) => {
                    let commands =
                        frame.commands.iter().filter_map(|command| command.body.as_ref());
                    commands.for_each(|command| needs.for_command(command));
                }
                Input::Operation(_, operation) => needs.for_operation(operation),
                Input::Closed(_) => {}
            }
        }
        self.due_schedules(now)
            .flat_map(|id| self.sessions_of_schedule(id))
            .for_each(|key| needs.session(&key));
        self.due_sends(now).for_each(|id| needs.delivery(id));
        needs.needs
    }

    pub fn supply(&mut self, needs: Needs, loaded: Loaded) {
        let batch = &mut self.batch;
        batch.looked_up.sessions.extend(needs.sessions);
        batch.looked_up.children.extend(needs.children);
        batch.looked_up.keys.extend(needs.keys);
        batch.looked_up.reports.extend(needs.reports);
        batch.looked_up.last_replies.extend(needs.last_replies);
        batch.looked_up.deliveries.extend(needs.deliveries);

        for session in loaded.sessions {
            // A child may be in memory already, and only that copy knows its work.
            self.sessions.entry(session.key.clone()).or_insert(session);
        }
        let receipts = loaded.receipts.into_iter();
        batch.receipts.extend(receipts.map(|it| ((it.session, it.key.text.clone()), it)));
        batch.reports.extend(loaded.reports);
        batch.last_replies.extend(loaded.last_replies);
        for delivery in loaded.deliveries {
            match self.outbox.rows.get_mut(&delivery.id) {
                Some(live) => live.chunk = delivery.chunk,
                None => drop(batch.dead_letters.insert(delivery.id, delivery)),
            }
        }
    }

    /// Drops the least recently active idle sessions, many at a time so that it is seldom done.
    pub(super) fn evict_idle_sessions(&mut self) {
        if self.sessions.len() < self.evict_at {
            return;
        }
        let in_use: HashSet<SessionKey> = Snapshot::sessions_of(
            self.turns.values(),
            self.tasks.values(),
            self.sentinels.values(),
        )
        .collect();
        let idle = self.sessions.values().filter(|session| !in_use.contains(&session.key));
        let mut idle: Vec<_> = idle.map(|it| (it.active_at, it.id, it.key.clone())).collect();
        idle.sort_unstable();
        let half = self.settings.cached_sessions / 2;
        for (_, _, key) in idle.iter().rev().skip(half) {
            self.sessions.remove(key);
        }
        self.evict_at = self.sessions.len() + half.max(in_use.len() / 2).max(1);
    }
}

struct Lack<'a> {
    core: &'a Coordinator,
    needs: Needs,
}

impl Lack<'_> {
    fn for_command(&mut self, command: &Body) {
        match command {
            Body::Admit(admit) => self.for_admit(admit),
            Body::Ingest(ingest) => ingest.messages.iter().for_each(|admit| self.for_admit(admit)),
            Body::Evidence(evidence) => self.key(&evidence.session, &evidence_key(evidence)),
            Body::SendReport(report) => {
                let id = DeliveryId(report.delivery);
                if !self.core.outbox.rows.contains_key(&id) {
                    self.delivery(id);
                }
            }
            Body::AwaitTurn(wanted) => {
                let Self { core, needs } = self;
                needs.reports.extend(wanted.turn_id.parse().ok().filter(|id| {
                    !core.turns.contains_key(id) && !core.batch.looked_up.reports.contains(id)
                }));
            }
            _ => {}
        }
    }

    fn for_admit(&mut self, admit: &Admit) {
        self.key(&admit.session, &admit.key);
        let control = admit.input.as_ref().and_then(|input| Control::parse(&input.text));
        if let (Some(Control::Last), Some(session)) =
            (control, self.core.sessions.get(&*admit.session))
            && !self.core.batch.looked_up.last_replies.contains(&session.id)
        {
            self.needs.last_replies.insert(session.id);
        }
    }

    fn for_operation(&mut self, operation: &Operation) {
        match operation {
            Operation::ResetSession { session, .. } => self.session(session),
            Operation::DeleteSession(session) => {
                self.session(session);
                let family = self.core.family(session).into_iter();
                let known = &self.core.batch.looked_up.children;
                self.needs.children.extend(family.filter(|key| !known.contains(key)));
            }
            Operation::AddSchedule(request) => self.session(&request.session),
            Operation::ChangeSchedule(id, _) => {
                self.core.sessions_of_schedule(*id).for_each(|key| self.session(&key));
            }
            Operation::ImportSentinel(sentinel) => {
                sentinel.session.iter().for_each(|key| self.session(key));
            }
            Operation::RetryDelivery(id) | Operation::DropDelivery(id) => self.delivery(*id),
            _ => {}
        }
    }

    fn session(&mut self, key: &str) {
        let Self { core, needs } = self;
        if !core.sessions.contains_key(key) && !core.batch.looked_up.sessions.contains(key) {
            needs.sessions.insert(key.into());
        }
    }

    fn key(&mut self, session: &str, key: &str) {
        let Some(session) = self.core.sessions.get(session) else { return self.session(session) };
        if session.may_have_key(key) {
            let wanted = (session.id, key.to_owned());
            if !self.core.batch.looked_up.keys.contains(&wanted) {
                self.needs.keys.insert(wanted);
            }
        }
    }

    fn delivery(&mut self, id: DeliveryId) {
        let whole = self.core.outbox.rows.get(&id).is_some_and(|row| row.chunk.is_some());
        if !whole && !self.core.batch.looked_up.deliveries.contains(&id) {
            self.needs.deliveries.insert(id);
        }
    }
}
