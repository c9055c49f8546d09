//! Snapshots: pins on versioned tables, and reads at one, here or through a member that can answer.

use super::waits::Goal;
use super::{Replica, api::*};
use crate::crdt::lww::{self, Head};
use crate::event::Action;
use crate::frame::{Message, Round, Sender, Slice};
use crate::keys::{self, TABLE_PREFIX};
use crate::storage::{Rows, Space};
use crate::versions::{self, Version};
use crate::{Address, Dot, Error, Frontier, Label, Name, Result, TableId, codec};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// A page ends at this size, so that a fold's memory is bounded whatever the values.
const PAGE_BYTES: usize = 256 << 10;
/// Keys that are looked up at a time.
const WINDOW: usize = 256;
const RETRY_MILLIS: u64 = 200;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pin {
    pub name: Label,
    pub by: Name,
    pub tables: Vec<TableId>,
    /// The time by which its reads judge expiry.
    pub wall_millis: u64,
    /// With the end of each epoch that was reaped when it arrived, so that it needs no translation.
    pub frontier: Frontier,
    /// This member had let go of nothing that the pin needs.
    pub whole: bool,
}

impl Pin {
    pub fn covers(&self, table: TableId, event: Dot) -> bool {
        self.frontier.holds(event) && self.tables.contains(&table)
    }
}

/// A read that other members are asked to answer. Their answers are the same, byte for byte.
pub struct Forward {
    pin: Dot,
    stretch: Stretch,
    received: Vec<u8>,
    complete: bool,
    asked_at: Option<u64>,
    unable: BTreeSet<Address>,
}

impl Replica {
    fn pins_named(&self, name: &Label) -> Result<Vec<Dot>> {
        let pins: Vec<Dot> =
            self.records.pins.iter().filter(|(_, pin)| pin.name == *name).map(|(&dot, _)| dot).collect();
        if pins.is_empty() { Err(Error::NoSuchSnapshot(name.clone())) } else { Ok(pins) }
    }

    pub(super) fn pin(&mut self, name: Label) -> Result<Reply> {
        self.accepting()?;
        if self.pins_named(&name).is_ok() {
            return Err(Error::SnapshotExists(name));
        }
        let (by, tables) = (self.name().clone(), self.versioned.keys().copied().collect());
        let wall_millis = self.now.wall_millis.max(self.records.losses.expired);
        self.sync_due = true;
        self.emit(Action::Pin { name, by, tables, wall_millis }).map(|()| Reply::Done)
    }

    pub(super) fn unpin(&mut self, name: &Label) -> Result<Reply> {
        self.accepting()?;
        self.pins_named(name).map_or(Ok(()), |pins| self.emit(Action::Unpin { pins })).map(|()| Reply::Done)
    }

    pub(super) fn apply_pin(&mut self, dot: Dot, mut pin: Pin) {
        pin.frontier.raise(dot);
        self.records.epochs.reaped_ends().for_each(|end| pin.frontier.raise(end));
        let losses = &self.records.losses;
        pin.whole = pin.frontier.covers(&losses.thinned)
            && pin.wall_millis >= losses.expired
            && self.records.condensed.brings_whole(dot);
        self.records.pins.insert(dot, pin);
    }

    pub(super) fn apply_unpin(&mut self, pins: &[Dot]) {
        pins.iter().for_each(|pin| drop(self.records.pins.remove(pin)));
        self.review_budgets();
        self.erasing.stir(self.now);
    }

    pub(super) fn snapshots(&mut self) -> Result<Vec<SnapshotStatus>> {
        let tables: BTreeSet<TableId> =
            self.records.pins.values().flat_map(|pin| pin.tables.clone()).collect();
        let mut held = BTreeMap::<Label, u64>::new();
        for table in
            tables.into_iter().filter(|&table| self.records.catalog.get(table).is_some()).collect::<Vec<_>>()
        {
            let (mut plan, is_whole) = self.glance(table)?;
            let earlier = self.budgets.plans.get(&table).filter(|_| !is_whole);
            for (name, &bytes) in earlier.into_iter().flat_map(|earlier| &earlier.snapshots) {
                let seen = plan.snapshots.entry(name.clone()).or_default();
                *seen = bytes.max(*seen);
            }
            plan.snapshots.into_iter().for_each(|(name, bytes)| *held.entry(name).or_default() += bytes);
        }
        let status = |pin: &Pin| SnapshotStatus {
            name: pin.name.clone(),
            taken_by: pin.by.clone(),
            held_since: pin.wall_millis,
            held_bytes: held.get(&pin.name).copied().unwrap_or(0),
        };
        Ok(self.records.pins.values().map(status).collect())
    }

    /// Newest first. An expired value shows as a delete, and so does a range marker over any version.
    pub(super) fn versions(&self, table: TableId, cell: &[u8]) -> Result<Vec<Past>> {
        self.state().serving()?;
        self.table(table)?.versioning().ok_or(Error::NotVersioned)?;
        let (key, now) = (keys::cell(self.cells.generation, table, cell), self.now.wall_millis);
        let own = |version: Version| (version.stamp, version.value_at(now).map(<[u8]>::to_vec));
        let mut all = Vec::from_iter(Head::load(&self.cells, &key)?.version()?.map(own));
        self.cells.old_versions(&key, |version| {
            all.push(own(version));
            true
        })?;
        let oldest = all.iter().map(|&(stamp, _)| stamp).min();
        let markers = self.markers_over(table, cell).into_iter().map(|marker| (marker.stamp, None));
        all.extend(markers.filter(|&(stamp, _)| oldest.is_some_and(|oldest| oldest < stamp)));
        all.sort_by_key(|&(stamp, _)| Reverse(stamp));
        all.dedup_by_key(|&mut (stamp, _)| stamp);
        Ok(all.into_iter().map(|(stamp, value)| Past { value, hlc: stamp.hlc }).collect())
    }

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
        let forward = Forward { pin: dot, stretch, received, complete: false, asked_at: None, unable };
        Ok(self.wait(ticket, Goal::Forward(Box::new(forward)), timeout))
    }

    fn rows_at(&self, pin: &Pin, Stretch { table, from, to, cells }: &Stretch) -> Result<PinnedRows> {
        let key = |cell: &[u8]| keys::cell(self.cells.generation, *table, cell);
        let to = key(to.as_deref().unwrap_or(&[0xff; keys::KEY_LIMIT + 1]));
        let (mut page, mut bytes, mut cursor) = (PinnedRows::default(), 0, key(from));
        while cursor < to && *cells > 0 {
            let window;
            (window, cursor) = self.keys_with_values(&cursor, &to, *cells)?;
            for (key, row) in window {
                let Some((value, hlc)) = self.value_at(pin, *table, &key, row.as_deref())? else { continue };
                bytes += key.len() + value.len();
                page.rows.push((key[TABLE_PREFIX..].to_vec().into(), value.into(), hlc));
                if page.rows.len() >= *cells || bytes >= PAGE_BYTES {
                    page.next = Some(keys::after(&key[TABLE_PREFIX..]));
                    return Ok(page);
                }
            }
        }
        Ok(page)
    }

    /// The next few keys that have a live row or old versions, and the key at which to go on.
    fn keys_with_values(&self, from: &[u8], to: &[u8], wanted: usize) -> Result<(Window, Vec<u8>)> {
        let (rows, more) = self.cells.page(Space::Cells, from, to, wanted.min(WINDOW) * 128)?;
        let mut window: Window = rows.into_iter().map(|(key, row)| (key, Some(row))).collect();
        let end = more.unwrap_or_else(|| to.to_vec());
        let (mut at, mut last) = (versions::prefix(from), Vec::new());
        for _ in 0..WINDOW {
            let mut found = None;
            self.cells.scan(Space::Versions, &at, &versions::prefix(&end), &mut |key, _| {
                found = Some(versions::cell_key(key)?);
                Ok(false)
            })?;
            let Some(key) = found else { return Ok((window, end)) };
            at = keys::prefix_end(&versions::prefix(&key));
            window.entry(key.clone()).or_default();
            last = key;
        }
        let end = keys::after(&last);
        window.split_off(&end);
        Ok((window, end))
    }

    fn value_at(
        &self,
        pin: &Pin,
        table: TableId,
        key: &[u8],
        row: Option<&[u8]>,
    ) -> Result<Option<(Vec<u8>, u64)>> {
        let covered = |version: &Version| pin.covers(table, version.event);
        let own = |version: Version| (version.stamp, version.value_at(pin.wall_millis).map(<[u8]>::to_vec));
        let head = if row.is_none() { Head::load(&self.cells, key)? } else { Head::Absent };
        let head = row.map_or_else(|| head.version(), |row| lww::live_version(row).map(Some))?;
        let mut newest = head.filter(covered).map(own);
        if newest.is_none() {
            self.cells.old_versions(key, |version| {
                newest = Some(version).filter(covered).map(own);
                newest.is_none()
            })?;
        }
        let Some((stamp, Some(value))) = newest else { return Ok(None) };
        let markers = self.markers_over(table, &key[TABLE_PREFIX..]);
        let is_deleted =
            markers.iter().any(|marker| marker.stamp > stamp && pin.covers(table, marker.event.dot));
        Ok((!is_deleted).then_some((value, stamp.hlc)))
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
        if forward.asked_at.is_none_or(|at| self.now.millis >= at + RETRY_MILLIS) {
            forward.asked_at = Some(self.now.millis);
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
            Some(slice) => forward.complete = slice.add_to(&mut forward.received),
            None => _ = forward.unable.insert(from),
        }
        forward.asked_at = None;
    }
}

/// Keys in order, each with its live row if it has one.
type Window = BTreeMap<Vec<u8>, Option<Vec<u8>>>;
