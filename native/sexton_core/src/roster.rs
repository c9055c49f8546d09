//! Who the members are. The result does not depend on the order of concurrent membership events.

use crate::event::{Action, Departure};
use crate::{Address, Frontier, Name, Origin, Stamp};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Seat {
    pub name: Name,
    pub address: Address,
    pub taken: Stamp,
    /// A founder seats itself; everyone else is seated by a sponsor.
    pub founder: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Roster {
    members: BTreeMap<Origin, Seat>,
    departed: BTreeMap<Origin, Departure>,
    /// The latest claim to each name, which replaces every earlier one.
    claims: BTreeMap<Name, (Stamp, Origin)>,
    founders: BTreeSet<Name>,
    unfounded: BTreeSet<Name>,
    /// Every membership event applied.
    pub view: Frontier,
}

impl Roster {
    pub fn apply(&mut self, action: &Action, stamp: Stamp) {
        self.view.raise(stamp.dot);
        let seat = |name: &Name, address: &Address, founder| Seat {
            name: name.clone(),
            address: address.clone(),
            taken: stamp,
            founder,
        };
        match action {
            Action::Found { name, origin, address, founders } => {
                self.founders.extend(founders.iter().cloned());
                self.seat(*origin, seat(name, address, true));
            }
            Action::Join { name, origin, address, replaces, .. } => {
                replaces.iter().for_each(|&old| self.depart(old, Departure::Replaced));
                self.seat(*origin, seat(name, address, false));
            }
            Action::Leave { origin, why } => self.depart(*origin, *why),
            Action::Unfound { name } => drop(self.unfounded.insert(name.clone())),
            _ => {}
        }
        let barred = self.members().filter(|(_, seat)| seat.founder && self.unfounded.contains(&seat.name));
        for origin in barred.map(|(origin, _)| origin).collect::<Vec<_>>() {
            self.depart(origin, Departure::Removed);
        }
    }

    fn seat(&mut self, origin: Origin, seat: Seat) {
        let claim = (seat.taken, origin);
        let held = self.claims.entry(seat.name.clone()).or_insert(claim);
        let (_, earlier) = claim.min(*held);
        *held = claim.max(*held);
        let (_, later) = *held;
        if !self.departed.contains_key(&origin) {
            self.members.insert(origin, seat);
        }
        if earlier != later {
            self.depart(earlier, Departure::Replaced);
        }
    }

    fn depart(&mut self, origin: Origin, why: Departure) {
        self.members.remove(&origin);
        let known = self.departed.entry(origin).or_insert(why);
        *known = why.max(*known);
    }

    pub fn members(&self) -> impl Iterator<Item = (Origin, &Seat)> {
        self.members.iter().map(|(&origin, seat)| (origin, seat))
    }

    pub fn seat_of(&self, origin: Origin) -> Option<&Seat> {
        self.members.get(&origin)
    }

    pub fn is_member(&self, origin: Origin) -> bool {
        self.members.contains_key(&origin)
    }

    pub fn holder(&self, name: &str) -> Option<Origin> {
        self.members().find(|(_, seat)| seat.name == name).map(|(origin, _)| origin)
    }

    pub fn departure(&self, origin: Origin) -> Option<Departure> {
        self.departed.get(&origin).copied()
    }

    /// Founders that have not been heard of yet.
    pub fn vacancies(&self) -> impl Iterator<Item = &Name> {
        self.founders
            .iter()
            .filter(|name| !self.claims.contains_key(*name) && !self.unfounded.contains(*name))
    }

    pub fn is_vacant(&self, name: &str) -> bool {
        self.vacancies().any(|vacant| vacant == name)
    }

    /// Whether no origin but one has ever had a seat.
    pub fn has_met_nobody(&self) -> bool {
        self.members.len() + self.departed.len() <= 1
    }
}
