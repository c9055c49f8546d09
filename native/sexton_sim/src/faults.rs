//! What goes wrong, and what operators do meanwhile.

use crate::cluster::{Cluster, address};
use crate::workload::Workload;
use crate::{Options, Outcome};
use fastrand::Rng;
use sexton_core::storage::Memory;
use sexton_core::{Merge, Reply, Request, State, copy};
use std::sync::atomic::Ordering::Relaxed;

/// How far the faults go. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Temper {
    /// The network, clocks and crashes.
    Steady,
    /// Joins, leaves and wipes. The first node is spared, so that there is always one true group.
    Churning,
    /// Restored and cloned disks.
    Copying,
    /// Any member may be removed, so the group may split and each part reclaim on its own.
    Splitting,
}

#[derive(Clone, Copy)]
enum Deed {
    Write,
    Call,
    Partition,
    Stall,
    Heal,
    Crash,
    Restart,
    DiskError,
    Clock,
    Ambush,
    Wipe,
    LastWords,
    Leave,
    Rejoin,
    Backup,
    Restore,
    Clone,
    Split,
    Secede,
}

const DEEDS: [(Deed, Temper, u32); 19] = [
    (Deed::Write, Temper::Steady, 40),
    (Deed::Call, Temper::Steady, 10),
    (Deed::Partition, Temper::Steady, 4),
    (Deed::Stall, Temper::Steady, 6),
    (Deed::Heal, Temper::Steady, 8),
    (Deed::Crash, Temper::Steady, 4),
    (Deed::Restart, Temper::Steady, 10),
    (Deed::DiskError, Temper::Steady, 1),
    (Deed::Clock, Temper::Steady, 2),
    (Deed::Ambush, Temper::Steady, 2),
    (Deed::LastWords, Temper::Churning, 1),
    (Deed::Wipe, Temper::Churning, 1),
    (Deed::Leave, Temper::Churning, 2),
    (Deed::Rejoin, Temper::Churning, 4),
    (Deed::Backup, Temper::Copying, 4),
    (Deed::Restore, Temper::Copying, 2),
    (Deed::Clone, Temper::Copying, 1),
    (Deed::Split, Temper::Splitting, 1),
    (Deed::Secede, Temper::Splitting, 1),
];

pub struct Plan {
    pub founders: usize,
    pub spares: usize,
    temper: Temper,
    /// Each seed leaves some deeds out and stresses others, which finds more than an even mix.
    weights: Vec<u32>,
    backups: Vec<Option<Memory>>,
    /// Spares that have never run.
    unused: Vec<usize>,
}

impl Plan {
    pub fn new(random: &mut Rng, options: Options) -> Self {
        let tempers = [
            Temper::Steady,
            Temper::Churning,
            Temper::Churning,
            Temper::Copying,
            Temper::Copying,
            Temper::Splitting,
        ];
        let temper = options.temper.unwrap_or(tempers[random.usize(..tempers.len())]);
        let size = [2, 3, 3, 3, 3, 4, 4, 4, 4, 5, 5, 6, 7][random.usize(..13)];
        let spares = if temper == Temper::Steady { 0 } else { random.usize(..size.min(3)) };
        let weight = |&(deed, needs, weight): &(Deed, Temper, u32)| match deed {
            _ if needs > temper => 0,
            Deed::Write | Deed::Heal | Deed::Restart => weight,
            _ => weight * [0, 1, 1, 2][random.usize(..4)],
        };
        let (founders, weights) = (size - spares, DEEDS.iter().map(weight).collect());
        Self {
            founders,
            spares,
            temper,
            weights,
            backups: vec![None; size],
            unused: (founders..size).collect(),
        }
    }

    pub fn play(&mut self, cluster: &mut Cluster, workload: &mut Workload) -> Outcome {
        let random = &mut cluster.random;
        cluster.periods = Some([
            random.u64(200..600),
            random.u64(100..1000),
            random.u64(200..1500),
            random.u64(1000..20_000),
        ]);
        let network = &mut cluster.network;
        [network.loss, network.doubling, network.delay] = [(); 3].map(|()| [0, 0, 3, 15][random.usize(..4)]);
        for node in &mut cluster.nodes {
            node.config.buffered = random.u32(..3) == 0;
            node.config.sizes.frame_bytes = [300, 1 << 16][random.usize(..2)];
            node.config.sizes.sweep_rows = [1, 100][random.usize(..2)];
            workload.features.shrink(&mut node.config.sizes);
        }
        let (steps, pace) = (random.usize(40..160), [10, 100, 200][random.usize(..3)]);
        cluster.is_steady = self.temper == Temper::Steady;
        (0..self.founders).try_for_each(|node| cluster.start(node))?;
        for _ in 0..steps {
            let mut pick = cluster.random.u32(..self.weights.iter().sum::<u32>());
            let index = self
                .weights
                .iter()
                .position(|&weight| pick.checked_sub(weight).map(|rest| pick = rest).is_none());
            let node = cluster.random.usize(..cluster.nodes.len());
            self.commit(DEEDS[index.unwrap_or(0)].0, node, cluster, workload)?;
            let millis = cluster.random.u64(..pace);
            cluster.advance(millis)?;
        }
        Ok(())
    }

    fn commit(&mut self, deed: Deed, node: usize, cluster: &mut Cluster, workload: &mut Workload) -> Outcome {
        let (size, is_up) = (cluster.nodes.len(), cluster.state(node) != State::Closed);
        let other = (node + cluster.random.usize(1..size)) % size;
        let is_used = |node| !self.unused.contains(&node);
        match deed {
            Deed::Write if is_up => workload.write(cluster, node)?,
            Deed::Call if is_up => call(cluster, node)?,
            Deed::Partition => partition(cluster, node, other),
            Deed::Stall => {
                cluster.note(node, "fault: frames held back");
                cluster.network.held.insert((node, other));
            }
            Deed::Heal => {
                cluster.log(|| format!("{} is heard and hears again", address(node)));
                cluster.network.cut.retain(|&(from, to)| from != node && to != node);
                cluster.network.held.retain(|&(from, _)| from != node);
            }
            Deed::Crash if is_up => {
                let power_cut = cluster.random.bool();
                cluster.note(node, if power_cut { "fault: power cut" } else { "fault: kill" });
                cluster.crash(node, power_cut);
                if cluster.random.bool() {
                    cluster.start(node)?;
                }
            }
            Deed::Restart if !is_up => {
                if !is_used(node) {
                    cluster.note(node, "fault: join");
                }
                self.unused.retain(|&spare| spare != node);
                cluster.start(node)?;
            }
            Deed::DiskError if is_up => {
                cluster.note(node, "fault: disk error");
                cluster.nodes[node].disk.failing.store(true, Relaxed);
            }
            Deed::Clock => {
                cluster.note(node, "fault: clock jump");
                let reach = [1, 2000, 2000, 1 << 38][cluster.random.usize(..4)];
                cluster.nodes[node].clock_skew = cluster.random.i64(-reach..reach);
            }
            Deed::Wipe if node != 0 && is_used(node) => {
                cluster.note(node, "fault: wipe");
                cluster.replace_disk(node, Memory::default());
                cluster.start(node)?;
            }
            Deed::Ambush => cluster.nodes[node].ambushed = true,
            // A write reaches one member only, and then its writer's disk is lost.
            Deed::LastWords if node != 0 && is_up => {
                cluster.note(node, "fault: wipe after a last write");
                workload.write(cluster, node)?;
                cluster.network.parcels.retain(|parcel| parcel.from != node || parcel.to == other);
                cluster.nodes[other].ambushed = cluster.random.bool();
                self.commit(Deed::Wipe, node, cluster, workload)?;
            }
            Deed::Leave if is_up => {
                let leaver = if cluster.random.u32(..4) == 0 { node } else { other };
                if leaver != 0 || self.temper == Temper::Splitting {
                    cluster.anchorless |= leaver == 0;
                    cluster.count("fault: leave");
                    cluster.log(|| format!("{} removes {}", address(node), address(leaver)));
                    cluster.submit(node, Request::Leave { name: address(leaver) })?;
                }
            }
            Deed::Rejoin if cluster.state(node) == State::Removed => {
                cluster.note(node, "fault: join");
                cluster.submit(node, Request::Join { address: address(other), merge: Merge::Keep })?;
            }
            Deed::Backup if cluster.state(node) == State::Ready => {
                self.backups[node] = Some(cluster.nodes[node].disk.copy())
            }
            Deed::Restore if node != 0 => {
                if let Some(backup) = self.backups[node].clone() {
                    cluster.note(node, "fault: restore");
                    cluster.copies += 1;
                    cluster.replace_disk(node, backup);
                    cluster.start(node)?;
                }
            }
            Deed::Clone if node != 0 && cluster.state(node) == State::Ready => {
                if let Some(spare) = self.unused.pop() {
                    cluster.note(node, "fault: clone");
                    cluster.copies += 1;
                    cluster.replace_disk(spare, cluster.nodes[node].disk.copy());
                    cluster.start(spare)?;
                }
            }
            Deed::Split if other > 0 => split(cluster, other)?,
            Deed::Secede => {
                if let Ok(restored) = copy::restore(&*cluster.nodes[node].disk, || Ok(Memory::default())) {
                    cluster.note(node, "fault: restored as a group of one");
                    cluster.anchorless = true;
                    cluster.replace_disk(node, restored);
                    let config = &mut cluster.nodes[node].config;
                    (config.founders, config.seeds) = (Vec::new(), Vec::new());
                    cluster.start(node)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn partition(cluster: &mut Cluster, node: usize, other: usize) {
    let everyone = (0..cluster.nodes.len()).flat_map(|peer| [(node, peer), (peer, node)]).collect();
    let (what, directions) = match cluster.random.u32(..3) {
        0 => ("fault: one-way partition", vec![(node, other)]),
        1 => ("fault: partial partition", vec![(node, other), (other, node)]),
        _ => ("fault: full partition", everyone),
    };
    cluster.count(what);
    cluster.log(|| format!("{} {what} (with {})", address(node), address(other)));
    cluster.network.cut.extend(directions);
}

/// The nodes below `edge` and the rest lose touch, and each side's operator removes the other side.
fn split(cluster: &mut Cluster, edge: usize) -> Outcome {
    cluster.note(edge, "fault: split");
    cluster.anchorless = true;
    let size = cluster.nodes.len();
    for (low, high) in (0..edge).flat_map(|low| (edge..size).map(move |high| (low, high))) {
        cluster.network.cut.extend([(low, high), (high, low)]);
    }
    (0..size).try_for_each(|node| {
        cluster.submit(if node < edge { edge } else { 0 }, Request::Leave { name: address(node) }).map(drop)
    })
}

fn call(cluster: &mut Cluster, node: usize) -> Outcome {
    let request = match cluster.random.u32(..12) {
        0 => Request::Sync,
        1 => Request::Retire,
        2 => Request::Status,
        3 => {
            let Some(Ok(Reply::Strays(strays))) = cluster.ask(node, Request::Strays { after: None })? else {
                return Ok(());
            };
            Request::AdoptStrays(strays.into_iter().map(|stray| stray.id).collect())
        }
        4..8 => Request::Compact,
        _ => Request::Reclaim,
    };
    cluster.submit(node, request).map(drop)
}
