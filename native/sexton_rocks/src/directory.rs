//! Telling a Sexton directory from any other, before RocksDB is let near it.

use crate::{Rocks, Tuning, fault, journal, manifest};
use sexton_core::{Error, Result};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

/// An empty file that marks the directory as ours.
const MARKER: &str = "SEXTON";
/// Marks a Bondy projection instead, which no call for databases will then touch.
const PROJECTION_MARKER: &str = "SEXTON_PROJECTION";

/// What stands before and after the number in the names of one kind of RocksDB's files.
type Numbered = (&'static str, &'static str);
pub const LOG: Numbered = ("", ".log");
pub const TABLE: Numbered = ("", ".sst");
pub const MANIFEST: Numbered = ("MANIFEST-", "");

pub fn io(dir: &Path) -> impl Fn(std::io::Error) -> Error {
    move |cause| Error::Storage(format!("{}: {cause}", dir.display()))
}

/// RocksDB's lock compares path strings, so every path is made canonical.
pub fn existing(dir: &Path) -> Result<PathBuf> {
    if !dir.join(MARKER).exists() {
        return Err(Error::NotADatabase);
    }
    dir.canonicalize().map_err(io(dir))
}

/// Every opening, read-only ones too, holds a shared lock on the marker until the file is dropped.
pub fn claim(dir: &Path, lock: fn(&File) -> std::result::Result<(), TryLockError>) -> Result<File> {
    let marker = File::open(dir.join(MARKER)).map_err(io(dir))?;
    match lock(&marker) {
        Ok(()) => Ok(marker),
        Err(TryLockError::WouldBlock) => Err(Error::DirInUse),
        Err(TryLockError::Error(cause)) => Err(io(dir)(cause)),
    }
}

/// RocksDB takes its own lock too late to cover the search for damage.
pub fn claim_for_writing(dir: &Path) -> Result<File> {
    let directory = File::open(dir).map_err(io(dir))?;
    match directory.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Error::DirInUse),
        // Some file systems cannot lock a directory.
        _ => Ok(directory),
    }
}

pub fn prepare(dir: &Path) -> Result<PathBuf> {
    prepare_as(dir, MARKER)
}

/// Starting empty among another engine's files would pass for the loss of every cell.
pub fn prepare_projection(dir: &Path) -> Result<PathBuf> {
    let mut names = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
    if !dir.join(PROJECTION_MARKER).exists() && names.any(|name| name != "lost+found") {
        return Err(Error::NotADatabase);
    }
    prepare_as(dir, PROJECTION_MARKER)
}

fn prepare_as(dir: &Path, marker: &str) -> Result<PathBuf> {
    let absent = dir.ancestors().take_while(|path| !path.exists()).count();
    fs::create_dir_all(dir).map_err(io(dir))?;
    let dir = dir.canonicalize().map_err(io(dir))?;
    // A power cut could otherwise take the new directory, with all that was synced in it.
    dir.ancestors().skip(1).take(absent).try_for_each(sync)?;
    if !dir.join(marker).exists() {
        let lost_its_marker = !dir.join(PROJECTION_MARKER).exists() && journal::is_in(&dir);
        if !is_new(&dir) && !lost_its_marker {
            return Err(Error::NotADatabase);
        }
        File::create(dir.join(marker)).map_err(io(&dir))?;
        sync(&dir)?;
    }
    Ok(dir)
}

/// Whether RocksDB has stored nothing here. Without `CURRENT` it would think so, and delete the rest.
pub fn is_new(dir: &Path) -> bool {
    let is_stored = |name: &String| name == manifest::POINTER || is_numbered(name, &[LOG, TABLE]);
    names(dir).is_ok_and(|names| !names.iter().any(is_stored))
}

pub fn names(dir: &Path) -> Result<Vec<String>> {
    let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    fs::read_dir(dir).and_then(|entries| entries.map(|entry| entry.map(name)).collect()).map_err(io(dir))
}

pub fn number(name: &str, (prefix, suffix): Numbered) -> Option<u64> {
    name.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()
}

pub fn is_numbered(name: &str, kinds: &[Numbered]) -> bool {
    kinds.iter().any(|&kind| number(name, kind).is_some())
}

/// A crash can leave a draft of `CURRENT` beside a dead manifest of the same number. RocksDB would remove
/// only one of the two, and a purge waits for the manifest to go. Drafts of options it never removes.
pub fn remove_drafts(dir: &Path) -> Result<()> {
    let mut drafts = names(dir)?.into_iter().filter(|name| name.ends_with(".dbtmp"));
    drafts.try_for_each(|name| fs::remove_file(dir.join(name))).map_err(io(dir))
}

pub fn sync(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(io(dir))
}

/// Opens a directory that is to receive a copy.
pub fn create(dir: &Path, tuning: Tuning) -> Result<Rocks> {
    if fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::DirNotEmpty);
    }
    Rocks::open(dir, tuning)
}

/// Removes the database's files, and the directory if nothing else is in it.
pub fn destroy(dir: &Path) -> Result<()> {
    let dir = existing(dir)?;
    let _alone = claim(&dir, File::try_lock)?;
    rocksdb::DB::destroy(&rocksdb::Options::default(), &dir).map_err(fault)?;
    _ = fs::remove_file(dir.join(journal::FILE));
    fs::remove_file(dir.join(MARKER)).map_err(io(&dir))?;
    fs::remove_dir(&dir).or_else(|cause| match cause.kind() {
        std::io::ErrorKind::DirectoryNotEmpty | std::io::ErrorKind::ResourceBusy => Ok(()),
        _ => Err(io(&dir)(cause)),
    })
}

pub fn bytes(dir: &Path) -> u64 {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.metadata().ok())
        .filter(|file| file.is_file())
        .map(|file| file.len())
        .sum()
}
