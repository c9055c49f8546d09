//! The simulator's view into a replica. Without the `simulation` feature every rule is kept.

use super::{Replica, api::*};

#[cfg(not(feature = "simulation"))]
impl Replica {
    pub(super) fn keeps(&self, _rule: Rule) -> bool {
        true
    }

    pub(super) fn reached(&mut self, _branch: &'static str) {}
}

#[cfg(feature = "simulation")]
impl Replica {
    pub(super) fn keeps(&self, rule: Rule) -> bool {
        self.config.without != Some(rule)
    }

    pub(super) fn reached(&mut self, branch: &'static str) {
        self.effects.push(Effect::Probe(Probe::Reached(branch)));
    }

    /// Every event applied, those of reaped epochs included.
    pub fn applied(&self) -> crate::Frontier {
        self.records.progress.applied.dots().chain(self.records.epochs.reaped_ends()).collect()
    }

    pub fn counts_as_member(&self, other: &Replica) -> bool {
        self.records.roster.is_member(other.identity.origin)
    }

    /// Whether each versioned table that owns its name weighs what its running count says.
    pub fn weights_add_up(&self) -> crate::Result<bool> {
        use crate::storage::{Rows, Space};
        for table in self.records.catalog.versioned().filter(|table| self.writable(table.id).is_ok()) {
            let (mut bytes, prefix) =
                (self.weigh_cells(table.id)?, crate::keys::table(self.cells.generation, table.id));
            self.cells.scan_prefix(Space::Versions, &prefix, &mut |key, row| {
                bytes += crate::versions::Version::decode(row)?.weight(&crate::versions::cell_key(key)?);
                Ok(true)
            })?;
            if bytes != table.bytes {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The runs that a failed turn wrote.
    pub fn unreported_runs(&self) -> Vec<std::sync::Arc<crate::event::Run>> {
        let runs = self.effects.iter().filter_map(|effect| match effect {
            Effect::Probe(Probe::Wrote(run)) => Some(run.clone()),
            _ => None,
        });
        runs.collect()
    }

    pub fn all_strays(&self) -> Vec<Stray> {
        let next = |page: &Vec<Stray>| self.strays(Some(page.last()?.id.clone())).ok();
        std::iter::successors(self.strays(None).ok(), next).flatten().collect()
    }
}
