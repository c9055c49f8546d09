//! Checks the shape of the arguments. A cause says where the fault is, and never quotes a key or a value.

use super::atoms;
use super::given::{Given, Id};
use rustler::{Atom, Binary, MapIterator, Term};
use sexton_core::quorum::{Cluster, Member, Rank, Recovery, Vector};

pub type Parsed<T> = Result<T, String>;

pub enum Step<'a> {
    Reclaim(Vec<Given<'a>>),
    Recover(Recovery<Given<'a>>),
}

const COUNT: &str = "an integer from 0 to 2^64 - 1";
const VECTOR: &str = "a map from ids to integers from 0 to 2^64 - 1";

pub fn cluster(term: Term) -> Parsed<Cluster<Given>> {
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
    let members = replicas
        .into_iter()
        .map(|(id, replica)| member(Id(id), replica).map_err(|cause| format!("replica {id:?}: {cause}")));
    Ok(Cluster { r, pins, budget, members: members.collect::<Parsed<_>>()? })
}

pub fn step(term: Term) -> Parsed<Step> {
    if term.map_get(atoms::reclaimed()).is_ok() {
        return versions(term, atoms::reclaimed()).map(Step::Reclaim);
    }
    let member =
        term.map_get(atoms::replica()).map_err(|_| "the plan must come from plan/1 or recovery/2")?;
    Ok(Step::Recover(Recovery {
        member: Id(member),
        send: versions(term, atoms::send())?,
        push: versions(term, atoms::push())?,
        vector: field(term, atoms::vv(), VECTOR, vector)?,
    }))
}

fn member<'a>(id: Id<'a>, term: Term<'a>) -> Parsed<Member<Given<'a>>> {
    Ok(Member {
        id,
        up: field(term, atoms::up(), "a boolean", |up| up.decode().ok())?,
        vector: field(term, atoms::vv(), VECTOR, vector)?,
        versions: versions(term, atoms::versions())?,
    })
}

fn versions(map: Term, name: Atom) -> Parsed<Vec<Given>> {
    let mut origins = Vec::new();
    list(map, name, |term| version(term, &mut origins))
}

#[inline]
fn version<'a>(term: Term<'a>, origins: &mut Vec<Term<'a>>) -> Parsed<Given<'a>> {
    let key = field(term, atoms::key(), "a binary", bytes)?;
    let value_bytes = field(term, atoms::value(), "a binary or deleted", |value| {
        if atoms::deleted() == value { Some(0) } else { bytes(value).map(<[u8]>::len) }
    })?;
    let origin = field(term, atoms::origin(), "an id", |origin| Some(Id(origin)))?;
    let seq = field(term, atoms::seq(), COUNT, |seq| seq.decode().ok())?;
    let sum = field(term, atoms::vv(), VECTOR, |vv| sum(vv, origins))?;
    Ok(Given { term, key, value_bytes, rank: Rank { sum, origin, seq } })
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
    // Taking the length first refuses an improper list, at which the iterator would panic.
    let (length, terms) =
        field(map, name, "a list", |list| list.list_length().ok().zip(list.into_list_iterator().ok()))?;
    let mut items = Vec::with_capacity(length);
    for term in terms {
        items.push(read(term).map_err(|cause| format!("item {} of {name:?}: {cause}", items.len() + 1))?);
    }
    Ok(items)
}
