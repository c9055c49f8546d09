//! A database's life: opening, the applier's turns, and closing, also when its owner has died.

use crate::engine::Engine;
use crate::files::path;
use crate::mailbox::{Mailbox, Role};
use crate::{atoms, errors};
use parking_lot::Mutex;
use rustler::{
    Atom, Binary, Encoder, Env, LocalPid, Monitor, NifMap, NifResult, OwnedEnv, Resource, ResourceArc, Term,
};
use sexton_core::{Config, Error, Reader, Sizes};
use sexton_rocks::Tuning;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long the applier stays on a dirty scheduler while there is work.
const STINT: Duration = Duration::from_millis(10);

/// Lets an open finish the close of a database whose owner has just died, and so take its lock.
static OPEN: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

pub struct Shared {
    pub reader: Arc<Reader>,
    pub mailbox: Mailbox,
    pub tuning: Tuning,
    pub feed_backlog: AtomicUsize,
    pub closed: AtomicBool,
    owner: LocalPid,
    engine: Mutex<Engine>,
}

pub struct Database(pub Arc<Shared>);

impl std::ops::Deref for Database {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

// A panic is caught inside the engine, which then drops the replica that it may have spoiled.
impl std::panic::RefUnwindSafe for Database {}

#[rustler::resource_impl]
impl Resource for Database {
    /// This runs on a normal scheduler, and closing waits for the disk. After a close by a process
    /// that was killed meanwhile, there may still be callers to answer.
    fn down(&self, _env: Env, _owner: LocalPid, _monitor: Monitor) {
        let shared = self.0.clone();
        drop(std::thread::Builder::new().spawn(move || OwnedEnv::new().run(|env| shared.close(env))));
    }
}

impl Shared {
    fn close(&self, env: Env) {
        self.closed.store(true, SeqCst);
        let mut engine = self.engine.lock();
        while !self.mailbox.is_empty() {
            engine.turn(env, &self.mailbox, &self.feed_backlog);
        }
        engine.close();
        engine.answer_everyone(env, &self.mailbox);
    }
}

pub fn close_orphans(env: Env) {
    let open: Vec<_> = {
        let mut open = OPEN.lock();
        open.retain(|shared| shared.strong_count() > 0);
        open.iter().filter_map(Weak::upgrade).collect()
    };
    for orphan in open.iter().filter(|shared| !shared.owner.is_alive(env)) {
        orphan.close(env);
        OPEN.lock().retain(|shared| shared.as_ptr() != Arc::as_ptr(orphan));
    }
}

/// An absent value is `nil`.
#[derive(NifMap)]
struct Settings<'a> {
    database: String,
    name: String,
    address: String,
    founders: Vec<String>,
    seeds: Vec<String>,
    seed_from_connected: bool,
    cluster: Option<bool>,
    buffered: bool,
    read_only: bool,
    round_millis: Option<u64>,
    dir: Option<Binary<'a>>,
    memory_budget: usize,
    compression: bool,
}

/// The calling process owns the database, which closes if that process dies.
#[rustler::nif(schedule = "DirtyIo")]
fn open<'a>(env: Env<'a>, settings: Settings<'a>) -> Term<'a> {
    close_orphans(env);
    let config = Config {
        database: settings.database,
        name: settings.name,
        address: settings.address,
        founders: settings.founders,
        seeds: settings.seeds,
        seed_from_connected: settings.seed_from_connected,
        cluster: settings.cluster,
        buffered: settings.buffered,
        read_only: settings.read_only,
        round_millis: settings.round_millis,
        sizes: Sizes::within(settings.memory_budget),
        ..Config::default()
    };
    let (tuning, cache_bytes) = Tuning::share(settings.memory_budget, settings.compression);
    let reader = Arc::new(Reader::new(cache_bytes));
    let engine = match Engine::open(config, settings.dir.map(|dir| path(&dir)), tuning, reader.clone()) {
        Ok(engine) => Mutex::new(engine),
        Err(error) => return errors::error(env, &error),
    };
    let (mailbox, feed_backlog, closed) = Default::default();
    let shared = Arc::new(Shared { reader, mailbox, tuning, feed_backlog, closed, owner: env.pid(), engine });
    OPEN.lock().push(Arc::downgrade(&shared));
    let database = ResourceArc::new(Database(shared));
    if env.monitor(&database, &env.pid()).is_none() {
        database.close(env);
    }
    (atoms::ok(), database).encode(env)
}

/// Commits what is queued first.
#[rustler::nif(schedule = "DirtyIo")]
fn close(env: Env, db: &Database) -> Atom {
    db.close(env);
    atoms::ok()
}

#[rustler::nif]
fn attach(env: Env, db: &Database, role: Atom) -> NifResult<Atom> {
    let roles = [
        (atoms::applier(), Role::Applier),
        (atoms::sync(), Role::Sync),
        (atoms::events(), Role::Events),
        (atoms::feed(), Role::Feed),
    ];
    let (_, role) = roles.into_iter().find(|&(name, _)| name == role).ok_or(rustler::Error::BadArg)?;
    db.mailbox.attach(role, env.pid());
    if let Role::Feed = role {
        db.feed_backlog.store(0, SeqCst);
    }
    Ok(atoms::ok())
}

#[rustler::nif]
fn has_applier(env: Env, db: &Database) -> bool {
    db.closed.load(SeqCst) || db.mailbox.process(Role::Applier).is_some_and(|pid| pid.is_alive(env))
}

/// Returns the milliseconds until the next turn is due, `infinity`, or `{failed, Reason}`.
#[rustler::nif(schedule = "DirtyIo")]
fn turn<'a>(env: Env<'a>, db: &Database) -> Term<'a> {
    let (mut engine, began) = (db.engine.lock(), Instant::now());
    loop {
        let wake_in = engine.turn(env, &db.mailbox, &db.feed_backlog);
        let resting = wake_in != Some(0) && db.mailbox.is_empty() && db.mailbox.rest();
        match (&engine.fault, wake_in) {
            (Some(fault), _) if resting => return (atoms::failed(), errors::reason(env, fault)).encode(env),
            (_, Some(millis)) if resting => return millis.encode(env),
            _ if resting => return atoms::infinity().encode(env),
            (Some(fault), _) if began.elapsed() > STINT => {
                db.mailbox.tell(env, Role::Applier, atoms::work());
                return (atoms::failed(), errors::reason(env, fault)).encode(env);
            }
            _ if began.elapsed() > STINT => return 0.encode(env),
            _ => {}
        }
    }
}

#[rustler::nif(schedule = "DirtyIo")]
fn recover<'a>(env: Env<'a>, db: &Database) -> Term<'a> {
    let mut engine = db.engine.lock();
    errors::done(
        env,
        if db.closed.load(SeqCst) { Err(Error::Closed) } else { engine.recover(env, &db.mailbox) },
    )
}

/// Lets a test see what a panic in the replica does.
#[rustler::nif(schedule = "DirtyIo")]
fn inject_panic(db: &Database) -> Atom {
    db.engine.lock().doomed = true;
    atoms::ok()
}
