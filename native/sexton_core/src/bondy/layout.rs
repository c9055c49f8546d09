//! How a projection's rows are keyed, and which buckets a scope covers.

use crate::storage::{Rows, Space, Visit};
use crate::{Error, Result, keys};

/// Starts every key, so that one bound lies above them all whatever the buckets.
const LEAD: u8 = 0;

const INDEX_INFIX: &[u8] = b"/$idx/";

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub bucket: &'a [u8],
    pub key: &'a [u8],
}

impl Cell<'_> {
    /// Rows sort by bucket and then by key, as Erlang sorts the pairs.
    pub(super) fn row_key(&self) -> Vec<u8> {
        let mut row_key = Vec::with_capacity(self.bucket.len() + self.key.len() + 3);
        row_key.push(LEAD);
        keys::push_terminated(&mut row_key, self.bucket);
        row_key.extend_from_slice(self.key);
        row_key
    }
}

pub(super) fn bucket_prefix(bucket: &[u8]) -> Vec<u8> {
    Cell { bucket, key: &[] }.row_key()
}

pub(super) fn bucket_of(row_key: &[u8]) -> Result<Vec<u8>> {
    let escaped = row_key.get(1..).unwrap_or_default();
    let end = keys::terminator(escaped).ok_or_else(|| Error::Corrupt("a cell's key".into()))?;
    Ok(keys::unescape(&escaped[..end]))
}

pub enum Scope<'a> {
    Bucket(&'a [u8]),
    /// One table's cells, in any realm.
    Entity(&'a [u8]),
    AllPrimary,
    /// The entries of every index of this name, or only of one table's.
    Index {
        name: &'a [u8],
        entity: Option<&'a [u8]>,
    },
}

/// Whether the bucket is `name`, alone or after a realm and a slash.
fn is_named(bucket: &[u8], name: &[u8]) -> bool {
    bucket.strip_suffix(name).is_some_and(|realm| matches!(realm, [] | [.., b'/']))
}

impl Scope<'_> {
    fn covers(&self, bucket: &[u8]) -> bool {
        let is_index = || bucket.windows(INDEX_INFIX.len()).any(|window| window == INDEX_INFIX);
        match *self {
            Scope::Bucket(only) => bucket == only,
            Scope::Entity(entity) => is_named(bucket, entity) && !is_index(),
            Scope::AllPrimary => !bucket.starts_with(b"$idx") && !is_index(),
            Scope::Index { name, entity } => {
                let primary = bucket.strip_suffix(name).and_then(|rest| rest.strip_suffix(INDEX_INFIX));
                primary.is_some_and(|primary| entity.is_none_or(|entity| is_named(primary, entity)))
            }
        }
    }

    /// The first bucket in scope with a row at or after `from`. A bucket out of scope costs one seek.
    pub(super) fn next_bucket(&self, rows: &dyn Rows, space: Space, from: &[u8]) -> Result<Option<Vec<u8>>> {
        let (mut from, to) = match *self {
            Scope::Bucket(only) => {
                let prefix = bucket_prefix(only);
                (from.max(&prefix).to_vec(), keys::prefix_end(&prefix))
            }
            _ => (from.to_vec(), vec![LEAD + 1]),
        };
        loop {
            let mut found = None;
            rows.scan(space, &from, &to, &mut |row_key, _| {
                found = Some(bucket_of(row_key)?);
                Ok(false)
            })?;
            match found {
                Some(bucket) if !self.covers(&bucket) => from = keys::prefix_end(&bucket_prefix(&bucket)),
                found => return Ok(found),
            }
        }
    }

    /// Visits the rows in scope that come after a cell, in order, until `visit` says to stop.
    pub(super) fn walk(
        &self,
        rows: &dyn Rows,
        space: Space,
        after: Option<Cell>,
        mut visit: impl FnMut(Cell, &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let (mut from, mut going) = (after.map_or(Vec::new(), |cell| keys::after(&cell.row_key())), true);
        while going && let Some(bucket) = self.next_bucket(rows, space, &from)? {
            let prefix = bucket_prefix(&bucket);
            let end = keys::prefix_end(&prefix);
            let visit: Visit = &mut |row_key, row| {
                going = visit(Cell { bucket: &bucket, key: &row_key[prefix.len()..] }, row)?;
                Ok(going)
            };
            rows.scan(space, (&from).max(&prefix), &end, visit)?;
            from = end;
        }
        Ok(())
    }
}
