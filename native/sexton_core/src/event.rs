//! Events, and the runs in which they are stored, shipped and applied.

use crate::crdt::Kind;
use crate::hlc::Hlc;
use crate::{
    Address, Dot, Epoch, Error, Frontier, Label, Name, Origin, Range, Result, Settings, Stamp, TableId, codec,
};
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

impl At {
    pub fn stamp(self, event: Stamp) -> Stamp {
        match self {
            At::Now => event,
            At::Time(hlc) => Stamp { hlc, ..event },
            At::Stamp(stamp) => stamp,
        }
    }
}

/// How long a register's value lasts. Its writer settles it as `ForEver` or `Until`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Life {
    ForEver,
    /// A Unix time in milliseconds.
    Until(u64),
    For(u64),
    /// The table's `ttl`.
    OfTable,
}

impl Life {
    pub fn expires(self) -> Option<u64> {
        if let Life::Until(expires) = self { Some(expires) } else { None }
    }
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
    /// Deletes every cell from the write's own up to this one, which it leaves.
    ClearRange(At, #[serde(with = "serde_bytes")] &'a [u8]),
}

impl Op<'_> {
    /// Where it stands in the last-writer-wins order.
    pub fn at(&self) -> At {
        match *self {
            Op::Set(at, _) | Op::Clear(at) | Op::ClearRange(at, _) => at,
            _ => At::Now,
        }
    }

    /// The time at which it stands, if that is not its event's.
    pub fn given_time(&self) -> Option<Hlc> {
        match self.at() {
            At::Now => None,
            At::Time(hlc) | At::Stamp(Stamp { hlc, .. }) => Some(hlc),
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
    pub life: Life,
}

/// Writes that their caller has checked and encoded. A range delete goes alone, since it cannot be
/// taken back with the rest of a batch that is refused.
#[derive(Debug, Clone, Default)]
pub struct Writes {
    bytes: Vec<u8>,
    count: usize,
}

impl<'a> Write<'a> {
    pub fn new(table: TableId, cell: &'a [u8], op: Op<'a>) -> Self {
        Self { table, cell, op, life: Life::OfTable }
    }

    /// Refuses what the table's type does not have.
    fn check(&self) -> Result<()> {
        let kind = self.table.kind();
        match (&self.op, self.life) {
            (_, Life::For(_) | Life::Until(_)) if kind != Kind::LwwRegister => {
                Err(Error::RegistersOnly("ttl", kind))
            }
            (Op::ClearRange(At::Now, _), _) => Ok(()),
            (Op::ClearRange(At::Stamp(_), _), _) if kind == Kind::LwwRegister => Ok(()),
            (op, _) => kind.crdt().check(op),
        }
    }

    /// The cells that it may change.
    pub fn range(&self) -> Range {
        match self.op {
            Op::ClearRange(_, to) => Range { table: self.table, from: self.cell.to_vec(), to: to.to_vec() },
            _ => Range::of_cell(self.table, self.cell),
        }
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        codec::decode("write", bytes)
    }
}

impl Writes {
    pub fn push(&mut self, write: &Write) -> Result<()> {
        write.check()?;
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
        self.bytes.reserve(largest + write.cell.len() + 32);
        codec::append(&mut self.bytes, write);
        self.count += 1;
        if self.bytes.len() > BATCH_LIMIT { Err(Error::TooLarge("batch", BATCH_LIMIT)) } else { Ok(()) }
    }

    /// One write that has been checked already.
    pub(crate) fn of(write: &Write) -> Self {
        Self { bytes: codec::encode(write), count: 1 }
    }

    pub fn append(&mut self, more: &Self) {
        self.bytes.extend_from_slice(&more.bytes);
        self.count += more.count;
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Result<Write<'_>>> {
        codec::each("write", &self.bytes)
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
        settings: Settings,
    },
    Alter {
        table: TableId,
        settings: Settings,
    },
    /// Pins these tables at this event's context.
    Pin {
        name: Label,
        by: Name,
        tables: Vec<TableId>,
        wall_millis: u64,
    },
    Unpin {
        pins: Vec<Dot>,
    },
    /// Follows the range deletes whose bytes every member is to purge.
    Erase {
        id: Label,
        ranges: Vec<Range>,
        wall_millis: u64,
    },
    /// A member's files hold nothing that these erasures beat.
    Purged {
        erasures: Vec<(Label, Dot)>,
        origin: Origin,
        name: Name,
        wall_millis: u64,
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
        /// The erasures that the sponsor has not seen finished, and that the joiner must take part in.
        erasing: Vec<Dot>,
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
    pub fn first(&self) -> Dot {
        Dot { epoch: self.epoch, number: self.first }
    }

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

    /// A run of some consecutive events of this one, of which there must be at least one.
    pub(crate) fn part(&self, events: &[Event]) -> Self {
        let Stamp { hlc, dot } = events[0].stamp;
        let header = Header { first: dot.number, count: 0, hlc, offset: 0, ..self.header.clone() };
        let mut draft = Draft { header, body: Vec::new() };
        events.iter().for_each(|event| draft.push(event));
        Self::new(draft.header, &draft.body)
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
        let events = codec::each::<(u64, Action)>("event", &self.bytes[self.body_at..])
            .zip(first..)
            .map(|(event, number)| {
                let (since, action) = event?;
                if let Action::Write(write) = &action {
                    write.check().map_err(|cause| Error::Corrupt(format!("event: {cause}")))?;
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
        codec::append(&mut self.body, &(event.stamp.hlc.saturating_sub(self.header.hlc), &event.action));
        self.header.count += 1;
    }
}
