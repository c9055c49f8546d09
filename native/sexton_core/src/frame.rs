//! What members say to each other. Any frame may be lost, doubled or reordered.

use crate::event::Departure;
use crate::ids::GroupId;
use crate::ledger::Report;
use crate::{Dot, Epoch, Frontier, Merge, Name, Origin, Stretch, codec};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

/// The first byte of every frame.
pub const FRAME_FORMAT: u8 = 2;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Sender {
    pub group: GroupId,
    pub origin: Origin,
    pub epoch: Epoch,
}

/// Where the sender stands. It acknowledges events, and asks for more.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Position {
    pub applied: Frontier,
    pub durable: Frontier,
    /// Epochs to be passed on by the receiver, beside its own.
    pub wants: Vec<Epoch>,
    /// Large runs under way, by first event, with the bytes received.
    pub partial: Vec<(Dot, u64)>,
}

/// Tells one request for a status from every other.
pub(crate) type Round = (Epoch, u64);

/// One side of a sync round.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Status {
    pub name: Name,
    /// The sender seated itself, so nobody else will announce it.
    pub founder: bool,
    /// The member that the sender looks for at the receiver's address.
    pub seeks: Option<Name>,
    /// The sender cannot take in the receiver's history.
    pub diverged: bool,
    /// Of two live copies of one disk, the one with the higher figure takes a new origin.
    pub displacement: u8,
    pub position: Position,
    pub fence: Frontier,
    pub stable: Frontier,
    /// The events that the sender can pass on only in a rejoin.
    pub condensed: Frontier,
    /// The sender's own report, then those it has counted from others.
    pub reports: Vec<Report>,
    pub asks: Option<Round>,
    /// A caller is waiting: make a checkpoint before answering.
    pub urgent: bool,
    pub answers: Option<Round>,
}

/// Why the receiver gets no other answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Refusal {
    OtherGroup,
    /// The receiver claims a founder's seat that is taken, or holds events that can never be applied.
    NoPlace,
    ClusterOff,
    Departed(Departure),
}

/// What a verdict answers. One given on other terms says nothing.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Question {
    pub epoch: Epoch,
    pub merge: Merge,
    /// How many events the inquirer's writes spanned.
    pub events: u64,
}

/// A stretch of something too large for one frame.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Slice<'a> {
    pub offset: u64,
    pub total: u64,
    #[serde(with = "serde_bytes")]
    pub bytes: &'a [u8],
}

impl<'a> Slice<'a> {
    pub fn of(whole: &'a [u8], offset: u64, most: usize) -> Self {
        let rest = usize::try_from(offset).ok().and_then(|offset| whole.get(offset..)).unwrap_or_default();
        Self { offset, total: whole.len() as u64, bytes: &rest[..rest.len().min(most)] }
    }

    /// Adds the slice if it is the next one, and says whether that completed the whole.
    pub fn add_to(&self, received: &mut Vec<u8>) -> bool {
        let next = self.offset == received.len() as u64;
        if next {
            received.extend_from_slice(self.bytes);
        }
        next && received.len() as u64 >= self.total
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Message<'a> {
    Status(Box<Status>),
    Ack(Position),
    /// `urgent` asks for a checkpoint before the acknowledgement.
    Runs {
        #[serde(borrow)]
        runs: Vec<&'a Bytes>,
        urgent: bool,
    },
    RunSlice {
        first: Dot,
        slice: Slice<'a>,
    },
    Refused {
        origin: Origin,
        why: Refusal,
    },
    /// Remove me, if you hold all this.
    Resign {
        applied: Frontier,
    },
    /// Would your snapshot cover these writes?
    Inquire {
        name: Name,
        writes: Frontier,
        merge: Merge,
    },
    Verdict {
        name: Name,
        asked: Question,
        covered: bool,
        member: bool,
    },
    /// Seat this fresh origin, and send the snapshot.
    Seat {
        attempt: Origin,
        name: Name,
        former: Vec<Origin>,
        writes: Frontier,
    },
    Fetch {
        attempt: Origin,
        chunk: u64,
        offset: u64,
    },
    Chunk {
        attempt: Origin,
        chunk: u64,
        slice: Slice<'a>,
    },
    /// There is no such attempt here: start another.
    Abandon {
        attempt: Origin,
    },
    /// Send what I lack of your history, in chunks.
    Rejoin {
        attempt: Origin,
        applied: Frontier,
        fence: Frontier,
    },
    /// Read this for me at a pin.
    Look {
        call: Round,
        pin: Dot,
        stretch: Stretch,
        offset: u64,
    },
    /// `None` if the sender cannot answer for that pin.
    Seen {
        call: Round,
        #[serde(borrow)]
        slice: Option<Slice<'a>>,
    },
}

pub(crate) fn encode(sender: Sender, message: &Message) -> Vec<u8> {
    codec::encode(&(FRAME_FORMAT, sender, message))
}

/// Why a frame was not understood.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unreadable {
    NewerFormat(u8),
    Malformed,
}

pub(crate) fn decode(frame: &[u8]) -> Result<(Sender, Message<'_>), Unreadable> {
    match frame {
        [FRAME_FORMAT, rest @ ..] => codec::decode("frame", rest).map_err(|_| Unreadable::Malformed),
        [format, ..] if *format > FRAME_FORMAT => Err(Unreadable::NewerFormat(*format)),
        _ => Err(Unreadable::Malformed),
    }
}

#[cfg(feature = "simulation")]
pub fn carries_events(frame: &[u8]) -> bool {
    matches!(decode(frame), Ok((_, Message::Runs { .. })))
}
