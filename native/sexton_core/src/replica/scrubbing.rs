//! The last step of an erasure in this member's rows: nothing that it beat may be left.

use super::erasure::{Erasure, Id, Scope, Step};
use super::{Replica, api::*};
use crate::cells::Tombstone;
use crate::crdt::Kind;
use crate::keys::{self, RowKey};
use crate::storage::{Rows, Space, Span};
use crate::versions::Version;
use crate::{Dot, Frontier, Range, Result, versions};
use std::collections::BTreeSet;

const RETRY_MILLIS: u64 = 200;

impl Replica {
    /// Takes the last traces out of the rows, for the erasures of which nothing else is left, and starts
    /// to purge the files.
    pub(super) fn scrub(&mut self, ids: Vec<Id>, target: &Frontier) -> Result<Option<(Vec<Id>, Step)>> {
        let (mut clean, mut spans, generation) = (Vec::new(), Vec::new(), self.cells.generation);
        for id in ids {
            let erasure = self.records.erasures[&id].clone();
            self.erasing.blocked.remove(&id);
            if let Some(obstacles) = self.remains(&erasure, target)? {
                self.reached("an erasure was held up");
                self.erasing.retry_at = self.now.millis + RETRY_MILLIS;
                self.erasing.blocked.extend((!obstacles.is_empty()).then_some((id, obstacles)));
                continue;
            }
            match &erasure.scope {
                Scope::Ranges(ranges) => {
                    self.drop_strays_in(ranges, erasure.stamp)?;
                    ranges.iter().for_each(|range| self.add_spans(range, &mut spans));
                }
                // It stopped in mid-purge, or joined meanwhile, and does not know where to look.
                Scope::Scrubbed(_) => spans
                    .extend(Space::GENERATIONAL.iter().map(|&space| (space, Span::prefix(&[generation], 0)))),
            }
            let scope = Scope::Scrubbed(self.identity.origin);
            self.records.erasures.edit(&id).into_iter().for_each(|erasure| erasure.scope = scope.clone());
            clean.push(id);
        }
        if clean.is_empty() {
            return Ok(None);
        }
        spans.extend(
            [Space::Records, Space::History, Space::Expiries, Space::Condensed]
                .map(|space| (space, Span::prefix(&[], 0))),
        );
        for &space in Space::GENERATIONAL {
            let others =
                [(vec![], vec![generation]), (keys::prefix_end(&[generation]), keys::prefix_end(&[]))];
            spans.extend(others.map(|(from, to)| (space, Span { from, to, rows: 0 })));
        }
        self.checkpoint()?;
        self.erasing.stirred_at = self.now.millis;
        Ok(Some((clean, Step::Purging(self.cells.storage.purge(spans)))))
    }

    /// A table that lost its name to this one counts as the same. Its settings are no guide, since an
    /// abandoned bootstrap may have left rows that were written under others.
    fn add_spans(&self, range: &Range, spans: &mut Vec<(Space, Span)>) {
        for table in
            Kind::ALL.map(|kind| range.table.with_kind(kind)).into_iter().filter_map(|id| self.table(id).ok())
        {
            let (from, to) = Range { table: table.id, ..range.clone() }.keys(self.cells.generation);
            let old = Span { from: versions::prefix(&from), to: versions::prefix(&to), rows: 0 };
            spans.push((Space::Versions, old));
            spans.extend(
                [Space::Cells, Space::Tombstones]
                    .map(|space| (space, Span { from: from.clone(), to: to.clone(), rows: 0 })),
            );
        }
    }

    /// `None` if the sweep has left nothing that the erasure beat. Otherwise, what is known to hold it.
    fn remains(&self, erasure: &Erasure, target: &Frontier) -> Result<Option<Vec<Obstacle>>> {
        let (stamp, mut is_left, mut obstacles) = (erasure.stamp, false, BTreeSet::new());
        // A joiner that was not told the bounds cannot tell whether its strays lie within them.
        if matches!(erasure.scope, Scope::Scrubbed(origin) if origin != self.identity.origin)
            && self.identity.strays > 0
        {
            obstacles.insert(Obstacle::Strays(self.name().clone()));
        }
        for range in erasure.ranges() {
            let (from, to) = range.keys(self.cells.generation);
            let mut pins: Vec<_> =
                self.records.pins.values().filter(|pin| !pin.frontier.holds(stamp.dot)).collect();
            self.cells.scan(
                Space::Versions,
                &versions::prefix(&from),
                &versions::prefix(&to),
                &mut |_, row| {
                    let version = Version::decode(row)?;
                    if version.stamp < stamp {
                        is_left = true;
                        let holders = pins.extract_if(.., |pin| pin.covers(range.table, version.event));
                        obstacles.extend(holders.map(|pin| Obstacle::Snapshot(pin.name.clone())));
                    }
                    Ok(!is_left || !pins.is_empty())
                },
            )?;
            self.cells.scan(Space::Tombstones, &from, &to, &mut |key, row| {
                let is_register = RowKey::parse(key)?.table.kind() == Kind::LwwRegister;
                is_left |= Tombstone::decode(row)?.removals().any(|removal| match is_register {
                    true => removal.stamp() < stamp,
                    false => self.records.epochs.holds(target, removal.event.dot),
                });
                Ok(!is_left)
            })?;
        }
        // Its own range deletes are the events just before it.
        let first =
            Dot { number: stamp.dot.number.saturating_sub(erasure.ranges().len() as u64), ..stamp.dot };
        is_left |= self.records.markers.range(first..stamp.dot).next().is_some();
        Ok((is_left || !obstacles.is_empty()).then(|| obstacles.into_iter().collect()))
    }
}
