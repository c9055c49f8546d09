//! The requests that the Erlang side makes of the applier, from their terms.

use crate::errors::Stop;
use crate::terms::{self, Table};
use crate::{atoms as a, packer};
use rustler::types::tuple::get_tuple;
use rustler::{Atom, Binary, NifResult, Term};
use sexton_core::event::BATCH_LIMIT;
use sexton_core::{
    Dot, Epoch, Error, KEY_LIMIT, Merge, Quorum, Range, Request, Settings, TableId, Versioning,
};

pub fn one_of<T: Copy>(term: Term, choices: &[(Atom, T)]) -> Result<T, Stop> {
    choices.iter().find(|(name, _)| *name == term).map(|&(_, choice)| choice).ok_or(Stop::Malformed)
}

/// `None` for `default`.
pub fn quorum(term: Term) -> Result<Option<Quorum>, Stop> {
    let named = [(a::default(), None), (a::quorum(), Some(Quorum::Majority)), (a::all(), Some(Quorum::All))];
    term.decode().map_or_else(|_| one_of(term, &named), |count| Ok(Some(Quorum::Count(count))))
}

/// A number, or an atom for none.
fn limit(term: Term) -> NifResult<Option<u64>> {
    if term.is_atom() { Ok(None) } else { term.decode().map(Some) }
}

/// A binary, or an atom for none. No key is near the limit, which keeps the copy short.
fn bytes(term: Term) -> Option<Vec<u8>> {
    term.decode::<Binary>().ok().map(|bytes| bytes[..bytes.len().min(4 * KEY_LIMIT)].to_vec())
}

fn table(term: Term) -> NifResult<TableId> {
    term.decode().map(|Table(id)| id)
}

/// `{Ttl | default, {R, W, Budget} | default}`.
fn settings(term: Term) -> Result<Settings, Stop> {
    let (ttl, versions): (Term, Term) = term.decode()?;
    let versioning = |(r, w, budget): (Term, Term, Term)| {
        let (r, w) = quorum(r)?.zip(quorum(w)?).ok_or(Stop::Malformed)?;
        Ok::<_, Stop>(Versioning { r, w, budget: limit(budget)? })
    };
    let ttl = (a::default() != ttl).then(|| limit(ttl)).transpose()?;
    Ok(Settings { ttl, versions: versions.decode().ok().map(versioning).transpose()? })
}

/// `{Table, Realm, Key}` or `{Table, Realm, Low, High}`.
fn range(term: Term) -> Result<Range, Stop> {
    let [id, realm, low, ref high @ ..] = get_tuple(term)?[..] else { return Err(Stop::Malformed) };
    let cell = Range::of_cell(table(id)?, &terms::cell(realm.decode()?, low.decode()?)?);
    high.first()
        .map_or(Ok(cell.clone()), |&high| Ok(Range { to: terms::range_end(realm.decode()?, high)?, ..cell }))
}

pub fn request(term: Term) -> Result<Request, Stop> {
    let plain = [
        (a::barrier(), Request::Barrier),
        (a::tick(), Request::Tick),
        (a::sync(), Request::Sync),
        (a::stability_point(), Request::StabilityPoint),
        (a::reclaim(), Request::Reclaim),
        (a::compact(), Request::Compact),
        (a::retire(), Request::Retire),
        (a::status(), Request::Status),
        (a::members(), Request::Members),
        (a::snapshots(), Request::Snapshots),
        (a::resign(), Request::Resign),
    ];
    if let Some((_, request)) = plain.into_iter().find(|(name, _)| *name == term) {
        return Ok(request);
    }
    let ids = |list: Term| -> NifResult<_> {
        Ok(list.decode::<Vec<Binary>>()?.iter().map(|id| id.to_vec()).collect())
    };
    Ok(match get_tuple(term)?[..] {
        [tag, name, kind, given] if a::declare() == tag => {
            Request::Declare { name: name.decode()?, kind: terms::kind_of(kind)?, settings: settings(given)? }
        }
        [tag, id, given] if a::alter() == tag => Request::Alter(table(id)?, settings(given)?),
        [tag, id] if a::settings() == tag => Request::Settings(table(id)?),
        [tag, id] if a::plan() == tag => Request::Plan(table(id)?),
        [tag, name] if a::pin() == tag => Request::Pin(packer::label(name)?),
        [tag, name] if a::unpin() == tag => Request::Unpin(packer::label(name)?),
        [tag, id, timeout] if a::await_writes() == tag => {
            Request::Await { table: table(id)?, timeout: timeout.decode()? }
        }
        [tag, id, r, timeout] if a::catch_up() == tag => {
            Request::CatchUp { table: table(id)?, quorum: quorum(r)?, timeout: timeout.decode()? }
        }
        [tag, name, pin, id, realm, low, high, cells, timeout] if a::read_at() == tag => {
            let stretch = terms::stretch(id.decode()?, realm, low.decode()?, high, cells.decode()?)?;
            let pin = pin.decode().ok().map(|(epoch, number)| Dot { epoch: Epoch(epoch), number });
            Request::ReadAt { snapshot: packer::label(name)?, pin, stretch, timeout: timeout.decode()? }
        }
        [tag, id, realm, key] if a::versions() == tag => {
            Request::Versions { table: table(id)?, cell: terms::cell(realm.decode()?, key.decode()?)? }
        }
        [tag, id, targets, timeout] if a::erase() == tag => {
            let (mut ranges, mut size) = (Vec::new(), 0);
            for target in targets.into_list_iterator()? {
                let range = range(target)?;
                size += 2 * (range.from.len() + range.to.len() + 32);
                if size > BATCH_LIMIT {
                    return Err(Error::TooLarge("batch", BATCH_LIMIT).into());
                }
                ranges.push(range);
            }
            Request::Erase { id: packer::label(id)?, ranges, timeout: timeout.decode()? }
        }
        [tag, after] if a::erasures() == tag => Request::Erasures { after: bytes(after) },
        [tag, timeout] if a::await_serving() == tag => Request::AwaitServing { timeout: timeout.decode()? },
        [tag, timeout] if a::await_ready() == tag => Request::AwaitReady { timeout: timeout.decode()? },
        [tag, id, realm, key] if a::inspect() == tag => {
            Request::Inspect { table: table(id)?, cell: terms::cell(realm.decode()?, key.decode()?)? }
        }
        [tag, address, merge] if a::join() == tag => {
            let merges =
                [(a::refuse(), Merge::Refuse), (a::merge(), Merge::Keep), (a::discard(), Merge::Discard)];
            Request::Join { address: address.decode()?, merge: one_of(merge, &merges)? }
        }
        [tag, name] if a::leave() == tag => Request::Leave { name: name.decode()? },
        [tag, after] if a::strays() == tag => Request::Strays { after: bytes(after) },
        [tag, list] if a::adopt_strays() == tag => Request::AdoptStrays(ids(list)?),
        [tag, list] if a::discard_strays() == tag => Request::DiscardStrays(ids(list)?),
        _ => return Err(Stop::Malformed),
    })
}
