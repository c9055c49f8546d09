//! What callers do: writes of every type to a few cells, so that they collide.

use crate::cluster::{Cluster, address};
use crate::disk::SECRET;
use crate::expectations::Expectation;
use crate::features::Features;
use crate::{Outcome, Violation};
use fastrand::Rng;
use sexton_core::crdt::Kind;
use sexton_core::event::{At, Edit, Op, Write, Writes};
use sexton_core::{Error, Quorum, Reply, Request, TableId, hlc};

pub const CELLS: [&[u8]; 3] = [b"r\0k", b"r\0k\0", b"s\0"];
/// The last is too long to be part of a key.
const ENTRIES: [&[u8]; 3] = [b"x", b"x\0", &[7; 130]];
/// A name that members declare with different types.
const CONTESTED: &str = "contested";

pub fn is_contested(table: TableId) -> bool {
    static IDS: std::sync::LazyLock<[TableId; 14]> =
        std::sync::LazyLock::new(|| Kind::ALL.map(|kind| TableId::new(CONTESTED, kind)));
    IDS.contains(&table)
}

pub fn one_write(table: TableId, cell: &[u8], op: Op) -> Request {
    let mut writes = Writes::default();
    writes.push(&Write::new(table, cell, op)).expect("the operation fits the table");
    Request::Write { writes, quorum: None, timeout: 0 }
}

pub struct Workload {
    kinds: Vec<Kind>,
    cells: usize,
    contests: bool,
    serial: u32,
    pub features: Features,
}

impl Workload {
    pub fn new(random: &mut Rng, only: Option<Kind>, features: Features) -> Self {
        let kinds = only.map_or_else(
            || vec![Kind::LwwRegister, Kind::ALL[random.usize(..Kind::ALL.len())]],
            |kind| vec![kind],
        );
        Self {
            kinds,
            cells: random.usize(1..=CELLS.len()),
            contests: random.u32(..8) == 0 && only.is_none(),
            serial: 0,
            features,
        }
    }

    pub fn write(&mut self, cluster: &mut Cluster, node: usize) -> Outcome {
        let random = &mut cluster.random;
        let mut kind = self.kinds[random.usize(..self.kinds.len())];
        let mut name = format!("{kind:?}");
        if self.contests && random.u32(..4) == 0 {
            (name, kind) = (CONTESTED.into(), Kind::ALL[node * 3 % Kind::ALL.len()]);
        }
        let settings = self.features.settings(kind);
        let Some(Ok(Reply::Table(table))) = cluster.ask(node, Request::Declare { name, kind, settings })?
        else {
            return Ok(());
        };
        self.features.act(cluster, node, table)?;
        let (wall, random) = (cluster.clock(node).wall_millis, &mut cluster.random);
        let (mut writes, mut last) = (Writes::default(), None);
        for _ in 0..if random.u32(..6) == 0 { 3 } else { 1 } {
            self.serial += 1;
            let padding = if random.u32(..12) == 0 { 600 } else { 0 };
            let value = [&self.serial.to_be_bytes()[..], SECRET, &vec![0; padding]].concat();
            let cell = CELLS[random.usize(..self.cells)];
            let write = Write {
                table,
                cell,
                op: operation(kind, &value, wall, random),
                life: self.features.life(kind),
            };
            writes.push(&write).map_err(|error| Violation(format!("a valid write was refused: {error}")))?;
            last = Some((cell, write.op == Op::Clear(At::Now), write.op == Op::Set(At::Now, &value)));
        }
        let quorum = if random.u32(..10) == 0 { Quorum::Majority } else { Quorum::Count(1) };
        let quorum = self.features.quorum().unwrap_or(quorum);
        cluster.oracle.last_write = None;
        let request = match (quorum, self.serial % 2) {
            (Quorum::Count(1), 0) => Request::WriteEach(writes),
            _ => Request::Write { writes, quorum: Some(quorum), timeout: 500 },
        };
        let ticket = cluster.submit(node, request)?;
        let reply = cluster.take_reply(ticket);
        match (&reply, cluster.oracle.last_write) {
            (None, Some(event)) => cluster.expect(node, ticket, Expectation::Written(event, quorum))?,
            (Some(Ok(_)), Some(event)) if !cluster.nodes[node].config.buffered => {
                cluster.acknowledged.push((event, quorum))
            }
            _ => {}
        }
        match (reply, last) {
            (Some(Ok(_)), Some((cell, cleared, set))) => {
                self.check_acknowledged(cluster, node, (table, cell), cleared, set)
            }
            (Some(Err(Error::OverBudget(_))), _) => {
                cluster.note(node, "refused a put over the budget");
                Ok(())
            }
            (Some(Err(Error::TooOld)), _) => {
                cluster.note(node, "refused a timestamp below the floor");
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn check_acknowledged(
        &self,
        cluster: &mut Cluster,
        node: usize,
        (table, cell): (TableId, &[u8]),
        cleared: bool,
        set: bool,
    ) -> Outcome {
        cluster.count("writes acknowledged");
        let this = &mut cluster.nodes[node];
        if let Some(running) = this.running.as_ref().filter(|_| !this.config.buffered) {
            this.witness.promised = running.replica.applied();
        }
        // A pending event may have been applied in the same turn, and beaten it.
        let Ok(read) = cluster.read(node, table, cell) else { return Ok(()) };
        let facts = cluster.oracle.cells.get(&(table, cell.to_vec())).map_or(&[][..], Vec::as_slice);
        let is_logged = |fact: &crate::oracle::Fact| {
            fact.value.as_ref().is_some_and(|value| value.starts_with(&self.serial.to_be_bytes()))
        };
        let is_kept = !set || facts.last().is_some_and(is_logged);
        let is_removal_logged =
            !cleared || read.is_none() || facts.last().is_some_and(|fact| fact.value.is_none());
        if is_kept && is_removal_logged {
            Ok(())
        } else {
            Err(Violation(format!("P3: {} acknowledged a write that it did not log", address(node))))
        }
    }
}

fn operation<'a>(kind: Kind, value: &'a [u8], wall_millis: u64, random: &mut Rng) -> Op<'a> {
    let edit = |random: &mut Rng| {
        let entry = if kind.has_entries() { ENTRIES[random.usize(..ENTRIES.len())] } else { &[] };
        let value = if matches!(kind, Kind::AwMap | Kind::RwMap | Kind::MvRegister) { value } else { &[] };
        let removals = match kind {
            Kind::GSet => 0,
            Kind::TwoPSet => 1,
            _ => 4,
        };
        Edit { entry: entry.into(), value: (random.u32(..10) >= removals).then_some(value) }
    };
    match kind {
        Kind::LwwRegister => {
            let given = At::Time(hlc::from_millis(wall_millis + 500 - random.u64(..4000)));
            let at = if random.u32(..6) == 0 { given } else { At::Now };
            if random.u32(..5) < 2 { Op::Clear(at) } else { Op::Set(at, value) }
        }
        Kind::GCounter => Op::Add(if random.u32(..20) == 0 { i64::MAX / 2 } else { random.i64(0..9) }),
        Kind::PnCounter => Op::Add(random.i64(-9..9)),
        Kind::MaxRegister | Kind::MinRegister => Op::Offer(random.i64(-99..99)),
        _ if !matches!(kind, Kind::GSet | Kind::TwoPSet) && random.u32(..8) == 0 => Op::Clear(At::Now),
        _ => Op::Edit((0..random.usize(1..=2)).map(|_| edit(random)).collect()),
    }
}
