//! The giver's side of a rejoin: whatever the taker lacks of its history, condensed or not.

use super::Replica;
use super::rejoin::{Cut, PATIENCE_MILLIS};
use super::transfer::Source;
use crate::event::Run;
use crate::frame::{Message, Sender};
use crate::storage::Space;
use crate::{Address, Frontier, Origin, Result, codec};

/// A transfer to one peer, with where that peer stood when it asked.
pub struct Giving {
    attempt: Origin,
    source: Source,
    known: Frontier,
    fence: Frontier,
    cut: Frontier,
}

impl Replica {
    pub(super) fn hear_rejoin(
        &mut self,
        from: Address,
        sender: Sender,
        attempt: Origin,
        known: &Frontier,
        fence: &Frontier,
    ) -> Result<()> {
        // A fence that falls short of the floor, as a restored disk's may, is no test of anything held here.
        let (known, fence) =
            (self.records.epochs.normalise(known), self.records.epochs.normalise(fence).unwrap_or_default());
        let link = self.peers.links.get(&from).filter(|link| link.epoch == sender.epoch && self.is_serving());
        let Some(link) = link.filter(|link| link.sound && !link.returning && self.is_fellow(link)) else {
            return Ok(());
        };
        if let Some(known) = known
            && link.giving.as_ref().is_none_or(|giving| giving.attempt != attempt)
        {
            self.checkpoint()?;
            let progress = &self.records.progress;
            let cut = Cut {
                applied: progress.applied.clone(),
                writes: progress.writes.clone(),
                trimmed: self.records.ledger.trimmed.clone(),
                clock: self.reader.clock.peek(),
                whole_pins: self
                    .records
                    .pins
                    .iter()
                    .filter(|(_, pin)| pin.whole)
                    .map(|(&dot, _)| dot)
                    .collect(),
            };
            self.peers.shipped = cut.applied.get(self.epoch);
            let spaces = &[Space::Condensed, Space::History];
            let source = Source::new(
                self.cells.storage.snapshot(),
                self.cells.generation,
                spaces,
                codec::encode(&cut),
            );
            let giving = Giving { attempt, source, known, fence, cut: cut.applied };
            self.peers.links.entry(from.clone()).and_modify(|link| link.giving = Some(giving));
        }
        self.give(&from, attempt, (0, 0)).map(drop)
    }

    /// Says whether the request was for a rejoin.
    pub(super) fn give(&mut self, to: &Address, attempt: Origin, position: (u64, u64)) -> Result<bool> {
        let giving = self
            .peers
            .links
            .get_mut(to)
            .and_then(|link| link.giving.take_if(|giving| giving.attempt == attempt));
        let Some(mut giving) = giving else { return Ok(false) };
        let (Giving { source, known, fence, .. }, mut is_behind_fence) = (&mut giving, false);
        source.heard_at = self.now.millis;
        let slice = source.slice(position, self.config.sizes.frame_bytes, |key, row| {
            let header = Run::decode(row.to_vec())?.header;
            let is_lacked = !self.records.epochs.holds(known, header.last());
            is_behind_fence |= is_lacked && self.wrote_behind(&header, fence);
            key.clear();
            Ok(is_lacked)
        })?;
        if is_behind_fence {
            self.reached("wrote behind a fence");
            self.doubt(to.clone());
            return Ok(true);
        }
        if let Some(slice) = slice {
            self.send(to.clone(), &Message::Chunk { attempt, chunk: position.0, slice });
        }
        self.peers.links.entry(to.clone()).and_modify(|link| link.giving = Some(giving));
        Ok(true)
    }

    pub(super) fn expire_givings(&mut self) {
        for link in self.peers.links.values_mut() {
            link.giving.take_if(|giving| {
                self.now.millis - giving.source.heard_at >= PATIENCE_MILLIS
                    || self.records.epochs.covers(&link.applied, &giving.cut)
            });
        }
    }
}
