//! The rows that one batch of a scan has chosen to drop. Neighbours go in one range delete.

use crate::keys;
use crate::storage::{Batch, Space, Span};

/// Fewer neighbours than this are deleted one by one, since each range delete slows later reads.
const SHORTEST_RANGE: usize = 16;

#[derive(Default)]
pub struct Harvest {
    spans: Vec<Span>,
    singles: Vec<Vec<u8>>,
    /// The first keys of the present stretch of discards, its last key and its length.
    stretch: Vec<Vec<u8>>,
    last: Vec<u8>,
    length: u64,
}

impl Harvest {
    /// Every row of the scan must be either discarded or kept, in order.
    pub fn discard(&mut self, key: &[u8]) {
        if self.stretch.len() < SHORTEST_RANGE {
            self.stretch.push(key.to_vec());
        }
        key.clone_into(&mut self.last);
        self.length += 1;
    }

    pub fn keep(&mut self) {
        let rows = std::mem::take(&mut self.length);
        if self.stretch.len() == SHORTEST_RANGE {
            self.spans.push(Span { from: self.stretch.swap_remove(0), to: keys::after(&self.last), rows });
            self.stretch.clear();
        }
        self.singles.append(&mut self.stretch);
    }

    pub fn gather(mut self, batch: &mut Batch, space: Space) {
        self.keep();
        self.spans.into_iter().for_each(|span| batch.clear(space, span));
        self.singles.into_iter().for_each(|key| batch.delete(space, &key));
    }
}
