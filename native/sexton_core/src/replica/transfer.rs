//! Rows in bulk, for a bootstrap or a rejoin. The taker asks for each slice, so memory stays bounded.

use crate::frame::Slice;
use crate::keys::{self, Generation};
use crate::storage::{Rows, Space};
use crate::{Result, codec};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

/// Every chunk but the first, which says what the rows amount to.
#[derive(Serialize, Deserialize)]
pub struct Chunk<'a> {
    /// An index into the transfer's spaces.
    pub space: u8,
    #[serde(borrow)]
    pub rows: Vec<(&'a Bytes, &'a Bytes)>,
    pub last: bool,
}

/// A slice that is asked for again may only be slow, so just this share of it is sent.
const REPEATED_SHARE: usize = 64;

/// The giver's side. Its snapshot pins deleted values, so it is let go soon after the taker falls silent.
pub struct Source {
    snapshot: Box<dyn Rows>,
    generation: Generation,
    spaces: &'static [Space],
    number: u64,
    chunk: Vec<u8>,
    /// The space and key at which the next chunk starts.
    next: Option<(u8, Vec<u8>)>,
    last_asked: Option<(u64, u64)>,
    pub heard_at: u64,
}

impl Source {
    pub fn new(
        snapshot: Box<dyn Rows>,
        generation: Generation,
        spaces: &'static [Space],
        first: Vec<u8>,
    ) -> Self {
        Self {
            snapshot,
            generation,
            spaces,
            number: 0,
            chunk: first,
            next: Some((0, vec![generation])),
            last_asked: None,
            heard_at: 0,
        }
    }

    /// `None` for a stale request. `sift` may drop a row, or empty its key.
    pub fn slice(
        &mut self,
        (chunk, offset): (u64, u64),
        frame_bytes: usize,
        mut sift: impl FnMut(&mut Vec<u8>, &[u8]) -> Result<bool>,
    ) -> Result<Option<Slice<'_>>> {
        if let Some((space, from)) = self.next.take_if(|_| chunk == self.number + 1) {
            let end = keys::prefix_end(&[self.generation]);
            let (mut page, more) =
                self.snapshot.page(self.spaces[usize::from(space)], &from, &end, frame_bytes * 3 / 4)?;
            let next_space =
                (usize::from(space) + 1 < self.spaces.len()).then(|| (space + 1, vec![self.generation]));
            self.next = more.map(|key| (space, key)).or(next_space);
            let mut rows = Vec::with_capacity(page.len());
            for (key, row) in &mut page {
                if sift(key, row)? {
                    rows.push((Bytes::new(key), Bytes::new(row)));
                }
            }
            self.chunk = codec::encode(&Chunk { space, rows, last: self.next.is_none() });
            self.number += 1;
        }
        let is_repeated = self.last_asked.replace((chunk, offset)) == Some((chunk, offset));
        let most = if is_repeated { frame_bytes.div_ceil(REPEATED_SHARE) } else { frame_bytes };
        Ok((chunk == self.number).then(|| Slice::of(&self.chunk, offset, most)))
    }
}

/// The taker's side.
#[derive(Default)]
pub struct Sink {
    chunk: u64,
    received: Vec<u8>,
    pub bytes: u64,
}

impl Sink {
    /// The chunk and offset to ask for.
    pub fn position(&self) -> (u64, u64) {
        (self.chunk, self.received.len() as u64)
    }

    /// Takes the slice that was asked for, and returns the chunk if that completes it.
    pub fn take(&mut self, slice: &Slice) -> Option<Vec<u8>> {
        self.bytes += slice.bytes.len() as u64;
        let whole = slice.add_to(&mut self.received).then(|| std::mem::take(&mut self.received));
        self.chunk += u64::from(whole.is_some());
        whole
    }
}
