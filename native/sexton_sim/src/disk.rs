use sexton_core::storage::{Batch, Memory, Purge, Rows, Space, Span, Storage, Visit};
use sexton_core::{Error, Result};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Storage that forgets, in a power cut, what was not synced.
#[derive(Default)]
pub struct Disk {
    rows: Memory,
    /// The rows as last synced, if anything has been written since.
    synced: Mutex<Option<Memory>>,
    pub written: AtomicBool,
    /// The next write reaches the disk unsynced, and reports an error.
    pub failing: AtomicBool,
}

impl Disk {
    pub fn holding(rows: Memory) -> Self {
        Self { rows, ..Self::default() }
    }

    pub fn copy(&self) -> Memory {
        self.rows.clone()
    }

    pub fn after_power_cut(&self) -> Self {
        Self::holding(self.synced.lock().unwrap().take().unwrap_or_else(|| self.copy()))
    }

    pub fn count(&self, space: Space) -> u64 {
        let mut count = 0;
        let counted = self.rows.scan_prefix(space, &[], &mut |_, _| {
            count += 1;
            Ok(true)
        });
        counted.map_or(u64::MAX, |()| count)
    }
}

impl Rows for Disk {
    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.rows.get(space, key)
    }

    fn scan(&self, space: Space, from: &[u8], to: &[u8], visit: Visit) -> Result<()> {
        self.rows.scan(space, from, to, visit)
    }
}

impl Storage for Disk {
    fn write(&self, batch: &Batch, sync: bool) -> Result<()> {
        let (failing, mut synced) = (self.failing.swap(false, Relaxed), self.synced.lock().unwrap());
        *synced = (failing || !sync).then(|| synced.take().unwrap_or_else(|| self.copy()));
        self.written.store(true, Relaxed);
        self.rows.write(batch, sync)?;
        if failing { Err(Error::Storage("injected".into())) } else { Ok(()) }
    }

    fn snapshot(&self) -> Box<dyn Rows> {
        self.rows.snapshot()
    }

    fn purge(&self, spans: Vec<(Space, Span)>) -> Purge {
        self.rows.purge(spans)
    }

    fn disk_bytes(&self) -> u64 {
        0
    }
}
