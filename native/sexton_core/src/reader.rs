//! What callers use without going through the applier: reads, table names and the clock.

use crate::cache::Cache;
use crate::crdt::{Value, WallClock};
use crate::hlc::{Clock, Hlc};
use crate::keys::{self, Generation};
use crate::lens::{self, Lens, Page, Row};
use crate::ranges::Shades;
use crate::storage::{Space, Storage};
use crate::{Error, Name, Quorum, Result, TableId, Versioning};
use parking_lot::RwLock;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

/// A larger set or map takes too long to put together for a caller that must not wait.
const LIGHT_PACK_BYTES: usize = 8 << 10;
/// A longer page is part of a long scan. It reads from a snapshot, which leaves the engine's cache alone.
const LONGEST_CACHED_PAGE: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Closed,
    Ready,
    Bootstrapping,
    Removed,
}

impl State {
    pub fn serving(self) -> Result<()> {
        match self {
            State::Ready => Ok(()),
            State::Closed => Err(Error::Closed),
            State::Bootstrapping => Err(Error::Bootstrapping),
            State::Removed => Err(Error::Removed),
        }
    }
}

/// What bears on a read beside the rows. It is taken before them, since a marker goes after its rows.
#[derive(Clone, Default)]
pub(crate) struct View {
    pub shades: Shades,
    pub versioned: imbl::OrdMap<TableId, Versioning>,
}

pub struct Reader {
    pub(crate) clock: Clock,
    /// The clock as stored. A restart resumes from here, so no tick may pass it.
    pub(crate) stored_clock: AtomicU64,
    pub(crate) cache: Arc<Cache>,
    pub(crate) tables: RwLock<BTreeMap<Name, TableId>>,
    /// The state and the generation, in one word so that a read can tell that neither changed.
    posture: AtomicU64,
    view: RwLock<View>,
    /// The view is empty, which spares a read the lock.
    plain: AtomicBool,
    /// Or why there is none.
    storage: RwLock<Result<Arc<dyn Storage>>>,
}

impl Reader {
    pub fn new(cache_bytes: usize) -> Self {
        Self {
            clock: Clock::default(),
            stored_clock: AtomicU64::new(0),
            cache: Cache::new(cache_bytes).into(),
            tables: RwLock::default(),
            posture: AtomicU64::new(0),
            view: RwLock::default(),
            plain: true.into(),
            storage: RwLock::new(Err(Error::Closed)),
        }
    }

    pub(crate) fn publish(&self, state: State, generation: Generation) {
        self.posture.store(u64::from(generation) << 8 | state as u64, SeqCst);
    }

    pub(crate) fn show(&self, view: View) {
        let mut held = self.view.write();
        self.plain.store(view.shades.is_empty() && view.versioned.is_empty(), SeqCst);
        let old = std::mem::replace(&mut *held, view);
        // Freeing it may take a while, and normal schedulers take this lock.
        drop((held, old));
    }

    /// Whether the table's own `r` or `w`, as `pick` chooses, involves other members.
    pub fn needs_quorum(&self, table: TableId, pick: fn(&Versioning) -> Quorum) -> bool {
        !self.plain.load(SeqCst)
            && self
                .view
                .read()
                .versioned
                .get(&table)
                .is_some_and(|versioning| pick(versioning) != Quorum::Count(1))
    }

    fn shades(&self) -> Option<Shades> {
        let view = (!self.plain.load(SeqCst)).then(|| self.view.read())?;
        (!view.shades.is_empty()).then(|| view.shades.clone())
    }

    /// Waits for the reads under way, and holds off new ones until `replace` has swapped the storage.
    pub fn swap_storage<T>(&self, replace: impl FnOnce(&mut Result<Arc<dyn Storage>>) -> T) -> T {
        let mut storage = self.storage.write();
        self.cache.clear();
        replace(&mut storage)
    }

    pub fn close(&self) {
        self.publish(State::Closed, 0);
        self.swap_storage(|storage| *storage = Err(Error::Closed));
    }

    pub fn state(&self) -> State {
        state_of(self.posture.load(SeqCst))
    }

    pub fn table(&self, name: &str) -> Option<TableId> {
        self.tables.read().get(name).copied()
    }

    pub fn tables(&self) -> BTreeMap<Name, TableId> {
        self.tables.read().clone()
    }

    /// A fresh timestamp, or `None` if the applier must first store a later clock.
    pub fn tick(&self, wall_millis: u64) -> Option<Hlc> {
        Some(self.clock.now(wall_millis)).filter(|&hlc| hlc <= self.stored_clock.load(SeqCst))
    }

    /// Runs `read` on the live generation. A bootstrap that starts meanwhile voids the result.
    fn serving<T>(&self, read: impl FnOnce(Generation) -> Result<T>) -> Result<T> {
        let posture = self.posture.load(SeqCst);
        state_of(posture).serving()?;
        let result = read((posture >> 8) as Generation);
        if self.posture.load(SeqCst) == posture {
            result
        } else {
            self.state().serving().and(Err(Error::Bootstrapping))
        }
    }

    pub fn with_storage<T>(&self, read: impl FnOnce(&dyn Storage) -> Result<T>) -> Result<T> {
        read(&**self.storage.read_recursive().as_ref().map_err(Clone::clone)?)
    }

    /// Reads a cell without waiting for anything, or returns `None` if it cannot.
    pub fn read_cached<T>(
        &self,
        table: TableId,
        cell: &[u8],
        now: WallClock,
        with: impl FnOnce(Option<(Value, Hlc)>) -> T,
    ) -> Result<Option<T>> {
        self.serving(|generation| {
            let (key, lens) = (keys::cell(generation, table, cell), Lens { shades: self.shades(), now });
            let is_light = |cached: &[u8]| cached.len() <= LIGHT_PACK_BYTES || !table.kind().has_entries();
            let show = |cached: Option<&[u8]>| {
                cached.is_none_or(is_light).then(|| lens.cell(table, &key, cached).map(with))
            };
            self.cache.read(&key, show).flatten().transpose()
        })
    }

    pub fn read<T>(
        &self,
        table: TableId,
        cell: &[u8],
        now: WallClock,
        with: impl FnOnce(Option<(Value, Hlc)>) -> T,
    ) -> Result<T> {
        self.serving(|generation| {
            let (key, lens) = (keys::cell(generation, table, cell), Lens { shades: self.shades(), now });
            let load = |storage: &dyn Storage| match table.kind().has_entries() {
                true => lens::pack(storage, &key),
                false => storage.get(Space::Cells, &key),
            };
            match self.with_storage(|storage| self.cache.fill(&key, || load(storage))) {
                Err(Error::TooLarge(..)) => self.read_whole(table, cell, now).map(with),
                cached => lens.cell(table, &key, cached?.as_deref()).map(with),
            }
        })
    }

    fn read_whole(
        &self,
        table: TableId,
        cell: &[u8],
        now: WallClock,
    ) -> Result<Option<(Value<'static>, Hlc)>> {
        let page = Page { table, from: cell, to: Some(&keys::after(cell)), cells: 1, bytes: usize::MAX };
        let mut found = None;
        self.page(&page, now, |row| {
            found = Some((row.value.into_owned(), row.hlc));
            Ok(())
        })?;
        Ok(found)
    }

    /// Visits a page's cells in order, and returns the cell from which the next page starts.
    pub fn page(
        &self,
        page: &Page,
        now: WallClock,
        visit: impl FnMut(Row) -> Result<()>,
    ) -> Result<Option<Vec<u8>>> {
        self.serving(|generation| {
            let lens = Lens { shades: self.shades(), now };
            self.with_storage(|storage| match page.cells > LONGEST_CACHED_PAGE {
                true => lens.page(&*storage.snapshot(), generation, page, visit),
                false => lens.page(storage, generation, page, visit),
            })
        })
    }
}

fn state_of(posture: u64) -> State {
    [State::Closed, State::Ready, State::Bootstrapping, State::Removed][posture as usize & 3]
}
