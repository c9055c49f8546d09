//! What holds one cell's tombstones and old versions.

use super::stability::stall_of;
use super::{Replica, api::*};
use crate::cells::Tombstone;
use crate::crdt::lww::Head;
use crate::crdt::{Kind, Licence, Verdict};
use crate::storage::{Rows, Space};
use crate::{Frontier, Result, Stamp, TableId, keys};

impl Replica {
    pub(super) fn inspect(&mut self, table: TableId, cell: &[u8]) -> Result<CellStatus> {
        self.state().serving()?;
        let licence = stall_of(self.licence())?.ok();
        let licence = licence.as_ref().map(|licence| Licence::new(licence, &self.records.epochs));
        let key = keys::cell(self.cells.generation, table, cell);
        let pending = self.inbox.pending_cells(self.cells.generation).contains(&key);
        let mut status = CellStatus { pending, reclaimable: !pending, ..CellStatus::default() };
        let mut events = Frontier::default();
        self.cells.scan(Space::Tombstones, &key, &keys::cell_end(table, &key), &mut |_, row| {
            let tombstone = Tombstone::decode(row)?;
            let verdict = licence.as_ref().map(|licence| table.kind().crdt().verdict(&tombstone, licence));
            status.tombstones += 1;
            status.reclaimable &= verdict == Some(Verdict::Discard);
            status.deleted_at = status.deleted_at.max(Some(tombstone.newest()));
            tombstone.removals().for_each(|removal| events.raise(removal.event.dot));
            Ok(true)
        })?;
        let mut buried: Vec<Stamp> =
            self.markers_over(table, cell).iter().map(|marker| marker.event).collect();
        status.range = !buried.is_empty();
        if table.kind() == Kind::LwwRegister {
            let head = Head::load(&self.cells, &key)?;
            let head = head.version()?;
            status.expires_at = head.and_then(|head| head.expires);
            if let Some(head) =
                head.filter(|head| head.value.is_some() && head.value_at(self.now.wall_millis).is_none())
            {
                buried.push(Stamp { dot: head.event, ..head.stamp });
                status.reclaimable &= head.value_at(self.slowest_clock()).is_none();
            }
            let mut pins: Vec<_> = self.records.pins.values().collect();
            self.cells.old_versions(&key, |version| {
                status.versions += 1;
                let newer = head.filter(|head| head.stamp > version.stamp);
                pins.retain(|pin| newer.is_none_or(|head| !pin.covers(table, head.event)));
                status.snapshots.extend(
                    pins.extract_if(.., |pin| pin.covers(table, version.event)).map(|pin| pin.name.clone()),
                );
                true
            })?;
            status.reclaimable &= status.snapshots.is_empty();
        }
        for event in buried {
            status.tombstones += 1;
            status.reclaimable &= licence.as_ref().is_some_and(|licence| licence.allows(event));
            status.deleted_at = status.deleted_at.max(Some(event.hlc));
            events.raise(event.dot);
        }
        let lacks = |origin| {
            self.confirmation(origin)
                .is_none_or(|report| !self.records.epochs.covers(&report.frontier, &events))
        };
        status.waiting_for = self.names_where(lacks);
        Ok(status)
    }
}
