//! Reads of a versioned table's past: a key's versions, and the rows at a pin.

use super::{Pin, Replica, api::*};
use crate::crdt::lww::{self, Head};
use crate::keys::{self, TABLE_PREFIX};
use crate::storage::{Rows, Space};
use crate::versions::{self, Version};
use crate::{Error, Result, TableId};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A page ends at this size, so that a fold's memory is bounded whatever the values.
const PAGE_BYTES: usize = 96 << 10;
/// A page is cut short after this many keys that the pin does not show, so that writes go on. Where that
/// is differs between members, but such a page fits in one frame.
const MOST_UNSEEN: usize = 4096;

/// Keys that are looked up at a time.
const WINDOW: usize = 256;

/// Keys in order, each with its live row if it has one.
type Window = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

impl Replica {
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

    pub(super) fn rows_at(
        &self,
        pin: &Pin,
        Stretch { table, from, to, cells }: &Stretch,
    ) -> Result<PinnedRows> {
        let (mut cursor, to) = keys::between(self.cells.generation, *table, from, to.as_deref());
        let (mut page, mut bytes, mut unseen) = (PinnedRows::default(), 0, 0);
        while cursor < to && *cells > 0 {
            let window;
            (window, cursor) = self.keys_with_values(&cursor, &to, *cells)?;
            for (key, row) in window {
                match self.value_at(pin, *table, &key, row.as_deref())? {
                    Some((value, hlc)) => {
                        bytes += key.len() + value.len();
                        page.rows.push((key[TABLE_PREFIX..].to_vec().into(), value.into(), hlc));
                    }
                    None => unseen += 1,
                }
                if page.rows.len() >= *cells || bytes >= PAGE_BYTES || unseen >= MOST_UNSEEN {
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
        let markers = self.markers_over(table, &key[TABLE_PREFIX..]);
        // A write that arrives beneath a marker is an old version at once, and may be newer than the head.
        if newest.is_none() || !markers.is_empty() {
            self.cells.old_versions(key, |version| {
                if covered(&version) && newest.as_ref().is_none_or(|&(stamp, _)| stamp < version.stamp) {
                    newest = Some(own(version));
                }
                !covered(&version)
            })?;
        }
        let Some((stamp, Some(value))) = newest else { return Ok(None) };
        let is_deleted =
            markers.iter().any(|marker| marker.stamp > stamp && pin.covers(table, marker.event.dot));
        Ok((!is_deleted).then_some((value, stamp.hlc)))
    }
}
