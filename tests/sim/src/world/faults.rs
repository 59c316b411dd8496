//! What goes wrong. Each seed turns on only some kinds, so that no kind hides another.

use resurgo_core::time::Time;

use super::{Millis, Pid, SECOND, World};

macro_rules! faults {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Fault {
            $($(#[$doc])* $name,)*
        }

        impl Fault {
            pub(crate) const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

faults! {
    GatewayCrash,
    /// Nothing closes its stream, and it comes back without its keepers' records.
    HostLoss,
    /// It comes back with another hook, or none.
    HookChange,
    GatewayPause,
    Drain,
    ForcedDrain,
    LinkBreak,
    LinkHalfOpen,
    LinkDelay,
    Partition,
    CoordinatorCrash,
    CoordinatorPause,
    /// A standby takes the lead while the leader is paused.
    Failover,
    ClockForward,
    ClockBack,
    // The rest strike only within the step that they spoil.
    CommitFails,
    CommitReplyLost,
    SlowCommit,
    ToolUnanswered,
    KeeperDies,
    PlatformDown,
    PlatformReplays,
    SendRefused,
    /// It never arrives, and nothing says so.
    SendLost,
    /// It arrives, and nothing says so.
    SendUnanswered,
}

impl Fault {
    fn can_silence_a_gateway(self) -> bool {
        matches!(self, Self::GatewayPause | Self::LinkBreak | Self::LinkHalfOpen | Self::LinkDelay)
    }

    fn is_sudden(self) -> bool {
        (self as u8) < Self::CommitFails as u8
    }
}

#[derive(Default)]
pub(crate) struct Faults {
    /// These strike now and then.
    pub(super) possible: Vec<Fault>,
    /// A sudden one of them follows one step in this many.
    pub(super) rarity: u64,
    /// Each of these strikes once, at its next chance.
    pub(crate) next: Vec<Fault>,
    /// These strike at every chance.
    pub(crate) lasting: Vec<Fault>,
    /// Until then, no live gateway may lose its lease.
    pub(super) has_silenced_a_gateway: bool,
}

impl World {
    pub(super) fn strikes(&mut self, fault: Fault, one_in: u64) -> bool {
        let Faults { possible, next, lasting, .. } = &mut self.faults;
        let strikes = next.iter().position(|it| *it == fault).map(|at| next.remove(at)).is_some()
            || lasting.contains(&fault)
            || (possible.contains(&fault) && self.dice.one_in(one_in));
        if strikes {
            self.record(fault);
        }
        strikes
    }

    fn record(&mut self, fault: Fault) {
        note!(self, "FAULT {fault:?}");
        self.reach(&format!("{fault:?}"));
    }

    /// Called at every step, since the windows that matter are too narrow to hit by time alone.
    pub(super) fn tempt_fate(&mut self, pid: Pid) {
        if !self.faults.possible.is_empty() && self.dice.one_in(self.faults.rarity) {
            self.within(0..=5, Pid::WORLD, move |world| world.strike_suddenly(Some(pid)));
        }
    }

    pub(super) fn strike_suddenly(&mut self, near: Option<Pid>) {
        let sudden = self.faults.possible.iter().copied().filter(|fault| fault.is_sudden());
        let near = near.filter(|pid| self.gateways.contains_key(pid));
        let gateway = near.or_else(|| self.dice.any(self.gateways.keys().copied()));
        if let (Some(fault), Some(gateway)) = (self.dice.any(sudden), gateway) {
            self.strike(fault, gateway);
        }
    }

    /// Nothing passes between the gateway and any coordinator, and neither is told.
    pub(crate) fn cut_off(&mut self, pid: Pid, lasts: Millis) {
        let (host, stream) = (self.gateway(pid).host, self.gateway(pid).stream);
        self.faults.has_silenced_a_gateway = true;
        self.hosts[host].cut_off_until = self.agenda.now() + lasts;
        if let Some(stream) = stream.map(|stream| self.stream(stream)) {
            (stream.up.cut, stream.down.cut) = (true, true);
        }
    }

    fn strike(&mut self, fault: Fault, pid: Pid) {
        self.record(fault);
        self.faults.has_silenced_a_gateway |= fault.can_silence_a_gateway();
        let now = self.agenda.now();
        // Too short to notice, long enough to lose a stream, or long enough to lose a lease.
        let longest = self.dice.pick([100, 5 * SECOND, 14 * SECOND]);
        let lasts = self.dice.within(longest / 2..=longest);
        let (host, stream) = (self.gateway(pid).host, self.gateway(pid).stream);
        let (up, down) = self.dice.pick([(true, false), (false, true), (true, true)]);
        match (fault, stream, self.leader) {
            (Fault::GatewayCrash, ..) => self.crash_gateway(pid),
            (Fault::HostLoss, ..) => {
                stream.into_iter().for_each(|stream| self.stream(stream).up.cut = true);
                self.hosts[host].records = self.dice.id();
                self.crash_gateway(pid);
            }
            (Fault::HookChange, ..) => {
                self.hosts[host].hook = self.dice.pick([None, Some(""), Some("v1"), Some("v2")]);
                self.crash_gateway(pid);
            }
            (Fault::GatewayPause, ..) => self.agenda.pause(pid, lasts),
            (Fault::Drain | Fault::ForcedDrain, ..) => {
                self.soon(pid, move |world| world.drain(pid, fault == Fault::ForcedDrain));
            }
            (Fault::LinkBreak, Some(stream), _) => self.break_stream(stream),
            (Fault::LinkHalfOpen, Some(stream), _) => {
                self.stream(stream).up.cut |= up;
                self.stream(stream).down.cut |= down;
            }
            (Fault::Partition, ..) => {
                stream.filter(|_| up != down).into_iter().for_each(|it| self.break_stream(it));
                self.cut_off(pid, lasts);
            }
            (Fault::LinkDelay, Some(stream), _) => {
                let stream = self.stream(stream);
                let clear_at = if up { &mut stream.up.clear_at } else { &mut stream.down.clear_at };
                *clear_at = (*clear_at).max(now + lasts);
            }
            (Fault::CoordinatorCrash, ..) => self.crash_coordinator(lasts / 2),
            (Fault::CoordinatorPause, _, Some(leader)) => self.agenda.pause(leader, lasts),
            (Fault::Failover, _, Some(leader)) => {
                self.agenda.pause(leader, lasts);
                self.leader = None;
                self.after(lasts / 2, Pid::WORLD, Self::take_lead);
            }
            (Fault::ClockForward, ..) => {
                let jump = lasts * self.dice.pick([1, 1, 1000]);
                self.set_clock(Time(self.clock().0 + jump.cast_signed()));
            }
            (Fault::ClockBack, ..) => self.set_clock(Time(self.clock().0 - lasts.cast_signed())),
            _ => {}
        }
    }
}
