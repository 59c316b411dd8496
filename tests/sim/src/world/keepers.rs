//! Keepers: each runs one command, outlives any gateway, and has one record for a call id.

use resurgo_proto::{RunTask, TaskReport, TaskState, command::Body};

use super::{Fault, Millis, Pid, SECOND, World, gateway::Hold};
use crate::ledger::Effect;

#[derive(Clone, Copy)]
pub(super) struct Keeper {
    ends_at: Millis,
    state: TaskState,
}

impl World {
    pub(super) fn watch_task(&mut self, pid: Pid, task: RunTask, hold: Hold) {
        self.soon(pid, move |world| {
            if hold.is_lost() {
                return;
            }
            let abilities = world.gateway(pid).hello.abilities.as_ref();
            let folder = abilities.map(|it| it.keeper_records.clone()).unwrap_or_default();
            let (record, now) = ((folder, task.call_id.clone()), world.agenda.now());
            let keeper = match world.keepers.get(&record) {
                Some(keeper) if !task.cancel || keeper.ends_at <= now => *keeper,
                _ if task.cancel => Keeper { ends_at: now, state: TaskState::Cancelled },
                _ => world.start_keeper(pid, &task),
            };
            world.keepers.insert(record.clone(), keeper);
            world.after(keeper.ends_at.saturating_sub(now), pid, move |world| {
                if !hold.is_lost() {
                    let (state, output) = (world.keepers[&record].state.into(), "Output.".into());
                    world
                        .tell(pid, Body::TaskReport(TaskReport { task: task.task, state, output }));
                }
            });
        });
    }

    /// A command starts with how long it lasts.
    fn start_keeper(&mut self, pid: Pid, task: &RunTask) -> Keeper {
        let id = task.call_id.clone();
        let announced = self.observer.intents.contains(&id);
        self.take_effect(pid, Effect { id, announced, permitted: true });
        let lasts = task.command.split(' ').next().and_then(|it| it.parse().ok()).unwrap_or(SECOND);
        let state =
            if self.strikes(Fault::KeeperDies, 4) { TaskState::Lost } else { TaskState::Succeeded };
        Keeper { ends_at: self.agenda.now() + lasts, state }
    }
}
