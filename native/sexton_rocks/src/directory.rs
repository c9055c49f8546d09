//! Telling a Sexton directory from any other, before RocksDB is let near it.

use crate::{Rocks, Tuning, fault};
use sexton_core::{Error, Result};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

/// An empty file that marks the directory as ours.
const MARKER: &str = "SEXTON";
/// Marks a Bondy projection instead, which no call for databases will then touch.
const PROJECTION_MARKER: &str = "SEXTON_PROJECTION";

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
    fs::create_dir_all(dir).map_err(io(dir))?;
    let names: Vec<_> = fs::read_dir(dir).map_err(io(dir))?.flatten().map(|entry| entry.path()).collect();
    let is_rocks_file = |path: &PathBuf| {
        let numbered =
            path.file_stem().and_then(|stem| stem.to_str()).is_some_and(|stem| stem.parse::<u64>().is_ok());
        numbered && path.extension().is_some_and(|extension| extension == "sst" || extension == "log")
    };
    let (has_data, has_current) = (names.iter().any(is_rocks_file), dir.join("CURRENT").exists());
    if !dir.join(marker).exists() {
        if has_data || has_current {
            return Err(Error::NotADatabase);
        }
        File::create(dir.join(marker)).map_err(io(dir))?;
    } else if has_data && !has_current {
        // RocksDB would start afresh, and delete the files that it no longer knows.
        return Err(Error::Corrupt(format!("{} is missing", dir.join("CURRENT").display())));
    }
    dir.canonicalize().map_err(io(dir))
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
    _ = fs::remove_file(dir.join(crate::journal::FILE));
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
