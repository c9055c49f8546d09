//! Version vectors, and the order that they give to versions.

use std::collections::BTreeMap;

/// A version's place in a total order that respects causality, since seeing more raises the sum.
/// Comparing vectors and breaking ties between concurrent ones would not be transitive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank<Id> {
    /// Of the version's vector.
    pub sum: u128,
    pub origin: Id,
    pub seq: u64,
}

/// A missing origin counts as zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vector<Id>(BTreeMap<Id, u64>);

impl<Id: Ord + Copy> Vector<Id> {
    pub fn entries(&self) -> impl Iterator<Item = (Id, u64)> {
        self.0.iter().map(|(&origin, &count)| (origin, count))
    }

    pub fn sum(&self) -> u128 {
        self.0.values().map(|&count| u128::from(count)).sum()
    }

    pub fn covers(&self, entries: impl IntoIterator<Item = (Id, u64)>) -> bool {
        entries.into_iter().all(|(origin, count)| count <= self.0.get(&origin).copied().unwrap_or(0))
    }
}

/// Takes the highest count for each origin, so collecting several vectors' entries joins them.
impl<Id: Ord> FromIterator<(Id, u64)> for Vector<Id> {
    fn from_iter<Entries: IntoIterator<Item = (Id, u64)>>(entries: Entries) -> Self {
        let mut counts = BTreeMap::new();
        for (origin, count) in entries {
            let highest = counts.entry(origin).or_insert(0);
            *highest = count.max(*highest);
        }
        Vector(counts)
    }
}
