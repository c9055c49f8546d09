//! Bondy's stability point, from its members' frontiers and its log.

use crate::hlc::Hlc;
use foldhash::HashMap;

/// Ordered as Bondy's log is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event<'a> {
    pub hlc: Hlc,
    pub origin: &'a [u8],
    pub seq: u64,
}

pub enum Point {
    /// Nothing has ever been written.
    Idle,
    /// There is no member, or one lacks even the first event.
    NoFrontier,
    /// The time of the first event that some member lacks.
    Below(Hlc),
    Everything,
}

/// What every member holds.
pub struct Witnesses<'a> {
    members: usize,
    /// For each origin, how many frontiers name it, and the least of their numbers.
    origins: HashMap<&'a [u8], (usize, u64)>,
}

impl<'a> Witnesses<'a> {
    /// A frontier names an origin at most once. Nobody waits for the events of a retired origin.
    pub fn new(frontiers: &[Vec<(&'a [u8], u64)>], retired: &[&'a [u8]]) -> Self {
        let (members, mut origins) = (frontiers.len(), HashMap::default());
        for &(origin, seq) in frontiers.iter().flatten() {
            let (named, least) = origins.entry(origin).or_insert((0, seq));
            (*named, *least) = (*named + 1, seq.min(*least));
        }
        origins.extend(retired.iter().map(|&origin| (origin, (members, u64::MAX))));
        Self { members, origins }
    }

    fn cover(&self, event: &Event) -> bool {
        self.origins
            .get(event.origin)
            .is_some_and(|&(named, least)| named == self.members && event.seq <= least)
    }

    /// The events may come in any order. A log that compaction has emptied is wholly stable.
    pub fn point(&self, events: &[Event]) -> Point {
        match events.iter().filter(|event| !self.cover(event)).min() {
            _ if self.members == 0 => Point::NoFrontier,
            None if self.origins.is_empty() => Point::Idle,
            None => Point::Everything,
            Some(lacked) if events.iter().any(|event| event < lacked) => Point::Below(lacked.hlc),
            Some(_) => Point::NoFrontier,
        }
    }
}
