//! Members' versions, gathered by key.

use super::cluster::identity;
use super::{Member, Vector, Version, pinned};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use std::cmp::Reverse;
use std::hash::BuildHasher;

/// A link in the chain of one version's holders. A vector for each version would cost more than the plan.
struct Holder {
    member: u32,
    previous: Option<u32>,
}

/// All the copies of one version.
pub struct Copies<'k, 'c, V> {
    pub version: &'c V,
    last: u32,
    chains: &'k [Holder],
}

impl<V> Copies<'_, '_, V> {
    pub fn holders(&self) -> impl Iterator<Item = usize> {
        let link = |at: u32| &self.chains[at as usize];
        std::iter::successors(Some(link(self.last)), move |holder| holder.previous.map(link))
            .map(|holder| holder.member as usize)
    }
}

pub fn pinned_by<V: Version>(
    pins: &[Vector<V::Id>],
    newest_first: &[Copies<V>],
) -> impl Iterator<Item = usize> {
    // The sums rule out most versions without a look at their vectors.
    pinned(newest_first, pins.iter().map(|pin| (pin, pin.sum())), |(pin, sum), Copies { version, .. }| {
        version.rank().sum <= *sum && pin.covers(version.vector())
    })
}

/// Visits each key in order, with its versions newest first. Holders are positions in `members`.
pub fn for_each_key<'c, V: Version>(members: &[&'c Member<V>], mut visit: impl FnMut(&[Copies<'_, 'c, V>])) {
    let (distinct, chains) = merge_copies(members);
    let mut keys = HashMap::<&[u8], Vec<_>>::default();
    for (version, last) in distinct {
        keys.entry(version.key()).or_default().push(Copies { version, last, chains: &chains });
    }
    let mut keys = Vec::from_iter(keys);
    keys.sort_unstable_by_key(|&(key, _)| key);
    for (_, mut versions) in keys {
        // Caching fetches the ranks together, rather than one cache miss after another.
        versions.sort_by_cached_key(|copies| Reverse(copies.version.rank()));
        visit(&versions);
    }
}

/// The first copy of each version, with the end of its chain of holders; and the chains.
fn merge_copies<'c, V: Version>(members: &[&'c Member<V>]) -> (Vec<(&'c V, u32)>, Vec<Holder>) {
    let sizes = || members.iter().map(|member| member.versions.len());
    let (expected, copies) = (sizes().max().unwrap_or(0), sizes().sum());
    assert!(u32::try_from(copies).is_ok(), "a cluster holds fewer than 2^32 copies");
    let hasher = RandomState::default();
    let hash = |version: &V| hasher.hash_one((version.key(), version.rank().sum, version.rank().seq));
    let mut table = HashTable::<u32>::with_capacity(expected);
    let (mut distinct, mut chains) = (Vec::<(&V, u32)>::with_capacity(expected), Vec::with_capacity(copies));
    for (member, Member { versions, .. }) in (0..).zip(members) {
        let mut next = 0;
        for version in versions {
            let first = |&at: &u32| distinct[at as usize].0;
            let same = |at: &u32| identity(first(at)) == identity(version);
            let new = distinct.len() as u32;
            // Members tend to list versions in one order, which saves a probe.
            let at = match next < new && same(&next) {
                true => next,
                false => *table.entry(hash(version), same, |at| hash(first(at))).or_insert(new).get(),
            };
            let link = chains.len() as u32;
            let previous = distinct.get_mut(at as usize).map(|(_, last)| std::mem::replace(last, link));
            if previous.is_none() {
                distinct.push((version, link));
            }
            chains.push(Holder { member, previous });
            next = at + 1;
        }
    }
    (distinct, chains)
}
