//! The joiner's side of a bootstrap. The snapshot is staged as the next generation, so the old
//! state stays whole until one commit replaces it.

use super::stray_search::Search;
use super::transfer::{Chunk, Sink};
use super::{Replica, Sizes, api::*};
use crate::event::Action;
use crate::frame::{Message, Slice, Unreadable};
use crate::ids::GroupId;
use crate::keys::{self, Generation};
use crate::records::{Phase, Quest, Records};
use crate::storage::{Space, Span};
use crate::{Address, Origin, Result, codec};

const RETRY_MILLIS: u64 = 400;
/// The pause after each large chunk, which leaves the disk and the processors to the members' own writes.
const REST_MILLIS: u64 = 3;
/// A sponsor that is silent for this long is given up for another.
const PATIENCE_MILLIS: u64 = 8_000;
/// After this long without progress a caller stops waiting. The bootstrap goes on.
const HOPELESS_MILLIS: u64 = 30_000;

#[derive(Default)]
pub struct Bootstrap {
    attempt: Option<Attempt>,
    /// When to ask again, or for more.
    pub ask_at: u64,
    pub moved_at: u64,
    pub joined: Joined,
}

struct Attempt {
    origin: Origin,
    sponsor: Address,
    group: GroupId,
    sink: Sink,
    /// The snapshot's records, from its first chunk.
    records: Option<Records>,
    /// Set once every chunk is staged.
    search: Option<Search>,
    rows: u64,
}

impl Bootstrap {
    pub fn hurry(&mut self) {
        self.ask_at = 0;
    }

    pub fn has_sponsor(&self) -> bool {
        self.attempt.is_some()
    }

    pub fn is_hopeless(&self, now: Now) -> bool {
        now.millis - self.moved_at >= HOPELESS_MILLIS
    }

    pub fn status(&self) -> BootstrapStatus {
        self.attempt.as_ref().map_or_else(BootstrapStatus::default, |attempt| BootstrapStatus {
            sponsor: Some(attempt.sponsor.clone()),
            rows: attempt.rows,
            bytes: attempt.sink.bytes,
        })
    }
}

impl Replica {
    pub(super) fn begin_bootstrap(&mut self, sponsor: Option<Address>, group: GroupId, merge: Merge) {
        let former = match &self.identity.phase {
            Phase::Joining(quest) if !quest.former.is_empty() => quest.former.clone(),
            _ => vec![self.identity.origin],
        };
        let fellows = self.others().filter(|_| group == self.identity.group);
        let sponsors =
            sponsor.into_iter().chain(fellows.filter_map(|(origin, _)| self.address_of(origin).cloned()));
        let quest = Quest { sponsors: sponsors.collect(), group: Some(group), former, merge };
        self.stop_serving(Phase::Joining(quest));
        self.clustered = true;
        self.bootstrap = Bootstrap { moved_at: self.now.millis, ..Bootstrap::default() };
        self.notice(Notice::BootstrapBegan);
    }

    fn staged(&self) -> Generation {
        self.identity.generation.wrapping_add(1)
    }

    /// Starts an attempt under a fresh origin, which is durable before the sponsor hears of it.
    pub(super) fn choose_sponsor(&mut self, sponsor: Address, group: GroupId) {
        let wanted = matches!(&self.identity.phase, Phase::Joining(quest) if quest.group.is_none_or(|only| only == group));
        if !wanted || self.bootstrap.has_sponsor() {
            return;
        }
        let origin = Origin(self.random.u128(..));
        if let Phase::Joining(quest) = &mut self.identity.edit().phase {
            quest.former.push(origin);
        }
        self.sync_due = true;
        self.clear_generation(self.staged());
        self.forget_unsettled();
        let attempt =
            Attempt { origin, sponsor, group, sink: Sink::default(), records: None, search: None, rows: 0 };
        self.bootstrap =
            Bootstrap { attempt: Some(attempt), moved_at: self.now.millis, ..Bootstrap::default() };
    }

    fn clear_generation(&mut self, generation: Generation) {
        for &space in Space::GENERATIONAL {
            self.cells.batch.clear(space, Span::prefix(&[generation], u64::MAX));
        }
    }

    /// Says whether there is more to do at once.
    pub(super) fn advance_bootstrap(&mut self) -> Result<bool> {
        let quest = match &self.identity.phase {
            Phase::Joining(quest) => quest.clone(),
            Phase::Settling => return self.advance_settling(),
            _ => return Ok(false),
        };
        if let Some(mut attempt) = self.bootstrap.attempt.take_if(|attempt| attempt.search.is_some()) {
            self.bootstrap.moved_at = self.now.millis;
            if let (Some(search), Some(snapshot)) = (&mut attempt.search, &attempt.records)
                && self.search_for_strays(search, snapshot, self.staged())?
            {
                self.bootstrap.attempt = Some(attempt);
            } else {
                self.install(attempt)?;
            }
            return Ok(true);
        }
        if self.now.millis - self.bootstrap.moved_at >= PATIENCE_MILLIS
            && self.bootstrap.attempt.take().is_some()
        {
            self.reached("gave up on a sponsor");
        }
        if self.now.millis >= self.bootstrap.ask_at {
            self.bootstrap.ask_at = self.now.millis + RETRY_MILLIS;
            self.ask(quest);
        }
        Ok(false)
    }

    fn ask(&mut self, quest: Quest) {
        let Some(attempt) = &self.bootstrap.attempt else {
            let mut sponsors = self.contacts();
            sponsors.extend(quest.sponsors);
            sponsors.extend(self.peers.connected.iter().filter(|_| quest.group.is_some()).cloned());
            return sponsors.into_iter().for_each(|address| self.inquire(address, quest.merge));
        };
        let (origin, (chunk, offset)) = (attempt.origin, attempt.sink.position());
        let message = if (chunk, offset) == (0, 0) {
            let former = quest.former.into_iter().filter(|&former| former != origin).collect();
            Message::Seat {
                attempt: origin,
                name: self.config.name.clone(),
                former,
                writes: self.writes_to_cover(quest.merge),
            }
        } else {
            Message::Fetch { attempt: origin, chunk, offset }
        };
        self.send(attempt.sponsor.clone(), &message);
    }

    pub(super) fn hear_abandon(&mut self, origin: Origin) {
        if self
            .bootstrap
            .attempt
            .take_if(|attempt| attempt.origin == origin && attempt.search.is_none())
            .is_some()
        {
            self.reached("the sponsor lost the attempt");
        }
    }

    pub(super) fn hear_chunk(&mut self, origin: Origin, chunk: u64, slice: &Slice) {
        let is_next = |attempt: &mut Attempt| {
            attempt.origin == origin && attempt.sink.position() == (chunk, slice.offset)
        };
        let Some(mut attempt) = self.bootstrap.attempt.take_if(is_next) else { return };
        if attempt.sink.take(slice).is_some_and(|bytes| self.stage(&mut attempt, &bytes).is_err()) {
            return self.notice(Notice::FrameRefused { from: attempt.sponsor, why: Unreadable::Malformed });
        }
        let is_large = slice.bytes.len() >= Sizes::default().frame_bytes / 2;
        self.bootstrap.ask_at = self.now.millis + if is_large { REST_MILLIS } else { 0 };
        (self.bootstrap.attempt, self.bootstrap.moved_at) = (Some(attempt), self.now.millis);
    }

    fn stage(&mut self, attempt: &mut Attempt, bytes: &[u8]) -> Result<()> {
        let Some(snapshot) = &attempt.records else {
            attempt.records = Some(codec::decode("snapshot", bytes)?);
            return Ok(());
        };
        let Chunk { space, rows, last } = codec::decode("snapshot", bytes)?;
        let space = Space::GENERATIONAL
            .get(usize::from(space))
            .filter(|_| rows.iter().all(|(key, _)| !key.is_empty()));
        let space = *space.ok_or_else(|| crate::Error::Corrupt("snapshot rows".into()))?;
        attempt.rows += rows.len() as u64;
        for (key, row) in rows {
            self.cells.batch.put(space, &keys::in_generation(self.staged(), key), row);
        }
        attempt.search = last.then(|| self.plan_search(snapshot));
        Ok(())
    }

    /// Replaces this member's state with the snapshot, in one commit.
    fn install(&mut self, attempt: Attempt) -> Result<()> {
        let Some(mut snapshot) = attempt.records else { return Ok(()) };
        self.clear_generation(self.identity.generation);
        self.reader.clock.absorb(snapshot.progress.clock);
        let clock = self.reader.clock.peek().max(self.records.progress.clock);
        snapshot.progress.edit().clock = clock;
        snapshot.overwrite(&mut self.cells.batch);
        let old = std::mem::replace(&mut self.records, snapshot);
        let generation = self.staged();
        self.cells.switch(generation, self.records.progress.tombstones, clock);
        let identity = self.identity.edit();
        (identity.origin, identity.group, identity.generation) = (attempt.origin, attempt.group, generation);
        self.enter(Phase::Settling);
        self.history = Default::default();
        self.new_epoch();
        self.peers.moved_from = None;
        self.peers.synced.clear();
        self.contested = true;
        self.take_stock();
        for table in old.catalog.owners().values().filter_map(|&id| old.catalog.get(id)) {
            if self.records.catalog.owner(&table.name).is_none() {
                let (name, kind, settings) = (table.name.clone(), table.id.kind(), table.settings());
                self.emit(Action::Declare { name, kind, settings })?;
            }
        }
        self.commit()?;
        self.reader.cache.clear();
        self.publish_tables();
        Ok(())
    }

    fn advance_settling(&mut self) -> Result<bool> {
        self.bootstrap.moved_at = self.now.millis;
        if self.settle_strays()? {
            return Ok(true);
        }
        self.enter(Phase::Member);
        self.commit()?;
        self.publish();
        self.opened = self.now;
        self.effects.push(Effect::Reset);
        self.notice(Notice::Bootstrapped(self.bootstrap.joined));
        self.start_round();
        Ok(false)
    }
}
