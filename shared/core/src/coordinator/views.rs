//! What operators can see of live work. Use these between batches, when all of it is committed.

use std::{collections::BTreeSet, ops::Bound};

use resurgo_proto::{
    ApprovalInfo, ApprovalRequest, ChannelStatus, Counts, GatewayState, GatewayStatus,
    GetStatusResponse, ScheduleInfo, TurnStatus,
};

use super::{Coordinator, outbox::Channel};
use crate::{
    ids::{ApprovalId, ScheduleId, SentinelId},
    state::{Gateway, Life, Sentinel},
};

impl Coordinator {
    /// All but what only the store knows: tombstones, dead letters and its own health.
    pub fn status(&self) -> GetStatusResponse {
        let channels = self.outbox.channels.values().filter(|channel| !self.is_retired(channel));
        let is_standalone = |boot| self.boots.get(boot).is_some_and(|it| it.abilities.standalone);
        let gateways = self.gateways.values().filter(|gateway| !is_standalone(&gateway.boot));
        GetStatusResponse {
            gateways: gateways.map(|gateway| self.gateway_status(gateway)).collect(),
            channels: channels.map(|channel| self.channel_status(channel)).collect(),
            counts: Some(self.counts()),
            ..GetStatusResponse::default()
        }
    }

    fn gateway_status(&self, gateway: &Gateway) -> GatewayStatus {
        let boot = self.boots.get(&gateway.boot);
        let state = match (boot, gateway.life) {
            (Some(boot), _) if boot.stream.is_none() => GatewayState::Disconnected,
            (Some(boot), _) if boot.draining => GatewayState::Draining,
            (Some(_), _) => GatewayState::Connected,
            (None, Life::Left) => GatewayState::Stopped,
            (None, _) => GatewayState::Lost,
        };
        GatewayStatus {
            name: gateway.name.clone(),
            state: state.into(),
            version: boot.map(|boot| boot.abilities.version.clone()).unwrap_or_default(),
            running_turns: boot.map_or(0, |boot| boot.turns.len() as u32),
            started_ms: gateway.started_at.0,
            last_seen_ms: boot.map_or(gateway.last_seen, |boot| boot.heard_at).0,
            unclean_boots: gateway.recent_deaths(&self.settings, self.now),
            breaker_tripped: boot.is_some_and(|boot| boot.breaker_tripped),
        }
    }

    /// It has been taken out of the config: nothing waits for it, and no absent gateway may have it.
    fn is_retired(&self, channel: &Channel) -> bool {
        let is_here = |gateway: &Gateway| {
            self.boots.get(&gateway.boot).is_some_and(|boot| boot.stream.is_some())
        };
        channel.account.holder.is_none()
            && channel.chats.is_empty()
            && self.gateways.values().all(is_here)
    }

    fn channel_status(&self, channel: &Channel) -> ChannelStatus {
        let holder = channel.account.holder.and_then(|holder| self.boots.get(&holder));
        ChannelStatus {
            account: channel.account.name.clone(),
            gateway: holder.map(|boot| boot.name.clone()).unwrap_or_default(),
            problem: match holder {
                None => "no gateway has this account".to_owned(),
                Some(boot) if boot.breaker_tripped => {
                    "the crash-loop breaker is tripped".to_owned()
                }
                Some(_) => channel.problem.clone(),
            },
            pending_deliveries: channel.chats.values().map(|chat| chat.queue.len() as u64).sum(),
        }
    }

    fn counts(&self) -> Counts {
        let with =
            |status: TurnStatus| self.turns.values().filter(move |turn| turn.status() == status);
        Counts {
            queued_turns: with(TurnStatus::Queued).count() as u64,
            running_turns: with(TurnStatus::Running).count() as u64,
            waiting_turns: with(TurnStatus::Waiting).count() as u64,
            interrupted_turns: with(TurnStatus::Interrupted).count() as u64,
            pending_approvals: self.approvals.len() as u64,
            live_tasks: self.tasks.len() as u64,
            schedules: self.schedules.jobs.len() as u64,
            pending_deliveries: self.outbox.rows.len() as u64,
            oldest_queued_ms: with(TurnStatus::Queued).next().map_or(0, |turn| turn.admitted_at.0),
            ..Counts::default()
        }
    }

    /// Newest first.
    pub fn approvals(&self, before: Option<ApprovalId>, limit: usize) -> Vec<ApprovalInfo> {
        let open = self.approvals.range(below(before)).rev().filter_map(|(id, turn)| {
            let turn = self.turn(*turn);
            let (call, (_, expires)) = (&turn.progress.current()?.call, turn.progress.approval()?);
            let request = ApprovalRequest {
                approval_id: id.to_string(),
                call_id: call.id.clone(),
                tool: call.name.clone(),
                arguments: call.arguments.clone(),
                expires_ms: expires.0,
            };
            let (session, turn_id) = (turn.session.to_string(), turn.id.to_string());
            Some(ApprovalInfo { session, turn_id, request: Some(request) })
        });
        open.take(limit).collect()
    }

    /// Newest first.
    pub fn schedules(&self, before: Option<ScheduleId>, limit: usize) -> Vec<ScheduleInfo> {
        let jobs = self.schedules.jobs.range(below(before)).rev();
        jobs.take(limit).map(|(_, job)| self.schedules.info(job)).collect()
    }

    /// The tombstoned sessions that have an unsettled turn, which no rule can have left there.
    pub fn conflicts(&self) -> Vec<String> {
        let turns = self.turns.values().filter(|turn| self.session(&turn.session).tombstoned);
        BTreeSet::from_iter(turns.map(|turn| turn.session.to_string())).into_iter().collect()
    }

    pub fn sentinel(&self, id: SentinelId) -> Option<&Sentinel> {
        self.sentinels.get(&id)
    }
}

fn below<T>(bound: Option<T>) -> (Bound<T>, Bound<T>) {
    (Bound::Unbounded, bound.map_or(Bound::Unbounded, Bound::Excluded))
}
