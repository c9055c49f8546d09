//! P4: once the faults stop, every member ends equal and all garbage goes. An operator steps in
//! only where a member has said that one must.

use crate::cluster::{Cluster, address};
use crate::{Outcome, Violation};
use sexton_core::storage::{Memory, Space};
use sexton_core::{Merge, Obstacle, Request, Stall, State, Status, copy};
use std::sync::atomic::Ordering::Relaxed;

const LOOK_MILLIS: u64 = 1_000;
/// Longer than any of the replica's own timeouts.
const PATIENCE_MILLIS: u64 = 20_000;
const DEADLINE_MILLIS: u64 = 200_000;
const GARBAGE: [Space; 5] =
    [Space::Tombstones, Space::History, Space::Versions, Space::Expiries, Space::Condensed];

pub fn heal(cluster: &mut Cluster) -> Outcome {
    cluster.log(|| "the faults end".into());
    let parcels = std::mem::take(&mut cluster.network.parcels);
    cluster.network = crate::network::Network { parcels, ..Default::default() };
    for node in 0..cluster.nodes.len() {
        cluster.nodes[node].ambushed = false;
        cluster.nodes[node].disk.failing.store(false, Relaxed);
        if cluster.state(node) == State::Closed {
            cluster.start(node)?;
        }
    }
    // An expired cell waits for the slowest clock, so all are put on to the latest time that any has shown.
    if cluster.oracle.cells.values().flatten().any(|fact| fact.expires.is_some()) {
        let latest = cluster.nodes.iter().map(|node| node.highest_clock).max().unwrap_or(0) + 4000;
        for node in 0..cluster.nodes.len() {
            cluster.nodes[node].clock_skew += latest as i64 - cluster.clock(node).wall_millis as i64;
        }
    }
    let began = cluster.now;
    loop {
        (0..5).try_for_each(|_| cluster.advance(LOOK_MILLIS / 5))?;
        let statuses: Vec<Status> =
            cluster.up().into_iter().map(|node| cluster.status(node)).collect::<Outcome<_>>()?;
        let Some(unsettled) = unsettled(cluster, &statuses) else {
            let outcome = check_retirement(cluster);
            // A member's own leave, asked for during the faults, may have gone through only now.
            if cluster.up().into_iter().all(|node| cluster.state(node) != State::Removed) {
                return outcome;
            }
            continue;
        };
        if cluster.now - began >= DEADLINE_MILLIS {
            statuses.iter().for_each(|status| cluster.log(|| format!("{status:?}")));
            return Err(Violation(format!("P4: {unsettled}")));
        }
        operate(cluster, &statuses, (cluster.now - began).is_multiple_of(PATIENCE_MILLIS))?;
    }
}

fn unsettled(cluster: &Cluster, statuses: &[Status]) -> Option<String> {
    let shared = |node: usize| {
        cluster.nodes[node]
            .running
            .as_ref()
            .map(|running| (running.replica.applied(), running.reader.tables()))
    };
    statuses.iter().enumerate().find_map(|(node, status)| {
        let rows = |space| cluster.nodes[node].disk.count(space);
        let garbage = GARBAGE.into_iter().find(|&space| rows(space) > 0);
        let problem = match status {
            Status { state, .. } if *state != State::Ready => "is not serving",
            Status { stability: Err(stall), .. } if *stall != Stall::Idle => "is stalled",
            Status { members, .. } if members.len() != statuses.len() => "lists the wrong members",
            Status { snapshots, .. } if !snapshots.is_empty() => "has a snapshot",
            Status { erasures, .. } if !erasures.is_empty() => "has not finished an erasure",
            Status { tombstones: 1.., .. } => "has tombstones",
            Status { history: 1.., .. } => "has history",
            Status { held_by, .. } if !held_by.is_empty() => "names a holder",
            _ if shared(node) != shared(0) => "differs from the first node",
            _ if garbage.is_some() => {
                return Some(format!("{} has {garbage:?} that it does not count", address(node)));
            }
            _ if rows(Space::Cells) != cluster.nodes[0].disk.count(Space::Cells) => {
                "has other rows than the first node"
            }
            _ => return None,
        };
        Some(format!("{} {problem}", address(node)))
    })
}

fn operate(cluster: &mut Cluster, statuses: &[Status], impatient: bool) -> Outcome {
    for (node, status) in statuses.iter().enumerate() {
        for snapshot in &status.snapshots {
            cluster.submit(node, Request::Unpin(snapshot.name.clone()))?;
        }
        let mut obstacles = status.erasures.iter().flat_map(|erasure| &erasure.waiting_for);
        if obstacles.any(|obstacle| matches!(obstacle, Obstacle::Strays(_))) {
            cluster.note(node, "operator: discard strays");
            let strays = cluster.nodes[node].running.iter().flat_map(|running| running.replica.all_strays());
            cluster.submit(node, Request::DiscardStrays(strays.map(|stray| stray.id).collect()))?;
        }
    }
    let Some(leader) = statuses.iter().position(|status| status.state == State::Ready) else {
        return if impatient && cluster.anchorless { refound(cluster) } else { Ok(()) };
    };
    let join = || Request::Join { address: address(leader), merge: Merge::Keep };
    // Only copied disks, or the removal of every common member, can leave two histories or a ghost.
    let may_have_forked = impatient && (cluster.anchorless || cluster.copies > 0);
    for (node, status) in statuses.iter().enumerate().filter(|&(node, _)| node != leader) {
        if status.state == State::Removed {
            cluster.submit(node, join())?;
        } else if may_have_forked {
            cluster.note(node, "operator: join");
            cluster.submit(node, join())?;
        }
    }
    let is_ghost =
        |name: &&String| statuses.iter().all(|status| status.name != **name || status.state != State::Ready);
    for name in statuses[leader].held_by.iter().filter(is_ghost).filter(|_| may_have_forked) {
        cluster.note(leader, "operator: leave");
        cluster.submit(leader, Request::Leave { name: name.clone() })?;
    }
    Ok(())
}

/// With every member removed, all that is left is to restore one's disk, or to start from nothing.
fn refound(cluster: &mut Cluster) -> Outcome {
    cluster.note(0, "operator: restore");
    let restored =
        cluster.nodes.iter().find_map(|node| copy::restore(&*node.disk, || Ok(Memory::default())).ok());
    cluster.replace_disk(0, restored.unwrap_or_default());
    cluster.start(0)
}

fn check_retirement(cluster: &mut Cluster) -> Outcome {
    if cluster.random.u32(..4) > 0 {
        return Ok(());
    }
    cluster.network.parcels.clear();
    let reply = cluster.call(0, Request::Retire)?;
    let status = cluster.status(0)?;
    if reply.is_ok() && status.epochs <= status.members.len() {
        return Ok(());
    }
    Err(Violation(format!("P4: retirement gave {reply:?}, and left {} epochs", status.epochs)))
}
