//! Declaring and altering tables.

use super::{Replica, api::*};
use crate::catalog::{Say, Table};
use crate::crdt::{Kind, lww};
use crate::event::Action;
use crate::reader::View;
use crate::records::Phase;
use crate::storage::{Rows, Space};
use crate::{Error, Name, Result, Settings, Stamp, TableId, keys, versions};
use std::cmp::Reverse;

impl Replica {
    pub(super) fn declare(&mut self, name: Name, kind: Kind, settings: Settings) -> Result<TableId> {
        let id = TableId::new(&name, kind);
        settings.check(kind)?;
        match self.records.catalog.owner(&name) {
            Some(owner) if owner == id => {}
            Some(owner) => return Err(Error::CrdtMismatch(owner.kind())),
            None if self.config.read_only => return Err(Error::ReadOnly),
            None if matches!(self.identity.phase, Phase::Member | Phase::Settling) => {
                self.emit(Action::Declare { name, kind, settings })?
            }
            // The bootstrap issues it.
            None => self.add_table(&name, kind, settings, None)?,
        }
        Ok(id)
    }

    pub(super) fn alter(&mut self, table: TableId, settings: Settings) -> Result<Reply> {
        self.accepting()?;
        settings.check(self.writable(table)?.id.kind())?;
        self.emit(Action::Alter { table, settings }).map(|()| Reply::Done)
    }

    pub(super) fn table(&self, id: TableId) -> Result<&Table> {
        self.records.catalog.get(id).ok_or(Error::NoSuchTable)
    }

    pub(super) fn writable(&self, id: TableId) -> Result<&Table> {
        let table = self.table(id)?;
        let usurper = self.records.catalog.usurper(table);
        usurper.map_or(Ok(table), |owner| Err(Error::CrdtMismatch(owner.kind())))
    }

    pub(super) fn add_table(
        &mut self,
        name: &Name,
        kind: Kind,
        settings: Settings,
        declared: Option<Stamp>,
    ) -> Result<()> {
        let is_new = self.records.catalog.get(TableId::new(name, kind)).is_none();
        let id = self.records.catalog.declare(name, kind, declared);
        self.contested = true;
        let owner = self.records.catalog.owner(name);
        self.reader.tables.write().extend(owner.map(|owner| (name.clone(), owner)));
        self.set_table(id, settings, Say::Declared(Reverse(declared)), is_new)
    }

    pub(super) fn set_table(
        &mut self,
        id: TableId,
        settings: Settings,
        say: Say,
        is_new: bool,
    ) -> Result<()> {
        let was_plain = !is_new && !self.records.catalog.is_versioned(id);
        let Some(table) = self.records.catalog.edit(id) else { return Ok(()) };
        table.set(settings, say);
        let Some(versioning) = table.versioning() else { return Ok(()) };
        self.versioned.insert(id, versioning);
        self.view_changed = true;
        if was_plain {
            self.records.losses.edit().thinned.join(&self.records.progress.writes);
            let bytes = self.weigh_cells(id)?;
            self.records.catalog.edit(id).into_iter().for_each(|table| table.bytes = bytes);
        }
        self.review_budgets();
        Ok(())
    }

    /// The weight of a table's cells and tombstones.
    pub(super) fn weigh_cells(&self, id: TableId) -> Result<u64> {
        let (prefix, mut bytes) = (keys::table(self.cells.generation, id), 0);
        self.cells.scan_prefix(Space::Cells, &prefix, &mut |key, row| {
            bytes += lww::live_version(row)?.weight(key);
            Ok(true)
        })?;
        self.cells.scan_prefix(Space::Tombstones, &prefix, &mut |key, _| {
            bytes += versions::weight(key, None);
            Ok(true)
        })?;
        Ok(bytes)
    }

    /// Works out what the records imply, once they have been loaded or replaced.
    pub(super) fn take_stock(&mut self) {
        let versioned =
            self.records.catalog.tables().filter_map(|table| Some((table.id, table.versioning()?)));
        self.versioned = versioned.collect();
        self.cells.shades = self.records.markers.values().collect();
        self.view_changed = true;
        self.erasing = super::erasure::Erasing::of(&self.records, self.now);
        (self.budgets, self.sweep.bare, self.glimpse) = Default::default();
        self.review_budgets();
    }

    pub(super) fn publish_tables(&mut self) {
        *self.reader.tables.write() = self.records.catalog.owners().clone();
        self.publish_view();
    }

    pub(super) fn publish_view(&mut self) {
        if std::mem::take(&mut self.view_changed) {
            self.reader.show(View { shades: self.cells.shades.clone(), versioned: self.versioned.clone() });
        }
    }
}
