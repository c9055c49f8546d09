//! What a host gives a replica, and what it gets back.

use crate::crdt::Kind;
use crate::event::{Departure, Writes};
use crate::frame::Unreadable;
use crate::hlc::Hlc;
use crate::{Address, Dot, Label, Name, Origin, Range, Result, Settings, Stall, State, TableId};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Clone, Copy, Default)]
pub struct Now {
    /// Unix time, which may be wrong or jump.
    pub wall_millis: u64,
    /// A clock that only goes forward, for timeouts. No promise rests on it.
    pub millis: u64,
}

/// Names the caller that a reply is for.
pub type Ticket = u64;

#[derive(Debug, Clone)]
pub enum Input {
    Request(Ticket, Request),
    Frame {
        from: Address,
        frame: Vec<u8>,
    },
    Timer(Timer),
    /// The nodes that the transport is now connected to, or `None` if it is not running.
    Connected(Option<Vec<Address>>),
    /// The tables whose changes are to be announced.
    Watch(Vec<TableId>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Timer {
    Sync,
    Compaction,
    Reclaim,
    Retirement,
}

/// How many members must hold a write durably before it is acknowledged, or have their say in a read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Quorum {
    Count(usize),
    Majority,
    All,
}

/// What a bootstrap does about writes that its snapshot lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Merge {
    /// Nobody asked for the bootstrap: it keeps strays, but not from below the floor.
    Unasked,
    Refuse,
    Keep,
    Discard,
}

#[derive(Debug, Clone)]
pub enum Request {
    Write {
        writes: Writes,
        /// `None` leaves it to the tables.
        quorum: Option<Quorum>,
        timeout: u64,
    },
    /// Writes that stand or fall one by one, and wait for no other member. Answered with the first refusal.
    WriteEach(Writes),
    /// Answered once every earlier write meets the table's `w`.
    Await {
        table: TableId,
        timeout: u64,
    },
    /// Answered once this member holds all that enough others did, so that a local read is a quorum's.
    CatchUp {
        table: TableId,
        quorum: Option<Quorum>,
        timeout: u64,
    },
    /// Answered once every earlier request is committed.
    Barrier,
    Declare {
        name: Name,
        kind: Kind,
        settings: Settings,
    },
    Alter(TableId, Settings),
    Settings(TableId),
    Pin(Label),
    Unpin(Label),
    ReadAt {
        snapshot: Label,
        /// The pin that answered the earlier pages, since a name may be released and taken again.
        pin: Option<Dot>,
        stretch: Stretch,
        timeout: u64,
    },
    Versions {
        table: TableId,
        cell: Vec<u8>,
    },
    Plan(TableId),
    Erase {
        id: Label,
        ranges: Vec<Range>,
        timeout: u64,
    },
    Erasures {
        after: Option<Label>,
    },
    Tick,
    AwaitServing {
        timeout: u64,
    },
    AwaitReady {
        timeout: u64,
    },
    Sync,
    StabilityPoint,
    Reclaim,
    Compact,
    Retire,
    Status,
    Members,
    Snapshots,
    Inspect {
        table: TableId,
        cell: Vec<u8>,
    },
    Join {
        address: Address,
        merge: Merge,
    },
    Leave {
        name: Name,
    },
    /// Leave, whatever this member's name is.
    Resign,
    Strays {
        after: Option<Vec<u8>>,
    },
    AdoptStrays(Vec<Vec<u8>>),
    DiscardStrays(Vec<Vec<u8>>),
}

#[derive(Debug, Clone)]
pub enum Reply {
    Done,
    Table(TableId),
    Hlc(Hlc),
    Swept(Swept),
    Trimmed(u64),
    Retired(usize),
    Joined(Joined),
    Status(Box<Status>),
    Cell(CellStatus),
    /// A page of strays; an empty one is the last.
    Strays(Vec<Stray>),
    Names(Vec<Name>),
    Labels(Vec<Label>),
    Settings(Settings),
    Rows(Dot, PinnedRows),
    Versions(Vec<Past>),
    Plan(Box<Plan>),
    Receipt(Box<Receipt>),
    /// A page; an empty one is the last.
    Receipts(Vec<Receipt>),
}

/// Up to `cells` cells with `from <= cell < to`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stretch {
    pub table: TableId,
    pub from: Vec<u8>,
    pub to: Option<Vec<u8>>,
    pub cells: usize,
}

/// Cells with their values and times, and the cell from which the next page starts.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PinnedRows {
    pub rows: Vec<(ByteBuf, ByteBuf, Hlc)>,
    pub next: Option<Vec<u8>>,
}

/// One version of a key.
#[derive(Debug, Clone)]
pub struct Past {
    pub value: Option<Vec<u8>>,
    pub hlc: Hlc,
}

/// What the quorum rule makes of one table.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Plan {
    pub fits: bool,
    pub is_unsafe: bool,
    pub no_quorum: bool,
    pub lagging: BTreeSet<Name>,
    /// The members that are not read-eligible.
    pub absent: Vec<Name>,
    /// The first few blocked cells, with their blockers.
    pub blocked_by: Vec<(Vec<u8>, Vec<Name>)>,
    /// The bytes of old versions that each pin holds.
    pub snapshots: BTreeMap<Label, u64>,
    pub retained_bytes: u64,
    pub reclaimed_bytes: u64,
}

#[derive(Debug, Clone)]
pub struct SnapshotStatus {
    pub name: Label,
    pub taken_by: Name,
    pub held_since: u64,
    pub held_bytes: u64,
}

/// What an erasure waits for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Member(Name),
    Snapshot(Label),
    /// This member joined midway with strays, which the operator must adopt or discard.
    Strays(Name),
}

#[derive(Debug, Clone)]
pub struct Receipt {
    pub id: Label,
    pub hlc: Hlc,
    pub since: u64,
    /// When each member purged.
    pub members: BTreeMap<Name, u64>,
    /// Members that were removed before they had.
    pub unverified: Vec<Name>,
    pub done: bool,
    pub waiting_for: Vec<Obstacle>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Swept {
    pub scanned: u64,
    pub discarded: u64,
    pub rewritten: u64,
    pub skipped: u64,
    /// Old versions dropped.
    pub versions: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Joined {
    pub replayed: u64,
    pub set_aside: u64,
}

#[derive(Debug, Clone)]
pub struct Stray {
    pub id: Vec<u8>,
    pub table: Name,
    pub hlc: Hlc,
    /// The one write.
    pub write: Writes,
}

#[derive(Debug, Clone)]
pub struct Status {
    pub state: State,
    pub name: Name,
    pub origin: Origin,
    pub clustered: bool,
    pub stability: std::result::Result<Hlc, Stall>,
    pub held_by: Vec<Name>,
    pub tombstones: u64,
    pub history: u64,
    pub strays: u64,
    /// The entries in this member's frontier.
    pub epochs: usize,
    pub members: Vec<MemberStatus>,
    pub bootstrap: Option<BootstrapStatus>,
    pub snapshots: Vec<SnapshotStatus>,
    /// The tables that refuse puts.
    pub over_budget: Vec<(Name, Plan)>,
    /// The unfinished ones.
    pub erasures: Vec<Receipt>,
}

#[derive(Debug, Clone, Default)]
pub struct MemberStatus {
    pub name: Name,
    pub address: Address,
    pub in_touch: bool,
    pub confirmed: bool,
    pub last_seen: Option<u64>,
    /// Events held here that it has not confirmed.
    pub behind: u64,
    pub held_since: Option<u64>,
    pub held_bytes: u64,
    /// Its wall clock less ours.
    pub clock_skew: i64,
}

#[derive(Debug, Clone, Default)]
pub struct BootstrapStatus {
    pub sponsor: Option<Address>,
    pub rows: u64,
    pub bytes: u64,
}

/// What stands between one cell's tombstones and the sweep.
#[derive(Debug, Clone, Default)]
pub struct CellStatus {
    pub tombstones: u64,
    pub deleted_at: Option<Hlc>,
    pub reclaimable: bool,
    pub pending: bool,
    /// Members that have not confirmed the removal.
    pub waiting_for: Vec<Name>,
    pub expires_at: Option<u64>,
    /// A range marker lies over the cell.
    pub range: bool,
    /// Its old versions, and the pins that hold any.
    pub versions: u64,
    pub snapshots: Vec<Label>,
}

#[derive(Debug)]
pub enum Effect {
    Reply(Ticket, Result<Reply>),
    Send {
        to: Address,
        frame: Vec<u8>,
    },
    Notice(Notice),
    /// A write to a watched table took effect.
    Change {
        write: Writes,
        hlc: Hlc,
        local: bool,
    },
    /// Cells changed without being announced.
    Reset,
    Probe(Probe),
}

/// Something an operator may want to count or read.
#[derive(Debug, Clone)]
pub enum Notice {
    /// `stall` is `None` when the point merely does not move. `lasting` excludes a passing lag.
    Stalled {
        stall: Option<Stall>,
        held_by: Vec<Name>,
        lasting: bool,
    },
    Swept(Swept),
    Trimmed(u64),
    Retired(usize),
    Condensed(u64),
    Recovered {
        records: u64,
        bytes: u64,
    },
    Erased,
    BootstrapBegan,
    Bootstrapped(Joined),
    Sponsored(Name),
    Departed(Departure),
    FrameRefused {
        from: Address,
        why: Unreadable,
    },
}

/// What the simulator is told. Only a build with the `simulation` feature makes these.
#[derive(Debug)]
pub enum Probe {
    Reached(&'static str),
    Wrote(std::sync::Arc<crate::event::Run>),
}

#[derive(Debug, Default)]
pub struct Turn {
    pub effects: Vec<Effect>,
    /// When the next turn is due even without input: 0 means at once.
    pub wake_in: Option<u64>,
}

/// The safety rules that the simulator switches off, to show that each is needed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    CaughtUp,
    SameView,
    MembersOnly,
    DurableOnly,
    Fence,
}
