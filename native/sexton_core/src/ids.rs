use crate::crdt::Kind;
use crate::hlc::Hlc;
use serde::{Deserialize, Serialize};

/// A member's or a table's name.
pub type Name = String;

/// A snapshot's name or an erasure's id, in the caller's own encoding.
pub type Label = Vec<u8>;

/// Where a member is to be found: a node name.
pub type Address = String;

/// The identity minted with a member's storage and lost with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin(#[serde(with = "postcard::fixint::le")] pub u128);

/// One opening of an origin. Events are numbered within it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Epoch(#[serde(with = "postcard::fixint::le")] pub u64);

/// Tells one group of members from every other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupId(#[serde(with = "postcard::fixint::le")] pub u128);

/// An event's id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Dot {
    pub epoch: Epoch,
    pub number: u64,
}

/// A write's place in the last-writer-wins order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Stamp {
    #[serde(with = "postcard::fixint::le")]
    pub hlc: Hlc,
    pub dot: Dot,
}

/// A table is its name and CRDT together, so every member derives the same id unaided. The low byte
/// is the CRDT, which lets a row be understood from its key alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "[u8; 8]", into = "[u8; 8]")]
pub struct TableId([u8; 8]);

impl TableId {
    pub fn new(name: &str, kind: Kind) -> Self {
        Self(digest(name.as_bytes())).with_kind(kind)
    }

    /// The id that the same name has with another CRDT.
    pub fn with_kind(mut self, kind: Kind) -> Self {
        self.0[7] = kind as u8;
        self
    }

    pub fn kind(self) -> Kind {
        Kind::ALL[usize::from(self.0[7])]
    }
}

impl TryFrom<[u8; 8]> for TableId {
    type Error = &'static str;

    fn try_from(id: [u8; 8]) -> Result<Self, Self::Error> {
        if usize::from(id[7]) < Kind::ALL.len() { Ok(Self(id)) } else { Err("unknown CRDT") }
    }
}

impl From<TableId> for [u8; 8] {
    fn from(id: TableId) -> Self {
        id.0
    }
}

/// A hash that is the same on every member and in every release.
pub(crate) fn digest<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut digest = [0; N];
    blake3::Hasher::new().update(bytes).finalize_xof().fill(&mut digest);
    digest
}
