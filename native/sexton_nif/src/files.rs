//! Whole directories: backup, restore and destroy.

use crate::database::{Database, close_orphans};
use crate::errors;
use rustler::{Binary, Env, Term};
use sexton_core::copy;
use sexton_rocks::{Rocks, Tuning};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const COPYING: Tuning = Tuning { memory: 48 << 20, compression: true };

pub fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

#[rustler::nif(schedule = "DirtyIo")]
fn backup<'a>(env: Env<'a>, db: &Database, dir: Binary) -> Term<'a> {
    let tuning = Tuning { compression: db.tuning.compression, ..COPYING };
    let copied = db.reader.with_storage(|storage| {
        copy::backup(&*storage.snapshot(), || sexton_rocks::create(&path(&dir), tuning))
    });
    errors::done(env, copied.map(drop))
}

#[rustler::nif(schedule = "DirtyIo")]
fn restore<'a>(env: Env<'a>, backup: Binary, dir: Binary) -> Term<'a> {
    let source = Rocks::open_read_only(&path(&backup), COPYING);
    errors::done(
        env,
        source
            .and_then(|source| copy::restore(&source, || sexton_rocks::create(&path(&dir), COPYING)))
            .map(drop),
    )
}

#[rustler::nif(schedule = "DirtyIo")]
fn destroy<'a>(env: Env<'a>, dir: Binary) -> Term<'a> {
    close_orphans(env);
    errors::done(env, sexton_rocks::destroy(&path(&dir)))
}
