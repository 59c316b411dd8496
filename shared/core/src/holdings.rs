//! The gateway's half of "a dispatch starts once": what it has begun and not yet accounted for.

use std::collections::BTreeMap;

use resurgo_proto::{Dispatch, Held};

use crate::ids::Epoch;

/// Work is held from its offer until the reply to its last write, and listed on every connect.
#[derive(Debug)]
pub struct Holdings<T> {
    held: BTreeMap<u64, (Epoch, T)>,
}

impl<T> Default for Holdings<T> {
    fn default() -> Self {
        Self { held: BTreeMap::new() }
    }
}

impl<T> Holdings<T> {
    /// Calls `start` unless this epoch of the work, or a later one, is held. The holder of an
    /// earlier epoch is dropped.
    pub fn offer(&mut self, id: u64, epoch: Epoch, start: impl FnOnce() -> T) {
        if self.held.get(&id).is_none_or(|(held, _)| *held < epoch) {
            self.held.insert(id, (epoch, start()));
        }
    }

    /// Lets go of the work, unless it is held under another epoch.
    pub fn release(&mut self, id: u64, epoch: Epoch) -> Option<T> {
        self.held.get(&id).filter(|(held, _)| *held == epoch)?;
        self.held.remove(&id).map(|(_, holder)| holder)
    }

    pub fn get_mut(&mut self, id: u64, epoch: Epoch) -> Option<&mut T> {
        self.held.get_mut(&id).filter(|(held, _)| *held == epoch).map(|(_, holder)| holder)
    }

    pub fn list(&self) -> Vec<Held> {
        self.held.iter().map(|(&id, (epoch, _))| Held { id, epoch: epoch.0 }).collect()
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Whether to decline a dispatch. It is then held until the `Decline` has its reply. A
    /// draining gateway still finishes what it admitted or began, but starts no recovery.
    pub fn must_decline(&self, dispatch: &Dispatch, capacity: usize, draining: bool) -> bool {
        let full = self.len() >= capacity && !self.held.contains_key(&dispatch.turn);
        full || (draining && dispatch.attempt > 0)
    }
}
