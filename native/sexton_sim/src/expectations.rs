//! The promises that are made in an answer: a snapshot's rows, a quorum's read and an erasure's receipt.

use crate::cluster::{Cluster, address};
use crate::workload::{CELLS, is_contested};
use crate::{Outcome, Violation};
use sexton_core::crdt::Value;
use sexton_core::{Dot, Frontier, Label, Quorum, Reply, Stretch, Ticket};

pub enum Expectation {
    /// Once answered, this event is held by a quorum.
    Written(Dot, Quorum),
    /// Once answered, the reader holds these events.
    Holds(Frontier),
    Rows(Label, Stretch),
}

impl Cluster {
    fn size_of(&self, quorum: Quorum) -> usize {
        match quorum {
            Quorum::Count(count) => count,
            Quorum::Majority => self.nodes.len() / 2 + 1,
            Quorum::All => self.nodes.len(),
        }
    }

    /// The acknowledged writes that a read with `r` must see. Quorums overlap only among fixed members.
    pub(crate) fn acknowledged_for(&self, r: Quorum) -> Frontier {
        let overlaps = |w: Quorum| self.is_steady && self.size_of(r) + self.size_of(w) > self.nodes.len();
        self.acknowledged.iter().filter(|&&(_, w)| overlaps(w)).map(|&(event, _)| event).collect()
    }

    pub(crate) fn expect(&mut self, node: usize, ticket: Ticket, expectation: Expectation) -> Outcome {
        self.expectations.push((node, ticket, expectation));
        self.check_answers()
    }

    pub(crate) fn check_answers(&mut self) -> Outcome {
        for (node, ticket, expectation) in std::mem::take(&mut self.expectations) {
            match (self.take_reply(ticket), expectation) {
                (None, expectation) => self.expectations.push((node, ticket, expectation)),
                (Some(Ok(_)), Expectation::Written(event, w)) => self.acknowledged.push((event, w)),
                (Some(Ok(_)), Expectation::Holds(events)) if !events.is_empty() => {
                    self.count("quorum reads checked");
                    if self.nodes[node]
                        .running
                        .as_ref()
                        .is_some_and(|running| !running.replica.applied().covers(&events))
                    {
                        return Err(Violation(format!("a quorum read on {} missed a write", address(node))));
                    }
                }
                (Some(Ok(Reply::Rows(_, page))), Expectation::Rows(name, Stretch { table, cells, .. }))
                    if !is_contested(table) =>
                {
                    self.count("snapshot reads checked");
                    let (frontier, wall_millis) = &self.oracle.pins[&name];
                    let row = |cell: &[u8]| match self.oracle.read(
                        &(table, cell.to_vec()),
                        frontier,
                        *wall_millis,
                    )? {
                        (Value::Bytes(value), hlc) => {
                            Some((cell.to_vec().into(), value.into_owned().into(), hlc))
                        }
                        _ => None,
                    };
                    let expected: Vec<_> = CELLS.into_iter().filter_map(row).take(cells).collect();
                    if page.rows != expected {
                        let (node, rows) = (address(node), page.rows);
                        return Err(Violation(format!(
                            "{node} reads snapshot {name:?} as {rows:?}, not {expected:?}"
                        )));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A member that says it has purged has nothing that was beaten, in its rows or among its deleted ones.
    pub(crate) fn check_purged(&mut self, node: usize, erasure: Dot) -> Outcome {
        let Some(applied) = self.nodes[node].running.as_ref().map(|running| running.replica.applied()) else {
            return Ok(());
        };
        for value in self.oracle.erased_values(erasure, &applied) {
            self.count("erased values checked");
            if let Some(space) = self.nodes[node].disk.find(&value) {
                return Err(Violation(format!(
                    "{} has purged, and has {value:?} in {space:?}",
                    address(node)
                )));
            }
        }
        Ok(())
    }
}
