//! History for a member that is away costs disk by the keys that changed. Of the register writes to one
//! key only the newest is kept, and the newest that each pin covers. Every other event stays as it is.

use super::rejoin::Merging;
use super::{Replica, api::*};
use crate::crdt::Kind;
use crate::event::{Action, Event, Op, Run, Write};
use crate::hlc::Hlc;
use crate::ids::digest;
use crate::storage::{Rows, Space, Span};
use crate::{Dot, Error, Frontier, Result, Stamp, codec, keys};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Each row of the condensed history is a run, cut from one that was written.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Condensed {
    /// Up to here history has gaps, so it cannot be sent run by run.
    pub events: Frontier,
    /// The time of the oldest event that was put here.
    pub oldest: Option<Hlc>,
    pub rows: u64,
    pub bytes: u64,
    /// Set while a rejoin is being entered.
    pub merging: Option<Merging>,
}

impl Condensed {
    pub fn is_merging(&self) -> bool {
        self.merging.is_some()
    }

    /// Whether the versions that a pin needs come with it.
    pub fn brings_whole(&self, pin: Dot) -> bool {
        self.merging.as_ref().is_none_or(|merging| merging.cut.whole_pins.contains(&pin))
    }

    pub fn note_time(&mut self, hlc: Hlc) {
        self.oldest = Some(self.oldest.map_or(hlc, |oldest| oldest.min(hlc)));
    }
}

/// `lead` and then a run's place in an order that respects causality.
pub fn in_time_order(lead: &[u8], run: &Run) -> Vec<u8> {
    [lead, &run.header.hlc.to_be_bytes(), &keys::event(0, run.header.first())].concat()
}

fn register_write<'e>(event: &'e Event) -> Option<(&'e Write<'e>, Stamp)> {
    let Action::Write(write) = &event.action else { return None };
    let is_register =
        write.table.kind() == Kind::LwwRegister && matches!(write.op, Op::Set(..) | Op::Clear(_));
    is_register.then(|| (write, write.op.at().stamp(event.stamp)))
}

impl Replica {
    /// What can no longer be sent run by run.
    pub(super) fn unsendable(&self) -> Frontier {
        let mut events = self.records.ledger.trimmed.clone();
        events.join(&self.records.condensed.events);
        events
    }

    fn is_worth_condensing(&self, events: &Frontier, mut known: Frontier) -> Result<bool> {
        known.join(&self.unsendable());
        Ok(self.history.bytes_beyond(&self.cells, events, &known)? > self.config.sizes.condense_bytes)
    }

    /// If some member is away, sets out to condense what all the others have.
    pub(super) fn consider_condensing(&mut self) -> Result<()> {
        let mut target = self.durable.clone();
        let mut any_away = self.records.roster.vacancies().next().is_some();
        for (origin, _) in self.others() {
            match self.link_to(origin).filter(|(_, link)| self.is_live(link) && link.sound && !link.returning)
            {
                Some((_, link)) => target.meet(&link.applied),
                None => any_away = true,
            }
        }
        if any_away && self.is_serving() && self.is_worth_condensing(&target, Frontier::default())? {
            self.condensing = Some(target);
        }
        Ok(())
    }

    /// Does one batch, and says whether there is more to do. A member that has just returned and lacks
    /// much is sent nothing until that has been condensed.
    pub(super) fn advance_condensing(&mut self) -> Result<bool> {
        let returning = self.peers.links.iter().filter(|(_, link)| link.returning);
        let returning: Vec<_> =
            returning.map(|(address, link)| (address.clone(), link.applied.clone())).collect();
        if !returning.is_empty() && self.condensing.is_none() {
            for (address, applied) in &returning {
                let is_far_behind = self.is_worth_condensing(&self.durable, applied.clone())?;
                self.peers.links.entry(address.clone()).and_modify(|link| link.returning = is_far_behind);
            }
            if self.peers.links.values().any(|link| link.returning) {
                self.consider_condensing()?;
            }
        }
        if let Some(target) = self.condensing.take()
            && self.condense(&target)?
        {
            self.condensing = Some(target);
            return Ok(true);
        }
        for (address, link) in self.peers.links.iter_mut().filter(|(_, link)| link.returning) {
            link.returning = false;
            self.peers.due.insert(address.clone());
        }
        Ok(false)
    }

    /// Says whether any of `target` is left.
    fn condense(&mut self, target: &Frontier) -> Result<bool> {
        let done = self.unsendable();
        let left = |done: &Frontier, end: Dot| !self.records.epochs.holds(done, end);
        let Some(end) = target.dots().find(|&end| left(&done, end)) else { return Ok(false) };
        let generation = self.cells.generation;
        let from = keys::event(generation, Dot { number: done.get(end.epoch) + 1, ..end });
        let to = keys::after(&keys::event(generation, end));
        let (rows, more) = self.cells.page(Space::History, &from, &to, self.config.sizes.frame_bytes * 2)?;
        let runs = rows.into_iter().map(|(_, row)| Run::decode(row)).collect::<Result<Vec<_>>>()?;
        let reached = runs.last().filter(|_| more.is_some()).map_or(end, |run| run.header.last());
        let is_left = reached != end || target.dots().any(|other| other != end && left(&done, other));
        self.fold(&runs)?;
        self.history.trim(&mut self.cells, &done, &Frontier::from_iter([reached]));
        self.records.condensed.edit().events.raise(reached);
        self.notice(Notice::Condensed(reached.number - done.get(end.epoch)));
        Ok(is_left)
    }

    fn fold(&mut self, runs: &[Run]) -> Result<()> {
        let mut newest: BTreeMap<Vec<u8>, (Stamp, &Run, Event)> = BTreeMap::new();
        for run in runs {
            self.records.condensed.edit().note_time(run.header.hlc);
            // Written while there was no other member, so nobody can lack it.
            if run.body_len() == 0 {
                self.keep_whole(run);
                continue;
            }
            let events = run.events()?;
            for others in
                events.split(|event| register_write(event).is_some()).filter(|others| !others.is_empty())
            {
                self.keep_whole(&run.part(others));
            }
            for event in events {
                let Some((write, stamp)) = register_write(&event) else { continue };
                let key = self.condensed_key(write, event.stamp.dot);
                match newest.get_mut(&key) {
                    None => _ = newest.insert(key, (stamp, run, event)),
                    Some(held) => {
                        if stamp > held.0 {
                            *held = (stamp, run, event);
                        }
                        self.note_skipped(&held.2);
                    }
                }
            }
        }
        newest
            .into_iter()
            .try_for_each(|(key, (stamp, run, event))| self.keep_if_newest(key, stamp, run, event))
    }

    /// Writes compete only with those that the same pins cover.
    fn condensed_key(&self, write: &Write, event: Dot) -> Vec<u8> {
        let pins = self.records.pins.iter().filter(|(_, pin)| pin.covers(write.table, event));
        let pins: Vec<&Dot> = pins.map(|(dot, _)| dot).collect();
        let class = if pins.is_empty() { [0; 8] } else { digest::<8>(&codec::encode(&pins)) };
        [&[self.cells.generation, 0][..], &class, &<[u8; 8]>::from(write.table), write.cell].concat()
    }

    fn note_skipped(&mut self, winner: &Event) {
        if register_write(winner).is_some_and(|(write, _)| self.records.catalog.is_versioned(write.table)) {
            self.records.losses.edit().thinned.raise(winner.stamp.dot);
        }
    }

    fn keep_if_newest(&mut self, key: Vec<u8>, stamp: Stamp, run: &Run, event: Event) -> Result<()> {
        let Some(held) = self.cells.get(Space::Condensed, &key)?.map(Run::decode).transpose()? else {
            self.keep_condensed(key, &run.part(&[event]));
            return Ok(());
        };
        let damaged = || Error::Corrupt("condensed history".into());
        let rival = held.events()?.pop().ok_or_else(damaged)?;
        let (write, rival_stamp) = register_write(&rival).ok_or_else(damaged)?;
        // Pins have come or gone since it was put here, so it may no longer be a rival.
        let rival_key = Some(self.condensed_key(write, rival.stamp.dot)).filter(|present| *present != key);
        if rival_key.is_none() {
            self.note_skipped(if rival_stamp >= stamp { &rival } else { &event });
            if rival_stamp >= stamp {
                return Ok(());
            }
        }
        let condensed = self.records.condensed.edit();
        condensed.rows = condensed.rows.saturating_sub(1);
        condensed.bytes = condensed.bytes.saturating_sub(held.bytes().len() as u64);
        self.keep_condensed(key, &run.part(&[event]));
        rival_key.map_or(Ok(()), |key| self.keep_if_newest(key, rival_stamp, &held, rival))
    }

    pub(super) fn keep_whole(&mut self, run: &Run) {
        self.keep_condensed(in_time_order(&[self.cells.generation, 1], run), run);
    }

    fn keep_condensed(&mut self, key: Vec<u8>, run: &Run) {
        let condensed = self.records.condensed.edit();
        condensed.rows += 1;
        condensed.bytes += run.bytes().len() as u64;
        self.cells.batch.put(Space::Condensed, &key, run.bytes());
    }

    /// Whether any condensed event lies beyond `known`.
    pub(super) fn has_condensed_beyond(&self, known: &Frontier) -> bool {
        !self.records.epochs.covers(known, &self.records.condensed.events)
    }

    /// It goes all at once, since it is not in the order in which events become stable.
    pub(super) fn trim_condensed(&mut self, stable: &Frontier) {
        if !self.records.condensed.events.is_empty() && !self.has_condensed_beyond(stable) {
            let rows = std::mem::take(self.records.condensed.edit()).rows;
            self.cells.batch.clear(Space::Condensed, Span::prefix(&[self.cells.generation], rows));
        }
    }
}
