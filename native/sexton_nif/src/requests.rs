//! The calls that go through the applier's queue.

use crate::atoms as a;
use crate::database::Database;
use crate::mailbox::{Item, Mailbox};
use crate::terms::{self, Packer, Stop, Table};
use rustler::types::tuple::get_tuple;
use rustler::{Atom, Binary, Encoder, Env, NifResult, Term};
use sexton_core::event::Writes;
use sexton_core::{Error, Input, Merge, Quorum, Request, Ticket, Timer};
use std::sync::atomic::Ordering::SeqCst;

/// The bytes that a call may copy on a normal scheduler: about a quarter of a millisecond.
const LIGHT_WORK: usize = 768 << 10;

fn one_of<T: Copy>(term: Term, choices: &[(Atom, T)]) -> Result<T, Stop> {
    choices.iter().find(|(name, _)| *name == term).map(|&(_, choice)| choice).ok_or(Stop::Malformed)
}

fn enqueue<'a>(env: Env<'a>, db: &Database, ticket: Ticket, item: Item) -> Result<Term<'a>, Stop> {
    db.mailbox.push(env, item);
    // A close that has already answered everyone would leave this caller waiting.
    if db.closed.load(SeqCst) && (db.mailbox.claim(ticket).is_some() || Mailbox::is_unawaited(ticket)) {
        return Err(Error::Closed.into());
    }
    Ok(if Mailbox::is_unawaited(ticket) { a::ok().encode(env) } else { ticket.encode(env) })
}

fn ensure_open(db: &Database) -> Result<(), Stop> {
    if db.closed.load(SeqCst) { Err(Error::Closed.into()) } else { Ok(()) }
}

/// With an atom for `tag`, nobody waits. `how` is `{Quorum, Timeout}`.
fn submit<'a>(
    env: Env<'a>,
    db: &Database,
    tag: Term,
    list: Term,
    how: (Term, u64),
    allowance: usize,
) -> Result<Term<'a>, Stop> {
    ensure_open(db)?;
    if !db.mailbox.has_room_for_writes() {
        return Ok(a::full().encode(env));
    }
    let (mut writes, mut packer) = (Writes::default(), Packer { spent: 0, allowance });
    list.into_list_iterator()?.try_for_each(|write| packer.push(&mut writes, write))?;
    db.reader.state().serving()?;
    let quorum = match how.0.decode() {
        Ok(count) => Quorum::Count(count),
        Err(_) => one_of(how.0, &[(a::quorum(), Quorum::Majority), (a::all(), Quorum::All)])?,
    };
    if packer.spent > LIGHT_WORK / 25 && allowance == LIGHT_WORK {
        rustler::schedule::consume_timeslice(env, (packer.spent * 25 / LIGHT_WORK) as i32);
    }
    let ticket = if tag.is_atom() { db.mailbox.enrol_unawaited(env) } else { db.mailbox.enrol(env, tag) };
    enqueue(
        env,
        db,
        ticket,
        Item::Input(Input::Request(ticket, Request::Write { writes, quorum, timeout: how.1 })),
    )
}

#[rustler::nif]
fn write<'a>(
    env: Env<'a>,
    db: &Database,
    tag: Term,
    list: Term,
    quorum: Term,
    timeout: u64,
) -> NifResult<Term<'a>> {
    terms::finish(env, submit(env, db, tag, list, (quorum, timeout), LIGHT_WORK))
}

#[rustler::nif(schedule = "DirtyCpu")]
fn write_heavy<'a>(
    env: Env<'a>,
    db: &Database,
    tag: Term,
    list: Term,
    quorum: Term,
    timeout: u64,
) -> NifResult<Term<'a>> {
    terms::finish(env, submit(env, db, tag, list, (quorum, timeout), usize::MAX))
}

fn decode_request(term: Term) -> Result<Request, Stop> {
    let plain = [
        (a::barrier(), Request::Barrier),
        (a::tick(), Request::Tick),
        (a::checkpoint(), Request::Checkpoint),
        (a::sync(), Request::Sync),
        (a::stability_point(), Request::StabilityPoint),
        (a::reclaim(), Request::Reclaim),
        (a::compact(), Request::Compact),
        (a::retire(), Request::Retire),
        (a::status(), Request::Status),
        (a::resign(), Request::Resign),
    ];
    if let Some((_, request)) = plain.into_iter().find(|(name, _)| *name == term) {
        return Ok(request);
    }
    let ids = |list: Term| -> NifResult<_> {
        Ok(list.decode::<Vec<Binary>>()?.iter().map(|id| id.to_vec()).collect())
    };
    Ok(match get_tuple(term)?[..] {
        [tag, name, kind] if a::declare() == tag => {
            Request::Declare { name: name.decode()?, kind: terms::kind_of(kind)? }
        }
        [tag, timeout] if a::await_serving() == tag => Request::AwaitServing { timeout: timeout.decode()? },
        [tag, timeout] if a::await_ready() == tag => Request::AwaitReady { timeout: timeout.decode()? },
        [tag, table, realm, key] if a::inspect() == tag => Request::Inspect {
            table: table.decode::<Table>()?.0,
            cell: terms::cell(realm.decode()?, key.decode()?)?,
        },
        [tag, address, merge] if a::join() == tag => {
            let merges =
                [(a::refuse(), Merge::Refuse), (a::merge(), Merge::Keep), (a::discard(), Merge::Discard)];
            Request::Join { address: address.decode()?, merge: one_of(merge, &merges)? }
        }
        [tag, name] if a::leave() == tag => Request::Leave { name: name.decode()? },
        [tag, after] if a::strays() == tag => {
            Request::Strays { after: after.decode::<Binary>().ok().map(|id| id.to_vec()) }
        }
        [tag, list] if a::adopt_strays() == tag => Request::AdoptStrays(ids(list)?),
        [tag, list] if a::discard_strays() == tag => Request::DiscardStrays(ids(list)?),
        _ => return Err(Stop::Malformed),
    })
}

#[rustler::nif]
fn request<'a>(env: Env<'a>, db: &Database, tag: Term, asked: Term) -> NifResult<Term<'a>> {
    let submit = || {
        ensure_open(db)?;
        let request = (a::room() != asked).then(|| decode_request(asked)).transpose()?;
        let ticket = db.mailbox.enrol(env, tag);
        enqueue(
            env,
            db,
            ticket,
            request.map_or(Item::Room(ticket), |request| Item::Input(Input::Request(ticket, request))),
        )
    };
    terms::finish(env, submit())
}

/// `true` if no answer will come; `false` if one is on its way.
#[rustler::nif]
fn abandon(db: &Database, ticket: Ticket) -> bool {
    db.mailbox.claim(ticket).is_some()
}

/// The first error among the caller's unawaited writes.
#[rustler::nif]
fn take_error<'a>(env: Env<'a>, db: &Database) -> Term<'a> {
    terms::done(env, db.mailbox.take_error(env).map_or(Ok(()), Err))
}

fn tell(env: Env, db: &Database, input: Input) -> Atom {
    if !db.closed.load(SeqCst) {
        db.mailbox.push(env, Item::Input(input));
    }
    a::ok()
}

#[rustler::nif]
fn deliver(env: Env, db: &Database, from: String, frame: Binary) -> Atom {
    // No member sends a frame near this size, and copying one would hold the scheduler.
    let fits = frame.len() <= LIGHT_WORK * 2 && db.mailbox.has_room_for_frames();
    if fits { tell(env, db, Input::Frame { from, frame: frame.to_vec() }) } else { a::full() }
}

#[rustler::nif]
fn timer(env: Env, db: &Database, name: Term) -> NifResult<Atom> {
    let timers = [
        (a::sync(), Timer::Sync),
        (a::compaction(), Timer::Compaction),
        (a::reclaim(), Timer::Reclaim),
        (a::retirement(), Timer::Retirement),
    ];
    Ok(tell(env, db, Input::Timer(one_of(name, &timers).map_err(|_| rustler::Error::BadArg)?)))
}

#[rustler::nif]
fn connected(env: Env, db: &Database, nodes: Option<Vec<String>>) -> Atom {
    tell(env, db, Input::Connected(nodes))
}

#[rustler::nif]
fn watch(env: Env, db: &Database, tables: Vec<Table>) -> Atom {
    tell(env, db, Input::Watch(tables.into_iter().map(|table| table.0).collect()))
}

/// Decodes a batch from the feed, which thereby has room for `bytes` more.
#[rustler::nif(schedule = "DirtyCpu")]
fn open_changes<'a>(
    env: Env<'a>,
    db: &Database,
    changes: Vec<(Binary, u64, bool)>,
    bytes: usize,
) -> Term<'a> {
    crate::engine::release(&db.feed_backlog, bytes);
    let open = |(write, hlc, local): &(Binary, u64, bool)| {
        Ok((terms::write(env, write)?, *hlc, if *local { a::local() } else { a::remote() }))
    };
    changes
        .iter()
        .map(open)
        .collect::<sexton_core::Result<Vec<_>>>()
        .map_err(|error| terms::reason(env, &error))
        .encode(env)
}
