use sexton_core::storage::{Batch, Memory, Purge, Rows, Space, Span, Storage, Visit};
use sexton_core::{Error, Result};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Follows the serial number in each value, so that a search of the disk can tell it.
pub const SECRET: &[u8] = b"\xfe\xed\xfa\xce";

type Row = (Space, Vec<u8>, Vec<u8>);

/// Storage that forgets, in a power cut, what was not synced.
#[derive(Default)]
pub struct Disk {
    rows: Memory,
    /// The rows as last synced, if anything has been written since.
    synced: Mutex<Option<Memory>>,
    /// Every row with a value in it that has been written, until a purge finds it deleted.
    files: Mutex<Vec<Row>>,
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
        let files = Mutex::new(self.files.lock().unwrap().clone());
        Self { files, ..Self::holding(self.synced.lock().unwrap().take().unwrap_or_else(|| self.copy())) }
    }

    /// Where the bytes are, in a row or in what is left of a deleted one.
    pub fn find(&self, bytes: &[u8]) -> Option<Space> {
        let in_rows = |&space: &Space| {
            let rows = self.rows.page(space, &[], &[0xff; 2], usize::MAX).unwrap_or_default().0;
            rows.iter().any(|(_, row)| holds(row, bytes))
        };
        let in_files = || {
            self.files.lock().unwrap().iter().find(|(.., row)| holds(row, bytes)).map(|&(space, ..)| space)
        };
        Space::ALL.into_iter().find(in_rows).or_else(in_files)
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

fn holds(row: &[u8], bytes: &[u8]) -> bool {
    row.windows(bytes.len()).any(|window| window == bytes)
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
        for space in Space::ALL {
            let rows = batch.changes(space).sorted().filter_map(|(key, row)| Some((space, key, row?)));
            let rows = rows.filter(|(.., row)| holds(row, SECRET));
            self.files
                .lock()
                .unwrap()
                .extend(rows.map(|(space, key, row)| (space, key.to_vec(), row.to_vec())));
        }
        if failing { Err(Error::Storage("injected".into())) } else { Ok(()) }
    }

    fn snapshot(&self) -> Box<dyn Rows> {
        self.rows.snapshot()
    }

    fn purge(&self, spans: Vec<(Space, Span)>) -> Purge {
        self.files.lock().unwrap().retain(|(space, key, row)| {
            let is_purged = spans.iter().any(|(purged, span)| purged == space && span.holds(key));
            !is_purged || self.rows.get(*space, key).is_ok_and(|live| live.as_ref() == Some(row))
        });
        self.rows.purge(spans)
    }

    fn disk_bytes(&self) -> u64 {
        0
    }
}
