//! The declared tables.

use crate::hlc::Hlc;
use crate::{Name, Stamp, TableId};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    pub name: Name,
    /// The earliest declaration, or `None` for one made while bootstrapping and not yet issued.
    pub declared: Option<Stamp>,
    /// The newest timestamp that the table has discarded.
    pub floor: Hlc,
}

#[derive(Debug, Clone, Default)]
pub struct Catalog {
    tables: BTreeMap<TableId, Table>,
    /// Where one name was declared with different CRDTs, the earliest declaration owns it.
    owners: BTreeMap<Name, TableId>,
    unsaved: BTreeSet<TableId>,
}

impl Catalog {
    pub fn declare(&mut self, table: Table) {
        let known = self.tables.entry(table.id).or_insert_with(|| table.clone());
        known.declared = known.declared.min(table.declared);
        let declared = known.declared;
        let owner = self.owners.entry(table.name).or_insert(table.id);
        if declared < self.tables[owner].declared {
            *owner = table.id;
        }
        self.unsaved.insert(table.id);
    }

    pub fn get(&self, id: TableId) -> Option<&Table> {
        self.tables.get(&id)
    }

    pub fn owner(&self, name: &str) -> Option<TableId> {
        self.owners.get(name).copied()
    }

    pub fn owners(&self) -> &BTreeMap<Name, TableId> {
        &self.owners
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.values()
    }

    /// The other table that owns this one's name.
    pub fn usurper(&self, table: &Table) -> Option<TableId> {
        let any_contest = self.tables.len() > self.owners.len();
        any_contest.then(|| self.owner(&table.name)).flatten().filter(|&owner| owner != table.id)
    }

    pub fn raise_floor(&mut self, id: TableId, discarded: Hlc) {
        if let Some(table) = self.tables.get_mut(&id).filter(|table| table.floor < discarded) {
            table.floor = discarded;
            self.unsaved.insert(id);
        }
    }

    pub fn take_unsaved(&mut self) -> impl Iterator<Item = &Table> {
        std::mem::take(&mut self.unsaved).into_iter().map(|id| &self.tables[&id])
    }
}

impl FromIterator<Table> for Catalog {
    fn from_iter<I: IntoIterator<Item = Table>>(tables: I) -> Self {
        let mut catalog = Self::default();
        tables.into_iter().for_each(|table| catalog.declare(table));
        catalog
    }
}
