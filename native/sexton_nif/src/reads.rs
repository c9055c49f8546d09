//! The calls that bypass the applier.

use crate::database::Database;
use crate::errors::{self, Stop};
use crate::listing::Listing;
use crate::terms::{self, Table, binary};
use crate::{atoms, clock};
use rustler::{Atom, Binary, Encoder, Env, NifResult, Term};
use sexton_core::crdt::Value;
use sexton_core::hlc::Hlc;
use sexton_core::{Error, Page, State, Stretch};

/// A page ends at this size, so that a fold's memory is bounded whatever the values.
const PAGE_BYTES: usize = 1 << 20;

fn found<'a>(env: Env<'a>, cell: Option<(Value, Hlc)>) -> sexton_core::Result<Term<'a>> {
    Ok(match cell {
        Some((value, hlc)) => (atoms::ok(), (terms::value(env, &value)?, hlc)).encode(env),
        None => env.error_tuple(atoms::not_found()),
    })
}

/// Whether the table's own `r` or `w` involves other members.
#[rustler::nif]
fn needs_quorum(db: &Database, table: Table, which: Atom) -> bool {
    db.reader.needs_quorum(table.0, if atoms::r() == which { |table| table.r } else { |table| table.w })
}

/// Answers from the row cache, or says `miss`, or `quorum` if the table's own `r` is above one.
#[rustler::nif]
fn read_cached<'a>(
    env: Env<'a>,
    db: &Database,
    table: Table,
    realm: Binary,
    key: Binary,
) -> NifResult<Term<'a>> {
    let read = || {
        let light = |cell: Option<(Value, Hlc)>| {
            cell.as_ref().is_none_or(|(value, _)| terms::is_light(value)).then(|| found(env, cell))
        };
        let cell = terms::cell(realm, key)?;
        if db.reader.needs_quorum(table.0, |table| table.r) {
            return Ok(atoms::quorum().encode(env));
        }
        let hit = db.reader.read_cached(table.0, &cell, &clock::wall_millis, light)?;
        Ok(hit.flatten().transpose()?.unwrap_or_else(|| atoms::miss().encode(env)))
    };
    errors::finish(env, read())
}

#[rustler::nif(schedule = "DirtyIo")]
fn read<'a>(env: Env<'a>, db: &Database, table: Table, realm: Binary, key: Binary) -> NifResult<Term<'a>> {
    let read = || {
        Ok(db
            .reader
            .read(table.0, &terms::cell(realm, key)?, &clock::wall_millis, |cell| found(env, cell))??)
    };
    errors::finish(env, read())
}

/// Returns `{ok, Rows, Next | undefined}`. Within a realm the bounds and the rows' keys are plain keys;
/// with an atom for the realm they are folded, and cover every realm.
#[rustler::nif(schedule = "DirtyIo")]
fn page<'a>(
    env: Env<'a>,
    db: &Database,
    table: Table,
    realm: Term,
    low: Binary,
    high: Term,
    cells: usize,
) -> NifResult<Term<'a>> {
    let page = || -> Result<Term<'a>, Stop> {
        let skipped = realm.decode().map_or(0, |realm: Binary| realm.len() + 1);
        let Stretch { table, from, to, cells } = terms::stretch(table, realm, low, high, cells)?;
        let page = Page { table, from: &from, to: to.as_deref(), cells, bytes: PAGE_BYTES };
        let mut rows = Listing::new(env);
        let next = db
            .reader
            .page(&page, &clock::wall_millis, |row| rows.push(&row.cell[skipped..], &row.value, row.hlc))?;
        Ok((atoms::ok(), rows.finish(), terms::Maybe(next.map(|next| binary(env, &next[skipped..]))))
            .encode(env))
    };
    errors::finish(env, page())
}

/// `{ok, Hlc}`, or `miss` if the applier must first store a later clock.
#[rustler::nif]
fn tick<'a>(env: Env<'a>, db: &Database) -> Term<'a> {
    db.reader
        .tick(clock::wall_millis())
        .map_or_else(|| atoms::miss().encode(env), |hlc| (atoms::ok(), hlc).encode(env))
}

fn if_open<'a, T: Encoder>(
    env: Env<'a>,
    db: &Database,
    look: impl FnOnce() -> sexton_core::Result<T>,
) -> Term<'a> {
    let result = if db.reader.state() == State::Closed { Err(Error::Closed) } else { look() };
    result.map_err(|error| errors::reason(env, &error)).encode(env)
}

#[rustler::nif]
fn table<'a>(env: Env<'a>, db: &Database, name: &str) -> Term<'a> {
    if_open(env, db, || match db.reader.table(name) {
        Some(id) => Ok(Table(id)),
        // The snapshot may bring it.
        None => db.reader.state().serving().and(Err(Error::NoSuchTable)),
    })
}

#[rustler::nif(schedule = "DirtyCpu")]
fn tables<'a>(env: Env<'a>, db: &Database) -> Term<'a> {
    if_open(env, db, || Ok(db.reader.tables().into_keys().collect::<Vec<_>>()))
}

#[rustler::nif(schedule = "DirtyIo")]
fn disk_bytes(db: &Database) -> u64 {
    db.reader.with_storage(|storage| Ok(storage.disk_bytes())).unwrap_or(0)
}
