//! What callers use without going through the applier: reads, table names and the clock.

use crate::cache::Cache;
use crate::crdt::{Value, WallClock};
use crate::hlc::{Clock, Hlc};
use crate::keys::{self, Generation, RowKey};
use crate::ranges::Shades;
use crate::storage::{Rows, Space, Storage};
use crate::{Error, Name, Quorum, Result, TableId, Versioning};
use parking_lot::RwLock;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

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

pub struct Row<'a> {
    /// The realm and key, folded.
    pub cell: &'a [u8],
    pub value: Value<'a>,
    pub hlc: Hlc,
}

/// A stretch of a table: the cells with `from <= cell < to`, up to a count and a size.
pub struct Page<'a> {
    pub table: TableId,
    pub from: &'a [u8],
    pub to: Option<&'a [u8]>,
    pub cells: usize,
    pub bytes: usize,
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
    pub(crate) cache: Cache,
    pub(crate) tables: RwLock<BTreeMap<Name, TableId>>,
    /// The state and the generation, in one word so that a read can tell that neither changed.
    posture: AtomicU64,
    view: RwLock<View>,
    /// The view is empty, which spares a read the lock.
    plain: AtomicBool,
    storage: RwLock<Option<Arc<dyn Storage>>>,
}

impl Reader {
    pub fn new(cache_bytes: usize) -> Self {
        Self {
            clock: Clock::default(),
            stored_clock: AtomicU64::new(0),
            cache: Cache::new(cache_bytes),
            tables: RwLock::default(),
            posture: AtomicU64::new(0),
            view: RwLock::default(),
            plain: true.into(),
            storage: RwLock::default(),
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
    pub fn swap_storage<T>(&self, replace: impl FnOnce(&mut Option<Arc<dyn Storage>>) -> T) -> T {
        let mut storage = self.storage.write();
        self.cache.clear();
        replace(&mut storage)
    }

    pub fn close(&self) {
        self.publish(State::Closed, 0);
        self.swap_storage(|storage| *storage = None);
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
        read(&**self.storage.read_recursive().as_ref().ok_or(Error::Closed)?)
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
            if table.kind().has_entries() {
                return Ok(None);
            }
            let (key, lens) = (keys::cell(generation, table, cell), Lens { shades: self.shades(), now });
            self.cache.read(&key, |row| lens.value_of(&key, row).map(with)).transpose()
        })
    }

    pub fn read<T>(
        &self,
        table: TableId,
        cell: &[u8],
        now: WallClock,
        with: impl FnOnce(Option<(Value, Hlc)>) -> T,
    ) -> Result<T> {
        if table.kind().has_entries() {
            let mut found = None;
            let page = Page { table, from: cell, to: Some(&keys::after(cell)), cells: 1, bytes: usize::MAX };
            self.page(&page, now, |row| {
                found = Some((row.value.into_owned(), row.hlc));
                Ok(())
            })?;
            return Ok(with(found));
        }
        self.serving(|generation| {
            let (key, lens) = (keys::cell(generation, table, cell), Lens { shades: self.shades(), now });
            let row =
                self.with_storage(|storage| self.cache.fill(&key, || storage.get(Space::Cells, &key)))?;
            lens.value_of(&key, row.as_deref()).map(with)
        })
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
            self.with_storage(|storage| scan_page(storage, generation, page, &lens, visit))
        })
    }
}

fn state_of(posture: u64) -> State {
    [State::Closed, State::Ready, State::Bootstrapping, State::Removed][posture as usize & 3]
}

/// Shows a row unless a range marker hides it or it has expired.
struct Lens<'c> {
    shades: Option<Shades>,
    now: WallClock<'c>,
}

impl Lens<'_> {
    fn value_of<'a>(&self, key: &[u8], row: Option<&'a [u8]>) -> Result<Option<(Value<'a>, Hlc)>> {
        let Some(row) = row else { return Ok(None) };
        if self.shades.as_ref().map_or(Ok(false), |shades| shades.hide(key, row))? {
            return Ok(None);
        }
        let key = RowKey::parse(key)?;
        key.table.kind().crdt().read(&key, row, self.now)
    }
}

/// A set or map whose rows are being gathered.
struct Gathering {
    prefix: Vec<u8>,
    cell: Vec<u8>,
    value: Value<'static>,
    hlc: Hlc,
}

fn scan_page(
    rows: &dyn Rows,
    generation: Generation,
    page: &Page,
    lens: &Lens,
    mut visit: impl FnMut(Row) -> Result<()>,
) -> Result<Option<Vec<u8>>> {
    let from = keys::cell(generation, page.table, page.from);
    let to = match page.to {
        Some(to) => keys::cell(generation, page.table, to),
        None => keys::prefix_end(&keys::table(generation, page.table)),
    };
    let kind = page.table.kind();
    let (mut cells, mut bytes, mut next) = (0, 0, None);
    let mut gathering: Option<Gathering> = None;
    rows.scan(Space::Cells, &from, &to, &mut |key, row| {
        let Some((value, hlc)) = lens.value_of(key, Some(row))? else { return Ok(true) };
        let key = RowKey::parse(key)?;
        if let Some(open) = gathering.as_mut().filter(|open| open.prefix == key.cell_prefix()) {
            open.value.extend(value);
            open.hlc = open.hlc.max(hlc);
            bytes += row.len();
            return Ok(true);
        }
        if cells >= page.cells || bytes >= page.bytes {
            next = Some(key.cell().into_owned());
            return Ok(false);
        }
        cells += 1;
        bytes += row.len() + key.cell_prefix().len();
        if !kind.has_entries() {
            visit(Row { cell: &key.cell(), value, hlc })?;
            return Ok(true);
        }
        let (prefix, cell) = (key.cell_prefix().to_vec(), key.cell().into_owned());
        if let Some(whole) = gathering.replace(Gathering { prefix, cell, value: value.into_owned(), hlc }) {
            visit(Row { cell: &whole.cell, value: whole.value, hlc: whole.hlc })?;
        }
        Ok(true)
    })?;
    if let Some(whole) = gathering {
        visit(Row { cell: &whole.cell, value: whole.value, hlc: whole.hlc })?;
    }
    Ok(next)
}
