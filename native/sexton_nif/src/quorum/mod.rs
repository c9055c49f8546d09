//! `sexton_quorum`. Each call gives `{ok, Result}`, or `{error, Cause}` for a malformed argument.

mod given;
mod input;

use crate::atoms;
use crate::terms::map;
use given::{CHECKED, Id};
use input::{Parsed, Pool, Step};
use rustler::{Encoder, Env, Term};
use sexton_core::quorum::Vector;

#[rustler::nif(schedule = "DirtyCpu")]
fn quorum_plan<'a>(env: Env<'a>, cluster: Term<'a>) -> Parsed<Term<'a>> {
    let mut pool = Pool::new();
    let cluster = input::cluster(cluster, &mut pool)?;
    let plan = cluster.plan();
    let blocked_by = plan.blocked_by.iter().map(|(newest, blockers)| (newest.field(atoms::key()), blockers));
    Ok(map(
        env,
        &[
            (atoms::reclaimed(), &plan.reclaimed),
            (atoms::retained(), &plan.retained),
            (atoms::reclaimed_bytes(), &plan.reclaimed_bytes),
            (atoms::retained_bytes(), &plan.retained_bytes),
            (atoms::fits(), &plan.fits),
            (atoms::unsafe_(), &plan.is_unsafe),
            (atoms::no_quorum(), &plan.no_quorum),
            (atoms::lagging(), &Vec::from_iter(plan.lagging)),
            (atoms::blocked_by(), &map_of(env, blocked_by)),
        ],
    ))
}

#[rustler::nif(schedule = "DirtyCpu")]
fn quorum_recovery<'a>(env: Env<'a>, cluster: Term<'a>, id: Term<'a>) -> Parsed<Term<'a>> {
    let mut pool = Pool::new();
    let recovery = input::cluster(cluster, &mut pool)?.recovery(Id(id)).ok_or_else(|| no_replica(Id(id)))?;
    Ok(map(
        env,
        &[
            (atoms::replica(), &id),
            (atoms::send(), &recovery.send),
            (atoms::push(), &recovery.push),
            (atoms::vv(), &vector(env, &recovery.vector)),
        ],
    ))
}

#[rustler::nif(schedule = "DirtyCpu")]
fn quorum_apply<'a>(env: Env<'a>, step: Term<'a>, given: Term<'a>) -> Parsed<Term<'a>> {
    let (mut named, mut held) = (Pool::new(), Pool::new());
    let (step, mut cluster) = (input::step(step, &mut named)?, input::cluster(given, &mut held)?);
    match step {
        Step::Reclaim(versions) => cluster.reclaim(&versions),
        Step::Recover(recovery) if cluster.members.iter().any(|member| member.id == recovery.member) => {
            cluster.recover(&recovery)
        }
        Step::Recover(recovery) => return Err(no_replica(recovery.member)),
    }
    // The given maps are updated, so that keys of the caller's own survive.
    let replicas = given.map_get(atoms::replicas()).expect(CHECKED);
    let updated = cluster.members.iter().map(|member| {
        let replica = (replicas.map_get(member.id))
            .and_then(|replica| replica.map_put(atoms::up(), member.up))
            .and_then(|replica| replica.map_put(atoms::vv(), vector(env, &member.vector)))
            .and_then(|replica| replica.map_put(atoms::versions(), &member.versions));
        (member.id, replica.expect(CHECKED))
    });
    Ok(given.map_put(atoms::replicas(), map_of(env, updated)).expect(CHECKED))
}

fn no_replica(id: Id) -> String {
    format!("there is no replica {:?}", id.0)
}

fn vector<'a>(env: Env<'a>, vector: &Vector<Id>) -> Term<'a> {
    map_of(env, vector.entries())
}

fn map_of<'a>(env: Env<'a>, pairs: impl Iterator<Item = (impl Encoder, impl Encoder)>) -> Term<'a> {
    Term::map_from_pairs(env, &Vec::from_iter(pairs)).expect("the keys are distinct")
}
