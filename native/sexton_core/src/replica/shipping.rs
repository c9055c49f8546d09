//! Pushing history to peers. Each epoch is a stream with its own window, so one that waits for
//! another's events can never keep those from being sent.

use super::{Replica, api::*};
use crate::event::{Header, Run};
use crate::frame::{Message, Slice};
use crate::{Address, Dot, Epoch, Frontier, Result};
use serde_bytes::Bytes;
use std::collections::VecDeque;
use std::sync::Arc;

/// A peer that is heard from, yet has taken nothing for this long, may have lost something.
const RESEND_MILLIS: u64 = 250;

#[derive(Default)]
pub struct Stream {
    acked: u64,
    sent: u64,
    /// The last event and the size of each run on its way.
    flights: VecDeque<(u64, usize)>,
    flying: usize,
    moved_at: u64,
    /// The last round that had been asked by then.
    moved_in: u64,
    large: Option<Large>,
}

/// A run that takes several frames.
struct Large {
    run: Arc<Run>,
    sent: u64,
    received: u64,
    moved: bool,
}

impl Stream {
    fn acknowledge(&mut self, acked: u64, now: u64, round: u64) {
        let idle = self.flights.is_empty() && self.large.is_none();
        let slices_moved = self.large.as_mut().is_some_and(|large| std::mem::take(&mut large.moved));
        if acked > self.acked || idle || slices_moved {
            (self.moved_at, self.moved_in) = (now, round);
        }
        (self.acked, self.sent) = (acked, self.sent.max(acked));
        while let Some(&(_, bytes)) = self.flights.front().filter(|&&(last, _)| last <= acked) {
            self.flying -= bytes;
            self.flights.pop_front();
        }
        self.large.take_if(|large| large.run.header.first <= acked);
    }

    pub fn hear_partial(&mut self, first: Dot, received: u64) {
        if let Some(large) = &mut self.large
            && large.run.header.first == first.number
            && received > large.received
        {
            (large.received, large.sent, large.moved) = (received, large.sent.max(received), true);
        }
    }
}

impl Replica {
    /// Events are lost only if a question that was sent after them has been answered. On a slow link
    /// they are still on their way, and copies would crowd out all else.
    pub(super) fn rewind_stalled_streams(&mut self, address: &Address) {
        let Some(link) = self.peers.links.get_mut(address) else { return };
        let (now, before) = (self.now.millis, link.streams.len());
        link.streams.retain(|&epoch, stream| {
            stream.acknowledge(link.applied.get(epoch), now, self.peers.round);
            let (is_stalled, is_overtaken) =
                (now - stream.moved_at >= RESEND_MILLIS, link.answered > stream.moved_in);
            if is_stalled && !is_overtaken && now - link.asked.1 >= RESEND_MILLIS {
                self.peers.due.insert(address.clone());
            }
            !(is_stalled && is_overtaken)
        });
        if link.streams.len() < before {
            self.reached("sent events again");
        }
    }

    pub(super) fn ship(&mut self) -> Result<()> {
        let roster = &self.records.roster;
        let held = if self.keeps(Rule::DurableOnly) { &self.durable } else { &self.records.progress.applied };
        let mut due = Vec::new();
        for (address, link) in &self.peers.links {
            if link.sound
                && link.open
                && !link.returning
                && (roster.is_member(link.origin) || roster.is_vacant(&link.name))
            {
                let epochs = link.wants.iter().copied().chain([self.epoch]);
                let ends = epochs.map(|epoch| Dot { epoch, number: held.get(epoch) });
                let has_gaps =
                    |end: Dot| link.applied.get(end.epoch) < self.records.condensed.events.get(end.epoch);
                due.extend(
                    ends.filter(|&end| !link.applied.holds(end) && !has_gaps(end))
                        .map(|end| (address.clone(), end)),
                );
            }
        }
        for (address, end) in due {
            let Some(link) = self.peers.links.get_mut(&address) else { continue };
            let mut stream = link.streams.remove(&end.epoch).unwrap_or_default();
            if (1..link.applied.get(end.epoch)).contains(&stream.acked) {
                link.moved_at = self.now.millis;
            }
            stream.acknowledge(link.applied.get(end.epoch), self.now.millis, self.peers.round);
            self.fill_window(&address, &mut stream, end)?;
            self.send_slices(&address, &mut stream);
            if let Some(link) = self.peers.links.get_mut(&address) {
                link.streams.insert(end.epoch, stream);
            }
        }
        Ok(())
    }

    fn fill_window(&mut self, to: &Address, stream: &mut Stream, end: Dot) -> Result<()> {
        let sizes = self.config.sizes;
        let (mut runs, mut bytes) = (Vec::new(), 0);
        while stream.sent < end.number && stream.flying < sizes.window() && stream.large.is_none() {
            let Some(run) = self.next_run_for(to, end.epoch, stream.sent)? else { break };
            let size = run.bytes().len();
            if size > sizes.frame_bytes && !stream.flights.is_empty() {
                break;
            }
            stream.sent = run.header.last().number;
            if end.epoch == self.epoch {
                self.peers.shipped = self.peers.shipped.max(stream.sent);
            }
            if size > sizes.frame_bytes {
                stream.large = Some(Large { run, sent: 0, received: 0, moved: false });
                break;
            }
            if bytes + size > sizes.frame_bytes {
                self.send_runs(to, std::mem::take(&mut runs));
                bytes = 0;
            }
            stream.flights.push_back((stream.sent, size));
            stream.flying += size;
            bytes += size;
            runs.push(run);
        }
        self.send_runs(to, runs);
        Ok(())
    }

    fn next_run_for(&mut self, to: &Address, epoch: Epoch, sent: u64) -> Result<Option<Arc<Run>>> {
        let next = self.history.after(&self.cells, epoch, sent)?;
        let Some(run) = next.filter(|run| run.header.first == sent + 1 && run.body_len() > 0) else {
            return Ok(None);
        };
        if self.wrote_behind(&run.header, &self.peers.links[to].fence) {
            self.reached("wrote behind a fence");
            self.doubt(to.clone());
            return Ok(None);
        }
        Ok(Some(run))
    }

    /// An honest member's new events cover every fence. This disk wrote one that the peer will refuse.
    pub(super) fn wrote_behind(&self, run: &Header, fence: &Frontier) -> bool {
        run.writer == self.identity.origin && !run.context.covers(fence) && self.keeps(Rule::Fence)
    }

    fn send_runs(&mut self, to: &Address, runs: Vec<Arc<Run>>) {
        if !runs.is_empty() {
            let runs = runs.iter().map(|run| Bytes::new(run.bytes())).collect();
            self.send(to.clone(), &Message::Runs { runs, urgent: self.is_urgent() });
        }
    }

    fn send_slices(&mut self, to: &Address, stream: &mut Stream) {
        let (Some(large), sizes) = (&mut stream.large, self.config.sizes) else { return };
        let first = large.run.header.first();
        while large.sent
            < (large.run.bytes().len() as u64).min(large.received.saturating_add(sizes.window() as u64))
        {
            let slice = Slice::of(large.run.bytes(), large.sent, sizes.frame_bytes);
            large.sent += slice.bytes.len() as u64;
            self.send(to.clone(), &Message::RunSlice { first, slice });
        }
    }
}
