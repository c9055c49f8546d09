//! What callers do beyond plain writes: expiry, range deletes, erasure, versions, snapshots and quorums.

use crate::Outcome;
use crate::cluster::{Cluster, address};
use crate::expectations::Expectation;
use crate::workload::{CELLS, one_write};
use fastrand::Rng;
use sexton_core::crdt::Kind;
use sexton_core::event::{At, Life, Op};
use sexton_core::{Quorum, Range, Request, Settings, Sizes, Stretch, TableId, Versioning};

const QUORUMS: [Quorum; 4] = [Quorum::Count(1), Quorum::Count(2), Quorum::Majority, Quorum::All];

/// Each seed turns some on. They have a generator of their own, so a seed without them plays as ever.
pub struct Features {
    random: Rng,
    expiry: bool,
    ranges: bool,
    erasure: bool,
    versions: bool,
    quorums: bool,
    condensing: bool,
    serial: u32,
}

impl Features {
    pub fn new(seed: u64, plain: bool) -> Self {
        let mut random = Rng::with_seed(!seed);
        let plain = plain || random.u32(..6) == 0;
        let [expiry, ranges, erasure, versions, quorums, condensing] =
            [3, 3, 3, 5, 4, 7].map(|odds| random.u32(..10) < odds && !plain);
        Self { random, expiry, ranges, erasure, versions, quorums, condensing, serial: 0 }
    }

    pub fn shrink(&mut self, sizes: &mut Sizes) {
        if self.condensing {
            sizes.condense_bytes = [0, 0, 100, 700][self.random.usize(..4)];
            sizes.merge_bytes = [0, 1 << 20][self.random.usize(..2)];
        }
    }

    pub fn settings(&mut self, kind: Kind) -> Settings {
        let random = &mut self.random;
        let ttl = (self.expiry && random.u32(..3) == 0).then(|| random.bool().then(|| random.u64(1..4000)));
        let versions = (self.versions && random.u32(..4) > 0).then(|| Versioning {
            r: QUORUMS[random.usize(..4)],
            w: Quorum::Count(1),
            budget: (random.u32(..6) == 0).then_some(900),
        });
        if kind == Kind::LwwRegister { Settings { ttl, versions } } else { Settings::default() }
    }

    pub fn life(&mut self, kind: Kind) -> Life {
        let expires = self.expiry && kind == Kind::LwwRegister && self.random.bool();
        if expires { Life::For(self.random.u64(1..4000)) } else { Life::OfTable }
    }

    pub fn quorum(&mut self) -> Option<Quorum> {
        self.quorums.then(|| QUORUMS[self.random.usize(..4)])
    }

    fn range(&mut self, table: TableId) -> Range {
        let from = self.random.usize(..CELLS.len());
        let to = CELLS.get(self.random.usize(from + 1..=CELLS.len())).copied().unwrap_or(b"s\x01");
        Range { table, from: CELLS[from].to_vec(), to: to.to_vec() }
    }

    /// Does one thing with the table, or nothing.
    pub fn act(&mut self, cluster: &mut Cluster, node: usize, table: TableId) -> Outcome {
        self.serial += 1;
        let (label, is_register) = (self.serial.to_be_bytes().to_vec(), table.kind() == Kind::LwwRegister);
        let pins: Vec<_> = cluster.oracle.pins.keys().cloned().collect();
        let pin = (!pins.is_empty()).then(|| pins[self.random.usize(..pins.len())].clone());
        let (request, expectation) = match (self.random.u32(..24), pin) {
            (0..3, _) if self.ranges => {
                let Range { from, to, .. } = self.range(table);
                cluster.count("range deletes");
                (one_write(table, &from, Op::ClearRange(At::Now, &to)), None)
            }
            (3..5, _) if self.erasure => {
                let ranges = (0..self.random.usize(1..3)).map(|_| self.range(table)).collect();
                (Request::Erase { id: label, ranges, timeout: 500 }, None)
            }
            (5, _) if is_register && (self.versions || self.expiry) => {
                (Request::Alter(table, self.settings(table.kind())), None)
            }
            (6..9, _) if self.versions => (Request::Pin(label), None),
            (9, Some(pin)) => (Request::Unpin(pin), None),
            (10, _) if self.versions => (Request::Plan(table), None),
            (11..20, Some(pin)) => {
                let stretch = Stretch { table, from: Vec::new(), to: None, cells: self.random.usize(1..5) };
                let expectation = Expectation::Rows(pin.clone(), stretch.clone());
                (Request::ReadAt { snapshot: pin, pin: None, stretch, timeout: 1000 }, Some(expectation))
            }
            (20.., _) if self.quorums => {
                let quorum = QUORUMS[self.random.usize(..4)];
                let expectation = Expectation::Holds(cluster.acknowledged_for(quorum));
                (Request::CatchUp { table, quorum: Some(quorum), timeout: 1000 }, Some(expectation))
            }
            _ => return Ok(()),
        };
        cluster.log(|| format!("{} is asked {request:?}", address(node)));
        let ticket = cluster.submit(node, request)?;
        expectation.map_or(Ok(()), |expectation| cluster.expect(node, ticket, expectation))
    }
}
