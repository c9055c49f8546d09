//! The hybrid logical clock: 48 bits of milliseconds and a 16-bit counter.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub type Hlc = u64;

pub const fn from_millis(millis: u64) -> Hlc {
    millis << 16
}

pub const fn millis(hlc: Hlc) -> u64 {
    hlc >> 16
}

#[derive(Debug, Default)]
pub struct Clock(AtomicU64);

impl Clock {
    pub fn new(seed: Hlc) -> Self {
        Self(AtomicU64::new(seed))
    }

    /// A fresh timestamp, above every one issued or absorbed.
    pub fn now(&self, wall_millis: u64) -> Hlc {
        self.update(wall_millis, 0)
    }

    /// A fresh timestamp that is also above `peer`.
    pub fn update(&self, wall_millis: u64, peer: Hlc) -> Hlc {
        let next = |last: Hlc| last.max(peer).saturating_add(1).max(from_millis(wall_millis));
        let (Ok(last) | Err(last)) = self.0.fetch_update(Relaxed, Relaxed, |last| Some(next(last)));
        next(last)
    }

    /// Makes every later timestamp exceed `seen`.
    pub fn absorb(&self, seen: Hlc) {
        self.0.fetch_max(seen, Relaxed);
    }

    pub fn peek(&self) -> Hlc {
        self.0.load(Relaxed)
    }
}
