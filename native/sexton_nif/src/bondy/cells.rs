//! A projection's reads, writes and sweep, as terms.

use super::atoms as names;
use super::handle::Handle;
use crate::terms::binary;
use crate::{atoms, errors};
use rustler::types::tuple::get_tuple;
use rustler::{Atom, Binary, Encoder, Env, NewBinary, NifResult, Term};
use sexton_core::bondy::{Cell, Emptied, Scope, Stored, Sweep};
use sexton_core::hlc::Hlc;

const BADARG: rustler::Error = rustler::Error::BadArg;

type Pair<'a> = (Binary<'a>, Binary<'a>);

fn cell<'a>((bucket, key): Pair<'a>) -> Cell<'a> {
    Cell { bucket: bucket.as_slice(), key: key.as_slice() }
}

fn cursor(term: Term<'_>) -> NifResult<Option<Cell<'_>>> {
    if atoms::undefined() == term { Ok(None) } else { term.decode().map(cell).map(Some) }
}

/// As Bondy gives it, but with an index's name as a binary.
fn scope<'a>(term: Term<'a>) -> NifResult<Scope<'a>> {
    if names::all_primary() == term {
        return Ok(Scope::AllPrimary);
    }
    let bytes = |term: Term<'a>| Binary::from_term(term).map(|binary| binary.as_slice());
    Ok(match get_tuple(term)?[..] {
        [tag, bucket] if names::bucket() == tag => Scope::Bucket(bytes(bucket)?),
        [tag, entity] if names::entity() == tag => Scope::Entity(bytes(entity)?),
        [tag, name] if names::suffix() == tag => Scope::Index { name: bytes(name)?, entity: None },
        [tag, entity, name] if names::entity() == tag => {
            Scope::Index { name: bytes(name)?, entity: Some(bytes(entity)?) }
        }
        _ => return Err(BADARG),
    })
}

fn frame<'a>(env: Env<'a>, Stored([start, end]): Stored) -> Term<'a> {
    let mut frame = NewBinary::new(env, start.len() + end.len());
    frame[..start.len()].copy_from_slice(start);
    frame[start.len()..].copy_from_slice(end);
    frame.into()
}

fn found<'a>(env: Env<'a>, stored: Option<Stored>) -> Term<'a> {
    stored.map_or_else(
        || atoms::not_found().encode(env),
        |stored| (atoms::ok(), frame(env, stored)).encode(env),
    )
}

fn or_error<'a>(env: Env<'a>, result: sexton_core::Result<impl Encoder>) -> Term<'a> {
    result.map_or_else(|error| errors::error(env, &error), |reply| reply.encode(env))
}

/// Answers from the row cache, or says `miss`.
#[rustler::nif]
fn projection_get_cached<'a>(
    env: Env<'a>,
    handle: &Handle,
    bucket: Term<'a>,
    key: Term<'a>,
) -> NifResult<Term<'a>> {
    let hit = handle.get_cached(cell((bucket.decode()?, key.decode()?)), |stored| found(env, stored));
    Ok(hit.map_or_else(|| atoms::miss().encode(env), |result| or_error(env, result)))
}

#[rustler::nif(schedule = "DirtyIo")]
fn projection_get<'a>(env: Env<'a>, handle: &Handle, bucket: Binary<'a>, key: Binary<'a>) -> Term<'a> {
    or_error(env, handle.get(cell((bucket, key)), |stored| found(env, stored)))
}

#[rustler::nif(schedule = "DirtyIo")]
fn projection_write<'a>(
    env: Env<'a>,
    handle: &Handle,
    puts: Vec<(Binary<'a>, Binary<'a>, Binary)>,
    deletes: Vec<Pair>,
) -> Term<'a> {
    let puts: Vec<_> =
        puts.into_iter().map(|(bucket, key, frame)| (cell((bucket, key)), frame.as_slice())).collect();
    errors::done(env, handle.write(&puts, &deletes.into_iter().map(cell).collect::<Vec<_>>()))
}

#[rustler::nif(schedule = "DirtyIo")]
fn projection_sync<'a>(env: Env<'a>, handle: &Handle) -> Term<'a> {
    errors::done(env, handle.sync())
}

#[rustler::nif(schedule = "DirtyIo")]
fn projection_range<'a>(
    env: Env<'a>,
    handle: &Handle,
    low: Pair,
    high: Term,
    limit: usize,
) -> NifResult<Term<'a>> {
    let high = if atoms::infinity() == high { None } else { Some(Binary::from_term(high)?.as_slice()) };
    let mut rows = Vec::new();
    let scan = handle.range(cell(low), high, limit, |key, stored| {
        rows.push((binary(env, key), frame(env, stored)).encode(env));
    });
    Ok(or_error(env, scan.map(|()| (atoms::ok(), rows))))
}

/// Makes `{Bucket, Key}` terms, with one binary for all the cells of a bucket.
fn pairs<'a>(env: Env<'a>) -> impl FnMut(Cell) -> Term<'a> {
    let mut shared = (Vec::new(), binary(env, &[]));
    move |cell| {
        if shared.0 != cell.bucket {
            shared = (cell.bucket.to_vec(), binary(env, cell.bucket));
        }
        (shared.1, binary(env, cell.key)).encode(env)
    }
}

#[rustler::nif(schedule = "DirtyIo")]
fn projection_cells<'a>(
    env: Env<'a>,
    handle: &Handle,
    within: Term,
    after: Term,
    limit: usize,
) -> NifResult<Term<'a>> {
    let (mut cells, mut pair) = (Vec::new(), pairs(env));
    let walk = handle.cells(&scope(within)?, cursor(after)?, limit, |cell| cells.push(pair(cell)));
    Ok(or_error(env, walk.map(|()| (atoms::ok(), cells))))
}

#[rustler::nif(schedule = "DirtyIo")]
fn projection_clear<'a>(env: Env<'a>, handle: &Handle, within: Term) -> NifResult<Term<'a>> {
    Ok(errors::done(env, handle.clear(&scope(within)?)))
}

/// `{ok, Scanned, Skipped, Discarded, done | {resume, Cursor}}`.
#[rustler::nif(schedule = "DirtyIo")]
fn projection_sweep<'a>(
    env: Env<'a>,
    handle: &Handle,
    within: Term,
    kind: Atom,
    stable: Hlc,
    after: Term,
    limit: usize,
) -> NifResult<Term<'a>> {
    let kinds = [
        (names::register(), Emptied::Register),
        (names::counter(), Emptied::Counter),
        (names::flag(), Emptied::Flag),
    ];
    let (_, emptied) = kinds.into_iter().find(|&(name, _)| name == kind).ok_or(BADARG)?;
    let swept = handle.sweep(&Sweep { scope: scope(within)?, emptied, stable, after: cursor(after)?, limit });
    let mut pair = pairs(env);
    let mut pair = |(bucket, key): &(Vec<u8>, Vec<u8>)| pair(Cell { bucket, key });
    let reply = swept.map(|swept| {
        let next =
            swept.resume.map_or(names::done().encode(env), |last| (names::resume(), pair(&last)).encode(env));
        (
            atoms::ok(),
            swept.scanned,
            swept.skipped,
            swept.discarded.iter().map(pair).collect::<Vec<_>>(),
            next,
        )
    });
    Ok(or_error(env, reply))
}
