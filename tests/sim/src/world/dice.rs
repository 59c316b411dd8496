//! The one source of chance, so that a seed decides a whole run.

use std::ops::RangeInclusive;

use rand::{Rng, SeedableRng, rngs::Xoshiro256PlusPlus};

/// The generator is one that gives the same numbers on every platform.
pub(super) struct Dice(Xoshiro256PlusPlus);

impl Dice {
    pub(super) fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub(super) fn id(&mut self) -> u64 {
        self.0.next_u64().max(1)
    }

    pub(super) fn within(&mut self, range: RangeInclusive<u64>) -> u64 {
        range.start() + self.0.next_u64() % (range.end() - range.start() + 1)
    }

    pub(super) fn one_in(&mut self, count: u64) -> bool {
        self.within(1..=count) == 1
    }

    pub(super) fn index(&mut self, length: usize) -> usize {
        self.within(0..=length as u64 - 1) as usize
    }

    pub(super) fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.index(N)]
    }

    pub(super) fn any<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let mut choices = Vec::from_iter(choices);
        (!choices.is_empty()).then(|| choices.swap_remove(self.index(choices.len())))
    }
}
