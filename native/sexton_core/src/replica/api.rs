//! What a host gives a replica, and what it gets back.

use crate::crdt::Kind;
use crate::event::{Departure, Writes};
use crate::frame::Unreadable;
use crate::hlc::Hlc;
use crate::{Address, Name, Origin, Result, Stall, State, TableId};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default)]
pub struct Now {
    /// Unix time, which may be wrong or jump.
    pub wall_millis: u64,
    /// A clock that only goes forward, for timeouts. No promise rests on it.
    pub millis: u64,
}

/// Names the caller that a reply is for.
pub type Ticket = u64;

#[derive(Debug)]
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

/// How many members must hold a write durably before it is acknowledged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
        quorum: Quorum,
        timeout: u64,
    },
    /// Answered once every earlier request is committed.
    Barrier,
    Declare {
        name: Name,
        kind: Kind,
    },
    Tick,
    Checkpoint,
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
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Swept {
    pub scanned: u64,
    pub discarded: u64,
    pub rewritten: u64,
    pub skipped: u64,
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
