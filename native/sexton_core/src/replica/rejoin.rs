//! Catching up from condensed history. What a member lacks is staged, and then enters its cells, history
//! and frontier in one step, so it never claims an event whose effect it lacks.

use super::condensing::in_time_order;
use super::links::Link;
use super::transfer::{Chunk, Sink};
use super::{POLL_MILLIS, Replica, api::*};
use crate::event::Run;
use crate::frame::{Message, Slice};
use crate::hlc::Hlc;
use crate::records::STAGED;
use crate::storage::{Rows, Space, Span};
use crate::{Address, Dot, Error, Frontier, Origin, Result, Rule, codec, keys};
use serde::{Deserialize, Serialize};

const RETRY_MILLIS: u64 = 100;
/// Either side gives up on the other after this long a silence.
pub const PATIENCE_MILLIS: u64 = 3_000;

/// Where the giver stood when it cut the transfer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cut {
    pub applied: Frontier,
    pub writes: Frontier,
    /// The transfer holds nothing of this, so the taker must.
    pub trimmed: Frontier,
    pub clock: Hlc,
    pub whole_pins: Vec<Dot>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Merging {
    pub cut: Cut,
    before: Frontier,
}

#[derive(Default)]
pub struct Rejoin {
    attempt: Option<Attempt>,
    /// Events that a peer has condensed, and since when they have been lacking.
    lacking: Option<(Frontier, u64)>,
    has_rows: bool,
}

struct Attempt {
    id: Origin,
    giver: Address,
    origin: Origin,
    sink: Sink,
    cut: Option<Cut>,
    /// The meet of the contexts of all staged runs, and of those that the giver wrote itself.
    contexts: [Option<Frontier>; 2],
    records: u64,
    staged: bool,
    moved_at: u64,
    ask_at: u64,
}

impl Rejoin {
    pub fn is_under_way(&self) -> bool {
        self.attempt.is_some()
    }

    pub fn wake_in(&self) -> Option<u64> {
        (self.attempt.is_some() || self.lacking.is_some()).then_some(POLL_MILLIS / 2)
    }
}

impl Replica {
    pub(super) fn is_fellow(&self, link: &Link) -> bool {
        let roster = &self.records.roster;
        roster.is_member(link.origin) || (link.founder && roster.is_vacant(&link.name))
    }

    /// The members that hold, only in condensed form, events that this one lacks.
    fn givers(&self) -> impl Iterator<Item = (&Address, &Link)> {
        let links = self.peers.links.iter();
        links.filter(|(_, link)| {
            !self.records.covers(&link.condensed) && self.is_live(link) && self.is_fellow(link)
        })
    }

    pub(super) fn is_rejoining(&self) -> bool {
        self.givers().next().is_some()
    }

    pub(super) fn advance_rejoin(&mut self) -> Result<()> {
        let Some(mut attempt) = self.rejoin.attempt.take().or_else(|| self.begin_rejoin()) else {
            return Ok(());
        };
        if attempt.staged {
            return self.finish_rejoin(attempt);
        }
        if self.now.millis - attempt.moved_at >= PATIENCE_MILLIS || !self.is_rejoining() {
            self.unstage();
            return Ok(());
        }
        if self.now.millis >= attempt.ask_at {
            attempt.ask_at = self.now.millis + RETRY_MILLIS;
            let message = match attempt.sink.position() {
                (0, 0) => {
                    let (applied, fence) =
                        (self.records.progress.applied.clone(), self.records.ledger.fence.clone());
                    Message::Rejoin { attempt: attempt.id, applied, fence }
                }
                (chunk, offset) => Message::Fetch { attempt: attempt.id, chunk, offset },
            };
            self.send(attempt.giver.clone(), &message);
        }
        self.rejoin.attempt = Some(attempt);
        Ok(())
    }

    /// It waits a moment first, since the events may be on their way from their writer.
    fn begin_rejoin(&mut self) -> Option<Attempt> {
        let lacking = self.rejoin.lacking.take().filter(|(events, _)| !self.records.covers(events));
        let givers: Vec<_> = self.givers().map(|(address, link)| (address.clone(), link.origin)).collect();
        let (giver, origin) =
            (!givers.is_empty()).then(|| givers[self.random.usize(..givers.len())].clone())?;
        let now = self.now.millis;
        let (events, since) = lacking.unwrap_or_else(|| (self.peers.links[&giver].condensed.clone(), now));
        if now - since < POLL_MILLIS {
            self.rejoin.lacking = Some((events, since));
            return None;
        }
        let (id, (sink, cut, contexts)) = (Origin(self.random.u128(..)), Default::default());
        Some(Attempt {
            id,
            giver,
            origin,
            sink,
            cut,
            contexts,
            records: 0,
            staged: false,
            moved_at: now,
            ask_at: now,
        })
    }

    pub(super) fn unstage(&mut self) {
        if std::mem::take(&mut self.rejoin).has_rows {
            self.cells.batch.clear(Space::Records, Span::prefix(&[STAGED], u64::MAX));
        }
    }

    /// Finishes or forgets the rejoin that was under way when the storage was last open.
    pub(super) fn resume_rejoin(&mut self) -> Result<()> {
        if self.records.condensed.is_merging() {
            self.merge()?;
            self.heed_own_departure();
        }
        self.rejoin.has_rows = !self.cells.page(Space::Records, &[STAGED], &[STAGED + 1], 0)?.0.is_empty();
        self.unstage();
        Ok(())
    }

    pub(super) fn abandon_rejoin(&mut self, id: Origin) {
        if self.rejoin.attempt.as_ref().is_some_and(|attempt| attempt.id == id && !attempt.staged) {
            self.unstage();
        }
    }

    pub(super) fn hear_rejoin_chunk(&mut self, id: Origin, chunk: u64, slice: &Slice) {
        let is_next =
            |attempt: &mut Attempt| attempt.id == id && attempt.sink.position() == (chunk, slice.offset);
        let Some(mut attempt) = self.rejoin.attempt.take_if(is_next) else { return };
        (attempt.moved_at, attempt.ask_at) = (self.now.millis, self.now.millis);
        if let Some(bytes) = attempt.sink.take(slice)
            && self.stage_runs(&mut attempt, &bytes).is_err()
        {
            return self.unstage();
        }
        self.rejoin.attempt = Some(attempt);
    }

    fn stage_runs(&mut self, attempt: &mut Attempt, bytes: &[u8]) -> Result<()> {
        let Some(cut) = &attempt.cut else {
            attempt.cut = Some(codec::decode("rejoin", bytes)?);
            return Ok(());
        };
        let Chunk { rows, last, .. } = codec::decode("rejoin", bytes)?;
        for (_, row) in rows {
            let run = Run::decode(row.to_vec())?;
            if self.records.holds(run.header.first()) {
                continue;
            }
            run.events()?;
            let context = self.records.epochs.normalise(&run.header.context).unwrap_or_default();
            let is_own = run.header.writer == attempt.origin;
            let is_behind_fence =
                is_own && self.keeps(Rule::Fence) && !context.covers(&self.records.ledger.fence);
            if !is_behind_fence && !context.covers(&self.records.ledger.floor) {
                self.defend(attempt.origin, attempt.giver.clone());
                return Err(Error::TooOld);
            }
            if !cut.applied.holds(run.header.last()) {
                return Err(Error::Corrupt("rejoin".into()));
            }
            for meet in &mut attempt.contexts[..1 + usize::from(is_own)] {
                meet.get_or_insert_with(|| context.clone()).meet(&context);
            }
            attempt.records += 1;
            self.rejoin.has_rows = true;
            self.cells.batch.put(Space::Records, &in_time_order(&[STAGED], &run), row);
        }
        attempt.staged = last;
        Ok(())
    }

    /// Judged now, as for any run: the members, the fence and the floor may have changed meanwhile.
    fn finish_rejoin(&mut self, attempt: Attempt) -> Result<()> {
        let Attempt { giver, origin, cut: Some(cut), contexts: [all, own], records, sink, .. } = attempt
        else {
            self.unstage();
            return Ok(());
        };
        let (ledger, epochs) = (&self.records.ledger, &self.records.epochs);
        let covers = |contexts: Option<Frontier>, frontier| {
            contexts.is_none_or(|meet| epochs.normalise(&meet).is_some_and(|meet| meet.covers(frontier)))
        };
        if !(self.peers.links.get(&giver).is_some_and(|link| link.origin == origin && self.is_fellow(link))
            && self.records.covers(&cut.trimmed)
            && !epochs.is_overrun_by(&cut.applied)
            && covers(all, &ledger.floor)
            && (covers(own, &ledger.fence) || !self.keeps(Rule::Fence)))
        {
            self.reached("a rejoin was refused");
            self.unstage();
            return Ok(());
        }
        self.seal();
        let before = self.records.progress.applied.clone();
        let skipped = cut.applied.count_beyond(&before) > records;
        self.records.condensed.edit().merging = Some(Merging { cut, before });
        if self.merge()? || skipped {
            self.effects.push(Effect::Reset);
        }
        self.peers.links.entry(giver).and_modify(|link| link.moved_at = self.now.millis);
        self.notice(Notice::Recovered { records, bytes: sink.bytes });
        self.heed_own_departure();
        self.start_round();
        Ok(())
    }

    /// Enters what is staged, and says whether it took more than one commit. If so readers wait, nothing
    /// is said to anyone meanwhile, and an opening after a crash finishes it.
    fn merge(&mut self) -> Result<bool> {
        let Some(Merging { cut, before }) = self.records.condensed.merging.clone() else { return Ok(false) };
        let (sizes, announced) = (self.config.sizes, self.effects.len());
        let (mut cursor, mut bytes) = (Some(vec![STAGED]), 0);
        while let Some(from) = cursor {
            let rows;
            (rows, cursor) = self.cells.page(Space::Records, &from, &[STAGED + 1], sizes.frame_bytes * 4)?;
            let to = cursor.clone().unwrap_or_else(|| keys::prefix_end(&[STAGED]));
            self.cells.batch.clear(Space::Records, Span { from, to, rows: rows.len() as u64 });
            for (_, row) in rows {
                let run = Run::decode(row)?;
                bytes += run.bytes().len();
                if !self.records.holds(run.header.first()) {
                    let context = self.records.epochs.normalise(&run.header.context).unwrap_or_default();
                    self.apply_events(&run.events()?, &context)?;
                    self.records.condensed.edit().note_time(run.header.hlc);
                    self.keep_whole(&run);
                }
            }
            if bytes > sizes.merge_bytes {
                self.reached("a rejoin took several commits");
                self.effects
                    .extract_if(announced.., |effect| matches!(effect, Effect::Change { .. }))
                    .for_each(drop);
                self.publish();
                self.commit()?;
            }
        }
        self.claim(&cut, &before)?;
        self.rejoin = Rejoin::default();
        self.records.condensed.edit().merging = None;
        self.checkpoint()?;
        self.publish();
        Ok(bytes > sizes.merge_bytes)
    }

    /// Takes on the events that were skipped, too.
    fn claim(&mut self, cut: &Cut, before: &Frontier) -> Result<()> {
        self.reader.clock.absorb(cut.clock);
        // A skipped write may have lost to one that was here already.
        self.records.losses.edit().thinned.join(&cut.writes);
        for end in
            cut.applied.dots().filter(|&end| !self.records.epochs.holds(before, end)).collect::<Vec<_>>()
        {
            let (progress, last_write) =
                (self.records.progress.edit(), Dot { number: cut.writes.get(end.epoch), ..end });
            progress.applied.raise(end);
            progress.writes.raise(last_write);
            progress.ever_written |= last_write.number > 0;
            progress.clock = progress.clock.max(cut.clock);
            self.records.condensed.edit().events.raise(end);
            self.strike_strays(Dot { number: before.get(end.epoch) + 1, ..end }, end)?;
        }
        Ok(())
    }
}
