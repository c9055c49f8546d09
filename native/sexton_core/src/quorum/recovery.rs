//! The least that a returning member and the members that are up must exchange.

use super::cluster::{identities, identity};
use super::keys::for_each_key;
use super::{Cluster, Vector, Version};
use std::collections::BTreeSet;

pub struct Recovery<V: Version> {
    pub member: V::Id,
    /// The newest and the pinned versions that the member lacks.
    pub send: Vec<V>,
    /// Those that only it has.
    pub push: Vec<V>,
    /// What the member may claim afterwards.
    pub vector: Vector<V::Id>,
}

impl<V: Version> Cluster<V> {
    /// `None` if there is no such member.
    pub fn recovery(&self, id: V::Id) -> Option<Recovery<V>> {
        const RETURNING: usize = 0;
        let mut members = vec![self.members.iter().find(|member| member.id == id)?];
        members.extend(self.members.iter().filter(|member| member.up && member.id != id));
        let (mut send, mut push) = (Vec::new(), Vec::new());
        for_each_key(&members, |key| {
            for position in BTreeSet::from_iter(key.pinned_by(&self.pins).chain([0])) {
                let copies = &key.versions[position];
                if key.holders(copies).all(|holder| holder != RETURNING) {
                    send.push(copies.version.clone());
                } else if key.holders(copies).all(|holder| holder == RETURNING) {
                    push.push(copies.version.clone());
                }
            }
        });
        let vector = members.iter().flat_map(|member| member.vector.entries()).collect();
        Some(Recovery { member: id, send, push, vector })
    }

    /// Brings the member up. No other vector rises: the others were not sent what their peers hold.
    pub fn recover(&mut self, recovery: &Recovery<V>) {
        for member in &mut self.members {
            if member.id == recovery.member {
                add(&mut member.versions, &recovery.send);
                member.vector = member.vector.entries().chain(recovery.vector.entries()).collect();
                member.up = true;
            } else if member.up {
                add(&mut member.versions, &recovery.push);
            }
        }
    }
}

fn add<V: Version>(versions: &mut Vec<V>, offered: &[V]) {
    let held = identities(versions);
    let lacking =
        Vec::from_iter(offered.iter().filter(|version| !held.contains(&identity(*version))).cloned());
    versions.extend(lacking);
}
