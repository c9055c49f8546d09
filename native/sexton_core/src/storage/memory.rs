use super::{Batch, Purge, Rows, Space, Span, Storage, Visit};
use crate::Result;
use imbl::OrdMap;
use parking_lot::RwLock;
use std::ops::Bound::{Excluded, Included};
use std::sync::Arc;

type Bytes = Arc<[u8]>;

/// Storage that touches no file. Its maps share structure, so a copy costs nothing.
#[derive(Default)]
pub struct Memory(RwLock<[OrdMap<Bytes, Bytes>; Space::COUNT]>);

impl Clone for Memory {
    fn clone(&self) -> Self {
        Self(RwLock::new(self.0.read().clone()))
    }
}

impl Rows for Memory {
    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.0.read()[space as usize].get(key).map(|value| value.to_vec()))
    }

    fn scan(&self, space: Space, from: &[u8], to: &[u8], visit: Visit) -> Result<()> {
        let rows = self.0.read()[space as usize].clone();
        if from < to {
            for (key, value) in rows.range::<_, [u8]>((Included(from), Excluded(to))) {
                if !visit(key, value)? {
                    break;
                }
            }
        }
        Ok(())
    }
}

impl Storage for Memory {
    fn write(&self, batch: &Batch, _sync: bool) -> Result<()> {
        for (space, rows) in Space::ALL.into_iter().zip(self.0.write().iter_mut()) {
            let changes = batch.changes(space);
            for span in &changes.cleared {
                let range = rows.range::<_, [u8]>((Included(&span.from[..]), Excluded(&span.to[..])));
                for key in range.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
                    rows.remove(&key);
                }
            }
            for (key, value) in changes.sorted() {
                match value {
                    Some(value) => rows.insert(key.into(), value.into()),
                    None => rows.remove(key),
                };
            }
        }
        Ok(())
    }

    fn snapshot(&self) -> Box<dyn Rows> {
        Box::new(self.clone())
    }

    fn purge(&self, _spans: Vec<(Space, Span)>) -> Purge {
        Arc::new(Ok(()).into())
    }

    fn disk_bytes(&self) -> u64 {
        0
    }
}
