//! How many times recovery may try a turn, and how carefully.

/// A turn may be charged this many cycles' worth of attempts in all.
const CYCLES: u32 = 3;

/// Charged attempts. A cycle runs from an interruption until the turn makes progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    pub cycle: u32,
    pub total: u32,
}

/// The company that an attempt may keep. The fewer attempts are left, the less, so that a turn
/// that keeps killing its gateway takes no other session's last attempt with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trial {
    Together,
    InWave,
    Alone,
}

impl Budget {
    pub fn is_spent(self, max_attempts: u32) -> bool {
        self.left(max_attempts) == 0
    }

    fn left(self, max_attempts: u32) -> u32 {
        let in_all = max_attempts.saturating_mul(CYCLES).saturating_sub(self.total);
        max_attempts.saturating_sub(self.cycle).min(in_all)
    }

    pub fn next_trial(self, max_attempts: u32) -> Trial {
        match self.left(max_attempts) {
            1 if self.total > 0 => Trial::Alone,
            2.. if self.cycle > 0 => Trial::InWave,
            _ => Trial::Together,
        }
    }

    /// The company that a turn may keep once its attempt has made progress or waited. A turn that
    /// has cost another a whole cycle has been charged as often itself, so from that many charges
    /// on it stays under suspicion.
    pub(crate) fn suspicion(self, max_attempts: u32) -> Option<Trial> {
        let trial = if self.is_spent(max_attempts) { Trial::Alone } else { Trial::Together };
        (self.total >= max_attempts).then_some(trial)
    }

    pub(crate) fn charge(&mut self) {
        self.cycle += 1;
        self.total += 1;
    }

    pub(crate) fn refund(&mut self) {
        self.cycle = self.cycle.saturating_sub(1);
        self.total = self.total.saturating_sub(1);
    }

    /// Says whether a cycle was under way.
    pub(crate) fn end_cycle(&mut self) -> bool {
        std::mem::take(&mut self.cycle) > 0
    }
}

/// How many of `count` second attempts may be under way at once.
pub(crate) fn wave_size(count: usize) -> usize {
    count.saturating_sub(1).isqrt() + 1
}
