//! The calls that go through the applier's queue.

use crate::asking::{self, one_of};
use crate::atoms as a;
use crate::database::Database;
use crate::errors::{self, Stop};
use crate::mailbox::Item;
use crate::packer::Packer;
use crate::terms::{self, Table};
use rustler::{Atom, Binary, Encoder, Env, NifResult, Term};
use sexton_core::event::{Life, Writes};
use sexton_core::{Error, Input, Request, Ticket, Timer};
use std::sync::atomic::Ordering::SeqCst;

/// The bytes that a call may copy on a normal scheduler: about a quarter of a millisecond.
const LIGHT_WORK: usize = 768 << 10;

fn enqueue<'a>(env: Env<'a>, db: &Database, ticket: Ticket, item: Item) -> Result<Term<'a>, Stop> {
    db.mailbox.push(env, item);
    // A close that has already answered everyone would leave this caller waiting.
    if db.closed.load(SeqCst) && db.mailbox.claim(ticket).is_some() {
        return Err(Error::Closed.into());
    }
    Ok(ticket.encode(env))
}

fn ensure_open(db: &Database) -> Result<(), Stop> {
    if db.closed.load(SeqCst) { Err(Error::Closed.into()) } else { Ok(()) }
}

/// With an atom for `tag` nobody waits, so the quorum and the timeout do not count.
fn submit<'a>(
    env: Env<'a>,
    db: &Database,
    tag: Term,
    list: Term,
    (quorum, ttl, timeout): (Term, Term, u64),
    allowance: usize,
) -> Result<Term<'a>, Stop> {
    ensure_open(db)?;
    if !db.mailbox.has_room_for_writes() {
        return Ok(a::full().encode(env));
    }
    let life =
        if a::default() == ttl { Life::OfTable } else { ttl.decode().map_or(Life::ForEver, Life::For) };
    let (mut writes, mut packer) = (Writes::default(), Packer { spent: 0, allowance, life });
    list.into_list_iterator()?.try_for_each(|write| packer.push(&mut writes, write))?;
    db.reader.state().serving()?;
    if packer.spent > LIGHT_WORK / 25 && allowance == LIGHT_WORK {
        rustler::schedule::consume_timeslice(env, (packer.spent * 25 / LIGHT_WORK) as i32);
    }
    if tag.is_atom() {
        db.mailbox.push(env, Item::Unawaited(writes));
        return ensure_open(db).map(|()| a::ok().encode(env));
    }
    let (quorum, ticket) = (asking::quorum(quorum)?, db.mailbox.enrol(env, tag));
    enqueue(env, db, ticket, Item::Input(Input::Request(ticket, Request::Write { writes, quorum, timeout })))
}

#[rustler::nif]
fn write<'a>(
    env: Env<'a>,
    db: &Database,
    tag: Term,
    list: Term,
    quorum: Term,
    ttl: Term,
    timeout: u64,
) -> NifResult<Term<'a>> {
    errors::finish(env, submit(env, db, tag, list, (quorum, ttl, timeout), LIGHT_WORK))
}

#[rustler::nif(schedule = "DirtyCpu")]
fn write_heavy<'a>(
    env: Env<'a>,
    db: &Database,
    tag: Term,
    list: Term,
    quorum: Term,
    ttl: Term,
    timeout: u64,
) -> NifResult<Term<'a>> {
    errors::finish(env, submit(env, db, tag, list, (quorum, ttl, timeout), usize::MAX))
}

#[rustler::nif]
fn request<'a>(env: Env<'a>, db: &Database, tag: Term, asked: Term) -> NifResult<Term<'a>> {
    ask(env, db, tag, asked)
}

/// For a request of any size.
#[rustler::nif(schedule = "DirtyCpu")]
fn request_heavy<'a>(env: Env<'a>, db: &Database, tag: Term, asked: Term) -> NifResult<Term<'a>> {
    ask(env, db, tag, asked)
}

fn ask<'a>(env: Env<'a>, db: &Database, tag: Term, asked: Term) -> NifResult<Term<'a>> {
    let submit = || {
        ensure_open(db)?;
        let request = (a::room() != asked).then(|| asking::request(asked)).transpose()?;
        if request.is_some() && !db.mailbox.has_room() {
            return Ok(a::full().encode(env));
        }
        let ticket = db.mailbox.enrol(env, tag);
        enqueue(
            env,
            db,
            ticket,
            request.map_or(Item::Room(ticket), |request| Item::Input(Input::Request(ticket, request))),
        )
    };
    errors::finish(env, submit())
}

/// `true` if no answer will come; `false` if one is on its way.
#[rustler::nif]
fn abandon(db: &Database, ticket: Ticket) -> bool {
    db.mailbox.abandon(ticket)
}

/// The first error among the caller's unawaited writes.
#[rustler::nif]
fn take_error<'a>(env: Env<'a>, db: &Database) -> Term<'a> {
    errors::done(env, db.mailbox.take_error(env).map_or(Ok(()), Err))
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
        .map_err(|error| errors::reason(env, &error))
        .encode(env)
}
