//! Members' versions, gathered by key.

use super::{Member, Vector, Version, pinned};
use foldhash::HashMap;

/// How many versions in a row a member may lack, and still be recognised as following the others' order.
pub const LONGEST_GAP: usize = 32;

/// Orders as its bytes do. A short key is compared without following a pointer to them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key<'c> {
    padded_head: [u64; 2],
    head_length: u8,
    tail: Option<&'c [u8]>,
}

impl<'c> Key<'c> {
    fn new(bytes: &'c [u8]) -> Self {
        let word = |bytes: &[u8]| match bytes.first_chunk() {
            Some(&whole) => u64::from_be_bytes(whole),
            None => (0..).zip(bytes).fold(0, |word, (at, &byte)| word | u64::from(byte) << (56 - 8 * at)),
        };
        let (head, tail) = bytes.split_at(bytes.len().min(16));
        Key {
            padded_head: [word(head), word(head.get(8..).unwrap_or_default())],
            head_length: head.len() as u8,
            tail: (!tail.is_empty()).then_some(tail),
        }
    }
}

/// For each listed version, a bit for each member. A vector for each would cost more than the plan.
struct Holders {
    bits: Vec<u8>,
    members: usize,
}

impl Holders {
    fn add(&mut self, place: usize, member: usize) {
        let bit = place * self.members + member;
        self.bits[bit / 8] |= 1 << (bit % 8);
    }

    fn has(&self, place: usize, member: usize) -> bool {
        let bit = place * self.members + member;
        self.bits[bit / 8] & (1 << (bit % 8)) != 0
    }
}

/// All the copies of one version.
pub struct Copies<'c, V> {
    pub version: &'c V,
    sum: u128,
    place: usize,
}

/// One key's versions, newest first.
pub struct History<'k, 'c, V> {
    pub versions: &'k [Copies<'c, V>],
    holders: &'k Holders,
}

impl<V: Version> History<'_, '_, V> {
    pub fn holders(&self, copies: &Copies<V>) -> impl Iterator<Item = usize> {
        (0..self.holders.members).filter(|&member| self.holders.has(copies.place, member))
    }

    pub fn pinned_by(&self, pins: &[Vector<V::Id>]) -> impl Iterator<Item = usize> {
        // The sums rule out most versions without a look at their vectors.
        pinned(self.versions, pins.iter().map(|pin| (pin, pin.sum())), |(pin, sum), copies| {
            copies.sum <= *sum && pin.covers(copies.version.vector())
        })
    }
}

/// Visits each key in order. Holders are positions in `members`.
pub fn for_each_key<'c, V: Version>(members: &[&'c Member<V>], mut visit: impl FnMut(History<'_, 'c, V>)) {
    let (listed, mut holders) = list(members);
    let (places, counts) = sort_by_key(&listed);
    let (mut places, mut versions) = (places.into_iter().map(|place| place as usize), Vec::new());
    for count in counts {
        let copies = |place| Copies { version: listed[place], sum: V::sum(listed[place]), place };
        versions.clear();
        versions.extend(places.by_ref().take(count as usize).map(copies));
        versions.sort_unstable_by(|a, b| {
            let tie = || (b.version.rank(), a.place).cmp(&(a.version.rank(), b.place));
            b.sum.cmp(&a.sum).then_with(tie)
        });
        versions.dedup_by(|later, first| {
            let same = later.sum == first.sum && later.version.is_copy_of(first.version);
            for member in (0..members.len()).take_while(|_| same) {
                if holders.has(later.place, member) {
                    holders.add(first.place, member);
                }
            }
            same
        });
        visit(History { versions: &versions, holders: &holders });
    }
}

/// Every version, and who holds it. Members tend to list them in one order, and then each is listed once.
fn list<'c, V: Version>(members: &[&'c Member<V>]) -> (Vec<&'c V>, Holders) {
    let (mut listed, mut holders) = (Vec::<&V>::new(), Holders { bits: Vec::new(), members: members.len() });
    for (member, Member { versions, .. }) in members.iter().enumerate() {
        let (known, mut next) = (listed.len(), 0);
        listed.reserve(versions.len().saturating_sub(known));
        holders.bits.resize(((known + versions.len()) * members.len()).div_ceil(8), 0);
        for version in versions {
            match listed[next..known].iter().take(LONGEST_GAP).position(|first| version.is_copy_of(first)) {
                Some(gap) => {
                    holders.add(next + gap, member);
                    next += gap + 1;
                }
                None => {
                    holders.add(listed.len(), member);
                    listed.push(version);
                }
            }
        }
    }
    (listed, holders)
}

/// The versions' places in key order, by a counting sort, and how many each key has.
fn sort_by_key<V: Version>(versions: &[&V]) -> (Vec<u32>, Vec<u32>) {
    assert!(u32::try_from(versions.len()).is_ok(), "a cluster holds fewer than 2^32 copies");
    let (mut numbers, mut counts) = (HashMap::<Key, u32>::default(), Vec::new());
    let key_numbers = Vec::from_iter(versions.iter().map(|version| {
        let number = *numbers.entry(Key::new(version.key())).or_insert_with(|| {
            counts.push(0);
            counts.len() as u32 - 1
        });
        counts[number as usize] += 1;
        number
    }));
    let mut keys = Vec::from_iter(numbers);
    keys.sort_unstable();
    let (mut free, mut end) = (vec![0; keys.len()], 0);
    for &(_, number) in &keys {
        free[number as usize] = end;
        end += counts[number as usize];
    }
    let mut places = vec![0; versions.len()];
    for (place, number) in (0..).zip(key_numbers) {
        let free = &mut free[number as usize];
        places[*free as usize] = place;
        *free += 1;
    }
    (places, keys.iter().map(|&(_, number)| counts[number as usize]).collect())
}
