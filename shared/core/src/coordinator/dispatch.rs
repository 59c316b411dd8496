//! Giving turns to gateways. Admission, dequeue, wake-up, handover and recovery all end here.

use std::collections::BTreeSet;

use resurgo_proto::{Dispatch, directive::Body};

use super::{Coordinator, boots::Boot, timers::Timer};
use crate::{
    budget::{Trial, wave_size},
    claim,
    ids::{BootId, Epoch, TaskId, TurnId},
    settings::Settings,
    state::{Turn, TurnState},
};

/// Turns that need a gateway wait in lanes, which are served in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lane {
    /// Woken, handed over or standalone: each may have a gateway that no other turn can use.
    Continuing,
    FirstAttempt,
    Wave,
    Fresh,
    Cron,
    LastAttempt,
}

impl Lane {
    const ALL: [Self; 6] = [
        Self::Continuing,
        Self::FirstAttempt,
        Self::Wave,
        Self::Fresh,
        Self::Cron,
        Self::LastAttempt,
    ];

    fn of(turn: &Turn, settings: &Settings) -> Self {
        match (turn.state, turn.budget.next_trial(settings.max_attempts)) {
            (TurnState::Interrupted, Trial::Together) => Self::FirstAttempt,
            (TurnState::Interrupted, Trial::InWave) => Self::Wave,
            (TurnState::Interrupted, Trial::Alone) => Self::LastAttempt,
            _ if turn.epoch > Epoch(0) || turn.claim.pinned_boot != 0 => Self::Continuing,
            _ if claim::is_cron(&turn.claim) => Self::Cron,
            _ => Self::Fresh,
        }
    }

    fn admits(self, boot: &Boot) -> bool {
        match self {
            Self::Continuing | Self::Fresh => true,
            Self::FirstAttempt | Self::Wave => boot.may_host(Trial::Together),
            Self::Cron => boot.may_host(Trial::Together) && !boot.breaker_tripped,
            Self::LastAttempt => boot.may_host(Trial::Alone),
        }
    }
}

impl Boot {
    fn may_host(&self, trial: Trial) -> bool {
        // A last attempt is alone among the trials, so it is the first of them.
        self.trials.values().next().is_none_or(|first| trial.max(*first) < Trial::Alone)
    }
}

#[derive(Debug, Default)]
pub(super) struct Lanes {
    waiting: [BTreeSet<TurnId>; Lane::ALL.len()],
    /// The second attempts that hold a place in the wave.
    wave: BTreeSet<TurnId>,
    /// The most second attempts that there have been since there were none.
    wave_demand: usize,
}

impl Lanes {
    pub(super) fn insert(&mut self, turn: &Turn, settings: &Settings) {
        self.waiting[Lane::of(turn, settings) as usize].insert(turn.id);
    }

    pub(super) fn remove(&mut self, id: TurnId) {
        for lane in &mut self.waiting {
            lane.remove(&id);
        }
    }

    fn next(&self, lane: Lane, after: TurnId) -> Option<TurnId> {
        let is_open = match lane {
            Lane::Wave => self.wave.len() < wave_size(self.wave_demand),
            Lane::LastAttempt => [Lane::FirstAttempt, Lane::Wave]
                .iter()
                .all(|earlier| self.waiting[*earlier as usize].is_empty()),
            _ => true,
        };
        self.waiting[lane as usize].range(TurnId(after.0 + 1)..).next().copied().filter(|_| is_open)
    }

    fn measure_wave(&mut self) {
        let demand = self.waiting[Lane::Wave as usize].len() + self.wave.len();
        self.wave_demand = if demand == 0 { 0 } else { self.wave_demand.max(demand) };
    }
}

impl Coordinator {
    pub(super) fn dispatch_waiting_turns(&mut self) {
        self.lanes.measure_wave();
        // Settling a turn here can ready another, in a lane that has been served already.
        let mut served = true;
        while served {
            served = false;
            for lane in Lane::ALL {
                served |= self.serve(lane);
            }
        }
    }

    /// Says whether any turn left the lane.
    fn serve(&mut self, lane: Lane) -> bool {
        let (mut cursor, mut served) = (TurnId(0), false);
        while let Some(id) = self.lanes.next(lane, cursor) {
            cursor = id;
            let turn = self.turn(id);
            let pinned = BootId(turn.claim.pinned_boot);
            match (self.choose_boot(turn, lane), turn.state) {
                (Some(boot), TurnState::Interrupted) => self.recover(id, Some(boot)),
                (Some(boot), _) => self.dispatch(id, boot, None),
                (None, _) if pinned != BootId(0) && !self.boots.contains_key(&pinned) => {
                    self.interrupt(id, self.now);
                }
                (None, _) if lane == Lane::Continuing => continue,
                (None, _) => break,
            }
            served = true;
        }
        served
    }

    /// The gateway that has the session cached if it will do, or else the least busy one.
    fn choose_boot(&self, turn: &Turn, lane: Lane) -> Option<BootId> {
        // For an interrupted turn, its lane sets the company.
        let suspicion = (turn.budget.suspicion(self.settings.max_attempts))
            .filter(|_| turn.state != TurnState::Interrupted);
        let has_room = |boot: &Boot| {
            boot.stream.is_some()
                && boot.turns.len() < boot.abilities.capacity as usize
                && suspicion.is_none_or(|trial| boot.may_host(trial))
        };
        let if_fit = |id: BootId, fit: &dyn Fn(&Boot) -> bool| {
            self.boots.get(&id).is_some_and(fit).then_some(id)
        };
        if turn.claim.pinned_boot != 0 {
            return if_fit(BootId(turn.claim.pinned_boot), &has_room);
        }
        let fit = |boot: &Boot| boot.is_serving() && has_room(boot) && lane.admits(boot);
        let least_busy = || {
            let fit = self.boots.iter().filter(|(_, boot)| fit(boot));
            fit.min_by_key(|(_, boot)| boot.turns.len()).map(|(id, _)| *id)
        };
        // With nobody to take over, a draining gateway finishes what it has begun.
        let draining = || {
            turn.last_boot.filter(|_| lane == Lane::Continuing).and_then(|id| if_fit(id, &has_room))
        };
        turn.last_boot.and_then(|id| if_fit(id, &fit)).or_else(least_busy).or_else(draining)
    }

    pub(super) fn has_successor_for(&self, turn: &Turn) -> bool {
        self.choose_boot(turn, Lane::Fresh).is_some_and(|boot| Some(boot) != turn.owner())
    }

    /// The one move from ready or interrupted to owned.
    pub(super) fn dispatch(&mut self, id: TurnId, boot: BootId, trial: Option<Trial>) {
        let hooked = self.boots.get(&boot).is_some_and(|boot| boot.abilities.hook.is_some());
        let turn = self.turn_mut(id);
        turn.hooked |= hooked && turn.epoch == Epoch(0);
        turn.epoch.raise();
        let run = TaskId(turn.claim.run);
        self.mark_running(run);
        self.set_state(id, TurnState::Owned { boot, trial });
        if trial == Some(Trial::InWave) {
            self.lanes.wave.insert(id);
            self.timers.set(Timer::WavePlace(id), self.now + self.settings.wave_timeout);
        }
        self.write_due_note(id);
        self.offer(id);
    }

    /// Tells a turn's owner of its dispatch, for the first time or again.
    pub(super) fn offer(&mut self, id: TurnId) {
        let turn = self.turn(id);
        let TurnState::Owned { boot, trial } = turn.state else { return };
        let session = self.session(&turn.session);
        let dispatch = Dispatch {
            turn: id.0,
            id: turn.dispatch.0,
            epoch: turn.epoch.0,
            session: session.key.to_string(),
            session_id: session.id.0,
            open_to_chat: session.open_to_chat,
            claim: Some(turn.claim.as_ref().clone()),
            floor: session.floor,
            newest: session.last_entry,
            entries: self.batch.entries_of(session.id, 0),
            restart_safe: turn.restart_safe,
            attempt: trial.map_or(0, |_| turn.budget.cycle),
        };
        self.direct(boot, Body::Dispatch(dispatch));
    }

    /// The owner never began the turn, so an attempt that it was charged is refunded.
    pub(super) fn take_back(&mut self, id: TurnId) {
        let was_recovery = matches!(self.turn(id).state, TurnState::Owned { trial: Some(_), .. });
        if was_recovery {
            self.log_resumed(id, "refunded", "the gateway declined the dispatch");
            self.turn_mut(id).budget.refund();
        }
        self.set_state(id, if was_recovery { TurnState::Interrupted } else { TurnState::Ready });
        self.turn_mut(id).last_boot = None;
    }

    pub(super) fn free_wave_place(&mut self, id: TurnId) {
        self.lanes.wave.remove(&id);
        self.timers.cancel(Timer::WavePlace(id));
    }
}
