//! Range deletes. A marker hides rows at once, and the sweep removes them later.

use crate::crdt::Kind;
use crate::keys::{self, Generation, RowKey};
use crate::{Dot, Frontier, Result, Stamp, TableId};
use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The cells of one table with `from <= cell < to`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    pub table: TableId,
    #[serde(with = "serde_bytes")]
    pub from: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub to: Vec<u8>,
}

impl Range {
    pub fn of_cell(table: TableId, cell: &[u8]) -> Self {
        Self { table, from: cell.to_vec(), to: keys::after(cell) }
    }

    pub fn holds(&self, cell: &[u8]) -> bool {
        self.from.as_slice() <= cell && cell < self.to.as_slice()
    }

    /// The bounds of its rows among the cells and the tombstones.
    pub(crate) fn keys(&self, generation: Generation) -> (Vec<u8>, Vec<u8>) {
        keys::between(generation, self.table, &self.from, Some(&self.to))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Marker {
    pub range: Range,
    pub event: Stamp,
    /// Its place in the last-writer-wins order.
    pub stamp: Stamp,
    /// What had been applied here before it, none of which can have seen it.
    pub before: Frontier,
    /// The rows that it hid have been removed.
    pub cleared: bool,
}

/// What the markers over one stretch of keys amount to.
#[derive(Debug, Clone, PartialEq)]
pub struct Shade {
    pub newest: Stamp,
    /// The markers' events. Outside a last-writer-wins table, an operation must have seen them all.
    pub events: Frontier,
    before: Frontier,
    /// The marker's event, where there is just one.
    pub only: Option<Dot>,
}

impl Shade {
    fn with(earlier: Option<&Shade>, marker: &Marker) -> Self {
        let mut shade = earlier.cloned().unwrap_or_else(|| Self {
            newest: marker.stamp,
            events: Frontier::default(),
            before: Frontier::default(),
            only: None,
        });
        shade.newest = shade.newest.max(marker.stamp);
        shade.events.raise(marker.event.dot);
        shade.before.join(&marker.before);
        shade.only = earlier.is_none().then_some(marker.event.dot);
        shade
    }

    /// Whether a stored write was beaten. One of an epoch reaped before the marker shows by its time.
    pub fn hides(&self, kind: Kind, write: Stamp) -> bool {
        write < self.newest || (kind != Kind::LwwRegister && self.before.holds(write.dot))
    }
}

/// Each entry holds from its key, which has no generation, up to the next. A copy costs nothing.
#[derive(Debug, Clone, Default)]
pub struct Shades(OrdMap<Vec<u8>, Option<Arc<Shade>>>);

impl Shades {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn over(&self, key: &[u8]) -> Option<&Shade> {
        if self.is_empty() { None } else { self.0.get_prev(key.get(1..)?)?.1.as_deref() }
    }

    /// Whether a marker has beaten this row of the cells.
    pub fn hide(&self, key: &[u8], row: &[u8]) -> Result<bool> {
        let Some(shade) = self.over(key) else { return Ok(false) };
        let kind = RowKey::parse(key)?.table.kind();
        Ok(kind.crdt().stamp(row)?.is_some_and(|stamp| shade.hides(kind, stamp)))
    }

    pub fn cast(&mut self, marker: &Marker) {
        let (from, to) = marker.range.keys(0);
        let (from, to) = (from[1..].to_vec(), to[1..].to_vec());
        if from >= to {
            return;
        }
        for edge in [&to, &from] {
            let shade = self.0.get_prev(edge).and_then(|(_, shade)| shade.clone());
            self.0.insert(edge.clone(), shade);
        }
        // Equal neighbours become one, so markers that each contain the last take no more room than one.
        let mut previous = None;
        for (edge, shade) in self.0.clone().range(from..to) {
            let shade = Arc::new(Shade::with(shade.as_deref(), marker));
            if previous.replace(shade.clone()).is_some_and(|previous| previous == shade) {
                self.0.remove(edge);
            } else {
                self.0.insert(edge.clone(), Some(shade));
            }
        }
    }
}

impl<'a> FromIterator<&'a Marker> for Shades {
    fn from_iter<I: IntoIterator<Item = &'a Marker>>(markers: I) -> Self {
        let mut shades = Self::default();
        markers.into_iter().for_each(|marker| shades.cast(marker));
        shades
    }
}
