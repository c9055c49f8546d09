//! RocksDB takes a manifest that has lost its end for one whose last write was torn, and goes back in
//! time without a word. A witness, kept in the journal, tells the two apart.

use crate::directory::{self, MANIFEST, io};
use sexton_core::{Error, Result};
use std::fs::{self, File};
use std::io::{ErrorKind::NotFound, Read};
use std::path::{Path, PathBuf};

/// The file that names the manifest in use.
pub const POINTER: &str = "CURRENT";

/// The synced start of a manifest.
#[derive(Debug, Clone, Copy, Default)]
pub struct Witness {
    number: u64,
    length: u64,
    checksum: u32,
}

fn unreadable(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |cause| match cause.kind() {
        NotFound => Error::Corrupt(format!("{} is missing", path.display())),
        _ => io(path)(cause),
    }
}

/// The number and the path of the manifest in use.
pub fn current(dir: &Path) -> Result<(u64, PathBuf)> {
    let pointer = dir.join(POINTER);
    let text = String::from_utf8(fs::read(&pointer).map_err(unreadable(&pointer))?).unwrap_or_default();
    let named = text.strip_suffix('\n').and_then(|name| Some((directory::number(name, MANIFEST)?, name)));
    let (number, name) =
        named.ok_or_else(|| Error::Corrupt(format!("{} names no manifest", pointer.display())))?;
    match dir.join(name).try_exists().map_err(io(dir))? {
        true => Ok((number, dir.join(name))),
        false => Err(Error::Corrupt(format!("{} names {name}, which is missing", pointer.display()))),
    }
}

/// After a crash RocksDB may have lost track of one.
pub fn remove_replaced(dir: &Path) -> Result<()> {
    let (current, _) = current(dir)?;
    directory::sync(dir)?;
    for name in directory::names(dir)? {
        if directory::number(&name, MANIFEST).is_some_and(|number| number < current) {
            // RocksDB may be removing it too.
            _ = fs::remove_file(dir.join(name));
        }
    }
    Ok(())
}

impl Witness {
    pub const BYTES: usize = 20;

    /// A witness to the manifest as it is now, unless this is one.
    pub fn renewed(self, dir: &Path) -> Result<Option<Self>> {
        let (number, path) = current(dir)?;
        let read = || {
            let (mut file, mut bytes) = (File::open(&path)?, Vec::new());
            if (number, file.metadata()?.len()) == (self.number, self.length) {
                return Ok(None);
            }
            file.read_to_end(&mut bytes)?;
            file.sync_data()?;
            Ok(Some(Self { number, length: bytes.len() as u64, checksum: crc32fast::hash(&bytes) }))
        };
        read().map_err(io(&path))
    }

    /// It says nothing of a later manifest.
    pub fn check(self, dir: &Path) -> Result<()> {
        let (number, path) = current(dir)?;
        let bytes = fs::read(&path).map_err(unreadable(&path))?;
        let complaint = match bytes.get(..self.length as usize).map(crc32fast::hash) {
            _ if number != self.number => return Ok(()),
            Some(checksum) if checksum == self.checksum => return Ok(()),
            Some(_) => "fails its checksum",
            None => "is cut short",
        };
        Err(Error::Corrupt(format!("{} {complaint}", path.display())))
    }

    pub fn encode(self) -> Vec<u8> {
        [&self.number.to_le_bytes()[..], &self.length.to_le_bytes(), &self.checksum.to_le_bytes()].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (number, rest) = bytes.split_first_chunk()?;
        let (length, checksum) = rest.split_first_chunk()?;
        Some(Self {
            number: u64::from_le_bytes(*number),
            length: u64::from_le_bytes(*length),
            checksum: u32::from_le_bytes(checksum.try_into().ok()?),
        })
    }
}
