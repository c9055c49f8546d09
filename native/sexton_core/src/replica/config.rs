use crate::{Address, Name};

#[derive(Debug, Clone, Default)]
pub struct Config {
    pub database: Name,
    pub name: Name,
    pub address: Address,
    pub founders: Vec<Name>,
    pub seeds: Vec<Address>,
    /// Any connected node is a seed.
    pub seed_from_connected: bool,
    /// `None` leaves it to the other options and to the storage.
    pub cluster: Option<bool>,
    /// Writes are acknowledged before they are synced.
    pub buffered: bool,
    pub read_only: bool,
    /// It is read-only because of a fault. Unlike a backup, it is still a member of a group that goes on.
    pub failed: bool,
    /// The time between sync rounds and checkpoints, if both have a timer.
    pub round_millis: Option<u64>,
    pub sizes: Sizes,
    /// Ignored unless the build has the `simulation` feature.
    pub without: Option<crate::Rule>,
}

/// The simulator shrinks these, so that small workloads reach the paths for large ones.
#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    pub frame_bytes: usize,
    /// Tombstones in one batch of a sweep.
    pub sweep_rows: usize,
    /// Slots in the tables that spare writes a read.
    pub hint_slots: usize,
    /// Less history than this is not worth condensing.
    pub condense_bytes: u64,
    /// The most that a rejoin enters in one commit.
    pub merge_bytes: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            frame_bytes: 256 << 10,
            sweep_rows: 8192,
            hint_slots: 1 << 14,
            condense_bytes: 32 << 10,
            merge_bytes: 16 << 20,
        }
    }
}

impl Sizes {
    /// The hints take about a sixtieth of the budget.
    pub fn within(memory_budget: usize) -> Self {
        Self { hint_slots: (memory_budget >> 13).clamp(1 << 10, 1 << 20), ..Self::default() }
    }

    /// The bytes of one epoch that may be on their way to one peer.
    pub(super) fn window(&self) -> usize {
        self.frame_bytes * 16
    }
}

impl Config {
    pub(super) fn has_seeds(&self) -> bool {
        self.seed_from_connected || !self.seeds.is_empty()
    }
}
