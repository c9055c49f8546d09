//! What the other members have confirmed, and what follows from it: the fence and the floor.

use crate::{Address, Epoch, Frontier, Origin};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What a member has on its disk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub origin: Origin,
    pub address: Address,
    pub frontier: Frontier,
    pub fence: Frontier,
    pub wall_millis: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// For each member, the join of its reports that have counted. A join needs no order among
    /// reports, so a late, doubled or empty one leaves the earlier standing.
    pub counted: BTreeMap<Origin, Report>,
    /// What every member holds durably.
    pub fence: Frontier,
    /// The highest stable frontier acted on.
    pub floor: Frontier,
    /// What has been dropped from history.
    pub trimmed: Frontier,
}

impl Ledger {
    pub fn would_move(&self, report: &Report) -> bool {
        let known = self.counted.get(&report.origin);
        !known
            .is_some_and(|known| known.frontier.covers(&report.frontier) && known.fence.covers(&report.fence))
    }

    pub fn count(&mut self, mut report: Report) {
        if let Some(known) = self.counted.get(&report.origin) {
            report.frontier.join(&known.frontier);
            report.fence.join(&known.fence);
            report.wall_millis = known.wall_millis;
        }
        self.counted.insert(report.origin, report);
    }

    pub fn forget(&mut self, epoch: Epoch) {
        let reported = self.counted.values_mut().flat_map(|report| [&mut report.frontier, &mut report.fence]);
        for frontier in reported.chain([&mut self.fence, &mut self.floor, &mut self.trimmed]) {
            frontier.forget(epoch);
        }
    }
}
