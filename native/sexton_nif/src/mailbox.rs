//! The bounded queue into the applier, and the callers that wait for its answers.

use crate::atoms;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use rustler::env::SavedTerm;
use rustler::{Encoder, Env, LocalPid, OwnedEnv, Term};
use sexton_core::event::Writes;
use sexton_core::{Error, Input, Request, Ticket};
use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};

/// Writers wait while this many bytes are queued. It bounds a write's wait as well as memory.
const WRITE_BYTES: usize = 1 << 20;
/// Frames beyond this are dropped, and their sender sends them again.
const FRAME_BYTES: usize = 32 << 20;
/// Every caller waits while this many items are queued, since one that times out leaves its item behind.
const MOST_ITEMS: usize = 1 << 15;
/// What one turn takes from the queue.
const TURN_BYTES: usize = 512 << 10;
/// What an item or a write costs beside its bytes.
const ITEM_BYTES: usize = 64;
/// The most to which a writer's unawaited writes are gathered in one item.
const GATHERED_BYTES: usize = 16 << 10;
/// Marks the ticket of a write that nobody waits for. The rest of it is the writer's pid.
const UNAWAITED: Ticket = 1 << 63;

pub enum Item {
    Input(Input),
    /// Waits beside the queue, and is answered when that has room.
    Room(Ticket),
    /// Nobody waits for it. Its error is kept for its writer.
    Unawaited(Writes),
}

#[derive(Clone, Copy)]
pub enum Role {
    Applier,
    Sync,
    Events,
    Feed,
}

/// Only a scheduler's thread can tell. On any other, no send fails because its sender was killed.
pub fn is_alive(env: Env, pid: LocalPid) -> bool {
    rustler::thread::is_scheduler_thread() && pid.is_alive(env)
}

pub struct Caller {
    pub pid: LocalPid,
    tag: SavedTerm,
    env: OwnedEnv,
}

impl Caller {
    /// Fails if the caller has gone, and also if the process that is sending has been killed.
    pub fn answer(&self, env: Env, reply: Term) -> bool {
        env.send(&self.pid, (self.env.run(|owned| self.tag.load(owned).in_env(env)), reply)).is_ok()
    }
}

#[derive(Default)]
pub struct Mailbox {
    queue: Mutex<VecDeque<Input>>,
    /// Of the queue, for those who must not hold it up.
    length: AtomicUsize,
    /// Oldest first. One that gives up is removed.
    waiting_for_room: Mutex<BTreeSet<Ticket>>,
    /// The weight of the latest write, from which to guess how many of those that wait will fit.
    write_weight: AtomicUsize,
    write_bytes: AtomicUsize,
    frame_bytes: AtomicUsize,
    /// The applier is running, or has been told to.
    awake: AtomicBool,
    processes: RwLock<[Option<LocalPid>; 4]>,
    tickets: AtomicU64,
    callers: Mutex<HashMap<Ticket, Caller>>,
    /// Writers with writes that they have not awaited, and the first error among those.
    unawaited: Mutex<HashMap<Ticket, Unawaited>>,
}

struct Unawaited {
    pid: LocalPid,
    queued: u64,
    error: Option<Error>,
}

fn weight(writes: &Writes) -> usize {
    writes.bytes() + writes.count().max(1) * ITEM_BYTES
}

impl Mailbox {
    pub fn attach(&self, role: Role, pid: LocalPid) {
        self.processes.write()[role as usize] = Some(pid);
    }

    pub fn process(&self, role: Role) -> Option<LocalPid> {
        self.processes.read()[role as usize]
    }

    pub fn tell(&self, env: Env, role: Role, message: impl Encoder) -> bool {
        self.process(role).is_some_and(|pid| env.send(&pid, message).is_ok())
    }

    /// The counter that an item is charged to, and its weight.
    fn charge(&self, input: &Input) -> (&AtomicUsize, usize) {
        match input {
            Input::Frame { frame, .. } => (&self.frame_bytes, frame.len() + ITEM_BYTES),
            Input::Request(_, Request::Write { writes, .. } | Request::WriteEach(writes)) => {
                (&self.write_bytes, weight(writes))
            }
            _ => (&self.write_bytes, 0),
        }
    }

    pub fn has_room(&self) -> bool {
        self.len() < MOST_ITEMS
    }

    pub fn has_room_for_writes(&self) -> bool {
        self.write_bytes.load(SeqCst) < WRITE_BYTES
    }

    pub fn has_room_for_frames(&self) -> bool {
        self.frame_bytes.load(SeqCst) < FRAME_BYTES
    }

    pub fn push(&self, env: Env, item: Item) {
        match item {
            Item::Room(ticket) => _ = self.waiting_for_room.lock().insert(ticket),
            Item::Input(Input::Timer(_)) if !self.has_room() => {}
            Item::Input(input) => self.enter(&mut self.queue.lock(), input),
            Item::Unawaited(writes) => self.enter_unawaited(env, writes),
        }
        if !self.awake.load(SeqCst)
            && !self.awake.swap(true, SeqCst)
            && !self.tell(env, Role::Applier, atoms::work())
            && let Some(applier) = self.process(Role::Applier).filter(|&applier| is_alive(env, applier))
        {
            // The caller was killed in mid-call and can send nothing, yet nobody else will wake the applier.
            drop(
                std::thread::Builder::new()
                    .spawn(move || OwnedEnv::new().send_and_clear(&applier, |_| atoms::work())),
            );
        }
    }

    fn enter(&self, queue: &mut VecDeque<Input>, input: Input) {
        let (queued, weight) = self.charge(&input);
        queued.fetch_add(weight, SeqCst);
        queue.push_back(input);
        self.length.store(queue.len(), SeqCst);
    }

    /// A writer that is ahead of the applier adds to its last item, which costs both of them less.
    fn enter_unawaited(&self, env: Env, writes: Writes) {
        let (mut queue, ticket) = (self.queue.lock(), Self::writer(env));
        if let Some(Input::Request(writer, Request::WriteEach(earlier))) = queue.back_mut()
            && *writer == ticket
            && earlier.bytes() + writes.bytes() <= GATHERED_BYTES
        {
            let before = weight(earlier);
            earlier.append(&writes);
            self.write_bytes.fetch_add(weight(earlier) - before, SeqCst);
            return;
        }
        let first = Unawaited { pid: env.pid(), queued: 0, error: None };
        self.unawaited.lock().entry(ticket).or_insert(first).queued += 1;
        self.enter(&mut queue, Input::Request(ticket, Request::WriteEach(writes)));
    }

    /// One turn's inputs, and the callers that were waiting for room.
    pub fn drain(&self) -> (Vec<Input>, Vec<Caller>) {
        let (mut inputs, mut taken) = (Vec::with_capacity(self.len().min(TURN_BYTES / ITEM_BYTES)), 0);
        let pop = || {
            let mut queue = self.queue.lock();
            queue.pop_front().inspect(|_| self.length.store(queue.len(), SeqCst))
        };
        while taken < TURN_BYTES
            && let Some(input) = pop()
        {
            let (queued, weight) = self.charge(&input);
            queued.fetch_sub(weight, SeqCst);
            taken += weight.max(ITEM_BYTES);
            match &input {
                Input::Request(_, Request::Write { .. }) => self.write_weight.store(weight, SeqCst),
                Input::Request(_, Request::WriteEach(writes)) => {
                    self.write_weight.store(weight / writes.count().max(1), SeqCst)
                }
                _ => {}
            }
            inputs.push(input);
        }
        (inputs, self.admit())
    }

    /// Waking every writer for a few places would spend the processors on those that find none.
    fn admit(&self) -> Vec<Caller> {
        let free = WRITE_BYTES.saturating_sub(self.write_bytes.load(SeqCst));
        let places = free.div_ceil(self.write_weight.load(SeqCst).max(ITEM_BYTES));
        let next = || self.waiting_for_room.lock().pop_first();
        std::iter::from_fn(next).filter_map(|ticket| self.claim(ticket)).take(places).collect()
    }

    pub fn len(&self) -> usize {
        self.length.load(SeqCst)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0 && self.waiting_for_room.lock().is_empty()
    }

    /// Says whether the applier may sleep. If so, the next push wakes it.
    pub fn rest(&self) -> bool {
        self.awake.store(false, SeqCst);
        self.is_empty() || self.awake.swap(true, SeqCst)
    }

    /// The answer will be sent as `{Tag, Reply}`.
    pub fn enrol(&self, env: Env, tag: Term) -> Ticket {
        let (ticket, owned) = (self.tickets.fetch_add(1, SeqCst), OwnedEnv::new());
        let caller = Caller { pid: env.pid(), tag: owned.save(tag), env: owned };
        self.callers.lock().insert(ticket, caller);
        ticket
    }

    /// Whoever claims a caller answers it, so an answer is sent at most once, and never after a timeout.
    pub fn claim(&self, ticket: Ticket) -> Option<Caller> {
        self.callers.lock().remove(&ticket)
    }

    /// Says whether no answer will come.
    pub fn abandon(&self, ticket: Ticket) -> bool {
        self.waiting_for_room.lock().remove(&ticket);
        self.claim(ticket).is_some()
    }

    pub fn claim_all(&self) -> Vec<Caller> {
        self.callers.lock().drain().map(|(_, caller)| caller).collect()
    }

    fn writer(env: Env) -> Ticket {
        // SAFETY: a local pid is one machine word with no pointer in it.
        (unsafe { std::mem::transmute::<rustler::sys::ErlNifPid, usize>(*env.pid().as_c_arg()) }) as Ticket
            | UNAWAITED
    }

    pub fn is_unawaited(ticket: Ticket) -> bool {
        ticket & UNAWAITED != 0
    }

    /// Records how writes ended. Only a live writer's error is kept.
    pub fn settle_unawaited(&self, env: Env, outcomes: Vec<(Ticket, Option<Error>)>) {
        if outcomes.is_empty() {
            return;
        }
        let (mut writers, mut any_error) = (self.unawaited.lock(), false);
        for (ticket, error) in outcomes {
            any_error |= error.is_some();
            if let Some(writer) = writers.get_mut(&ticket) {
                writer.queued = writer.queued.saturating_sub(1);
                writer.error = writer.error.take().or(error);
                if writer.queued == 0 && writer.error.is_none() {
                    writers.remove(&ticket);
                }
            }
        }
        if any_error {
            writers.retain(|_, writer| is_alive(env, writer.pid));
        }
    }

    pub fn take_error(&self, env: Env) -> Option<Error> {
        let (mut writers, ticket) = (self.unawaited.lock(), Self::writer(env));
        let error = writers.get_mut(&ticket)?.error.take();
        if writers[&ticket].queued == 0 {
            writers.remove(&ticket);
        }
        error
    }
}
