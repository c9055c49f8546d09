//! Everything stored that is not a cell, a tombstone or history.

use crate::catalog::{Catalog, Table};
use crate::epochs::Epochs;
use crate::event::Departure;
use crate::hlc::Hlc;
use crate::ids::GroupId;
use crate::keys::Generation;
use crate::ledger::Ledger;
use crate::roster::Roster;
use crate::storage::{Batch, Rows, Space, Span};
use crate::{Address, Error, Frontier, Merge, Origin, Result, codec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::ops::Deref;

/// The version of the stored rows and records.
pub const STORE_FORMAT: u32 = 1;

pub const FORMAT: &[u8] = b"format";
/// The format of a copy that has not been finished.
pub const UNFINISHED: u32 = 0;
pub const IDENTITY: &[u8] = b"identity";
const PROGRESS: &[u8] = b"applied";
const ROSTER: &[u8] = b"members";
const LEDGER: &[u8] = b"ledger";
const EPOCHS: &[u8] = b"epochs";
const TABLE: &[u8] = b"table/";
/// Leads the key of a stray that awaits the operator.
pub const SET_ASIDE: u8 = b's';
/// Leads the key of a stray that a bootstrap has found and not yet settled.
pub const UNSETTLED: u8 = b'u';

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    pub group: GroupId,
    pub origin: Origin,
    /// Where the storage was last opened.
    pub address: Address,
    pub generation: Generation,
    pub phase: Phase,
    /// Made by `restore`: it asks nobody for a seat, so that old members cannot overwrite it.
    pub restored: bool,
    pub strays: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Phase {
    Member,
    Joining(Quest),
    /// The snapshot is in place, and the strays are being settled.
    Settling,
    Departed(Departure),
    /// To found a new group when it is next opened.
    Refounding,
}

/// A bootstrap's terms, which outlive a crash.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Quest {
    pub sponsors: Vec<Address>,
    /// Only this group will do.
    pub group: Option<GroupId>,
    /// Origins of this storage, those of failed attempts included, which the join is to remove.
    pub former: Vec<Origin>,
    pub merge: Merge,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub applied: Frontier,
    /// The last data write of each epoch.
    pub writes: Frontier,
    pub ever_written: bool,
    /// At or above every timestamp stored or handed out.
    pub clock: Hlc,
    pub tombstones: u64,
}

/// A record that knows whether it has changed since it was saved.
#[derive(Debug, Clone, Default)]
pub struct Stored<T> {
    value: T,
    changed: bool,
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Serialize + DeserializeOwned> Stored<T> {
    pub fn new(value: T) -> Self {
        Self { value, changed: true }
    }

    pub fn edit(&mut self) -> &mut T {
        self.changed = true;
        &mut self.value
    }

    pub fn load(rows: &dyn Rows, key: &[u8]) -> Result<Self> {
        let what = String::from_utf8_lossy(key);
        let row =
            rows.get(Space::Records, key)?.ok_or_else(|| Error::Corrupt(format!("no {what} record")))?;
        Ok(Self { value: codec::decode(&what, &row)?, changed: false })
    }

    pub fn save(&mut self, batch: &mut Batch, key: &[u8]) {
        if std::mem::take(&mut self.changed) {
            batch.put(Space::Records, key.to_vec(), codec::encode(&self.value));
        }
    }
}

/// The records that a snapshot carries.
#[derive(Debug, Clone, Default)]
pub struct Records {
    pub progress: Stored<Progress>,
    pub roster: Stored<Roster>,
    pub ledger: Stored<Ledger>,
    pub epochs: Stored<Epochs>,
    pub catalog: Catalog,
}

impl Records {
    pub fn load(rows: &dyn Rows) -> Result<Self> {
        let mut catalog = Catalog::default();
        rows.scan_prefix(Space::Records, TABLE, &mut |_, row| {
            catalog.declare(codec::decode("table", row)?);
            Ok(true)
        })?;
        catalog.take_unsaved().for_each(drop);
        Ok(Self {
            progress: Stored::load(rows, PROGRESS)?,
            roster: Stored::load(rows, ROSTER)?,
            ledger: Stored::load(rows, LEDGER)?,
            epochs: Stored::load(rows, EPOCHS)?,
            catalog,
        })
    }

    pub fn save(&mut self, batch: &mut Batch) {
        self.progress.save(batch, PROGRESS);
        self.roster.save(batch, ROSTER);
        self.ledger.save(batch, LEDGER);
        self.epochs.save(batch, EPOCHS);
        for table in self.catalog.take_unsaved() {
            batch.put(Space::Records, [TABLE, &<[u8; 8]>::from(table.id)].concat(), codec::encode(table));
        }
    }

    /// Makes the next save replace whatever is stored.
    pub fn overwrite(&mut self, batch: &mut Batch) {
        batch.clear(Space::Records, Span::prefix(TABLE, 0));
        self.progress.edit();
        self.roster.edit();
        self.ledger.edit();
        self.epochs.edit();
    }

    pub fn encode(&self) -> Vec<u8> {
        let tables: Vec<_> = self.catalog.tables().collect();
        codec::encode(&(&*self.progress, &*self.roster, &*self.ledger, &*self.epochs, tables))
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (progress, roster, ledger, epochs, tables): (_, _, _, _, Vec<Table>) =
            codec::decode("snapshot", bytes)?;
        Ok(Self {
            progress: Stored::new(progress),
            roster: Stored::new(roster),
            ledger: Stored::new(ledger),
            epochs: Stored::new(epochs),
            catalog: tables.into_iter().collect(),
        })
    }

    /// Whether these events have all been applied.
    pub fn covers(&self, events: &Frontier) -> bool {
        self.epochs.covers(&self.progress.applied, events)
    }

    pub fn holds(&self, dot: crate::Dot) -> bool {
        self.epochs.holds(&self.progress.applied, dot)
    }

    /// The last data write of each epoch, reaped ones included, cut off at `limit`.
    pub fn writes_within(&self, limit: &Frontier) -> Frontier {
        let mut writes = self.progress.writes.clone();
        writes.meet(limit);
        writes.dots().chain(self.epochs.reaped_writes()).collect()
    }
}

/// Whether the rows hold a database that this release can open; `false` if they hold nothing.
pub fn check_format(rows: &dyn Rows) -> Result<bool> {
    match rows.get(Space::Records, FORMAT)?.map(|row| codec::decode("format", &row)).transpose()? {
        Some(UNFINISHED) => Err(Error::Corrupt("an unfinished backup or restore".into())),
        Some(found) if found > STORE_FORMAT => Err(Error::NewerFormat { found, supported: STORE_FORMAT }),
        Some(_) => Ok(true),
        None => {
            for space in Space::ALL {
                rows.scan_prefix(space, &[], &mut |_, _| Err(Error::NotADatabase))?;
            }
            Ok(false)
        }
    }
}

pub fn set_format(batch: &mut Batch, format: u32) {
    batch.put(Space::Records, FORMAT.to_vec(), codec::encode(&format));
}
