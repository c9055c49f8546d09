//! Bondy's stability point, on its own terms.

use super::atoms::no_frontier;
use crate::atoms;
use crate::errors::{self, Stop};
use rustler::{Binary, Encoder, Env, MapIterator, NifResult, Term};
use sexton_core::bondy::{Event, Point, Witnesses};
use sexton_core::hlc::Hlc;

/// What one frontier, entry or event costs, as bytes hashed.
const ITEM: usize = 256;
/// About a thousand of them, which take a tenth of a millisecond.
const LIGHT: usize = 256 << 10;

fn each<'a>(mut list: Term<'a>, mut visit: impl FnMut(Term<'a>) -> Result<(), Stop>) -> Result<(), Stop> {
    while !list.is_empty_list() {
        let (head, tail) = list.list_get_cell()?;
        visit(head)?;
        list = tail;
    }
    Ok(())
}

fn point<'a>(
    env: Env<'a>,
    members: Term,
    log: Term,
    banned: Term,
    now: Hlc,
    mut allowance: usize,
) -> Result<Term<'a>, Stop> {
    let mut spend =
        |bytes: usize| allowance.checked_sub(bytes + ITEM).map(|left| allowance = left).ok_or(Stop::Heavy);
    let (mut frontiers, mut events, mut retired) = (Vec::new(), Vec::new(), Vec::new());
    each(members, |member| {
        spend(0)?;
        let entries = MapIterator::new(member).ok_or(Stop::Malformed)?.map(|(origin, seq)| {
            let origin = Binary::from_term(origin)?.as_slice();
            spend(origin.len())?;
            Ok((origin, seq.decode()?))
        });
        frontiers.push(entries.collect::<Result<_, Stop>>()?);
        Ok(())
    })?;
    each(log, |event| {
        let (hlc, origin, seq): (Hlc, Binary, u64) = event.decode()?;
        events.push(Event { hlc, origin: origin.as_slice(), seq });
        spend(origin.len())
    })?;
    each(banned, |origin| {
        let origin = Binary::from_term(origin)?.as_slice();
        retired.push(origin);
        spend(origin.len())
    })?;
    Ok(match Witnesses::new(&frontiers, &retired).point(&events) {
        Point::Idle => env.error_tuple(atoms::idle()),
        Point::NoFrontier => env.error_tuple(no_frontier()),
        Point::Below(hlc) => (atoms::ok(), hlc).encode(env),
        Point::Everything => (atoms::ok(), now).encode(env),
    })
}

/// Says `heavy` if the input is too much for a normal scheduler.
#[rustler::nif]
fn bondy_stability<'a>(
    env: Env<'a>,
    frontiers: Term,
    events: Term,
    retired: Term,
    now: Hlc,
) -> NifResult<Term<'a>> {
    errors::finish(env, point(env, frontiers, events, retired, now, LIGHT))
}

#[rustler::nif(schedule = "DirtyCpu")]
fn bondy_stability_heavy<'a>(
    env: Env<'a>,
    frontiers: Term,
    events: Term,
    retired: Term,
    now: Hlc,
) -> NifResult<Term<'a>> {
    errors::finish(env, point(env, frontiers, events, retired, now, usize::MAX))
}
