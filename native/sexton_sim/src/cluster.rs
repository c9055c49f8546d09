//! The nodes, and the passing of time. Tests can also drive it by hand.

use crate::Options;
use crate::checks::Witness;
use crate::disk::Disk;
use crate::expectations::Expectation;
use crate::network::{Network, Parcel};
use crate::oracle::{Oracle, Reading, sorted};
use crate::reel::Reel;
use fastrand::Rng;
use sexton_core::event::{Action, Run};
use sexton_core::storage::Memory;
use sexton_core::{
    Config, Dot, Effect, Error, Input, Notice, Now, Probe, Quorum, Reader, Replica, Reply, Request, Sizes,
    State, Status, TableId, Ticket, Timer, frame,
};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Debug)]
pub struct Violation(pub String);

pub type Outcome<T = ()> = Result<T, Violation>;
pub type Counts = BTreeMap<&'static str, u64>;

/// 2027, in Unix milliseconds.
const DAWN: u64 = 1_800_000_000_000;
/// Frames go back and forth this often within one step.
const HOPS: usize = 4;

pub struct Running {
    pub replica: Replica,
    pub reader: Arc<Reader>,
    wake_at: Option<u64>,
    timers_at: [u64; 4],
}

pub struct Node {
    pub config: Config,
    pub disk: Arc<Disk>,
    pub running: Option<Running>,
    pub clock_skew: i64,
    /// The latest time that it has been told.
    pub highest_clock: u64,
    /// The power fails just after it next sends events, and those frames linger in the network.
    pub ambushed: bool,
    pub witness: Witness,
    pub notices: Vec<Notice>,
}

pub struct Cluster {
    pub random: Rng,
    pub now: u64,
    pub nodes: Vec<Node>,
    pub network: Network,
    pub oracle: Oracle,
    pub counts: Counts,
    pub trace: Option<Vec<String>>,
    pub reels: Option<Vec<Reel>>,
    /// The periods of the sync, compaction, reclaim and retirement timers, or `None` for no timers.
    pub periods: Option<[u64; 4]>,
    /// Disks restored or cloned so far.
    pub copies: u32,
    /// Whether the first node may have been removed or lost, so that the group may truly have split.
    pub anchorless: bool,
    /// Whether the members and their disks stay the same.
    pub is_steady: bool,
    /// Writes, with the quorums that they were promised.
    pub(crate) acknowledged: Vec<(Dot, Quorum)>,
    pub(crate) expectations: Vec<(usize, Ticket, Expectation)>,
    tickets: Ticket,
    replies: BTreeMap<Ticket, sexton_core::Result<Reply>>,
}

pub fn address(node: usize) -> String {
    char::from(b'a' + node as u8).into()
}

fn purged_in(run: &Run) -> Vec<Dot> {
    let purged = run.events().unwrap_or_default().into_iter().flat_map(|event| match event.action {
        Action::Purged { erasures, .. } => erasures,
        _ => Vec::new(),
    });
    purged.map(|(_, erasure)| erasure).collect()
}

impl Cluster {
    /// Nothing is started. The spares have empty disks, and the founders as their seeds.
    pub fn new(seed: u64, founders: usize, spares: usize, options: Options) -> Self {
        let names: Vec<String> = (0..founders).map(address).collect();
        let node = |index| Node {
            config: Config {
                name: address(index),
                address: address(index),
                founders: if index < founders { names.clone() } else { Vec::new() },
                seeds: if index < founders { Vec::new() } else { names.clone() },
                round_millis: Some(1000),
                sizes: Sizes { hint_slots: 8, ..Sizes::default() },
                without: options.without,
                ..Config::default()
            },
            disk: Arc::default(),
            running: None,
            clock_skew: 0,
            highest_clock: 0,
            ambushed: false,
            witness: Witness::default(),
            notices: Vec::new(),
        };
        Self {
            random: Rng::with_seed(seed),
            now: 0,
            nodes: (0..founders + spares).map(node).collect(),
            network: Network::default(),
            oracle: Oracle::default(),
            counts: Counts::new(),
            trace: options.trace.then(Vec::new),
            reels: options.record.then(Vec::new),
            periods: None,
            copies: 0,
            anchorless: false,
            is_steady: false,
            acknowledged: Vec::new(),
            expectations: Vec::new(),
            tickets: 0,
            replies: BTreeMap::new(),
        }
    }

    pub fn log(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>7} ms  {}", self.now, line()));
        }
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    /// Counts and logs something that happened to a node.
    pub fn note(&mut self, node: usize, what: &'static str) {
        self.count(what);
        self.log(|| format!("{} {what}", address(node)));
    }

    pub fn clock(&self, node: usize) -> Now {
        Now {
            wall_millis: (DAWN + self.now).saturating_add_signed(self.nodes[node].clock_skew),
            millis: self.now,
        }
    }

    pub fn state(&self, node: usize) -> State {
        self.nodes[node].running.as_ref().map_or(State::Closed, |running| running.reader.state())
    }

    pub fn up(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.nodes[node].running.is_some()).collect()
    }

    pub fn start(&mut self, node: usize) -> Outcome {
        self.log(|| format!("{} starts", address(node)));
        let (now, seed, reader) = (self.clock(node), self.random.u64(..), Arc::new(Reader::new(1024)));
        let Node { config, disk, .. } = &self.nodes[node];
        disk.failing.store(false, std::sync::atomic::Ordering::Relaxed);
        reader.swap_storage(|slot| *slot = Ok(disk.clone()));
        if let Some(reels) = &mut self.reels {
            reels.push(Reel {
                node,
                config: config.clone(),
                disk: disk.copy(),
                opened: now,
                seed,
                turns: Vec::new(),
            });
        }
        let replica = Replica::open(config.clone(), disk.clone(), reader.clone(), now, seed);
        let replica =
            replica.map_err(|error| Violation(format!("{} cannot open: {error}", address(node))))?;
        let timers_at = self.periods.unwrap_or_default().map(|period| self.now + self.random.u64(..=period));
        self.nodes[node].running = Some(Running { replica, reader, wake_at: None, timers_at });
        let everyone = (0..self.nodes.len()).map(address).collect();
        self.turn(node, vec![Input::Connected(Some(everyone))])
    }

    /// Stops a node as `kill -9` would or, with `power_cut`, so that it forgets what was not synced.
    pub fn crash(&mut self, node: usize, power_cut: bool) {
        let Node { running, disk, witness, .. } = &mut self.nodes[node];
        *running = None;
        if power_cut {
            *disk = Arc::new(disk.after_power_cut());
        }
        witness.crashed(power_cut);
    }

    pub fn replace_disk(&mut self, node: usize, rows: Memory) {
        let node = &mut self.nodes[node];
        (node.running, node.disk, node.witness) = (None, Arc::new(Disk::holding(rows)), Witness::default());
    }

    pub fn turn(&mut self, node: usize, inputs: Vec<Input>) -> Outcome {
        let now = self.clock(node);
        self.nodes[node].highest_clock = self.nodes[node].highest_clock.max(now.wall_millis);
        let Some(running) = &mut self.nodes[node].running else { return Ok(()) };
        if let Some(reel) = self.reels.iter_mut().flatten().rfind(|reel| reel.node == node) {
            reel.turns.push((now, inputs.clone()));
        }
        let turn = running.replica.turn(now, inputs);
        let turn = match turn {
            Ok(turn) => turn,
            Err(Error::Storage(_)) => {
                // What the failed turn wrote may be on the disk, so the oracle must know of it.
                for run in running.replica.unreported_runs() {
                    self.oracle.record(&run)?;
                }
                let power_cut = self.random.bool();
                self.crash(node, power_cut);
                return Ok(());
            }
            Err(error) => return Err(Violation(format!("{} failed: {error}", address(node)))),
        };
        running.wake_at = turn.wake_in.map(|wait| now.millis + wait);
        self.count("steps");
        let posted = self.network.parcels.len();
        turn.effects.into_iter().try_for_each(|effect| self.carry_out(node, effect))?;
        self.check(node)?;
        self.check_answers()?;
        let sent = &mut self.network.parcels[posted..];
        if self.nodes[node].ambushed && sent.iter().any(|parcel| frame::carries_events(&parcel.frame)) {
            sent.iter_mut().for_each(|parcel| parcel.due += self.random.u64(..8000));
            self.note(node, "fault: power cut after sending");
            self.nodes[node].ambushed = false;
            self.crash(node, true);
            self.start(node)?;
        }
        Ok(())
    }

    fn carry_out(&mut self, node: usize, effect: Effect) -> Outcome {
        match effect {
            Effect::Reply(ticket, reply) => _ = self.replies.insert(ticket, reply),
            Effect::Send { to, frame } => {
                if let Some(to) = (0..self.nodes.len()).find(|&node| to.as_bytes() == [b'a' + node as u8]) {
                    self.network.post(
                        Parcel { from: node, to, frame, due: self.now },
                        &mut self.random,
                        &mut self.counts,
                    );
                }
            }
            Effect::Probe(Probe::Wrote(run)) => {
                self.log(|| format!("{} writes {:?}", address(node), run.events().unwrap_or_default()));
                self.oracle.record(&run)?;
                purged_in(&run).into_iter().try_for_each(|erasure| self.check_purged(node, erasure))?;
            }
            Effect::Probe(Probe::Reached(branch)) => {
                self.note(node, branch);
                self.check_branch(node, branch)?;
            }
            Effect::Notice(notice) => {
                match &notice {
                    Notice::Swept(swept) if swept.rewritten > 0 => self.note(node, "rewrote a tombstone"),
                    Notice::Swept(swept) if swept.discarded > 0 => self.note(node, "discarded tombstones"),
                    Notice::Swept(swept) if swept.versions > 0 => self.note(node, "dropped old versions"),
                    Notice::Condensed(_) => self.note(node, "condensed history"),
                    Notice::Recovered { .. } => self.note(node, "rejoined from condensed history"),
                    Notice::Erased => self.note(node, "finished an erasure"),
                    Notice::Retired(_) => self.note(node, "reaped epochs"),
                    Notice::BootstrapBegan => self.note(node, "began a bootstrap"),
                    Notice::Bootstrapped(joined) => {
                        self.note(node, "finished a bootstrap");
                        *self.counts.entry("strays issued again").or_default() += joined.replayed;
                        *self.counts.entry("strays set aside").or_default() += joined.set_aside;
                    }
                    Notice::Departed(_) => self.note(node, "learned that it had departed"),
                    Notice::FrameRefused { .. } if self.periods.is_some() => {
                        return Err(Violation(format!("{} could not read a frame", address(node))));
                    }
                    _ => {}
                }
                self.nodes[node].notices.push(notice);
            }
            Effect::Change { .. } | Effect::Reset => {}
        }
        Ok(())
    }

    /// Moves time on, and gives each node what has come due.
    pub fn advance(&mut self, millis: u64) -> Outcome {
        self.now += millis;
        let mut order: Vec<usize> = (0..self.nodes.len()).collect();
        self.random.shuffle(&mut order);
        for _ in 0..HOPS {
            order.iter().try_for_each(|&node| self.serve(node))?;
        }
        Ok(())
    }

    fn serve(&mut self, node: usize) -> Outcome {
        let parcels = self.network.collect(node, self.now);
        let Some(running) = &mut self.nodes[node].running else { return Ok(()) };
        let frames = parcels
            .into_iter()
            .map(|parcel| Input::Frame { from: address(parcel.from), frame: parcel.frame });
        let mut inputs: Vec<Input> = frames.collect();
        let timers = [Timer::Sync, Timer::Compaction, Timer::Reclaim, Timer::Retirement];
        for ((timer, at), period) in
            timers.into_iter().zip(&mut running.timers_at).zip(self.periods.into_iter().flatten())
        {
            if *at <= self.now {
                *at = self.now + period;
                inputs.push(Input::Timer(timer));
            }
        }
        if inputs.is_empty() && running.wake_at.is_none_or(|at| at > self.now) {
            Ok(())
        } else {
            self.turn(node, inputs)
        }
    }

    pub fn submit(&mut self, node: usize, request: Request) -> Outcome<Ticket> {
        self.tickets += 1;
        let ticket = self.tickets;
        self.turn(node, vec![Input::Request(ticket, request)]).map(|()| ticket)
    }

    pub fn take_reply(&mut self, ticket: Ticket) -> Option<sexton_core::Result<Reply>> {
        self.replies.remove(&ticket)
    }

    /// The reply, if it comes in the same turn.
    pub fn ask(&mut self, node: usize, request: Request) -> Outcome<Option<sexton_core::Result<Reply>>> {
        let ticket = self.submit(node, request)?;
        Ok(self.take_reply(ticket))
    }

    /// Lets time pass until the reply comes.
    pub fn call(&mut self, node: usize, request: Request) -> Outcome<sexton_core::Result<Reply>> {
        let (ticket, deadline) = (self.submit(node, request)?, self.now + 120_000);
        while self.now < deadline {
            if let Some(reply) = self.take_reply(ticket) {
                return Ok(reply);
            }
            self.advance(10)?;
        }
        Err(Violation(format!("a call on {} never returned", address(node))))
    }

    pub fn status(&mut self, node: usize) -> Outcome<Status> {
        match self.ask(node, Request::Status)? {
            Some(Ok(Reply::Status(status))) => Ok(*status),
            other => Err(Violation(format!("{} has no status: {other:?}", address(node)))),
        }
    }

    /// Reads as a caller does: from the cache if it can.
    pub fn read(&self, node: usize, table: TableId, cell: &[u8]) -> sexton_core::Result<Reading> {
        let reader = &self.nodes[node].running.as_ref().ok_or(Error::Closed)?.reader;
        fn own(found: Option<(sexton_core::crdt::Value, u64)>) -> Reading {
            found.map(|(value, hlc)| (sorted(value.into_owned()), hlc))
        }
        let now = &|| self.clock(node).wall_millis;
        reader.read_cached(table, cell, now, own)?.map_or_else(|| reader.read(table, cell, now, own), Ok)
    }
}
