//! The calm phase, and the judging of the ledger after it.

use super::{Millis, SECOND, World};
use crate::{Violation, ledger::Transcript};

/// Far longer than anything takes once the faults have stopped.
const CALM_PHASE: Millis = 1200 * SECOND;
const LOOK_EVERY: Millis = SECOND;

impl World {
    /// Runs until nothing is left to do, and says whether it came to that.
    pub(crate) fn settle(&mut self) -> bool {
        (0..CALM_PHASE / LOOK_EVERY).any(|_| {
            self.run_for(LOOK_EVERY);
            self.unfinished().next().is_none()
        })
    }

    fn unfinished(&self) -> impl Iterator<Item = String> {
        let store = &self.store;
        let turns = store.unsettled().map(|turn| format!("turn {} is {:?}", turn.id, turn.state));
        let tasks = store.live_tasks().map(|task| format!("task {} runs", task.id));
        let rows = store.deliveries.values().filter(|row| row.state.is_live());
        let jobs = store.schedules.values().filter(|job| job.next_slot.is_some());
        let restarts = store.sentinels.values().filter(|sentinel| sentinel.is_open());
        let clients = self.clients.iter().enumerate().filter(|(_, client)| client.answer.is_none());
        let platforms = self.platforms.iter().filter(|it| it.acknowledged < it.messages.len());
        let gateways = self.gateways.values().filter(|gateway| {
            !gateway.welcomed || !gateway.held.is_empty() || !gateway.commands.is_empty()
        });
        (turns.chain(tasks))
            .chain(rows.map(|row| format!("delivery {} is {:?}", row.id, row.state)))
            .chain(jobs.map(|job| format!("schedule {} has yet to fire", job.id)))
            .chain(restarts.map(|sentinel| format!("restart {} is open", sentinel.id)))
            .chain(clients.map(|(index, _)| format!("client {index} has no answer")))
            .chain(platforms.map(|platform| format!("{} is not polled", platform.account.name)))
            .chain(gateways.map(|gateway| format!("{} is not at rest", gateway.hello.name)))
    }

    pub(crate) fn violations(&mut self) -> Vec<Violation> {
        let mut ledger = std::mem::take(&mut self.ledger);
        ledger.unfinished.extend(self.unfinished());
        ledger.transcripts.extend(self.store.sessions.values().map(|session| Transcript {
            session: session.key.to_string(),
            entries: self.store.entries.remove(&session.id).unwrap_or_default(),
            resets: self.observer.resets.remove(&session.id).unwrap_or_default(),
            deleted: false,
        }));
        let posts = self.platforms.iter().flat_map(|platform| &platform.posts);
        ledger.posted.extend(posts.map(|post| post.delivery.to_string()));
        ledger.violations()
    }
}
