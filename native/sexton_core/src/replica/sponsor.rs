//! The sponsor's side of a bootstrap: seat the joiner, cut a snapshot, and serve it piece by piece.

use super::{Replica, api::*};
use crate::event::Action;
use crate::frame::{Message, Sender, Slice};
use crate::keys::{self, Generation};
use crate::roster::Roster;
use crate::storage::{Rows, Space};
use crate::{Address, Epoch, Frontier, Name, Origin, Result, codec};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;
use std::collections::BTreeMap;

/// A snapshot pins deleted values, so it is let go soon after its joiner falls silent.
const SESSION_MILLIS: u64 = 30_000;
const MOST_SESSIONS: usize = 4;

/// Every chunk of a snapshot but the first, which holds the records.
#[derive(Serialize, Deserialize)]
pub struct Chunk<'a> {
    /// An index into [`Space::GENERATIONAL`].
    pub space: u8,
    #[serde(borrow)]
    pub rows: Vec<(&'a Bytes, &'a Bytes)>,
    pub last: bool,
}

#[derive(Default)]
pub struct Sessions {
    open: BTreeMap<Origin, Session>,
    /// Nodes that were just told that they may ask. Any other request for a seat is a stale frame.
    expected: BTreeMap<Address, Inquirer>,
}

struct Inquirer {
    epoch: Epoch,
    /// An origin that answers this round or a later one is live.
    round: u64,
    at: u64,
}

struct Session {
    snapshot: Box<dyn Rows>,
    generation: Generation,
    number: u64,
    chunk: Vec<u8>,
    /// The space and key at which the next chunk starts.
    next: Option<(u8, Vec<u8>)>,
    heard_at: u64,
}

impl Sessions {
    pub fn any(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn expect(&mut self, address: Address, epoch: Epoch, round: u64, now: Now) {
        self.expected.insert(address, Inquirer { epoch, round, at: now.millis });
    }

    /// A joiner that speaks as a member has finished.
    pub fn heard_from_member(&mut self, address: &Address, origin: Origin) {
        if self.open.remove(&origin).is_some() {
            self.expected.remove(address);
        }
    }

    pub fn expire(&mut self, now: Now, roster: &Roster) {
        self.open.retain(|&origin, session| {
            roster.is_member(origin) && now.millis - session.heard_at < SESSION_MILLIS
        });
        self.expected.retain(|_, inquirer| now.millis - inquirer.at < SESSION_MILLIS / 3);
    }
}

impl Session {
    fn advance(&mut self, budget: usize) -> Result<()> {
        let Some((space, from)) = self.next.take() else { return Ok(()) };
        let end = keys::prefix_end(&[self.generation]);
        let (rows, more) =
            self.snapshot.page(Space::GENERATIONAL[usize::from(space)], &from, &end, budget)?;
        let next_space =
            (usize::from(space) + 1 < Space::GENERATIONAL.len()).then(|| (space + 1, vec![self.generation]));
        self.next = more.map(|key| (space, key)).or(next_space);
        let rows = rows.iter().map(|(key, row)| (Bytes::new(key), Bytes::new(row))).collect();
        self.chunk = codec::encode(&Chunk { space, rows, last: self.next.is_none() });
        self.number += 1;
        Ok(())
    }
}

impl Replica {
    pub(super) fn hear_seat_request(
        &mut self,
        from: Address,
        sender: Sender,
        attempt: Origin,
        name: Name,
        former: Vec<Origin>,
        writes: &Frontier,
    ) -> Result<()> {
        let roster = &self.records.roster;
        let is_new = !roster.is_member(attempt) && roster.departure(attempt).is_none();
        let expected = self.sessions.expected.get(&from).filter(|inquirer| inquirer.epoch == sender.epoch);
        let willing = is_new && self.accepting().is_ok() && self.is_seated() && self.records.covers(writes);
        let Some(round) = expected.map(|inquirer| inquirer.round).filter(|_| willing) else {
            return self.hear_fetch(from, attempt, 0, 0);
        };
        let mut replaces = former;
        replaces.extend(roster.holder(&name));
        let liveness: Option<Vec<bool>> =
            replaces.iter().map(|&old| self.is_live_elsewhere(old, &from, round)).collect();
        let Some(liveness) =
            liveness.filter(|_| self.sessions.open.len() < MOST_SESSIONS && !self.doubts.any())
        else {
            // The joiner asks again.
            self.start_round();
            return Ok(());
        };
        let dead = replaces
            .into_iter()
            .zip(liveness)
            .filter(|&(old, live)| !live && roster.departure(old).is_none());
        let replaces: Vec<Origin> = dead.map(|(old, _)| old).collect();
        let name = self.free_name(name, &from, &replaces);
        self.doubts.reconcile(&name);
        self.sessions.expected.remove(&from);
        self.peers.links.remove(&from);
        self.notice(Notice::Sponsored(name.clone()));
        self.emit(Action::Join { name, origin: attempt, address: from.clone(), replaces });
        self.checkpoint()?;
        let generation = self.cells.generation;
        let session = Session {
            snapshot: self.cells.storage.snapshot(),
            generation,
            number: 0,
            chunk: self.records.encode(),
            next: Some((0, vec![generation])),
            heard_at: self.now.millis,
        };
        self.sessions.open.insert(attempt, session);
        self.hear_fetch(from, attempt, 0, 0)
    }

    /// `None` while an origin that was in touch a moment ago has yet to answer.
    fn is_live_elsewhere(&self, origin: Origin, joiner: &Address, round: u64) -> Option<bool> {
        let elsewhere =
            || self.peers.links.iter().filter(|(address, link)| link.origin == origin && *address != joiner);
        if origin == self.identity.origin || elsewhere().any(|(_, link)| link.answered >= round) {
            return Some(true);
        }
        let recent =
            |link: &super::links::Link| link.open && self.now.millis - link.heard_at < SESSION_MILLIS / 10;
        (!elsewhere().any(|(_, link)| recent(link))).then_some(false)
    }

    /// A live member keeps its name. A joiner that wanted it goes by its address instead.
    fn free_name(&self, wanted: Name, address: &Address, replaces: &[Origin]) -> Name {
        let mut names =
            [wanted, address.clone()].into_iter().chain((2..).map(|copy| format!("{address}#{copy}")));
        let is_free =
            |name: &Name| self.records.roster.holder(name).is_none_or(|holder| replaces.contains(&holder));
        names.find(is_free).unwrap_or_default()
    }

    pub(super) fn hear_fetch(
        &mut self,
        from: Address,
        attempt: Origin,
        chunk: u64,
        offset: u64,
    ) -> Result<()> {
        let Some(mut session) = self.sessions.open.remove(&attempt) else {
            self.send(from, &Message::Abandon { attempt });
            return Ok(());
        };
        let frame_bytes = self.config.sizes.frame_bytes;
        session.heard_at = self.now.millis;
        if chunk == session.number + 1 {
            session.advance(frame_bytes * 3 / 4)?;
        }
        if chunk == session.number {
            self.send(
                from,
                &Message::Chunk { attempt, chunk, slice: Slice::of(&session.chunk, offset, frame_bytes) },
            );
        }
        self.sessions.open.insert(attempt, session);
        Ok(())
    }
}
