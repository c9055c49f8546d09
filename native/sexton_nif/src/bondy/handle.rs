//! A projection's life: it closes when told to, when its owner dies, or when no term holds it.

use super::atoms::not_a_projection;
use crate::files::path;
use crate::{atoms, errors};
use parking_lot::Mutex;
use rustler::{Atom, Binary, Encoder, Env, LocalPid, Monitor, Resource, ResourceArc, Term};
use sexton_core::Error;
use sexton_core::bondy::Projection;
use sexton_rocks::{Rocks, Tuning};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

/// Lets an open finish the close of a projection that has just been abandoned, and so take its lock.
static OPEN: Mutex<Vec<Weak<Owned>>> = Mutex::new(Vec::new());

struct Owned {
    projection: Projection,
    owner: LocalPid,
    closing: AtomicBool,
}

pub struct Handle(Arc<Owned>);

impl std::ops::Deref for Handle {
    type Target = Projection;

    fn deref(&self) -> &Projection {
        &self.0.projection
    }
}

// A batch is stored whole or not at all, and a panic in the cache leaves only misses.
impl std::panic::RefUnwindSafe for Handle {}

impl Handle {
    /// For a normal scheduler, since closing waits for the disk.
    fn abandon(&self) {
        if !self.0.closing.swap(true, SeqCst) {
            let owned = self.0.clone();
            drop(std::thread::Builder::new().spawn(move || owned.projection.close()));
        }
    }
}

#[rustler::resource_impl]
impl Resource for Handle {
    fn down(&self, _env: Env, _owner: LocalPid, _monitor: Monitor) {
        self.abandon();
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.abandon();
    }
}

fn close_abandoned(env: Env) {
    let open: Vec<_> = OPEN.lock().iter().filter_map(Weak::upgrade).collect();
    for owned in open.iter().filter(|owned| owned.closing.load(SeqCst) || !owned.owner.is_alive(env)) {
        owned.projection.close();
        OPEN.lock().retain(|other| other.as_ptr() != Arc::as_ptr(owned));
    }
    OPEN.lock().retain(|owned| owned.strong_count() > 0);
}

#[rustler::nif(schedule = "DirtyIo")]
fn projection_open<'a>(
    env: Env<'a>,
    dir: Binary,
    owner: LocalPid,
    memory_budget: usize,
    compression: bool,
) -> Term<'a> {
    close_abandoned(env);
    let (tuning, cache_bytes) = Tuning::share(memory_budget, compression);
    let opened = Rocks::open_projection(&path(&dir), tuning)
        .and_then(|rocks| Projection::open(Box::new(rocks), cache_bytes));
    let owned = match opened {
        Ok(projection) => Arc::new(Owned { projection, owner, closing: false.into() }),
        Err(Error::NotADatabase) => return env.error_tuple(not_a_projection()),
        Err(error) => return errors::error(env, &error),
    };
    OPEN.lock().push(Arc::downgrade(&owned));
    let handle = ResourceArc::new(Handle(owned));
    if env.monitor(&handle, &owner).is_none() {
        handle.close();
        return errors::error(env, &Error::Closed);
    }
    (atoms::ok(), handle).encode(env)
}

#[rustler::nif(schedule = "DirtyIo")]
fn projection_close(handle: &Handle) -> Atom {
    handle.0.closing.store(true, SeqCst);
    handle.close();
    atoms::ok()
}

/// `{ok, {Format, DiskBytes}}`.
#[rustler::nif(schedule = "DirtyIo")]
fn projection_info<'a>(env: Env<'a>, handle: &Handle) -> Term<'a> {
    let info = handle.with_storage(|storage| Ok((Projection::FORMAT, storage.disk_bytes())));
    info.map_err(|error| errors::reason(env, &error)).encode(env)
}
