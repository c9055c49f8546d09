//! Backup and restore: a row-by-row copy, which shares no file with its source.

use crate::records::{self, Identity, Phase, Records};
use crate::storage::{Batch, Rows, Space, Storage};
use crate::stored::Stored;
use crate::{Error, Result, STORE_FORMAT, keys};

const PAGE_BYTES: usize = 1 << 20;

/// A copy that is the same member, and catches up with its group.
pub fn backup<S: Storage>(from: &dyn Rows, create: impl FnOnce() -> Result<S>) -> Result<S> {
    copy(from, create, |_| {})
}

/// A copy that founds a new group of one.
pub fn restore<S: Storage>(from: &dyn Rows, create: impl FnOnce() -> Result<S>) -> Result<S> {
    copy(from, create, |identity| identity.phase = Phase::Refounding)
}

fn copy<S: Storage>(
    from: &dyn Rows,
    create: impl FnOnce() -> Result<S>,
    adjust: impl FnOnce(&mut Identity),
) -> Result<S> {
    if !records::check_format(from)? {
        return Err(Error::NotADatabase);
    }
    let mut identity = Stored::<Identity>::load(from, records::IDENTITY)?;
    if matches!(identity.phase, Phase::Joining(_) | Phase::Settling)
        || Records::load(from)?.condensed.is_merging()
    {
        return Err(Error::Bootstrapping);
    }
    let to = create()?;
    for space in Space::ALL {
        let mut cursor = Some(Vec::new());
        while let Some(start) = cursor {
            let rows;
            (rows, cursor) = from.page(space, &start, &keys::prefix_end(&[]), PAGE_BYTES)?;
            let mut batch = Batch::default();
            rows.into_iter().for_each(|(key, value)| batch.put(space, &key, &value));
            records::set_format(&mut batch, records::UNFINISHED);
            to.write(&batch, false)?;
        }
    }
    let mut batch = Batch::default();
    adjust(identity.edit());
    identity.save(&mut batch, records::IDENTITY);
    records::set_format(&mut batch, STORE_FORMAT);
    to.write(&batch, true).map(|()| to)
}
