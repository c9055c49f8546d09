//! The one encoding of rows, records and frames: postcard.

use crate::{Error, Result};
use serde::{Deserialize, Serialize};

pub fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    let size = postcard::experimental::serialized_size(value).expect("our types serialize");
    let mut bytes = Vec::with_capacity(size);
    append(&mut bytes, value);
    bytes
}

pub fn append<T: Serialize>(bytes: &mut Vec<u8>, value: &T) {
    postcard::to_io(value, bytes).expect("our types serialize");
}

pub fn decode<'a, T: Deserialize<'a>>(what: &str, bytes: &'a [u8]) -> Result<T> {
    take(what, bytes).map(|(value, _)| value)
}

/// Decodes one value and returns the bytes after it.
pub fn take<'a, T: Deserialize<'a>>(what: &str, bytes: &'a [u8]) -> Result<(T, &'a [u8])> {
    postcard::take_from_bytes(bytes).map_err(|cause| Error::Corrupt(format!("{what}: {cause}")))
}

/// Decodes values that follow one another.
pub fn each<'a, T: Deserialize<'a>>(
    what: &'static str,
    mut bytes: &'a [u8],
) -> impl Iterator<Item = Result<T>> {
    std::iter::from_fn(move || {
        let taken = (!bytes.is_empty()).then(|| take(what, bytes))?;
        bytes = taken.as_ref().map_or(&[], |(_, rest)| rest);
        Some(taken.map(|(item, _)| item))
    })
}
