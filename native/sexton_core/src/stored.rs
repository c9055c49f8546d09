//! Records that know whether they have changed since they were saved.

use crate::storage::{Batch, Rows, Space, Span};
use crate::{Error, Result, codec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

/// One value, in one row.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Stored<T> {
    value: T,
    #[serde(skip)]
    changed: bool,
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Serialize + DeserializeOwned> Stored<T> {
    pub fn new(value: T) -> Self {
        Self { value, changed: true }
    }

    pub fn edit(&mut self) -> &mut T {
        self.changed = true;
        &mut self.value
    }

    /// For a change that is not worth a write of its own.
    pub fn touch_up(&mut self) -> &mut T {
        &mut self.value
    }

    pub fn load(rows: &dyn Rows, key: &[u8]) -> Result<Self> {
        let what = String::from_utf8_lossy(key);
        let row =
            rows.get(Space::Records, key)?.ok_or_else(|| Error::Corrupt(format!("no {what} record")))?;
        Ok(Self { value: codec::decode(&what, &row)?, changed: false })
    }

    pub fn save(&mut self, batch: &mut Batch, key: &[u8]) {
        if std::mem::take(&mut self.changed) {
            batch.put_encoded(Space::Records, key, &self.value);
        }
    }
}

/// A map, with one row for each entry.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Keyed<K: Ord, V> {
    entries: BTreeMap<K, V>,
    #[serde(skip, default = "BTreeSet::new")]
    changed: BTreeSet<K>,
}

impl<K: Ord, V> Default for Keyed<K, V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), changed: BTreeSet::new() }
    }
}

impl<K: Ord, V> Deref for Keyed<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &BTreeMap<K, V> {
        &self.entries
    }
}

impl<K: Ord + Clone + Serialize + DeserializeOwned, V: Serialize + DeserializeOwned> Keyed<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        self.changed.insert(key.clone());
        self.entries.insert(key, value);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.entries.remove(key).inspect(|_| _ = self.changed.insert(key.clone()))
    }

    pub fn edit(&mut self, key: &K) -> Option<&mut V> {
        self.entries.get_mut(key).inspect(|_| _ = self.changed.insert(key.clone()))
    }

    pub fn load(rows: &dyn Rows, prefix: &[u8]) -> Result<Self> {
        let (what, mut loaded) = (String::from_utf8_lossy(prefix), Self::default());
        rows.scan_prefix(Space::Records, prefix, &mut |key, row| {
            loaded.entries.insert(codec::decode(&what, &key[prefix.len()..])?, codec::decode(&what, row)?);
            Ok(true)
        })?;
        Ok(loaded)
    }

    pub fn save(&mut self, batch: &mut Batch, prefix: &[u8]) {
        for key in std::mem::take(&mut self.changed) {
            let row_key = [prefix, &codec::encode(&key)].concat();
            match self.entries.get(&key) {
                Some(value) => batch.put_encoded(Space::Records, &row_key, value),
                None => batch.delete(Space::Records, &row_key),
            }
        }
    }

    /// Makes the next save replace whatever is stored.
    pub fn overwrite(&mut self, batch: &mut Batch, prefix: &[u8]) {
        batch.clear(Space::Records, Span::prefix(prefix, 0));
        self.changed = self.entries.keys().cloned().collect();
    }
}
