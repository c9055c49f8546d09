//! The caller's terms, as the planner sees them. Results hold these same terms.

use crate::atoms;
use rustler::{Atom, Encoder, Env, MapIterator, Term};
use sexton_core::quorum::{Rank, Version};
use std::cmp::Ordering;

pub const CHECKED: &str = "the shape was checked";

/// Any term, in Erlang's order.
#[derive(Clone, Copy)]
pub struct Id<'a>(pub Term<'a>);

impl PartialEq for Id<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_c_arg() == other.0.as_c_arg() || self.0 == other.0
    }
}

impl Eq for Id<'_> {}

impl Ord for Id<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other {
            return Ordering::Equal;
        }
        // 1 and 1.0 tie in Erlang's order, but are two keys of a map.
        self.0.cmp(&other.0).then_with(|| self.0.to_binary().cmp(&other.0.to_binary()))
    }
}

impl PartialOrd for Id<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Encoder for Id<'_> {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        self.0.encode(env)
    }
}

pub struct Given<'a> {
    pub term: Term<'a>,
    pub key: &'a [u8],
    pub value_bytes: usize,
    pub sum: u128,
}

impl<'a> Given<'a> {
    pub fn field(&self, name: Atom) -> Term<'a> {
        self.term.map_get(name).expect(CHECKED)
    }
}

impl<'a> Version for &Given<'a> {
    type Id = Id<'a>;

    fn is_copy_of(&self, other: &Self) -> bool {
        std::ptr::eq(*self, *other)
            || ((self.sum, self.key) == (other.sum, other.key) && self.rank() == other.rank())
    }

    fn key(&self) -> &[u8] {
        self.key
    }

    fn value_bytes(&self) -> usize {
        self.value_bytes
    }

    fn sum(&self) -> u128 {
        self.sum
    }

    // The rest is read again rather than stored, since only ties and pins ask.
    fn rank(&self) -> Rank<Id<'a>> {
        let seq = self.field(atoms::seq()).decode().expect(CHECKED);
        Rank { sum: self.sum, origin: Id(self.field(atoms::origin())), seq }
    }

    fn vector(&self) -> impl Iterator<Item = (Id<'a>, u64)> {
        let entries = MapIterator::new(self.field(atoms::vv())).expect(CHECKED);
        entries.map(|(origin, count)| (Id(origin), count.decode().expect(CHECKED)))
    }
}

impl Encoder for Given<'_> {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        self.term.encode(env)
    }
}
