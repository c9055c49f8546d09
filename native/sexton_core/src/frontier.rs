use crate::{Dot, Epoch};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A set of events: for each epoch, all those up to a number.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frontier(BTreeMap<Epoch, u64>);

impl Frontier {
    pub fn get(&self, epoch: Epoch) -> u64 {
        self.0.get(&epoch).copied().unwrap_or(0)
    }

    pub fn holds(&self, dot: Dot) -> bool {
        self.get(dot.epoch) >= dot.number
    }

    pub fn covers(&self, other: &Frontier) -> bool {
        other.dots().all(|dot| self.holds(dot))
    }

    /// The last event of each epoch.
    pub fn dots(&self) -> impl Iterator<Item = Dot> + '_ {
        self.0.iter().map(|(&epoch, &number)| Dot { epoch, number })
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn raise(&mut self, dot: Dot) {
        if !self.holds(dot) {
            self.0.insert(dot.epoch, dot.number);
        }
    }

    pub fn join(&mut self, other: &Frontier) {
        other.dots().for_each(|dot| self.raise(dot));
    }

    pub fn meet(&mut self, other: &Frontier) {
        self.0.retain(|&epoch, number| {
            *number = other.get(epoch).min(*number);
            *number > 0
        });
    }

    pub fn forget(&mut self, epoch: Epoch) {
        self.0.remove(&epoch);
    }

    /// How many of these events `other` lacks.
    pub fn count_beyond(&self, other: &Frontier) -> u64 {
        self.dots().map(|dot| dot.number.saturating_sub(other.get(dot.epoch))).fold(0, u64::saturating_add)
    }
}

impl FromIterator<Dot> for Frontier {
    fn from_iter<I: IntoIterator<Item = Dot>>(dots: I) -> Self {
        let mut frontier = Self::default();
        dots.into_iter().for_each(|dot| frontier.raise(dot));
        frontier
    }
}
