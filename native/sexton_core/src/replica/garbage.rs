//! One batch of each stage of the sweep, but for old versions. Each leaves a cursor if there is more.

use super::Replica;
use super::sweep::Work;
use crate::cells::Tombstone;
use crate::crdt::{Licence, Verdict, lww};
use crate::harvest::Harvest;
use crate::hlc::Hlc;
use crate::keys::{self, RowKey};
use crate::ranges::Marker;
use crate::storage::{Rows, Space};
use crate::versions::{self, Expiry};
use crate::{Dot, Frontier, Origin, Result, TableId, codec};

/// A row that takes a read or a point delete costs about this many tombstones.
pub const DEAR_ROW: usize = 8;

/// For each table in turn, the newest time and the weight of what has gone.
#[derive(Default)]
struct Toll(Vec<(TableId, Hlc, u64)>);

impl Toll {
    fn add(&mut self, table: TableId, hlc: Hlc, weight: u64) {
        match self.0.last_mut() {
            Some((last, floor, bytes)) if *last == table => {
                (*floor, *bytes) = (hlc.max(*floor), *bytes + weight)
            }
            _ => self.0.push((table, hlc, weight)),
        }
    }
}

impl Replica {
    fn pay(&mut self, toll: Toll) {
        for (table, floor, bytes) in toll.0 {
            self.records.catalog.raise_floor(table, floor);
            self.records.catalog.lighten(table, bytes);
        }
    }

    /// The range markers over a cell. In a versioned table each counts as a version of it.
    pub(super) fn markers_over(&self, table: TableId, cell: &[u8]) -> Vec<&Marker> {
        let markers = &self.records.markers;
        match self.cells.shades.over(&keys::cell(self.cells.generation, table, cell)).map(|shade| shade.only)
        {
            None => Vec::new(),
            Some(Some(only)) => markers.get(&only).into_iter().collect(),
            Some(None) => markers
                .values()
                .filter(|marker| marker.range.table == table && marker.range.holds(cell))
                .collect(),
        }
    }

    pub(super) fn clear_hidden(&mut self, dot: Dot, work: &mut Work) -> Result<()> {
        let Some(marker) = self.records.markers.get(&dot) else { return Ok(()) };
        let (table, (from, to)) = (self.table(marker.range.table)?, marker.range.keys(self.cells.generation));
        let (id, versioned, expiring) = (table.id, table.is_versioned(), table.expiring);
        let (mut harvest, mut hidden) = (Harvest::default(), Vec::new());
        self.cells.scan(Space::Cells, &work.cursor.take().unwrap_or(from), &to, &mut |key, row| {
            if !work.takes(key) {
                return Ok(false);
            }
            if self.cells.shades.hide(key, row)? {
                harvest.discard(key);
                let row = (versioned || expiring).then(|| row.to_vec());
                work.allowance =
                    work.allowance.saturating_sub(row.as_ref().map_or(1, |row| DEAR_ROW + row.len() / 256));
                hidden.push((key.to_vec(), row));
            } else {
                harvest.keep();
            }
            Ok(true)
        })?;
        harvest.gather(&mut self.cells.batch, Space::Cells);
        work.swept.discarded += hidden.len() as u64;
        self.sweep.bare.remove(&id);
        for (key, row) in hidden {
            if let Some(row) = row {
                self.cells.supersede(&key, &lww::live_version(&row)?, versioned);
            }
            self.cells.evicted.push(key);
        }
        work.allowance = work.allowance.saturating_sub(DEAR_ROW);
        if work.cursor.is_none()
            && let Some(marker) = self.records.markers.edit(&dot)
        {
            marker.cleared = true;
        }
        Ok(())
    }

    /// The time that every member's clock was last known to have reached.
    pub(super) fn slowest_clock(&self) -> u64 {
        self.others().map(|(origin, _)| self.reported_clock(origin)).fold(self.now.wall_millis, u64::min)
    }

    pub(super) fn reported_clock(&self, origin: Origin) -> u64 {
        self.records.ledger.counted.get(&origin).map_or(0, |report| report.wall_millis)
    }

    /// The earliest expiry among the stored cells, if this member's clock has passed it.
    pub(super) fn oldest_expired(&self) -> Result<Option<u64>> {
        let (from, to) = versions::expired_by(self.cells.generation, self.now.wall_millis);
        let first = self.cells.page(Space::Expiries, &from, &to, 0)?.0.pop();
        first.map(|(key, row)| Ok(Expiry::decode(&key, &row)?.expires)).transpose()
    }

    pub(super) fn drop_expired(&mut self, licence: &(Frontier, Hlc), work: &mut Work) -> Result<()> {
        let licence = Licence::new(licence, &self.records.epochs);
        let pending = self.inbox.pending_cells(self.cells.generation);
        let (from, to) = versions::expired_by(self.cells.generation, self.slowest_clock());
        let (mut harvest, mut toll, mut gone, mut latest) =
            (Harvest::default(), Toll::default(), Vec::new(), 0);
        self.cells.scan(
            Space::Expiries,
            &work.cursor.take().unwrap_or(from),
            &to,
            &mut |index_key, row| {
                if !work.takes(index_key) {
                    return Ok(false);
                }
                let Expiry { key, expires, write } = Expiry::decode(index_key, row)?;
                let table = RowKey::parse(&key)?.table;
                let versioned = self.records.catalog.is_versioned(table);
                let shows = |pin: &super::Pin| pin.covers(table, write.dot) && pin.wall_millis < expires;
                let is_needed =
                    versioned && (self.records.pins.values().any(shows) || self.cells.has_versions(&key)?);
                if is_needed || !licence.allows(write) || pending.contains(&key) {
                    work.swept.skipped += 1;
                    harvest.keep();
                    return Ok(true);
                }
                let mut weight = 0;
                if versioned && let Some(row) = self.cells.get(Space::Cells, &key)? {
                    weight = lww::live_version(&row)?.weight(&key);
                }
                latest = expires;
                work.allowance = work.allowance.saturating_sub(DEAR_ROW);
                harvest.discard(index_key);
                toll.add(table, write.hlc, weight);
                gone.push(key);
                Ok(true)
            },
        )?;
        work.swept.discarded += gone.len() as u64;
        harvest.gather(&mut self.cells.batch, Space::Expiries);
        gone.into_iter().for_each(|key| self.cells.batch.delete(Space::Cells, &key));
        if latest > self.records.losses.expired && self.has_others() {
            self.records.losses.edit().expired = latest;
        }
        self.pay(toll);
        Ok(())
    }

    pub(super) fn drop_tombstones(&mut self, licence: &(Frontier, Hlc), work: &mut Work) -> Result<()> {
        let generation = self.cells.generation;
        let from = work.cursor.take().unwrap_or_else(|| {
            self.cells.begin_pass();
            vec![generation]
        });
        let licence = Licence::new(licence, &self.records.epochs);
        let pending = self.inbox.pending_cells(generation);
        let (mut harvest, mut toll, mut kept, mut discarded) =
            (Harvest::default(), Toll::default(), Vec::new(), 0);
        self.cells.scan(Space::Tombstones, &from, &keys::prefix_end(&[generation]), &mut |key, row| {
            if !work.takes(key) {
                return Ok(false);
            }
            let (parsed, tombstone) = (RowKey::parse(key)?, Tombstone::decode(row)?);
            let verdict = parsed.table.kind().crdt().verdict(&tombstone, &licence);
            let versioned = self.records.catalog.is_versioned(parsed.table);
            work.allowance = work.allowance.saturating_sub(usize::from(versioned) * DEAR_ROW);
            let is_pending = !pending.is_empty() && pending.contains(parsed.cell_prefix());
            let is_held =
                is_pending || (verdict != Verdict::Keep && versioned && self.cells.has_versions(key)?);
            work.held_back |= is_pending;
            match if is_held { Verdict::Keep } else { verdict } {
                Verdict::Keep => {
                    work.swept.skipped += 1;
                    harvest.keep();
                    kept.push((key.to_vec(), None));
                }
                Verdict::Rewrite(rest) => {
                    work.swept.rewritten += 1;
                    harvest.keep();
                    kept.push((key.to_vec(), Some(codec::encode(&rest))));
                    toll.add(parsed.table, tombstone.newest(), 0);
                }
                Verdict::Discard => {
                    discarded += 1;
                    harvest.discard(key);
                    toll.add(
                        parsed.table,
                        tombstone.newest(),
                        if versioned { versions::weight(key, None) } else { 0 },
                    );
                }
            }
            Ok(true)
        })?;
        work.swept.discarded += discarded;
        self.cells.tombstones -= discarded;
        harvest.gather(&mut self.cells.batch, Space::Tombstones);
        for (key, rewritten) in kept {
            self.cells.survives(&key);
            rewritten.into_iter().for_each(|row| self.cells.batch.put(Space::Tombstones, &key, &row));
        }
        if work.cursor.is_none() {
            self.cells.end_pass();
        }
        self.pay(toll);
        Ok(())
    }

    pub(super) fn drop_marker(&mut self, dot: Dot, licence: &(Frontier, Hlc), work: &mut Work) -> Result<()> {
        let Some(marker) = self.records.markers.get(&dot) else { return Ok(()) };
        let licence = Licence::new(licence, &self.records.epochs);
        let (table, (from, to)) = (marker.range.table, marker.range.keys(self.cells.generation));
        work.allowance = work.allowance.saturating_sub(DEAR_ROW);
        work.swept.scanned += 1;
        if !marker.cleared
            || !licence.allows(marker.event)
            || (self.records.catalog.is_versioned(table)
                && self.cells.has_versions_below((&from, &to), marker.stamp)?)
        {
            work.swept.skipped += 1;
            return Ok(());
        }
        self.records.catalog.raise_floor(table, marker.stamp.hlc);
        self.records.markers.remove(&dot);
        work.swept.discarded += 1;
        work.dropped_markers = true;
        Ok(())
    }

    /// How many cells have expired and are still stored, counted up to a batch.
    pub(super) fn count_expired(&self) -> Result<u64> {
        let ((from, to), mut count) = (versions::expired_by(self.cells.generation, self.now.wall_millis), 0);
        self.cells.scan(Space::Expiries, &from, &to, &mut |_, _| {
            count += 1;
            Ok(count < self.config.sizes.sweep_rows as u64)
        })?;
        Ok(count)
    }
}
