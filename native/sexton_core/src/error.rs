use crate::crdt::Kind;
use crate::{Label, Name, Obstacle, Plan};

pub type Result<T> = std::result::Result<T, Error>;

/// Why there is no licence to reclaim.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Stall {
    #[error("nothing has been written")]
    Idle,
    #[error("clustering is on and there is no other member")]
    NoMembers,
    #[error("no report counts from {0:?}")]
    Unconfirmed(Vec<Name>),
    #[error("this member and {0} hold history that the other cannot take in")]
    Diverged(Name),
    #[error("this member is not serving")]
    Unservable,
    #[error("the transport cannot say who is there")]
    MembershipUnavailable,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("storage failed: {0}")]
    Storage(String),
    #[error("damaged data: {0}")]
    Corrupt(String),
    #[error("the store has format {found}; this release reads up to {supported}")]
    NewerFormat { found: u32, supported: u32 },
    #[error("not a Sexton database")]
    NotADatabase,
    #[error("the directory is in use")]
    DirInUse,
    #[error("the directory is not empty")]
    DirNotEmpty,
    #[error("the storage lists other members: {0:?}")]
    HasMembers(Vec<Name>),
    #[error("the database is closed")]
    Closed,
    #[error("the database is read-only")]
    ReadOnly,
    #[error("the member is bootstrapping")]
    Bootstrapping,
    #[error("the member was removed")]
    Removed,
    #[error("the member is leaving")]
    Leaving,
    #[error("the {0} is over the limit of {1} bytes")]
    TooLarge(&'static str, usize),
    #[error("the timestamp is at or below the table's floor")]
    TooOld,
    #[error("the timestamp is more than five minutes ahead of the clock")]
    TooFarAhead,
    #[error("the counter would leave the 64-bit range")]
    Overflow,
    #[error("the table is a {0:?}")]
    CrdtMismatch(Kind),
    #[error("a {0:?} has no removal")]
    NoRemovalOp(Kind),
    #[error("a {0:?} has no such operation")]
    BadOp(Kind),
    #[error("no such table")]
    NoSuchTable,
    #[error("not yet held by {0:?}")]
    NoQuorum(Vec<Name>),
    #[error("cannot reach {0:?}")]
    Unreachable(Vec<Name>),
    #[error("not a member")]
    NotAMember,
    #[error("the last member cannot leave")]
    LastMember,
    #[error("this member holds history that the group lacks")]
    HasData,
    #[error("timed out")]
    Timeout,
    #[error("clustering is off")]
    ClusterOff,
    #[error("{0} is for last-writer-wins tables, not a {1:?}")]
    RegistersOnly(&'static str, Kind),
    #[error("the table keeps no versions")]
    NotVersioned,
    #[error("the table is over its budget")]
    OverBudget(Box<Plan>),
    #[error("a snapshot has that name")]
    SnapshotExists(Label),
    #[error("no snapshot has that name")]
    NoSuchSnapshot(Label),
    #[error("no member in touch can answer for the snapshot")]
    SnapshotUnavailable,
    #[error("the erasure waits for {1:?}")]
    WaitingFor(Label, Vec<Obstacle>),
    #[error(transparent)]
    Stalled(#[from] Stall),
}

impl Error {
    /// A fault stops the replica. Any other error refuses one request and changes nothing.
    pub fn is_fault(&self) -> bool {
        matches!(self, Error::Storage(_) | Error::Corrupt(_))
    }
}
