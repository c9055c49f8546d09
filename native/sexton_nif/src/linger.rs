//! A short wait for more work, which spares a busy caller two hops between threads for each write.

use crate::mailbox::Mailbox;
use std::time::{Duration, Instant};

/// About what it takes a sleeping scheduler to wake, run a caller and queue its next write.
const LONGEST: Duration = Duration::from_micros(100);
const MOST_SKIPS: u32 = 64;

/// Each wait in vain doubles the number of chances that are let pass, so a quiet database does not spin.
#[derive(Default)]
pub struct Linger {
    skips: u32,
    penalty: u32,
}

impl Linger {
    pub fn finds_work(&mut self, mailbox: &Mailbox) -> bool {
        if !mailbox.is_empty() {
            return true;
        }
        if self.skips > 0 {
            self.skips -= 1;
            return false;
        }
        let began = Instant::now();
        while mailbox.is_empty() && began.elapsed() < LONGEST {
            std::thread::yield_now();
        }
        let found = !mailbox.is_empty();
        self.penalty = if found { 0 } else { (self.penalty * 2 + 1).min(MOST_SKIPS) };
        self.skips = self.penalty;
        found
    }
}
