//! Which boot polls and sends for each channel account.

use resurgo_proto::{AccountHealth, Cursor, Held, Lease, directive::Body};

use super::{Coordinator, boots::Boot, outbox::Channel};
use crate::{
    ids::{BootId, DeliveryId, Epoch},
    limits::excerpt,
    refusal::Refused,
    state::{Account, Sending},
};

impl Boot {
    pub(super) fn account(&self, name: &str) -> Option<&resurgo_proto::Account> {
        self.abilities.accounts.iter().find(|account| account.name == name)
    }
}

impl Coordinator {
    /// The boot that should hold the account instead of its holder, if any.
    pub(super) fn next_holder(&self, account: &Account) -> Option<BootId> {
        let rank = |boot: &Boot| (!boot.draining, !boot.breaker_tripped);
        let able = self
            .boots
            .iter()
            .filter(|(_, boot)| boot.stream.is_some() && boot.account(&account.name).is_some());
        let (id, best) = able.max_by_key(|(_, boot)| rank(boot))?;
        let holder = account.holder.and_then(|holder| self.boots.get(&holder));
        holder.is_none_or(|holder| rank(best) > rank(holder)).then_some(*id)
    }

    /// An account moves only once its sends in flight have ended, so a handover leaves none in doubt.
    pub(super) fn assign_leases(&mut self) {
        let idle = self.outbox.channels.values().filter(|channel| channel.sending.is_empty());
        let moves =
            idle.filter_map(|it| Some((it.account.clone(), self.next_holder(&it.account)?)));
        for (mut account, next) in Vec::from_iter(moves) {
            self.announce_lease(&account, false);
            account.holder = Some(next);
            account.epoch.raise();
            self.announce_lease(&account, true);
            self.store_account(account).problem.clear();
        }
    }

    fn store_account(&mut self, account: Account) -> &mut Channel {
        self.batch.changes.accounts.insert(account.name.clone(), account.clone());
        let channel = self.outbox.channel(&account.name);
        channel.account = account;
        channel
    }

    fn announce_lease(&mut self, account: &Account, held: bool) {
        let Account { name, epoch, holder, cursor } = account.clone();
        if let Some(holder) = holder {
            self.direct(holder, Body::Lease(Lease { account: name, epoch: epoch.0, held, cursor }));
        }
    }

    pub(super) fn move_cursor(
        &mut self,
        boot: BootId,
        name: &str,
        epoch: u64,
        cursor: Cursor,
    ) -> Result<(), Refused> {
        let account = self.outbox.channels.get(name).map(|channel| &channel.account);
        let account = account.filter(|it| it.holder == Some(boot) && it.epoch == Epoch(epoch));
        let account = account.ok_or_else(Refused::fenced)?;
        if account.cursor.as_ref() != Some(&cursor) {
            self.store_account(Account { cursor: Some(cursor), ..account.clone() });
        }
        Ok(())
    }

    pub(super) fn on_account_health(&mut self, boot: BootId, health: AccountHealth) {
        let channel = self.outbox.channels.get_mut(&health.account);
        if let Some(channel) = channel.filter(|channel| channel.account.holder == Some(boot)) {
            channel.problem = excerpt(&health.problem);
        }
    }

    /// Tells a boot that has connected which accounts it holds, and which sends it has missed.
    pub(super) fn reconcile_outbox(&mut self, boot: BootId, held: &[Held]) {
        for offered in
            self.boots.get(&boot).map(|it| it.abilities.accounts.clone()).unwrap_or_default()
        {
            let Account { name, epoch, holder, cursor } =
                self.outbox.channel(&offered.name).account.clone();
            let lease = Lease { account: name, epoch: epoch.0, held: holder == Some(boot), cursor };
            self.direct(boot, Body::Lease(lease));
        }
        for id in self.unlisted_sends(boot, held) {
            self.offer_send(id);
        }
    }

    fn unlisted_sends(&self, boot: BootId, held: &[Held]) -> Vec<DeliveryId> {
        let sending = self.outbox.channels.values().flat_map(|channel| &channel.sending);
        let rows = sending.filter_map(|id| self.outbox.rows.get(id));
        let own =
            rows.filter(|row| matches!(row.state, Sending::By { boot: by, .. } if by == boot));
        own.filter(|row| !held.contains(&Held { id: row.id.0, epoch: row.epoch.0 }))
            .map(|row| row.id)
            .collect()
    }

    /// The boot never began these sends, so they are not in doubt.
    pub(super) fn take_back_sends(&mut self, boot: BootId, held: &[Held]) {
        for id in self.unlisted_sends(boot, held) {
            self.update_delivery(id, |row| row.state = Sending::Pending);
        }
    }

    /// The boot is over: its sends are in doubt, and its accounts are free.
    pub(super) fn release_outbox(&mut self, boot: BootId) {
        for id in self.unlisted_sends(boot, &[]) {
            self.doubt(id, "its gateway stopped during the send".to_owned(), self.now);
        }
        let accounts = self.outbox.channels.values().map(|channel| &channel.account);
        for account in Vec::from_iter(accounts.filter(|it| it.holder == Some(boot)).cloned()) {
            self.store_account(Account { holder: None, ..account });
        }
    }
}
