//! The replica's replies and notices, as terms.

use crate::atoms as a;
use crate::terms::{self, Maybe, Table, binary, map};
use rustler::{Encoder, Env, Term};
use sexton_core::event::Departure;
use sexton_core::frame::{FRAME_FORMAT, Unreadable};
use sexton_core::{Joined, MemberStatus, Notice, Reply, Result, State, Status, Swept};

pub fn reply<'a>(env: Env<'a>, result: &Result<Reply>) -> Term<'a> {
    let value = match result {
        Err(error) => return terms::error(env, error),
        Ok(Reply::Done) => return a::ok().encode(env),
        Ok(Reply::Table(id)) => Table(*id).encode(env),
        Ok(Reply::Hlc(hlc)) => hlc.encode(env),
        Ok(Reply::Swept(counts)) => swept(env, counts),
        Ok(Reply::Trimmed(count)) => map(env, &[(a::trimmed(), count)]),
        Ok(Reply::Retired(count)) => map(env, &[(a::retired(), count)]),
        Ok(Reply::Joined(counts)) => joined(env, counts),
        Ok(Reply::Status(report)) => status(env, report),
        Ok(Reply::Cell(cell)) => map(
            env,
            &[
                (a::tombstones(), &cell.tombstones),
                (a::deleted_at(), &Maybe(cell.deleted_at)),
                (a::reclaimable(), &cell.reclaimable),
                (a::pending(), &cell.pending),
                (a::waiting_for(), &cell.waiting_for),
            ],
        ),
        Ok(Reply::Strays(strays)) => {
            let strays = strays.iter().map(|stray| {
                Ok((
                    binary(env, &stray.id),
                    &stray.table,
                    stray.hlc,
                    terms::write(env, stray.write.as_bytes())?,
                ))
            });
            match strays.collect::<Result<Vec<_>>>() {
                Ok(strays) => strays.encode(env),
                Err(error) => return terms::error(env, &error),
            }
        }
    };
    (a::ok(), value).encode(env)
}

fn swept<'a>(env: Env<'a>, Swept { scanned, discarded, rewritten, skipped }: &Swept) -> Term<'a> {
    map(
        env,
        &[
            (a::scanned(), scanned),
            (a::discarded(), discarded),
            (a::rewritten(), rewritten),
            (a::skipped(), skipped),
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
    let stability = status.stability.as_ref().map_err(|stall| terms::stall(env, stall));
    let members: Vec<_> = status.members.iter().map(|one| (&one.name, member(env, one))).collect();
    let bootstrap = status.bootstrap.as_ref().map(|progress| {
        let sponsor = Maybe(progress.sponsor.as_ref());
        map(env, &[(a::sponsor(), &sponsor), (a::rows(), &progress.rows), (a::bytes(), &progress.bytes)])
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
            (a::stalled(), Maybe(stall.as_ref().map(|stall| terms::stall(env, stall))), held_by, lasting)
                .encode(env)
        }
        Notice::Swept(counts) => (a::swept(), swept(env, counts)).encode(env),
        Notice::Trimmed(count) => (a::trimmed(), count).encode(env),
        Notice::Retired(count) => (a::retired(), count).encode(env),
        Notice::BootstrapBegan => a::bootstrap_began().encode(env),
        Notice::Bootstrapped(counts) => (a::bootstrapped(), joined(env, counts)).encode(env),
        Notice::Sponsored(name) => (a::sponsored(), name).encode(env),
        Notice::Departed(Departure::Left) => (a::departed(), a::left()).encode(env),
        Notice::Departed(Departure::Removed) => (a::departed(), a::removed()).encode(env),
        Notice::Departed(Departure::Replaced) => (a::departed(), a::replaced()).encode(env),
        Notice::FrameRefused { from, why: Unreadable::Malformed } => {
            (a::frame_refused(), from, a::malformed()).encode(env)
        }
        Notice::FrameRefused { from, why: Unreadable::NewerFormat(found) } => {
            (a::frame_refused(), from, (a::newer_format(), found, FRAME_FORMAT)).encode(env)
        }
    }
}
