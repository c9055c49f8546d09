use crate::cluster::Counts;
use fastrand::Rng;
use std::collections::BTreeSet;

#[derive(Debug, Clone)]
pub struct Parcel {
    pub from: usize,
    pub to: usize,
    pub frame: Vec<u8>,
    pub due: u64,
}

#[derive(Default)]
pub struct Network {
    pub parcels: Vec<Parcel>,
    /// Directions, as sender and receiver, in which everything is lost.
    pub cut: BTreeSet<(usize, usize)>,
    /// Directions in which everything is held until the direction is freed.
    pub held: BTreeSet<(usize, usize)>,
    /// Chances in a hundred.
    pub loss: u32,
    pub doubling: u32,
    pub delay: u32,
}

impl Network {
    pub fn post(&mut self, mut parcel: Parcel, random: &mut Rng, counts: &mut Counts) {
        let mut count = |what| *counts.entry(what).or_default() += 1;
        if self.cut.contains(&(parcel.from, parcel.to)) {
            return;
        }
        if random.u32(..100) < self.loss {
            return count("fault: frame lost");
        }
        if random.u32(..100) < self.doubling {
            count("fault: frame doubled");
            self.parcels.push(Parcel { due: parcel.due + random.u64(..8000), ..parcel.clone() });
        }
        if random.u32(..100) < self.delay {
            count("fault: frame reordered");
            let longest = if random.bool() { 200 } else { 5000 };
            parcel.due += random.u64(..longest);
        }
        self.parcels.push(parcel);
    }

    pub fn collect(&mut self, to: usize, now: u64) -> Vec<Parcel> {
        let is_due = |parcel: &mut Parcel| {
            parcel.to == to && parcel.due <= now && !self.held.contains(&(parcel.from, to))
        };
        self.parcels.extract_if(.., is_due).collect()
    }
}
