//! The declared tables, and their settings.

use crate::hlc::Hlc;
use crate::stored::Keyed;
use crate::{Error, Name, Quorum, Result, Stamp, TableId, crdt::Kind};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versioning {
    pub r: Quorum,
    pub w: Quorum,
    pub budget: Option<u64>,
}

/// What a declaration or an alteration says. `None` leaves a setting as it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// In milliseconds, or `Some(None)` for ever.
    pub ttl: Option<Option<u64>>,
    pub versions: Option<Versioning>,
}

impl Settings {
    pub(crate) fn check(&self, kind: Kind) -> Result<()> {
        match self {
            _ if kind == Kind::LwwRegister => Ok(()),
            Self { ttl: Some(Some(_)), .. } => Err(Error::RegistersOnly("ttl", kind)),
            Self { versions: Some(_), .. } => Err(Error::RegistersOnly("versions", kind)),
            _ => Ok(()),
        }
    }
}

/// Of those who gave a setting, the latest to alter it has its way, or else the first to declare it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Say {
    Declared(Reverse<Option<Stamp>>),
    Altered(Stamp),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    pub name: Name,
    /// The earliest declaration, or `None` for one made while bootstrapping and not yet issued.
    pub declared: Option<Stamp>,
    /// The newest timestamp that the table has discarded.
    pub floor: Hlc,
    ttl: Option<(Say, Option<u64>)>,
    versions: Option<(Say, Versioning)>,
    /// Some cell has been given an expiry.
    pub expiring: bool,
    /// The weight of every version held, if the table is versioned.
    pub bytes: u64,
}

impl Table {
    pub fn settings(&self) -> Settings {
        Settings { ttl: self.ttl.map(|(_, ttl)| ttl), versions: self.versioning() }
    }

    pub fn versioning(&self) -> Option<Versioning> {
        self.versions.map(|(_, versioning)| versioning)
    }

    pub fn is_versioned(&self) -> bool {
        self.versions.is_some()
    }

    pub fn fits(&self, bytes: u64) -> bool {
        self.versioning().and_then(|versioning| versioning.budget).is_none_or(|budget| bytes <= budget)
    }

    pub fn set(&mut self, settings: Settings, say: Say) {
        fn merge<T: Copy>(held: &mut Option<(Say, T)>, given: Option<T>, say: Say) {
            if held.is_none_or(|(earlier, _)| earlier < say) {
                *held = given.map(|given| (say, given)).or(*held);
            }
        }
        if settings.check(self.id.kind()).is_ok() {
            merge(&mut self.ttl, settings.ttl, say);
            merge(&mut self.versions, settings.versions, say);
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "Keyed<TableId, Table>")]
pub struct Catalog {
    pub stored: Keyed<TableId, Table>,
    /// Where one name was declared with different CRDTs, the earliest declaration owns it.
    #[serde(skip)]
    owners: BTreeMap<Name, TableId>,
}

impl Catalog {
    pub fn declare(&mut self, name: &Name, kind: Kind, declared: Option<Stamp>) -> TableId {
        let id = TableId::new(name, kind);
        let mut table = self.get(id).cloned().unwrap_or_else(|| Table {
            id,
            name: name.clone(),
            declared,
            floor: 0,
            ttl: None,
            versions: None,
            expiring: false,
            bytes: 0,
        });
        table.declared = table.declared.min(declared);
        self.stored.insert(id, table);
        self.claim_name(id);
        id
    }

    fn claim_name(&mut self, id: TableId) {
        let table = &self.stored[&id];
        let owner = self.owners.entry(table.name.clone()).or_insert(id);
        if table.declared < self.stored[owner].declared {
            *owner = id;
        }
    }

    pub fn get(&self, id: TableId) -> Option<&Table> {
        self.stored.get(&id)
    }

    pub fn edit(&mut self, id: TableId) -> Option<&mut Table> {
        self.stored.edit(&id)
    }

    pub fn owner(&self, name: &str) -> Option<TableId> {
        self.owners.get(name).copied()
    }

    pub fn owners(&self) -> &BTreeMap<Name, TableId> {
        &self.owners
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.stored.values()
    }

    pub fn versioned(&self) -> impl Iterator<Item = &Table> {
        self.tables().filter(|table| table.is_versioned())
    }

    pub fn versioning(&self, id: TableId) -> Option<Versioning> {
        self.get(id)?.versioning()
    }

    pub fn is_versioned(&self, id: TableId) -> bool {
        self.versioning(id).is_some()
    }

    /// The other table that owns this one's name.
    pub fn usurper(&self, table: &Table) -> Option<TableId> {
        let any_contest = self.stored.len() > self.owners.len();
        any_contest.then(|| self.owner(&table.name)).flatten().filter(|&owner| owner != table.id)
    }

    pub fn raise_floor(&mut self, id: TableId, discarded: Hlc) {
        if self.get(id).is_some_and(|table| table.floor < discarded)
            && let Some(table) = self.edit(id)
        {
            table.floor = discarded;
        }
    }

    /// Notes that versions of this weight have gone.
    pub fn lighten(&mut self, id: TableId, bytes: u64) {
        if bytes > 0
            && let Some(table) = self.edit(id)
        {
            table.bytes = table.bytes.saturating_sub(bytes);
        }
    }
}

impl From<Keyed<TableId, Table>> for Catalog {
    fn from(stored: Keyed<TableId, Table>) -> Self {
        let ids: Vec<TableId> = stored.keys().copied().collect();
        let mut catalog = Self { stored, owners: BTreeMap::new() };
        ids.into_iter().for_each(|id| catalog.claim_name(id));
        catalog
    }
}
