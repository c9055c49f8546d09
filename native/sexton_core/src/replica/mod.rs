//! One member of one database, as a state machine: inputs in, one commit, effects out.

pub mod api;

mod budgets;
mod condensing;
mod config;
mod contests;
mod doubts;
mod erasure;
mod forwarding;
mod garbage;
mod giving;
mod health;
mod inspection;
mod joiner;
mod links;
mod membership;
mod opening;
mod past;
mod pins;
mod probes;
mod receipts;
mod receiving;
mod rejoin;
mod retirement;
mod rounds;
mod scrubbing;
mod shipping;
mod sponsor;
mod stability;
mod stray_search;
mod strays;
mod survey;
mod sweep;
mod tables;
mod transfer;
mod waits;
mod writing;

pub use config::{Config, Sizes};
pub(crate) use {condensing::Condensed, erasure::Erasure, pins::Pin};

use crate::cells::Cells;
use crate::event::Draft;
use crate::frame::{self, Message, Sender};
use crate::history::History;
use crate::records::{self, Identity, Phase, Records};
use crate::stored::Stored;
use crate::{Address, Epoch, Error, Frontier, Reader, Result, State, TableId, Versioning, hlc};
use api::*;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// How far the stored clock runs ahead while callers take ticks.
const TICK_LEASE_MILLIS: u64 = 100;
/// How long a buffered write waits for the checkpoint that lets it be shipped.
const SHIP_DELAY_MILLIS: u64 = 10;
/// The time between looks at anything that is waiting on a peer.
const POLL_MILLIS: u64 = 50;

pub struct Replica {
    config: Config,
    reader: Arc<Reader>,
    random: fastrand::Rng,
    now: Now,
    opened: Now,
    effects: Vec<Effect>,

    identity: Stored<Identity>,
    records: Records,
    cells: Cells,
    history: History,
    clustered: bool,
    /// The catalog's versioned tables, in a form that readers can share.
    versioned: imbl::OrdMap<TableId, Versioning>,
    /// Readers have yet to be shown the range markers or the versioned tables.
    view_changed: bool,

    epoch: Epoch,
    /// The bytes that this epoch has put in history.
    epoch_bytes: u64,
    draft: Option<Draft>,
    /// The last run's buffer, so that the next need not grow one.
    spare_body: Vec<u8>,
    watched: BTreeSet<TableId>,

    /// The frontier and fence that a restart would restore.
    durable: Frontier,
    durable_fence: Frontier,
    /// When the oldest write that has not been synced was made.
    unsynced_since: Option<u64>,
    sync_due: bool,

    peers: links::Peers,
    inbox: receiving::Inbox,
    doubts: doubts::Doubts,
    sessions: sponsor::Sessions,
    bootstrap: joiner::Bootstrap,
    rejoin: rejoin::Rejoin,
    /// The events that are being condensed.
    condensing: Option<Frontier>,
    sweep: sweep::Sweep,
    plans: VecDeque<(Ticket, survey::Survey)>,
    budgets: budgets::Budgets,
    glimpse: Option<pins::Glimpse>,
    erasing: erasure::Erasing,
    waits: Vec<waits::Wait>,
    lags: BTreeMap<crate::Origin, health::Lags>,
    /// The round that every member must answer before dead epochs are retired.
    retirement_round: Option<u64>,
    /// A table that lost its name may still have rows to be listed as strays.
    contested: bool,
}

impl Replica {
    /// Takes the inputs, commits once, and returns what is to be done. After an error the replica
    /// must be dropped: nothing of this turn has been acknowledged.
    pub fn turn(&mut self, now: Now, inputs: impl IntoIterator<Item = Input>) -> Result<Turn> {
        self.now = now;
        for input in inputs {
            self.step(input)?;
        }
        let busy = self.advance_plans()? | (!self.config.read_only && self.advance()?);
        Ok(Turn {
            wake_in: if busy { Some(0) } else { self.next_wake() },
            effects: std::mem::take(&mut self.effects),
        })
    }

    /// The callers that have not had their reply, for after a turn has failed.
    pub fn waiting(&self) -> Vec<Ticket> {
        let answered = self.effects.iter().filter_map(|effect| match effect {
            Effect::Reply(ticket, _) => Some(*ticket),
            _ => None,
        });
        let planning = self.plans.iter().map(|&(ticket, _)| ticket);
        self.waits
            .iter()
            .map(|wait| wait.ticket)
            .chain(self.sweep.callers())
            .chain(planning)
            .chain(answered)
            .collect()
    }

    /// Makes everything durable, the exact clock included.
    pub fn close(mut self) -> Result<()> {
        if self.config.read_only {
            return Ok(());
        }
        self.reader.stored_clock.store(0, SeqCst);
        self.records.progress.edit().clock = self.reader.clock.peek();
        self.checkpoint()
    }

    fn step(&mut self, input: Input) -> Result<()> {
        match input {
            Input::Request(ticket, request) => match self.request(ticket, request) {
                Err(fault) if fault.is_fault() => return Err(fault),
                outcome => {
                    self.effects.extend(outcome.transpose().map(|result| Effect::Reply(ticket, result)))
                }
            },
            Input::Watch(tables) => self.watched = tables.into_iter().collect(),
            _ if self.config.read_only => {}
            Input::Frame { from, frame } => match frame::decode(&frame) {
                Ok((sender, message)) if from != self.config.address => self.hear(from, sender, message)?,
                Ok(_) => {}
                Err(why) => self.notice(Notice::FrameRefused { from, why }),
            },
            Input::Connected(nodes) => self.connected(nodes),
            Input::Timer(Timer::Sync) => self.sync_tick(),
            Input::Timer(Timer::Compaction) => self.compaction_tick()?,
            Input::Timer(Timer::Reclaim) => self.reclaim_tick()?,
            Input::Timer(Timer::Retirement) => self.want_retirement(),
        }
        Ok(())
    }

    /// `None` means that the reply comes later.
    fn request(&mut self, ticket: Ticket, request: Request) -> Result<Option<Reply>> {
        let reply = match request {
            Request::Barrier => Reply::Done,
            Request::Status => Reply::Status(Box::new(self.status()?)),
            Request::Members => Reply::Names(self.member_names()),
            Request::Snapshots => {
                Reply::Labels(self.records.pins.values().map(|pin| pin.name.clone()).collect())
            }
            Request::StabilityPoint => Reply::Hlc(self.licence()?.1),
            Request::Inspect { table, cell } => Reply::Cell(self.inspect(table, &cell)?),
            Request::Strays { after } => Reply::Strays(self.strays(after)?),
            Request::Declare { name, kind, settings } => Reply::Table(self.declare(name, kind, settings)?),
            Request::Settings(table) => Reply::Settings(self.table(table)?.settings()),
            Request::Versions { table, cell } => Reply::Versions(self.versions(table, &cell)?),
            Request::Erasures { after } => Reply::Receipts(self.receipts(after)),
            Request::Plan(table) => return self.plan(ticket, table).map(|()| None),
            Request::ReadAt { snapshot, pin, stretch, timeout } => {
                return self.read_at(ticket, (&snapshot, pin), stretch, timeout);
            }
            Request::CatchUp { table, quorum, timeout } => {
                return self.catch_up(ticket, table, quorum, timeout);
            }
            Request::Tick => Reply::Hlc(self.lease_tick()),
            Request::Await { .. } | Request::AwaitReady { .. } if self.config.failed => {
                return Err(Error::ReadOnly);
            }
            Request::Await { .. } | Request::AwaitServing { .. } | Request::AwaitReady { .. }
                if self.config.read_only =>
            {
                self.state().serving().map(|()| Reply::Done)?
            }
            _ if self.config.read_only => return Err(Error::ReadOnly),
            Request::Alter(table, settings) => self.alter(table, settings)?,
            Request::Pin(name) => self.pin(name)?,
            Request::Unpin(name) => self.unpin(&name)?,
            Request::Erase { id, ranges, timeout } => return self.erase(ticket, id, ranges, timeout),
            Request::Await { table, timeout } => return self.await_writes(ticket, table, timeout),
            Request::Compact => Reply::Trimmed(self.compact()?),
            Request::AdoptStrays(ids) => self.adopt_strays(&ids).map(|()| Reply::Done)?,
            Request::DiscardStrays(ids) => self.discard_strays(&ids).map(|()| Reply::Done)?,
            Request::Write { writes, quorum, timeout } => {
                return self.write(ticket, &writes, quorum, timeout);
            }
            Request::WriteEach(writes) => self.write_each(&writes)?,
            Request::Leave { name } => return self.leave(ticket, name),
            Request::Resign => return self.leave(ticket, self.name().clone()),
            Request::Reclaim => return self.reclaim(ticket).map(|()| None),
            Request::Join { address, merge } => return self.join(ticket, address, merge),
            Request::Sync => return self.sync(ticket).map(|()| None),
            Request::Retire => return self.retire(ticket).map(|()| None),
            Request::AwaitServing { timeout } => return Ok(self.wait(ticket, waits::Goal::Serving, timeout)),
            Request::AwaitReady { .. } if self.has_synced_with_majority() => Reply::Done,
            Request::AwaitReady { timeout } => return Ok(self.wait(ticket, waits::Goal::Ready, timeout)),
        };
        Ok(Some(reply))
    }

    fn hear(&mut self, from: Address, sender: Sender, message: Message) -> Result<()> {
        match message {
            Message::Status(status) => self.hear_status(from, sender, *status),
            Message::Ack(position) => self.hear_ack(&from, sender, position),
            Message::Runs { runs, urgent } => {
                self.hear_runs(&from, sender, runs.into_iter().map(|run| run.to_vec()), urgent)
            }
            Message::RunSlice { first, slice } => self.hear_run_slice(&from, sender, first, &slice),
            Message::Refused { origin, why } => self.hear_refusal(from, sender, origin, why),
            Message::Resign { applied } => self.hear_resignation(from, sender, &applied)?,
            Message::Inquire { name, writes, merge } => self.hear_inquiry(from, sender, name, &writes, merge),
            Message::Verdict { name, asked, covered, member } => {
                self.hear_verdict(from, sender, name, asked, covered, member)
            }
            Message::Seat { attempt, name, former, writes } => {
                return self.hear_seat_request(from, sender, attempt, name, former, &writes);
            }
            Message::Fetch { attempt, chunk, offset } => {
                if !self.give(&from, attempt, (chunk, offset))? {
                    self.hear_fetch(from, attempt, (chunk, offset))?;
                }
            }
            Message::Chunk { attempt, chunk, slice } if self.is_serving() => {
                self.hear_rejoin_chunk(attempt, chunk, &slice)
            }
            Message::Chunk { attempt, chunk, slice } => self.hear_chunk(attempt, chunk, &slice),
            Message::Abandon { attempt } if self.is_serving() => self.abandon_rejoin(attempt),
            Message::Abandon { attempt } => self.hear_abandon(attempt),
            Message::Rejoin { attempt, applied, fence } => {
                self.hear_rejoin(from, sender, attempt, &applied, &fence)?
            }
            Message::Look { call, pin, stretch, offset } => {
                self.hear_look(from, sender, call, pin, &stretch, offset)?
            }
            Message::Seen { call, slice } => self.hear_seen(from, sender, call, slice),
        }
        Ok(())
    }

    /// Does a bounded share of the background work, commits and speaks. Says whether more is due.
    fn advance(&mut self) -> Result<bool> {
        let mut busy = self.advance_bootstrap()?;
        if self.is_serving() {
            self.advance_rejoin()?;
            busy |= self.apply_inbox()?;
        }
        // What it has just applied may have removed it.
        if self.is_serving() {
            self.weigh_reports();
            self.advance_retirement()?;
            busy |= self.advance_condensing()?;
            busy |= self.advance_sweep()?;
            busy |= self.list_contested_rows()?;
        }
        self.sync_due |= self.ship_delay() == Some(0);
        self.commit()?;
        // The commit may have moved the durable frontier, and with it the fence.
        self.weigh_reports();
        busy |= self.is_serving() && self.advance_erasures()?;
        self.advance_waits()?;
        self.commit()?;
        self.expire();
        if self.is_serving() {
            self.watch_lags();
            self.answer_peers();
            self.ship()?;
        }
        Ok(busy)
    }

    fn expire(&mut self) {
        self.inbox.expire(self.now);
        self.doubts.expire(self.now);
        self.expire_givings();
        self.sessions.expire(self.now, &self.records.roster);
    }

    fn next_wake(&self) -> Option<u64> {
        let asking = (self.state() == State::Bootstrapping)
            .then(|| self.bootstrap.ask_at.saturating_sub(self.now.millis).max(1));
        let is_giving = self.sessions.any() || self.peers.links.values().any(|link| link.giving.is_some());
        let giving = is_giving.then_some(POLL_MILLIS * 4);
        let wakes = [
            asking,
            giving,
            self.ship_delay(),
            self.waits_wake(),
            self.rejoin.wake_in(),
            self.erasing.wake_in(),
            self.budgets.wake_in(self.now).filter(|_| self.is_serving()),
        ];
        wakes.into_iter().flatten().min().filter(|_| !self.config.read_only)
    }

    /// The time until this member's buffered writes are synced for shipping.
    fn ship_delay(&self) -> Option<u64> {
        let unshipped = self.durable.get(self.epoch) < self.records.progress.applied.get(self.epoch);
        let since = self.unsynced_since.filter(|_| unshipped && self.has_others())?;
        Some((since + SHIP_DELAY_MILLIS).saturating_sub(self.now.millis))
    }

    fn lease_tick(&mut self) -> hlc::Hlc {
        let tick = self.reader.clock.now(self.now.wall_millis);
        let progress = self.records.progress.edit();
        progress.clock = progress.clock.max(tick.saturating_add(hlc::from_millis(TICK_LEASE_MILLIS)));
        self.sync_due = true;
        tick
    }

    /// Writes the batch, and syncs it unless nothing in it calls for that.
    fn commit(&mut self) -> Result<()> {
        self.seal();
        if self.records.progress.tombstones != self.cells.tombstones {
            self.records.progress.edit().tombstones = self.cells.tombstones;
        }
        self.identity.save(&mut self.cells.batch, records::IDENTITY);
        self.records.save(&mut self.cells.batch);
        let sync = std::mem::take(&mut self.sync_due);
        if !self.cells.batch.is_empty() || (sync && self.unsynced_since.is_some()) {
            self.cells.commit(sync)?;
            self.unsynced_since = (!sync).then(|| self.unsynced_since.unwrap_or(self.now.millis));
        }
        self.publish_view();
        if sync {
            self.durable.clone_from(&self.records.progress.applied);
            self.durable_fence.clone_from(&self.records.ledger.fence);
            self.reader.stored_clock.store(self.records.progress.clock, SeqCst);
        }
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.sync_due = true;
        self.commit()
    }

    /// Marks a change that a member with the default durability syncs before it speaks.
    fn changed(&mut self) {
        self.sync_due |= !self.config.buffered;
    }

    fn state(&self) -> State {
        match self.identity.phase {
            _ if self.records.condensed.is_merging() => State::Bootstrapping,
            Phase::Member | Phase::Refounding => State::Ready,
            Phase::Joining(_) | Phase::Settling => State::Bootstrapping,
            Phase::Departed(_) => State::Removed,
        }
    }

    fn is_serving(&self) -> bool {
        self.state() == State::Ready
    }

    fn enter(&mut self, phase: Phase) {
        self.identity.edit().phase = phase;
        self.sync_due = true;
        if !self.is_serving() {
            self.publish();
        }
    }

    /// Tells readers the state. A state that serves is published only after its commit.
    fn publish(&self) {
        self.reader.publish(self.state(), self.identity.generation);
    }

    fn send(&mut self, to: Address, message: &Message) {
        let sender = Sender { group: self.identity.group, origin: self.identity.origin, epoch: self.epoch };
        self.effects.push(Effect::Send { to, frame: frame::encode(sender, message) });
    }

    fn notice(&mut self, notice: Notice) {
        self.effects.push(Effect::Notice(notice));
    }
}
