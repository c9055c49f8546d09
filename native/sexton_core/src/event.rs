//! Events, and the runs in which they are stored, shipped and applied.

use crate::crdt::Kind;
use crate::hlc::Hlc;
use crate::{Address, Dot, Epoch, Error, Frontier, Name, Origin, Result, Stamp, TableId, codec};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

pub const VALUE_LIMIT: usize = 16 << 20;
pub const BATCH_LIMIT: usize = 256 << 20;

/// Where a register write stands in the last-writer-wins order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum At {
    /// At the time of its event.
    Now,
    /// At a time that the caller gave.
    Time(Hlc),
    /// Exactly where an earlier write stood: a stray, issued again.
    Stamp(Stamp),
}

/// A change to one set member or map field. A set's values are empty.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit<'a> {
    #[serde(borrow, with = "serde_bytes")]
    pub entry: Cow<'a, [u8]>,
    /// `None` removes the entry.
    #[serde(borrow, with = "serde_bytes")]
    pub value: Option<&'a [u8]>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op<'a> {
    Set(At, #[serde(with = "serde_bytes")] &'a [u8]),
    Clear(At),
    Add(i64),
    /// A candidate for a max or min register.
    Offer(i64),
    Edit(#[serde(borrow)] Vec<Edit<'a>>),
}

impl Op<'_> {
    /// The time at which a register write stands, if that is not its event's.
    pub fn given_time(&self) -> Option<Hlc> {
        match *self {
            Op::Set(At::Time(hlc) | At::Stamp(Stamp { hlc, .. }), _)
            | Op::Clear(At::Time(hlc) | At::Stamp(Stamp { hlc, .. })) => Some(hlc),
            _ => None,
        }
    }

    /// Whether the state of its cell can make it an error.
    pub(crate) fn may_be_refused(&self) -> bool {
        self.given_time().is_some() || matches!(self, Op::Add(_))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Write<'a> {
    pub table: TableId,
    /// The realm and key, folded by [`crate::CellKey`].
    #[serde(with = "serde_bytes")]
    pub cell: &'a [u8],
    #[serde(borrow)]
    pub op: Op<'a>,
}

/// Writes that are to be applied together, checked and encoded by their caller.
#[derive(Debug, Clone, Default)]
pub struct Writes(Vec<u8>);

impl<'a> Write<'a> {
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        codec::decode("write", bytes)
    }
}

impl Writes {
    pub fn push(&mut self, write: &Write) -> Result<()> {
        write.table.kind().crdt().check(&write.op)?;
        let largest = match &write.op {
            Op::Set(_, value) => value.len(),
            Op::Edit(edits) => edits
                .iter()
                .map(|edit| edit.entry.len().max(edit.value.map_or(0, <[u8]>::len)))
                .max()
                .unwrap_or(0),
            _ => 0,
        };
        // A value's first byte says how the rest is encoded.
        if largest > VALUE_LIMIT + 1 {
            return Err(Error::TooLarge("value", VALUE_LIMIT));
        }
        self.0.reserve(largest + write.cell.len() + 32);
        codec::append(&mut self.0, write);
        if self.0.len() > BATCH_LIMIT { Err(Error::TooLarge("batch", BATCH_LIMIT)) } else { Ok(()) }
    }

    /// One write that has been checked already.
    pub(crate) fn of(write: &Write) -> Self {
        Self(codec::encode(write))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Result<Write<'_>>> {
        each("write", &self.0)
    }
}

/// Why an origin is no longer a member.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Departure {
    /// Other storage took its place.
    Replaced,
    /// It asked to go.
    Left,
    /// Another member removed it.
    Removed,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action<'a> {
    Write(#[serde(borrow)] Write<'a>),
    Declare {
        name: Name,
        kind: Kind,
    },
    /// A founder takes its own seat.
    Found {
        name: Name,
        origin: Origin,
        address: Address,
        founders: Vec<Name>,
    },
    Join {
        name: Name,
        origin: Origin,
        address: Address,
        replaces: Vec<Origin>,
    },
    Leave {
        origin: Origin,
        why: Departure,
    },
    /// A founder that has not turned up is no longer waited for.
    Unfound {
        name: Name,
    },
    /// No event of these epochs follows.
    Retire {
        ends: Vec<Dot>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event<'a> {
    pub stamp: Stamp,
    pub action: Action<'a>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub epoch: Epoch,
    pub writer: Origin,
    pub first: u64,
    pub count: u32,
    /// The first event's time. Each event holds its distance from this.
    pub hlc: Hlc,
    /// The bytes of this epoch's earlier runs, so that a span of history is weighed without a scan.
    pub offset: u64,
    /// What the writer had applied before the first event.
    pub context: Frontier,
}

impl Header {
    pub fn last(&self) -> Dot {
        Dot { epoch: self.epoch, number: self.first + u64::from(self.count) - 1 }
    }
}

/// Consecutive events of one epoch: one history row, which travels and applies whole.
#[derive(Debug)]
pub struct Run {
    pub header: Header,
    bytes: Vec<u8>,
    body_at: usize,
}

impl Run {
    pub fn new(header: Header, body: &[u8]) -> Self {
        let mut bytes = codec::encode(&header);
        let body_at = bytes.len();
        bytes.extend_from_slice(body);
        Self { header, bytes, body_at }
    }

    pub fn decode(bytes: Vec<u8>) -> Result<Self> {
        let (header, body): (Header, _) = codec::take("run", &bytes)?;
        if header.count == 0 || header.first == 0 || header.first > u64::MAX / 2 {
            return Err(Error::Corrupt("run: event numbers".into()));
        }
        Ok(Self { header, body_at: bytes.len() - body.len(), bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The header alone, as a run without events.
    pub fn header_bytes(&self) -> &[u8] {
        &self.bytes[..self.body_at]
    }

    pub fn body_len(&self) -> usize {
        self.bytes.len() - self.body_at
    }

    pub fn events(&self) -> Result<Vec<Event<'_>>> {
        let Header { epoch, first, count, hlc, .. } = self.header;
        let events = each::<(u64, Action)>("event", &self.bytes[self.body_at..])
            .zip(first..)
            .map(|(event, number)| {
                let (since, action) = event?;
                if let Action::Write(write) = &action {
                    let checked = write.table.kind().crdt().check(&write.op);
                    checked.map_err(|cause| Error::Corrupt(format!("event: {cause}")))?;
                }
                let stamp = Stamp { hlc: hlc.saturating_add(since), dot: Dot { epoch, number } };
                Ok(Event { stamp, action })
            })
            .collect::<Result<Vec<_>>>()?;
        if events.len() == count as usize {
            Ok(events)
        } else {
            Err(Error::Corrupt("run: event count".into()))
        }
    }
}

/// A run that is still being written.
pub(crate) struct Draft {
    pub header: Header,
    pub body: Vec<u8>,
}

impl Draft {
    pub fn push(&mut self, event: &Event) {
        codec::append(&mut self.body, &(event.stamp.hlc - self.header.hlc, &event.action));
        self.header.count += 1;
    }
}

fn each<'a, T: Deserialize<'a>>(what: &'static str, mut bytes: &'a [u8]) -> impl Iterator<Item = Result<T>> {
    std::iter::from_fn(move || {
        let taken = (!bytes.is_empty()).then(|| codec::take(what, bytes))?;
        bytes = taken.as_ref().map_or(&[], |(_, rest)| rest);
        Some(taken.map(|(item, _)| item))
    })
}
