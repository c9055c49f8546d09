//! Taking in peers' events: once each, in causal order, and only those that the rules admit.

use super::{Replica, api::*};
use crate::event::{Action, Event, Run};
use crate::frame::{Sender, Slice, Unreadable};
use crate::{Address, Dot, Epoch, Frontier, Origin, Result, keys};
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

/// A run that has waited this long is dropped. If it is still needed it is sent again.
const PATIENCE_MILLIS: u64 = 10_000;

struct Arrival {
    run: Arc<Run>,
    sender: Origin,
    from: Address,
    urgent: bool,
    at: u64,
}

/// Runs that have arrived and have not been applied, by first event.
#[derive(Default)]
pub struct Inbox {
    runs: BTreeMap<Dot, Arrival>,
    bytes: usize,
    checked_at: u64,
}

impl Inbox {
    fn insert(&mut self, first: Dot, arrival: Arrival) {
        self.remove(first);
        self.bytes += arrival.run.bytes().len();
        self.runs.insert(first, arrival);
    }

    fn remove(&mut self, first: Dot) -> Option<Arrival> {
        self.runs.remove(&first).inspect(|arrival| self.bytes -= arrival.run.bytes().len())
    }

    /// The first run of the next epoch after `epoch`.
    fn head_after(&self, epoch: Option<Epoch>) -> Option<Dot> {
        let from = epoch.map_or(Dot { epoch: Epoch(0), number: 0 }, |epoch| Dot { epoch, number: u64::MAX });
        self.runs.range(from..).next().map(|(&first, _)| first)
    }

    pub fn expire(&mut self, now: Now) {
        if now.millis > self.checked_at + PATIENCE_MILLIS / 10 {
            self.checked_at = now.millis;
            self.runs.retain(|_, arrival| now.millis - arrival.at < PATIENCE_MILLIS);
            self.bytes = self.runs.values().map(|arrival| arrival.run.bytes().len()).sum();
        }
    }

    /// The cells, by key prefix, for which an operation is pending.
    pub fn pending_cells(&self, generation: keys::Generation) -> HashSet<Vec<u8>> {
        let events = self.runs.values().flat_map(|arrival| arrival.run.events().unwrap_or_default());
        events
            .filter_map(|event| match event.action {
                Action::Write(write) => Some(keys::cell(generation, write.table, write.cell)),
                _ => None,
            })
            .collect()
    }
}

enum Admission {
    Apply(Frontier),
    Wait,
    Refuse(&'static str),
    Diverged,
}

impl Replica {
    pub(super) fn hear_runs(
        &mut self,
        from: &Address,
        sender: Sender,
        runs: impl Iterator<Item = Vec<u8>>,
        urgent: bool,
    ) {
        if !self.is_serving() || sender.group != self.identity.group {
            return;
        }
        if let Some(link) = self.link_of(from, sender) {
            link.ack_due = true;
        }
        for bytes in runs {
            let Ok(run) = Run::decode(bytes) else {
                return self.notice(Notice::FrameRefused { from: from.clone(), why: Unreadable::Malformed });
            };
            let first = run.header.first();
            let is_next = self.records.progress.applied.get(first.epoch) + 1 == first.number;
            let roster = &self.records.roster;
            let has_better_copy = !roster.is_member(sender.origin)
                && self.inbox.runs.get(&first).is_some_and(|held| roster.is_member(held.sender));
            if self.records.holds(first) {
                self.reached("an old event arrived again");
            } else if !has_better_copy && (is_next || self.inbox.bytes < self.config.sizes.window() * 4) {
                let (run, at) = (Arc::new(run), self.now.millis);
                self.inbox
                    .insert(first, Arrival { run, sender: sender.origin, from: from.clone(), urgent, at });
            }
        }
    }

    pub(super) fn hear_run_slice(&mut self, from: &Address, sender: Sender, first: Dot, slice: &Slice) {
        let held = self.records.holds(first);
        let Some(link) = self.link_of(from, sender) else { return };
        link.ack_due = true;
        let (begun, mut bytes) = link.partial.remove(&first.epoch).unwrap_or((first, Vec::new()));
        if begun.number < first.number {
            bytes.clear();
        }
        if begun.number > first.number {
            link.partial.insert(first.epoch, (begun, bytes));
        } else if !held && slice.add_to(&mut bytes) {
            self.reached("a run arrived in slices");
            self.hear_runs(from, sender, std::iter::once(bytes), true);
        } else if !held {
            link.partial.insert(first.epoch, (first, bytes));
        }
    }

    /// Applies what can be applied, up to a turn's share. Says whether it stopped short.
    pub(super) fn apply_inbox(&mut self) -> Result<bool> {
        let (mut epoch, mut bytes, mut progressed) = (None, 0, false);
        while self.is_serving() {
            let Some(first) = self.inbox.head_after(epoch) else {
                if !std::mem::take(&mut progressed) {
                    break;
                }
                epoch = None;
                continue;
            };
            if bytes >= self.config.sizes.frame_bytes * 2 {
                return Ok(true);
            }
            match self.try_run(first)? {
                Some(size) => (bytes, progressed) = (bytes + size, true),
                None => epoch = Some(first.epoch),
            }
        }
        Ok(false)
    }

    /// Returns the run's size once it has left the inbox, or `None` if it must wait.
    fn try_run(&mut self, first: Dot) -> Result<Option<usize>> {
        let admission = self.admission(&self.inbox.runs[&first], first);
        if matches!(admission, Admission::Wait) {
            return Ok(None);
        }
        let Some(Arrival { run, sender, from, urgent, .. }) = self.inbox.remove(first) else {
            return Ok(None);
        };
        match admission {
            Admission::Apply(context) => match run.events() {
                Ok(events) => {
                    self.apply_run(&run, &events, &context)?;
                    self.sync_due |= urgent;
                    if let Some(link) = self.peers.links.get_mut(&from) {
                        (link.ack_due, link.moved_at) = (true, self.now.millis);
                    }
                    self.heed_own_departure();
                }
                Err(_) => self.notice(Notice::FrameRefused { from, why: Unreadable::Malformed }),
            },
            Admission::Diverged => self.defend(sender, from),
            Admission::Refuse(why) => self.reached(why),
            Admission::Wait => {}
        }
        Ok(Some(run.bytes().len()))
    }

    /// The sender holds an event whose context falls short of the floor.
    pub(super) fn defend(&mut self, sender: Origin, from: Address) {
        self.reached("the last defence");
        let name = self.records.roster.seat_of(sender).map_or(from, |seat| seat.name.clone());
        self.doubts.refuse(name, self.now);
    }

    /// Judged when applying, not on arrival: the members and the fence may have changed meanwhile.
    fn admission(&self, Arrival { run, sender, .. }: &Arrival, first: Dot) -> Admission {
        let (roster, ledger) = (&self.records.roster, &self.records.ledger);
        let from_member = roster.is_member(*sender) || !self.keeps(Rule::MembersOnly);
        if self.records.holds(first) {
            return Admission::Refuse("an old event arrived again");
        }
        if !from_member && roster.departure(*sender).is_some() {
            return Admission::Refuse("refused a departed member's frame");
        }
        let is_next = self.records.holds(Dot { number: first.number - 1, ..first });
        if !is_next || !self.records.covers(&run.header.context) {
            return Admission::Wait;
        }
        // A member's event brought by a stranger is as good as a late frame from that member. It
        // is how one that was away learns of a join whose sponsor has since left.
        if !from_member && !roster.is_member(run.header.writer) && !self.takes_vacant_seat(run, *sender) {
            return Admission::Wait;
        }
        let from_writer = run.header.writer == *sender || !from_member;
        let context = self.records.epochs.normalise(&run.header.context);
        let covers = |frontier| context.as_ref().is_some_and(|context| context.covers(frontier));
        if from_writer && self.keeps(Rule::Fence) && !covers(&ledger.fence) {
            return Admission::Refuse("refused an event behind the fence");
        }
        context.filter(|context| context.covers(&ledger.floor)).map_or(Admission::Diverged, Admission::Apply)
    }

    fn takes_vacant_seat(&self, run: &Run, sender: Origin) -> bool {
        matches!(
            run.events().as_deref(),
            Ok([Event { action: Action::Found { name, origin, .. }, .. }, ..])
                if *origin == sender && self.records.roster.is_vacant(name)
        )
    }
}
