//! The rule, over every key of the members that are up.

use super::cluster::{identities, identity};
use super::keys::for_each_key;
use super::{Cluster, Version, decide};
use std::collections::BTreeSet;

/// What a version costs beyond its key and value.
pub const OVERHEAD_BYTES: usize = 48;

/// Versions are listed once each, by key and then newest first.
pub struct Plan<'c, V: Version> {
    pub reclaimed: Vec<&'c V>,
    pub retained: Vec<&'c V>,
    pub reclaimed_bytes: u64,
    pub retained_bytes: u64,
    pub fits: bool,
    pub is_unsafe: bool,
    pub no_quorum: bool,
    /// The members that block any key.
    pub lagging: BTreeSet<V::Id>,
    /// The newest version of each blocked key, and its blockers.
    pub blocked_by: Vec<(&'c V, Vec<V::Id>)>,
}

impl<V: Version> Cluster<V> {
    pub fn plan(&self) -> Plan<'_, V> {
        let up = Vec::from_iter(self.members.iter().filter(|member| member.up));
        let no_quorum = up.len() < self.r;
        let mut plan = Plan {
            reclaimed: Vec::new(),
            retained: Vec::new(),
            reclaimed_bytes: 0,
            retained_bytes: 0,
            fits: true,
            is_unsafe: no_quorum,
            no_quorum,
            lagging: BTreeSet::new(),
            blocked_by: Vec::new(),
        };
        for_each_key(&up, |key| {
            let (versions, pinned) = (key.versions, key.pinned_by(&self.pins));
            let verdict = decide(versions, |copies| key.holders(copies), pinned, up.len(), self.r);
            versions.iter().zip(verdict.keep).for_each(|(copies, keep)| plan.list(copies.version, keep));
            plan.is_unsafe |= verdict.is_unsafe;
            if !verdict.blockers.is_empty() {
                let blockers = Vec::from_iter(verdict.blockers.iter().map(|&blocker| up[blocker].id));
                plan.lagging.extend(&blockers);
                plan.blocked_by.push((versions[0].version, blockers));
            }
        });
        plan.fits = self.budget.is_none_or(|budget| plan.retained_bytes <= budget);
        plan
    }

    /// Takes a plan's reclaimed versions from the members that are up.
    pub fn reclaim(&mut self, reclaimed: &[V]) {
        let reclaimed = identities(reclaimed);
        for member in self.members.iter_mut().filter(|member| member.up) {
            member.versions.retain(|version| !reclaimed.contains(&identity(version)));
        }
    }
}

impl<'c, V: Version> Plan<'c, V> {
    fn list(&mut self, version: &'c V, keep: bool) {
        let (versions, bytes) = match keep {
            true => (&mut self.retained, &mut self.retained_bytes),
            false => (&mut self.reclaimed, &mut self.reclaimed_bytes),
        };
        versions.push(version);
        *bytes += (version.key().len() + version.value_bytes() + OVERHEAD_BYTES) as u64;
    }
}
