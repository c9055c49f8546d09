//! From stored rows to the cells that a caller sees.

use crate::crdt::{Value, WallClock};
use crate::hlc::Hlc;
use crate::keys::{self, Generation, RowKey};
use crate::ranges::Shades;
use crate::storage::{Rows, Space};
use crate::{Error, Result, TableId, codec};
use serde_bytes::Bytes;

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

/// A larger set or map is not cached.
const LARGEST_PACK: usize = 32 << 10;

/// All the rows of the set or map at `key` as one, which is how the row cache holds it, or `TooLarge`.
pub fn pack(rows: &dyn Rows, key: &[u8]) -> Result<Option<Vec<u8>>> {
    let mut packed = Vec::new();
    rows.scan_prefix(Space::Cells, key, &mut |row_key, row| {
        codec::append(&mut packed, &(Bytes::new(&row_key[key.len()..]), Bytes::new(row)));
        if packed.len() > LARGEST_PACK { Err(Error::TooLarge("cell", LARGEST_PACK)) } else { Ok(true) }
    })?;
    Ok((!packed.is_empty()).then_some(packed))
}

/// Shows a row unless a range marker hides it or it has expired.
pub struct Lens<'c> {
    pub shades: Option<Shades>,
    pub now: WallClock<'c>,
}

type Shown<'a> = Option<(Value<'a>, Hlc)>;

/// Adds a row to the set or map that it belongs to.
fn add_row(whole: &mut Shown<'static>, (value, hlc): (Value, Hlc)) {
    match whole {
        Some((all, newest)) => {
            all.extend(value);
            *newest = hlc.max(*newest);
        }
        None => *whole = Some((value.into_owned(), hlc)),
    }
}

impl Lens<'_> {
    fn row<'a>(&self, key: &RowKey, row: &'a [u8]) -> Result<Shown<'a>> {
        if self.shades.as_ref().map_or(Ok(false), |shades| shades.hide(key.bytes, row))? {
            return Ok(None);
        }
        key.table.kind().crdt().read(key, row, self.now)
    }

    /// The cell at `key`, from what the row cache holds for it.
    pub fn cell<'a>(&self, table: TableId, key: &[u8], cached: Option<&'a [u8]>) -> Result<Shown<'a>> {
        let Some(cached) = cached else { return Ok(None) };
        if !table.kind().has_entries() {
            return self.row(&RowKey::parse(key)?, cached);
        }
        let (mut whole, mut row_key) = (None, key.to_vec());
        for packed in codec::each::<(&Bytes, &Bytes)>("cached cell", cached) {
            let (entry, row) = packed?;
            row_key.truncate(key.len());
            row_key.extend_from_slice(entry);
            self.row(&RowKey::parse(&row_key)?, row)?
                .into_iter()
                .for_each(|shown| add_row(&mut whole, shown));
        }
        Ok(whole)
    }

    /// Visits a page's cells in order, and returns the cell from which the next page starts.
    pub fn page(
        &self,
        rows: &dyn Rows,
        generation: Generation,
        page: &Page,
        mut visit: impl FnMut(Row) -> Result<()>,
    ) -> Result<Option<Vec<u8>>> {
        let (from, to) = keys::between(generation, page.table, page.from, page.to);
        let (mut cells, mut bytes, mut next) = (0, 0, None);
        // The set or map whose rows are being gathered.
        let (mut prefix, mut whole) = (Vec::new(), None);
        let mut show =
            |key: &RowKey, (value, hlc): (Value, Hlc)| visit(Row { cell: &key.cell(), value, hlc });
        rows.scan(Space::Cells, &from, &to, &mut |key, row| {
            let key = RowKey::parse(key)?;
            let Some(shown) = self.row(&key, row)? else { return Ok(true) };
            if prefix != key.cell_prefix() {
                if cells >= page.cells || bytes >= page.bytes {
                    next = Some(key.cell().into_owned());
                    return Ok(false);
                }
                cells += 1;
                bytes += key.cell_prefix().len();
                if !key.table.kind().has_entries() {
                    bytes += row.len();
                    return show(&key, shown).map(|()| true);
                }
                whole.take().map_or(Ok(()), |whole| show(&RowKey::parse(&prefix)?, whole))?;
                key.cell_prefix().clone_into(&mut prefix);
            }
            bytes += row.len();
            add_row(&mut whole, shown);
            Ok(true)
        })?;
        whole.map_or(Ok(()), |whole| show(&RowKey::parse(&prefix)?, whole)).map(|()| next)
    }
}
