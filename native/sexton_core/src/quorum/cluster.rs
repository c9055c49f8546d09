//! What the planner is given.

use super::{Rank, Vector};
use std::collections::BTreeSet;

/// A version in the caller's own form, which plans refer to rather than copy.
/// Two with the same key and rank are copies of one version.
pub trait Version: Clone {
    type Id: Ord + Copy;

    fn key(&self) -> &[u8];
    /// Zero for a tombstone.
    fn value_bytes(&self) -> usize;
    fn rank(&self) -> Rank<Self::Id>;
    fn vector(&self) -> impl Iterator<Item = (Self::Id, u64)>;

    /// Of its rank. This and `is_copy_of` are asked often, so give them a shortcut if `rank` is slow.
    fn sum(&self) -> u128 {
        self.rank().sum
    }

    fn is_copy_of(&self, other: &Self) -> bool {
        identity(self) == identity(other)
    }
}

#[derive(Clone)]
pub struct Member<V: Version> {
    pub id: V::Id,
    pub up: bool,
    pub vector: Vector<V::Id>,
    pub versions: Vec<V>,
}

#[derive(Clone)]
pub struct Cluster<V: Version> {
    /// The read quorum, at least 1.
    pub r: usize,
    pub pins: Vec<Vector<V::Id>>,
    pub budget: Option<u64>,
    pub members: Vec<Member<V>>,
}

pub(super) fn identity<V: Version>(version: &V) -> (&[u8], Rank<V::Id>) {
    (version.key(), version.rank())
}

pub(super) fn identities<V: Version>(versions: &[V]) -> BTreeSet<(&[u8], Rank<V::Id>)> {
    versions.iter().map(identity).collect()
}
