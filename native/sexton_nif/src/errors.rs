//! Refusals and faults, as terms.

use crate::terms::{kind_atom, own_atom, unpacked};
use crate::{atoms, replies};
use rustler::{Encoder, Env, NifResult, Term};
use sexton_core::{Error, Stall};

/// Why a call did not get as far as the replica.
pub enum Stop {
    Malformed,
    Refused(Error),
    /// Too much work for a normal scheduler.
    Heavy,
}

impl From<rustler::Error> for Stop {
    fn from(_: rustler::Error) -> Self {
        Stop::Malformed
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Stop::Refused(error)
    }
}

pub fn finish<'a>(env: Env<'a>, result: Result<Term<'a>, Stop>) -> NifResult<Term<'a>> {
    result.or_else(|stop| match stop {
        Stop::Malformed => Err(rustler::Error::BadArg),
        Stop::Refused(refusal) => Ok(error(env, &refusal)),
        Stop::Heavy => Ok(atoms::heavy().encode(env)),
    })
}

/// Names stay binaries here. The Erlang side makes atoms of them, within a budget.
pub fn stall<'a>(env: Env<'a>, stall: &Stall) -> Term<'a> {
    match stall {
        Stall::Idle => atoms::idle().encode(env),
        Stall::NoMembers => atoms::no_members().encode(env),
        Stall::Unconfirmed(names) => (atoms::unconfirmed(), names).encode(env),
        Stall::Diverged(name) => (atoms::diverged(), name).encode(env),
        Stall::Unservable => atoms::unservable().encode(env),
        Stall::MembershipUnavailable => atoms::membership_unavailable().encode(env),
    }
}

pub fn reason<'a>(env: Env<'a>, error: &Error) -> Term<'a> {
    let atom = match error {
        Error::Storage(text) => return (atoms::storage(), text).encode(env),
        Error::Corrupt(text) => return (atoms::corrupt(), text).encode(env),
        Error::NewerFormat { found, supported } => {
            return (atoms::newer_format(), found, supported).encode(env);
        }
        Error::HasMembers(names) => return (atoms::has_members(), names).encode(env),
        Error::NoQuorum(names) => return (atoms::no_quorum(), names).encode(env),
        Error::Unreachable(names) => return (atoms::unreachable(), names).encode(env),
        Error::TooLarge(what, limit) => return (atoms::too_large(), own_atom(env, what), limit).encode(env),
        Error::CrdtMismatch(kind) => return (atoms::crdt_mismatch(), kind_atom(env, *kind)).encode(env),
        Error::NoRemovalOp(kind) => return (atoms::no_removal_op(), kind_atom(env, *kind)).encode(env),
        Error::BadOp(kind) => return (atoms::bad_op(), kind_atom(env, *kind)).encode(env),
        Error::RegistersOnly(what, kind) => {
            return (atoms::registers_only(), own_atom(env, what), kind_atom(env, *kind)).encode(env);
        }
        Error::OverBudget(plan) => return (atoms::over_budget(), replies::plan(env, plan)).encode(env),
        Error::SnapshotExists(name) => return (atoms::snapshot_exists(), unpacked(env, name)).encode(env),
        Error::NoSuchSnapshot(name) => return (atoms::no_such_snapshot(), unpacked(env, name)).encode(env),
        Error::WaitingFor(id, obstacles) => {
            return (atoms::waiting_for(), unpacked(env, id), replies::obstacles(env, obstacles)).encode(env);
        }
        Error::NotVersioned => atoms::not_versioned(),
        Error::SnapshotUnavailable => atoms::snapshot_unavailable(),
        Error::Stalled(why) => return stall(env, why),
        Error::NotADatabase => atoms::not_a_database(),
        Error::DirInUse => atoms::dir_in_use(),
        Error::DirNotEmpty => atoms::dir_not_empty(),
        Error::Closed => atoms::closed(),
        Error::ReadOnly => atoms::read_only(),
        Error::Bootstrapping => atoms::bootstrapping(),
        Error::Removed => atoms::removed(),
        Error::Leaving => atoms::leaving(),
        Error::TooOld => atoms::too_old(),
        Error::TooFarAhead => atoms::too_far_ahead(),
        Error::Overflow => atoms::overflow(),
        Error::NoSuchTable => atoms::no_such_table(),
        Error::NotAMember => atoms::not_a_member(),
        Error::LastMember => atoms::last_member(),
        Error::HasData => atoms::has_data(),
        Error::Timeout => atoms::timeout(),
        Error::ClusterOff => atoms::cluster_off(),
    };
    atom.encode(env)
}

pub fn error<'a>(env: Env<'a>, error: &Error) -> Term<'a> {
    env.error_tuple(reason(env, error))
}

pub fn done<'a>(env: Env<'a>, result: sexton_core::Result<()>) -> Term<'a> {
    result.map_or_else(|refusal| error(env, &refusal), |()| atoms::ok().encode(env))
}
