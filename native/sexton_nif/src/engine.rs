//! Runs a replica: opens its storage, gives it turns, carries out its effects, and survives its faults.

use crate::linger::Linger;
use crate::mailbox::{Caller, Item, Mailbox, Role, is_alive};
use crate::terms::binary;
use crate::{atoms, clock, errors, replies};
use rustler::{Encoder, Env, Term};
use sexton_core::event::Writes;
use sexton_core::hlc::Hlc;
use sexton_core::storage::{Memory, Storage};
use sexton_core::{Config, Effect, Error, Input, Reader, Replica, Reply, Result, TableId, Ticket, Turn};
use sexton_rocks::{Rocks, Tuning};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// Changes beyond this many bytes ahead of the feed process are skipped, with a reset.
const FEED_BYTES: usize = 16 << 20;

/// How soon a reset that could not be sent is tried again.
const RESET_MILLIS: u64 = 50;

pub struct Engine {
    config: Config,
    /// `None` for storage in memory.
    dir: Option<PathBuf>,
    tuning: Tuning,
    reader: Arc<Reader>,
    /// After a fault this is read-only, so that reads and `status` go on.
    replica: Option<Replica>,
    pub fault: Option<Error>,
    /// What a reopened replica must be told again.
    connected: Option<Option<Vec<String>>>,
    watched: Vec<TableId>,
    /// Answers that a killed applier could not send. The next one sends them.
    unsent: Vec<(Caller, Result<Reply>)>,
    reset_due: bool,
    linger: Linger,
    /// The next turn panics between its inputs and its commit.
    pub doomed: bool,
}

pub fn release(backlog: &AtomicUsize, bytes: usize) {
    _ = backlog.fetch_update(SeqCst, SeqCst, |backlog| Some(backlog.saturating_sub(bytes)));
}

/// A panic fails this database, and nothing else.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::Storage(format!("panic: {}", text.unwrap_or("unknown"))))
    })
}

impl Engine {
    pub fn open(config: Config, dir: Option<PathBuf>, tuning: Tuning, reader: Arc<Reader>) -> Result<Self> {
        let (connected, watched, unsent) = (None, Vec::new(), Vec::new());
        let mut engine = Self {
            config,
            dir,
            tuning,
            reader,
            replica: None,
            fault: None,
            connected,
            watched,
            unsent,
            reset_due: false,
            linger: Linger::default(),
            doomed: false,
        };
        engine.reader.clone().swap_storage(|slot| engine.start(slot, false))?;
        Ok(engine)
    }

    /// With `failed`, the replica is the read-only one that stands in after a fault.
    fn start(&mut self, slot: &mut Result<Arc<dyn Storage>>, failed: bool) -> Result<()> {
        self.replica = None;
        match &self.dir {
            None => *slot = slot.clone().or_else(|_| Ok(Arc::new(Memory::default()))),
            Some(dir) => {
                // The old instance holds the lock.
                *slot = Err(Error::Closed);
                let opened = match (failed, self.config.read_only) {
                    (true, _) => Rocks::open_after_fault(dir, self.tuning),
                    (false, true) => Rocks::open_read_only(dir, self.tuning),
                    (false, false) => Rocks::open(dir, self.tuning),
                };
                *slot = opened.map(|rocks| Arc::new(rocks) as _);
            }
        }
        self.load(slot.clone()?, failed)
    }

    fn load(&mut self, storage: Arc<dyn Storage>, failed: bool) -> Result<()> {
        let seed = getrandom::u64().map_err(|cause| Error::Storage(cause.to_string()))?;
        let config = Config { read_only: self.config.read_only || failed, failed, ..self.config.clone() };
        self.replica =
            Some(guarded(|| Replica::open(config, storage, self.reader.clone(), clock::now(), seed))?);
        Ok(())
    }

    /// Tries to leave the failed state.
    pub fn recover(&mut self, env: Env, mailbox: &Mailbox) -> Result<()> {
        if self.fault.is_none() {
            return Ok(());
        }
        // In one swap, so that no read finds the storage gone between the two openings.
        let outcome = self
            .reader
            .clone()
            .swap_storage(|slot| self.start(slot, false).inspect_err(|_| _ = self.start(slot, true)));
        self.fault = outcome.clone().err();
        if outcome.is_ok() {
            let inputs = self
                .connected
                .clone()
                .map(Input::Connected)
                .into_iter()
                .chain([Input::Watch(self.watched.clone())]);
            inputs.for_each(|input| mailbox.push(env, Item::Input(input)));
            self.reset_due = true;
        }
        outcome
    }

    /// Takes one turn's worth from the queue, and returns when the next turn is due.
    pub fn turn(&mut self, env: Env, mailbox: &Mailbox, feed_backlog: &AtomicUsize) -> Option<u64> {
        let (inputs, admitted) = mailbox.drain();
        let earlier = std::mem::take(&mut self.unsent);
        self.answer(
            env,
            earlier.into_iter().chain(admitted.into_iter().map(|caller| (caller, Ok(Reply::Done)))),
        );
        let mut tickets = Vec::with_capacity(inputs.len());
        for input in &inputs {
            match input {
                Input::Request(ticket, _) => tickets.push(*ticket),
                Input::Connected(nodes) => self.connected = Some(nodes.clone()),
                Input::Watch(tables) => self.watched.clone_from(tables),
                _ => {}
            }
        }
        let doom = std::mem::take(&mut self.doomed).then_some(()).into_iter().map(|()| panic!("injected"));
        let outcome = match &mut self.replica {
            Some(replica) => guarded(|| replica.turn(clock::now(), inputs.into_iter().chain(doom))),
            None => Err(self.fault.clone().unwrap_or(Error::Closed)),
        };
        let Turn { effects, wake_in } = outcome.unwrap_or_else(|fault| self.fail(tickets, fault));
        self.carry_out(env, mailbox, effects, feed_backlog);
        if self.reset_due {
            Some(wake_in.map_or(RESET_MILLIS, |millis| millis.min(RESET_MILLIS)))
        } else {
            wake_in
        }
    }

    /// Nothing of the turn stands, and every waiting caller is told.
    fn fail(&mut self, tickets: Vec<Ticket>, fault: Error) -> Turn {
        let waiting = self.replica.take().map(|replica| replica.waiting()).unwrap_or_default();
        if fault != Error::Closed && self.fault.replace(fault.clone()).is_none() {
            _ = self.reader.swap_storage(|slot| slot.clone()).and_then(|storage| self.load(storage, true));
        }
        // A writer that does not wait has one ticket for all its writes, and each is settled once.
        let waiting = waiting.into_iter().filter(|&ticket| !Mailbox::is_unawaited(ticket));
        let effects =
            tickets.into_iter().chain(waiting).map(|ticket| Effect::Reply(ticket, Err(fault.clone())));
        Turn { effects: effects.collect(), wake_in: None }
    }

    fn carry_out(&mut self, env: Env, mailbox: &Mailbox, effects: Vec<Effect>, feed_backlog: &AtomicUsize) {
        let (mut answers, mut unawaited, mut changes) = (Vec::new(), Vec::new(), Vec::new());
        for effect in effects {
            match effect {
                Effect::Reply(ticket, result) => {
                    let result = result.map_err(|error| self.explain(error));
                    if Mailbox::is_unawaited(ticket) {
                        unawaited.push((ticket, result.err()));
                    } else {
                        answers.extend(mailbox.claim(ticket).map(|caller| (caller, result)));
                    }
                }
                Effect::Send { to, frame } => {
                    _ = mailbox.tell(env, Role::Sync, (atoms::send(), to, binary(env, &frame)))
                }
                Effect::Notice(notice) => {
                    _ = mailbox.tell(env, Role::Events, (atoms::notice(), replies::notice(env, &notice)))
                }
                Effect::Probe(_) => {}
                Effect::Change { write, hlc, local } => changes.push((write, hlc, local)),
                Effect::Reset => self.reset_due = true,
            }
        }
        mailbox.settle_unawaited(env, unawaited);
        self.announce(env, mailbox, feed_backlog, &changes);
        let answered = answers.len();
        self.answer(env, answers);
        self.linger.gather(mailbox, answered);
    }

    fn answer(&mut self, env: Env, answers: impl IntoIterator<Item = (Caller, Result<Reply>)>) {
        for (caller, result) in answers {
            if !caller.answer(env, self.encode(env, &result)) && is_alive(env, caller.pid) {
                self.unsent.push((caller, result));
            }
        }
    }

    /// Changes that the feed has no room for, or that a killed applier cannot send, become a reset.
    fn announce(
        &mut self,
        env: Env,
        mailbox: &Mailbox,
        backlog: &AtomicUsize,
        changes: &[(Writes, Hlc, bool)],
    ) {
        let has_room = backlog.load(SeqCst) <= FEED_BYTES;
        if self.reset_due && has_room {
            self.reset_due = !mailbox.tell(env, Role::Feed, atoms::reset());
        }
        if changes.is_empty() {
            return;
        }
        let bytes: usize = changes.iter().map(|(write, ..)| write.bytes() + 64).sum();
        let encode =
            |(write, hlc, local): &(Writes, Hlc, bool)| (binary(env, write.as_bytes()), *hlc, *local);
        backlog.fetch_add(bytes, SeqCst);
        let message = || (atoms::changes(), changes.iter().map(encode).collect::<Vec<_>>(), bytes);
        if !(has_room && mailbox.tell(env, Role::Feed, message())) {
            release(backlog, bytes);
            self.reset_due = true;
        }
    }

    /// The stand-in replica is read-only because of the fault, so that is what a caller hears.
    fn explain(&self, error: Error) -> Error {
        self.fault.clone().filter(|_| error == Error::ReadOnly).unwrap_or(error)
    }

    fn encode<'a>(&self, env: Env<'a>, result: &Result<Reply>) -> Term<'a> {
        match (&self.fault, result) {
            (Some(fault), Ok(Reply::Status(_))) => {
                (atoms::failed(), errors::reason(env, fault), replies::reply(env, result)).encode(env)
            }
            (Some(_), Ok(Reply::Hlc(_))) => errors::error(env, &sexton_core::Stall::Unservable.into()),
            _ => replies::reply(env, result),
        }
    }

    pub fn close(&mut self) {
        // If the last checkpoint fails, the next open recovers as after a crash.
        self.replica.take().map(|replica| guarded(|| replica.close()));
        self.fault = None;
        self.reader.close();
    }

    pub fn answer_everyone(&mut self, env: Env, mailbox: &Mailbox) {
        let waiting = mailbox.claim_all().into_iter().map(|caller| (caller, Err(Error::Closed)));
        let earlier = std::mem::take(&mut self.unsent);
        self.answer(env, earlier.into_iter().chain(waiting));
    }
}
