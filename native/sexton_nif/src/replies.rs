//! The replica's replies and notices, as terms.

use crate::terms::{self, Maybe, Table, binary, map, unpacked};
use crate::{atoms as a, errors};
use rustler::{Encoder, Env, Term};
use sexton_core::event::Departure;
use sexton_core::frame::{FRAME_FORMAT, Unreadable};
use sexton_core::{
    CellKey, Joined, MemberStatus, Notice, Obstacle, Past, PinnedRows, Plan, Quorum, Receipt, Reply, Result,
    Settings, State, Status, Stray, Swept,
};

pub fn reply<'a>(env: Env<'a>, result: &Result<Reply>) -> Term<'a> {
    match result.as_ref().map_err(Clone::clone).and_then(|reply| payload(env, reply)) {
        Err(error) => errors::error(env, &error),
        Ok(None) => a::ok().encode(env),
        Ok(Some(payload)) => (a::ok(), payload).encode(env),
    }
}

fn payload<'a>(env: Env<'a>, reply: &Reply) -> Result<Option<Term<'a>>> {
    Ok(Some(match reply {
        Reply::Done => return Ok(None),
        Reply::Table(id) => Table(*id).encode(env),
        Reply::Hlc(hlc) => hlc.encode(env),
        Reply::Swept(counts) => swept(env, counts),
        Reply::Trimmed(count) => map(env, &[(a::trimmed(), count)]),
        Reply::Retired(count) => map(env, &[(a::retired(), count)]),
        Reply::Joined(counts) => joined(env, counts),
        Reply::Status(report) => status(env, report),
        Reply::Cell(cell) => map(
            env,
            &[
                (a::tombstones(), &cell.tombstones),
                (a::deleted_at(), &Maybe(cell.deleted_at)),
                (a::reclaimable(), &cell.reclaimable),
                (a::pending(), &cell.pending),
                (a::waiting_for(), &cell.waiting_for),
                (a::expires_at(), &Maybe(cell.expires_at)),
                (a::range(), &cell.range),
                (a::versions(), &cell.versions),
                (a::snapshots(), &Vec::from_iter(cell.snapshots.iter().map(|name| unpacked(env, name)))),
            ],
        ),
        Reply::Strays(strays) => each(env, strays, stray)?,
        Reply::Names(names) => names.encode(env),
        Reply::Labels(labels) => each(env, labels, |env, label| Ok(unpacked(env, label)))?,
        Reply::Settings(given) => settings(env, given),
        Reply::Rows(pin, page) => ((pin.epoch.0, pin.number), rows(env, page)?).encode(env),
        Reply::Versions(versions) => each(env, versions, past)?,
        Reply::Plan(found) => plan(env, found),
        Reply::Receipt(one) => receipt(env, one),
        Reply::Receipts(page) => {
            each(env, page, |env, one| Ok((binary(env, &one.id), receipt(env, one)).encode(env)))?
        }
    }))
}

fn each<'a, T>(
    env: Env<'a>,
    items: &[T],
    term: impl Fn(Env<'a>, &T) -> Result<Term<'a>>,
) -> Result<Term<'a>> {
    Ok(items.iter().map(|item| term(env, item)).collect::<Result<Vec<_>>>()?.encode(env))
}

fn stray<'a>(env: Env<'a>, Stray { id, table, hlc, write }: &Stray) -> Result<Term<'a>> {
    Ok((binary(env, id), table, hlc, terms::write(env, write.as_bytes())?).encode(env))
}

fn past<'a>(env: Env<'a>, Past { value, hlc }: &Past) -> Result<Term<'a>> {
    let value = value.as_ref().map(|value| terms::stored(env, value)).transpose()?;
    Ok((value.map_or_else(|| a::deleted().encode(env), |value| (a::value(), value).encode(env)), hlc)
        .encode(env))
}

/// `{Rows, Next | undefined}`, with folded keys.
fn rows<'a>(env: Env<'a>, PinnedRows { rows, next }: &PinnedRows) -> Result<Term<'a>> {
    let rows = each(env, rows, |env, (cell, value, hlc)| {
        Ok((binary(env, cell), terms::stored(env, value)?, hlc).encode(env))
    })?;
    Ok((rows, Maybe(next.as_ref().map(|next| binary(env, next)))).encode(env))
}

/// `{Ttl, {R, W, Budget} | undefined}`.
fn settings<'a>(env: Env<'a>, Settings { ttl, versions }: &Settings) -> Term<'a> {
    let limit =
        |limit: Option<u64>| limit.map_or_else(|| a::infinity().encode(env), |limit| limit.encode(env));
    let quorum = |quorum| match quorum {
        Quorum::Count(count) => count.encode(env),
        Quorum::Majority => a::quorum().encode(env),
        Quorum::All => a::all().encode(env),
    };
    let versions = versions.map(|given| (quorum(given.r), quorum(given.w), limit(given.budget)));
    (limit(ttl.flatten()), Maybe(versions)).encode(env)
}

/// Where a map's keys are names, it is a list of pairs until the Erlang side has made atoms of them.
pub fn plan<'a>(env: Env<'a>, plan: &Plan) -> Term<'a> {
    let blocked = plan.blocked_by.iter().map(|(cell, names)| {
        let (realm, key) = CellKey::unfold(cell);
        ((binary(env, realm), binary(env, key)), names)
    });
    map(
        env,
        &[
            (a::fits(), &plan.fits),
            (a::unsafe_(), &plan.is_unsafe),
            (a::no_quorum(), &plan.no_quorum),
            (a::lagging(), &Vec::from_iter(&plan.lagging)),
            (a::absent(), &plan.absent),
            (a::blocked_by(), &Vec::from_iter(blocked)),
            (
                a::snapshots(),
                &Vec::from_iter(plan.snapshots.iter().map(|(name, bytes)| (unpacked(env, name), bytes))),
            ),
            (a::retained_bytes(), &plan.retained_bytes),
            (a::reclaimed_bytes(), &plan.reclaimed_bytes),
        ],
    )
}

pub fn obstacles<'a>(env: Env<'a>, obstacles: &[Obstacle]) -> Vec<Term<'a>> {
    let obstacle = |obstacle: &Obstacle| match obstacle {
        Obstacle::Member(name) => name.encode(env),
        Obstacle::Snapshot(name) => (a::snapshot(), unpacked(env, name)).encode(env),
        Obstacle::Strays(name) => (a::strays(), name).encode(env),
    };
    obstacles.iter().map(obstacle).collect()
}

fn receipt<'a>(env: Env<'a>, receipt: &Receipt) -> Term<'a> {
    map(
        env,
        &[
            (a::id(), &unpacked(env, &receipt.id)),
            (a::hlc(), &receipt.hlc),
            (a::since(), &receipt.since),
            (a::members(), &Vec::from_iter(&receipt.members)),
            (a::unverified(), &receipt.unverified),
            (a::waiting_for(), &obstacles(env, &receipt.waiting_for)),
        ],
    )
}

fn swept<'a>(env: Env<'a>, Swept { scanned, discarded, rewritten, skipped, versions }: &Swept) -> Term<'a> {
    map(
        env,
        &[
            (a::scanned(), scanned),
            (a::discarded(), discarded),
            (a::rewritten(), rewritten),
            (a::skipped(), skipped),
            (a::versions(), versions),
        ],
    )
}

fn joined<'a>(env: Env<'a>, Joined { replayed, set_aside }: &Joined) -> Term<'a> {
    map(env, &[(a::replayed(), replayed), (a::set_aside(), set_aside)])
}

fn status<'a>(env: Env<'a>, status: &Status) -> Term<'a> {
    let state = match status.state {
        State::Ready => a::ready(),
        State::Bootstrapping => a::bootstrapping(),
        State::Removed => a::removed(),
        State::Closed => a::closed(),
    };
    let stability = status.stability.as_ref().map_err(|stall| errors::stall(env, stall));
    let members: Vec<_> = status.members.iter().map(|one| (&one.name, member(env, one))).collect();
    let bootstrap = status.bootstrap.as_ref().map(|progress| {
        let sponsor = Maybe(progress.sponsor.as_ref());
        map(env, &[(a::sponsor(), &sponsor), (a::rows(), &progress.rows), (a::bytes(), &progress.bytes)])
    });
    let snapshots = status.snapshots.iter().map(|pin| {
        let held: [(_, &dyn Encoder); 3] = [
            (a::taken_by(), &pin.taken_by),
            (a::held_since(), &pin.held_since),
            (a::held_bytes(), &pin.held_bytes),
        ];
        (unpacked(env, &pin.name), map(env, &held))
    });
    map(
        env,
        &[
            (a::state(), &state),
            (a::name(), &status.name),
            (a::origin(), &binary(env, &status.origin.0.to_be_bytes())),
            (a::cluster(), &status.clustered),
            (a::stability(), &stability),
            (a::held_by(), &status.held_by),
            (a::tombstones(), &status.tombstones),
            (a::history(), &status.history),
            (a::strays(), &status.strays),
            (a::epochs(), &status.epochs),
            (a::members(), &members),
            (a::bootstrap(), &Maybe(bootstrap)),
            (a::snapshots(), &Vec::from_iter(snapshots)),
            (
                a::over_budget(),
                &Vec::from_iter(status.over_budget.iter().map(|(name, over)| (name, plan(env, over)))),
            ),
            (a::erasures(), &Vec::from_iter(status.erasures.iter().map(|one| receipt(env, one)))),
        ],
    )
}

fn member<'a>(env: Env<'a>, member: &MemberStatus) -> Term<'a> {
    map(
        env,
        &[
            (a::address(), &member.address),
            (a::in_touch(), &member.in_touch),
            (a::confirmed(), &member.confirmed),
            (a::last_seen(), &Maybe(member.last_seen)),
            (a::behind(), &member.behind),
            (a::held_since(), &Maybe(member.held_since)),
            (a::held_bytes(), &member.held_bytes),
            (a::clock_skew(), &member.clock_skew),
        ],
    )
}

pub fn notice<'a>(env: Env<'a>, notice: &Notice) -> Term<'a> {
    match notice {
        Notice::Stalled { stall, held_by, lasting } => {
            (a::stalled(), Maybe(stall.as_ref().map(|stall| errors::stall(env, stall))), held_by, lasting)
                .encode(env)
        }
        Notice::Swept(counts) => (a::swept(), swept(env, counts)).encode(env),
        Notice::Trimmed(count) => (a::trimmed(), count).encode(env),
        Notice::Retired(count) => (a::retired(), count).encode(env),
        Notice::Condensed(count) => (a::condensed(), count).encode(env),
        Notice::Recovered { records, bytes } => {
            (a::recovered(), map(env, &[(a::records(), records), (a::bytes(), bytes)])).encode(env)
        }
        Notice::Erased => a::erased().encode(env),
        Notice::BootstrapBegan => a::bootstrap_began().encode(env),
        Notice::Bootstrapped(counts) => (a::bootstrapped(), joined(env, counts)).encode(env),
        Notice::Sponsored(name) => (a::sponsored(), name).encode(env),
        Notice::Departed(Departure::Left) => (a::departed(), a::left()).encode(env),
        Notice::Departed(_) => (a::departed(), a::removed()).encode(env),
        Notice::FrameRefused { from, why: Unreadable::Malformed } => {
            (a::frame_refused(), from, a::malformed()).encode(env)
        }
        Notice::FrameRefused { from, why: Unreadable::NewerFormat(found) } => {
            (a::frame_refused(), from, (a::newer_format(), found, FRAME_FORMAT)).encode(env)
        }
    }
}
