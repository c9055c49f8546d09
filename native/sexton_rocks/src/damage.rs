//! Looks a directory over without changing it, so that a damaged one stays as it was found.

use crate::directory::{self, LOG};
use crate::{Tuning, fault, journal, manifest, raw};
use rocksdb::{DB, WriteBatch};
use sexton_core::{Error, Result};
use std::path::Path;

/// Opens it for reading, with all the families that it has.
pub fn inspect(dir: &Path, tuning: Tuning) -> Result<(DB, Vec<String>)> {
    journal::read(dir)?.map(|recorded| recorded.manifest).unwrap_or_default().check(dir)?;
    let options = tuning.database();
    let families =
        DB::list_cf(&options, dir).map_err(|error| match (fault(error), manifest::current(dir)) {
            (Error::Corrupt(text), Ok((_, path))) => Error::Corrupt(format!("{}: {text}", path.display())),
            (other, _) => other,
        })?;
    let descriptors = tuning.families(families.iter().cloned());
    let db = DB::open_cf_descriptors_read_only(&options, dir, descriptors, false);
    let db = db.map_err(|error| match fault(error) {
        Error::Corrupt(text) if text.contains("WAL") => lost_writes(dir),
        Error::Corrupt(text) if !text.contains(".sst") => {
            find_damaged_table(dir, tuning, &families).unwrap_or(Error::Corrupt(text))
        }
        other => other,
    })?;
    // Only a store that has nothing in its log can do without a journal.
    if !journal::is_in(dir) && families.iter().any(|name| has_logged_rows(&db, name)) {
        return Err(Error::Corrupt(format!("{} is missing", dir.join(journal::FILE).display())));
    }
    unapplied(&db).map(|_| (db, families))
}

/// The journal's batches that the log lacks.
pub fn unapplied(db: &DB) -> Result<Vec<WriteBatch>> {
    let Some(recorded) = journal::read(db.path())? else { return Ok(Vec::new()) };
    recorded.after(db.latest_sequence_number()).ok_or_else(|| lost_writes(db.path()))
}

fn has_logged_rows(db: &DB, family: &str) -> bool {
    let count = |family| db.property_int_value_cf(family, "rocksdb.num-entries-active-mem-table").ok()?;
    db.cf_handle(family).and_then(count) != Some(0)
}

/// RocksDB does not say which log it stopped at, so all are named.
fn lost_writes(dir: &Path) -> Error {
    let mut logs = directory::names(dir).unwrap_or_default();
    logs.retain(|name| directory::is_numbered(name, &[LOG]));
    logs.sort();
    let found =
        if logs.is_empty() { String::new() } else { format!("{} is damaged, or ", logs.join(" or ")) };
    Error::Corrupt(format!("synced writes are lost: in {}, {found}a .log file is missing", dir.display()))
}

/// For some damage to a table's properties, RocksDB blames the manifest.
fn find_damaged_table(dir: &Path, tuning: Tuning, families: &[String]) -> Option<Error> {
    let mut lenient = tuning.database();
    lenient.set_paranoid_checks(false);
    let db =
        DB::open_cf_descriptors_read_only(&lenient, dir, tuning.families(families.iter().cloned()), false);
    raw::verify_tables(&db.ok()?).err().map(Error::Corrupt)
}
