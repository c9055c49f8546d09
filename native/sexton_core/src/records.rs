//! Everything stored outside the generations.

use crate::catalog::Catalog;
use crate::epochs::Epochs;
use crate::event::Departure;
use crate::hlc::Hlc;
use crate::ids::GroupId;
use crate::keys::Generation;
use crate::ledger::Ledger;
use crate::ranges::Marker;
use crate::replica::{Condensed, Erasure, Pin};
use crate::roster::Roster;
use crate::storage::{Batch, Rows, Space};
use crate::stored::{Keyed, Stored};
use crate::{Address, Dot, Error, Frontier, Label, Merge, Origin, Result, codec};
use serde::{Deserialize, Serialize};

/// The version of the stored rows and records.
pub const STORE_FORMAT: u32 = 2;

pub const FORMAT: &[u8] = b"format";
/// The format of a copy that has not been finished.
pub const UNFINISHED: u32 = 0;
pub const IDENTITY: &[u8] = b"identity";
const PROGRESS: &[u8] = b"applied";
const ROSTER: &[u8] = b"members";
const LEDGER: &[u8] = b"ledger";
const EPOCHS: &[u8] = b"epochs";
const LOSSES: &[u8] = b"losses";
const CONDENSED: &[u8] = b"condensed";
const TABLE: &[u8] = b"table/";
const MARKER: &[u8] = b"range/";
const PIN: &[u8] = b"pin/";
const ERASURE: &[u8] = b"erasure/";
/// Leads the key of a run that a rejoin has received and not yet applied.
pub const STAGED: u8 = b'x';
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

/// What has been let go that a pin still on its way might need.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Losses {
    /// The writes whose predecessors have been dropped or skipped.
    pub thinned: Frontier,
    /// The latest expiry of any cell that has been swept here, and may be left on another member.
    pub expired: u64,
}

/// The records that a snapshot carries.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Records {
    pub progress: Stored<Progress>,
    pub roster: Stored<Roster>,
    pub ledger: Stored<Ledger>,
    pub epochs: Stored<Epochs>,
    pub losses: Stored<Losses>,
    pub condensed: Stored<Condensed>,
    pub catalog: Catalog,
    pub markers: Keyed<Dot, Marker>,
    pub pins: Keyed<Dot, Pin>,
    pub erasures: Keyed<(Label, Dot), Erasure>,
}

impl Records {
    pub fn load(rows: &dyn Rows) -> Result<Self> {
        Ok(Self {
            progress: Stored::load(rows, PROGRESS)?,
            roster: Stored::load(rows, ROSTER)?,
            ledger: Stored::load(rows, LEDGER)?,
            epochs: Stored::load(rows, EPOCHS)?,
            losses: Stored::load(rows, LOSSES)?,
            condensed: Stored::load(rows, CONDENSED)?,
            catalog: Keyed::load(rows, TABLE)?.into(),
            markers: Keyed::load(rows, MARKER)?,
            pins: Keyed::load(rows, PIN)?,
            erasures: Keyed::load(rows, ERASURE)?,
        })
    }

    pub fn save(&mut self, batch: &mut Batch) {
        self.progress.save(batch, PROGRESS);
        self.roster.save(batch, ROSTER);
        self.ledger.save(batch, LEDGER);
        self.epochs.save(batch, EPOCHS);
        self.losses.save(batch, LOSSES);
        self.condensed.save(batch, CONDENSED);
        self.catalog.stored.save(batch, TABLE);
        self.markers.save(batch, MARKER);
        self.pins.save(batch, PIN);
        self.erasures.save(batch, ERASURE);
    }

    /// Makes the next save replace whatever is stored.
    pub fn overwrite(&mut self, batch: &mut Batch) {
        self.progress.edit();
        self.roster.edit();
        self.ledger.edit();
        self.epochs.edit();
        self.losses.edit();
        self.condensed.edit();
        self.catalog.stored.overwrite(batch, TABLE);
        self.markers.overwrite(batch, MARKER);
        self.pins.overwrite(batch, PIN);
        self.erasures.overwrite(batch, ERASURE);
    }

    /// Whether these events have all been applied.
    pub fn covers(&self, events: &Frontier) -> bool {
        self.epochs.covers(&self.progress.applied, events)
    }

    pub fn holds(&self, dot: Dot) -> bool {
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
        Some(STORE_FORMAT) => Ok(true),
        Some(found) => Err(Error::Corrupt(format!("format {found}, which no release has written"))),
        None => check_empty(rows).map(|()| false),
    }
}

/// Rows without a format are somebody else's.
pub fn check_empty(rows: &dyn Rows) -> Result<()> {
    Space::ALL
        .into_iter()
        .try_for_each(|space| rows.scan_prefix(space, &[], &mut |_, _| Err(Error::NotADatabase)))
}

pub fn set_format(batch: &mut Batch, format: u32) {
    batch.put_encoded(Space::Records, FORMAT, &format);
}
