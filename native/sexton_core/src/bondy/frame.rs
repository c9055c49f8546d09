//! Bondy's cell frames, version 2: how they are stored, and which of them hold nothing.

use crate::hlc::Hlc;
use crate::{Error, Result};

/// Leads a row that is the frame as it was given.
const VERBATIM: u8 = 0;
/// Leads a row without the value's bytes, which are also the last of the state, as in a register.
const SHARED_VALUE: u8 = 1;

struct Frame<'a> {
    hlc: Hlc,
    state: &'a [u8],
    value: Option<&'a [u8]>,
}

fn sized(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (size, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*size) as usize)
}

impl<'a> Frame<'a> {
    /// `None` for any other version, flag or size of clock, whose meaning is unknown.
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let [2, flags @ (0 | 0x80), 0, 8, rest @ ..] = bytes else { return None };
        let (hlc, rest) = rest.split_first_chunk()?;
        let (state, rest) = sized(rest)?;
        let (value, rest) = match flags {
            0 => (None, rest),
            _ => sized(rest).map(|(value, rest)| (Some(value), rest))?,
        };
        rest.is_empty().then_some(Self { hlc: Hlc::from_be_bytes(*hlc), state, value })
    }
}

/// A frame as it lies in a row.
pub struct Stored<'a>(pub [&'a [u8]; 2]);

impl<'a> Stored<'a> {
    pub(super) fn pack(frame: &[u8]) -> Vec<u8> {
        match Frame::parse(frame) {
            Some(Frame { state, value: Some(value), .. }) if state.ends_with(value) => {
                [&[SHARED_VALUE], &frame[..frame.len() - value.len()]].concat()
            }
            _ => [&[VERBATIM], frame].concat(),
        }
    }

    /// The frame is these two parts, one after the other.
    pub(super) fn unpack(row: &'a [u8]) -> Result<Self> {
        let shared = |start: &'a [u8]| {
            let (state, size) = start.split_last_chunk()?;
            Some([start, &state[state.len().checked_sub(u32::from_be_bytes(*size) as usize)?..]])
        };
        let parts = match row {
            [VERBATIM, frame @ ..] => Some([frame, &[]]),
            [SHARED_VALUE, start @ ..] => shared(start),
            _ => None,
        };
        parts.map(Self).ok_or_else(|| Error::Corrupt("a cell's row".into()))
    }
}

/// The ways in which a cell of a reclaimable type holds nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Emptied {
    Register,
    Counter,
    Flag,
}

impl Emptied {
    /// What the frame looks like, and its time. A frame does not name its type, so this is no verdict.
    pub(super) fn of(frame: &[u8]) -> Option<(Self, Hlc)> {
        let Frame { hlc, state, value } = Frame::parse(frame)?;
        let (value, time) = (value?, hlc.to_be_bytes());
        let emptied = match state {
            [2, cleared @ ..] if cleared == time && is_atom(value, b"undefined") => Self::Register,
            // Encoding 1 of either flag is a triple in the external term format.
            [1, 131, 104, 3, ..] if is_atom(value, b"false") => Self::Flag,
            _ if value == [131, 97, 0] && state.strip_prefix(&time).is_some_and(is_balanced) => Self::Counter,
            _ => return None,
        };
        Some((emptied, hlc))
    }
}

/// In the external term format, which changed for atoms in OTP 26.
fn is_atom(term: &[u8], name: &[u8]) -> bool {
    matches!(term, [131, 100, 0, size, text @ ..] | [131, 119, size, text @ ..]
        if text == name && usize::from(*size) == name.len())
}

/// Whether these are a counter's origins, with as much taken away as was added.
fn is_balanced(origins: &[u8]) -> bool {
    let total = || {
        let (count, mut rest) = origins.split_first_chunk()?;
        let mut total = 0;
        for _ in 0..u32::from_be_bytes(*count) {
            let (size, origin) = rest.split_first_chunk()?;
            let (added, tail) = origin.get(usize::from(u16::from_be_bytes(*size))..)?.split_first_chunk()?;
            let (taken, tail) = tail.split_first_chunk()?;
            total += i128::from(u64::from_be_bytes(*added)) - i128::from(u64::from_be_bytes(*taken));
            rest = tail.get(8..)?;
        }
        rest.is_empty().then_some(total)
    };
    total() == Some(0)
}
