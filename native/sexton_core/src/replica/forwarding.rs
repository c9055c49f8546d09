//! A read at a snapshot is answered here or, if this member cannot, by one that can.

use super::waits::Goal;
use super::{Replica, api::*};
use crate::frame::{Message, Round, Sender, Slice};
use crate::{Address, Dot, Error, Label, Result, codec};
use std::collections::BTreeSet;

/// The first wait for an answer. Each is twice the last, since the answer may only be slow.
const RETRY_MILLIS: u64 = 200;

/// A read that other members are asked to answer. Answers that take several frames are all the same.
pub struct Forward {
    pin: Dot,
    stretch: Stretch,
    received: Vec<u8>,
    complete: bool,
    /// When it last asked, and how long it waits for that.
    asked: Option<(u64, u64)>,
    unable: BTreeSet<Address>,
}

impl Replica {
    pub(super) fn read_at(
        &mut self,
        ticket: Ticket,
        (name, earlier): (&Label, Option<Dot>),
        stretch: Stretch,
        timeout: u64,
    ) -> Result<Option<Reply>> {
        self.state().serving()?;
        // Two members took the name at once, and neither pin may answer for the other.
        let [dot] = self.pins_named(name)?[..] else { return Err(Error::SnapshotUnavailable) };
        if earlier.is_some_and(|earlier| earlier != dot) {
            return Err(Error::NoSuchSnapshot(name.clone()));
        }
        let pin = &self.records.pins[&dot];
        if !pin.tables.contains(&stretch.table) {
            return Err(Error::NotVersioned);
        }
        if pin.whole {
            return Ok(Some(Reply::Rows(dot, self.rows_at(pin, &stretch)?)));
        }
        if self.config.read_only {
            return Err(Error::SnapshotUnavailable);
        }
        self.reached("forwarded a read at a snapshot");
        let (received, unable) = Default::default();
        let forward = Forward { pin: dot, stretch, received, complete: false, asked: None, unable };
        Ok(self.wait(ticket, Goal::Forward(Box::new(forward)), timeout))
    }

    pub(super) fn forwarded(
        &mut self,
        ticket: Ticket,
        forward: &mut Forward,
        expired: bool,
    ) -> Option<Result<Reply>> {
        if forward.complete {
            let rows = codec::decode("rows", &forward.received);
            return Some(
                rows.map(|rows| Reply::Rows(forward.pin, rows)).map_err(|_| Error::SnapshotUnavailable),
            );
        }
        let links = self.others().filter_map(|(origin, _)| self.link_to(origin));
        let able = links.filter(|(address, link)| self.is_live(link) && !forward.unable.contains(*address));
        let able: Vec<Address> = able.map(|(address, _)| address.clone()).collect();
        if able.is_empty() || expired {
            let may_turn_up = !expired && !self.is_settled() && forward.unable.len() < self.others().count();
            return (!may_turn_up).then_some(Err(Error::SnapshotUnavailable));
        }
        if forward.asked.is_none_or(|(at, wait)| self.now.millis >= at + wait) {
            forward.asked = Some((self.now.millis, forward.asked.map_or(RETRY_MILLIS, |(_, wait)| 2 * wait)));
            let (pin, stretch, offset) =
                (forward.pin, forward.stretch.clone(), forward.received.len() as u64);
            let to = able[self.random.usize(..able.len())].clone();
            self.send(to, &Message::Look { call: (self.epoch, ticket), pin, stretch, offset });
        }
        None
    }

    pub(super) fn hear_look(
        &mut self,
        from: Address,
        sender: Sender,
        call: Round,
        pin: Dot,
        stretch: &Stretch,
        offset: u64,
    ) -> Result<()> {
        if !self.is_serving()
            || sender.group != self.identity.group
            || !self.records.roster.is_member(sender.origin)
        {
            return Ok(());
        }
        let pin = self.records.pins.get(&pin).filter(|pin| pin.whole && pin.tables.contains(&stretch.table));
        let rows = pin.map(|pin| self.rows_at(pin, stretch)).transpose()?.map(|rows| codec::encode(&rows));
        let slice = rows.as_ref().map(|rows| Slice::of(rows, offset, self.config.sizes.frame_bytes));
        self.send(from, &Message::Seen { call, slice });
        Ok(())
    }

    pub(super) fn hear_seen(
        &mut self,
        from: Address,
        sender: Sender,
        (epoch, ticket): Round,
        slice: Option<Slice>,
    ) {
        let is_for_us = epoch == self.epoch && self.records.roster.is_member(sender.origin);
        let Some(Goal::Forward(forward)) = self.goal_of(ticket).filter(|_| is_for_us) else { return };
        match slice {
            Some(slice) if slice.offset != forward.received.len() as u64 => return,
            // This member would cut the page short.
            Some(slice) if slice.total <= slice.offset => forward.received.clear(),
            Some(slice) => forward.complete = slice.add_to(&mut forward.received),
            None => _ = forward.unable.insert(from),
        }
        forward.asked = None;
    }
}
