//! Checks the shape of the arguments. A cause says where the fault is, and never quotes a key or a value.

use super::given::{Given, Id};
use crate::atoms;
use rustler::{Atom, Binary, MapIterator, Term};
use sexton_core::quorum::{Cluster, LONGEST_GAP, Member, Recovery, Vector};

pub type Parsed<T> = Result<T, String>;

/// The versions that were read from one argument. Copies of a version mostly share an entry.
pub type Pool<'a> = Vec<Given<'a>>;

pub enum Step<'p, 'a> {
    Reclaim(Vec<&'p Given<'a>>),
    Recover(Recovery<&'p Given<'a>>),
}

const COUNT: &str = "an integer from 0 to 2^64 - 1";
const VECTOR: &str = "a map from ids to integers from 0 to 2^64 - 1";

pub fn cluster<'p, 'a>(term: Term<'a>, pool: &'p mut Pool<'a>) -> Parsed<Cluster<&'p Given<'a>>> {
    let mut entries = MapIterator::new(term).ok_or("the cluster must be a map")?;
    // A misspelt `pins` would let pinned versions go.
    let known = [atoms::r(), atoms::pins(), atoms::budget(), atoms::replicas()];
    if let Some((unknown, _)) = entries.find(|(name, _)| known.iter().all(|known| known != name)) {
        return Err(format!("the cluster has an unknown key, {unknown:?}"));
    }
    let r = field(term, atoms::r(), "a positive integer", |r| r.decode().ok().filter(|&r| r > 0))?;
    let pins = match term.map_get(atoms::pins()) {
        Ok(_) => {
            list(term, atoms::pins(), |pin| vector(pin).ok_or_else(|| format!("a pin must be {VECTOR}")))?
        }
        Err(_) => Vec::new(),
    };
    let budget = match term.map_get(atoms::budget()) {
        Ok(budget) if atoms::infinity() != budget => {
            Some(budget.decode().map_err(|_| format!("budget must be infinity or {COUNT}"))?)
        }
        _ => None,
    };
    let mut replicas = Vec::from_iter(field(term, atoms::replicas(), "a map", MapIterator::new)?);
    replicas.sort_by_key(|&(id, _)| Id(id));
    // Room that is never used costs nothing, whereas a pool that grows is copied and faults its pages in.
    let length = |replica: Term| replica.map_get(atoms::versions()).and_then(Term::list_length).unwrap_or(0);
    _ = pool.try_reserve(replicas.iter().map(|&(_, replica)| length(replica)).sum());
    let mut read = Vec::new();
    for (id, replica) in replicas {
        read.push(member(Id(id), replica, pool).map_err(|cause| format!("replica {id:?}: {cause}"))?);
    }
    let members = read.into_iter().map(|(member, places)| Member { versions: at(places, pool), ..member });
    Ok(Cluster { r, pins, budget, members: members.collect() })
}

pub fn step<'p, 'a>(term: Term<'a>, pool: &'p mut Pool<'a>) -> Parsed<Step<'p, 'a>> {
    if term.map_get(atoms::reclaimed()).is_ok() {
        return Ok(Step::Reclaim(at(versions(term, atoms::reclaimed(), pool)?, pool)));
    }
    let member =
        term.map_get(atoms::replica()).map_err(|_| "the plan must come from plan/1 or recovery/2")?;
    let (send, push) = (versions(term, atoms::send(), pool)?, versions(term, atoms::push(), pool)?);
    Ok(Step::Recover(Recovery {
        member: Id(member),
        send: at(send, pool),
        push: at(push, pool),
        vector: field(term, atoms::vv(), VECTOR, vector)?,
    }))
}

/// The member without its versions, and their places in the pool.
fn member<'p, 'a>(
    id: Id<'a>,
    term: Term<'a>,
    pool: &mut Pool<'a>,
) -> Parsed<(Member<&'p Given<'a>>, Vec<usize>)> {
    let up = field(term, atoms::up(), "a boolean", |up| up.decode().ok())?;
    let vector = field(term, atoms::vv(), VECTOR, vector)?;
    Ok((Member { id, up, vector, versions: Vec::new() }, versions(term, atoms::versions(), pool)?))
}

fn at<'p, 'a>(places: Vec<usize>, pool: &'p [Given<'a>]) -> Vec<&'p Given<'a>> {
    places.into_iter().map(|place| &pool[place]).collect()
}

/// Replicas tend to list versions in one order, and comparing a term is cheaper than reading it again.
fn versions<'a>(map: Term<'a>, name: Atom, pool: &mut Pool<'a>) -> Parsed<Vec<usize>> {
    let (known, mut next, mut origins) = (pool.len(), 0, Vec::new());
    list(map, name, |term| {
        if next < known && pool[next].term == term {
            next += 1;
            return Ok(next - 1);
        }
        let read = version(term, &mut origins)?;
        let mut ahead = pool[next..known].iter().take(LONGEST_GAP);
        next +=
            ahead.position(|given| (given.sum, given.key) == (read.sum, read.key)).map_or(0, |gap| gap + 1);
        pool.push(read);
        Ok(pool.len() - 1)
    })
}

#[inline]
fn version<'a>(term: Term<'a>, origins: &mut Vec<Term<'a>>) -> Parsed<Given<'a>> {
    let key = field(term, atoms::key(), "a binary", bytes)?;
    let value_bytes = field(term, atoms::value(), "a binary or deleted", |value| {
        if atoms::deleted() == value { Some(0) } else { bytes(value).map(<[u8]>::len) }
    })?;
    field(term, atoms::origin(), "an id", |_| Some(()))?;
    field(term, atoms::seq(), COUNT, |seq| seq.decode::<u64>().ok())?;
    let sum = field(term, atoms::vv(), VECTOR, |vv| sum(vv, origins))?;
    Ok(Given { term, key, value_bytes, sum })
}

/// Most vectors have the `origins` of the one before, and looking those up is quicker than iterating.
fn sum<'a>(vector: Term<'a>, origins: &mut Vec<Term<'a>>) -> Option<u128> {
    let add = |origins: &[Term]| {
        let count = |origin| vector.map_get(origin).ok()?.decode::<u64>().ok();
        origins.iter().try_fold(0, |sum, &origin| Some(sum + u128::from(count(origin)?)))
    };
    if vector.map_size().ok()? == origins.len()
        && let Some(sum) = add(origins)
    {
        return Some(sum);
    }
    origins.clear();
    origins.extend(MapIterator::new(vector)?.map(|(origin, _)| origin));
    add(origins)
}

fn bytes<'a>(term: Term<'a>) -> Option<&'a [u8]> {
    Binary::from_term(term).ok().map(|binary| binary.as_slice())
}

fn vector(term: Term) -> Option<Vector<Id>> {
    MapIterator::new(term)?.map(|(origin, count)| Some((Id(origin), count.decode().ok()?))).collect()
}

#[inline]
fn field<'a, T>(
    map: Term<'a>,
    name: Atom,
    shape: &str,
    read: impl FnOnce(Term<'a>) -> Option<T>,
) -> Parsed<T> {
    map.map_get(name).ok().and_then(read).ok_or_else(|| fault(map, name, shape))
}

#[cold]
fn fault(map: Term, name: Atom, shape: &str) -> String {
    match map.map_get(name) {
        Ok(_) => format!("{name:?} must be {shape}"),
        Err(_) if map.is_map() => format!("{name:?} is missing"),
        Err(_) => "it must be a map".into(),
    }
}

fn list<'a, T>(map: Term<'a>, name: Atom, mut read: impl FnMut(Term<'a>) -> Parsed<T>) -> Parsed<Vec<T>> {
    let (mut rest, mut items) = (field(map, name, "a list", Some)?, Vec::new());
    while let Ok((term, tail)) = rest.list_get_cell() {
        items.push(read(term).map_err(|cause| format!("item {} of {name:?}: {cause}", items.len() + 1))?);
        rest = tail;
    }
    if rest.is_empty_list() { Ok(items) } else { Err(fault(map, name, "a list")) }
}
