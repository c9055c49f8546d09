//! A short wait for the callers that were just answered to write again. It spares a lone caller two
//! hops between threads, and keeps many callers in one commit group.

use crate::mailbox::Mailbox;
use std::time::{Duration, Instant};

/// About what it takes a sleeping scheduler to wake, run a caller and queue its next write.
const LONGEST_GAP: Duration = Duration::from_micros(100);
const LONGEST: Duration = Duration::from_micros(500);
const MOST_SKIPS: u32 = 64;

/// Each wait in vain doubles the number of chances that are let pass, so a quiet database does not spin.
#[derive(Default)]
pub struct Linger {
    skips: u32,
    penalty: u32,
}

impl Linger {
    /// Waits until the queue holds `wanted` items, for as long as they keep coming.
    pub fn gather(&mut self, mailbox: &Mailbox, wanted: usize) {
        let before = mailbox.len();
        if before >= wanted {
            return;
        }
        if self.skips > 0 {
            self.skips -= 1;
            return;
        }
        let began = Instant::now();
        let (mut queued, mut grew_at) = (before, began);
        while queued < wanted && grew_at.elapsed() < LONGEST_GAP && began.elapsed() < LONGEST {
            std::thread::yield_now();
            if mailbox.len() > queued {
                (queued, grew_at) = (mailbox.len(), Instant::now());
            }
        }
        self.penalty = if queued > before { 0 } else { (self.penalty * 2 + 1).min(MOST_SKIPS) };
        self.skips = self.penalty;
    }
}
