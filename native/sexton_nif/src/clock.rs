//! The system's clocks, and `sexton_hlc`.

use rustix::time::{ClockId, clock_gettime};
use rustler::sys::{self, ErlNifEnv, ErlNifResourceFlags, ErlNifResourceType, ErlNifTerm, c_int};
use rustler::{Decoder, Env, Error, NifResult, Term};
use sexton_core::Now;
use sexton_core::hlc::{Clock, Hlc};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, AtomicPtr, Ordering::Relaxed};
use std::time::Instant;

static SHIFT_MILLIS: AtomicI64 = AtomicI64::new(0);
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn wall_millis() -> u64 {
    unix_millis().saturating_add(SHIFT_MILLIS.load(Relaxed)).max(0) as u64
}

/// The millisecond, and the nanoseconds left of it.
fn read_system_clock() -> (i64, u64) {
    // Quicker than `SystemTime`, which matters in a call that does little else.
    let unix = clock_gettime(ClockId::Realtime);
    (unix.tv_sec * 1000 + unix.tv_nsec / 1_000_000, (1_000_000 - unix.tv_nsec % 1_000_000) as u64)
}

#[cfg(not(target_arch = "x86_64"))]
fn unix_millis() -> i64 {
    read_system_clock().0
}

/// Reuses a reading while the processor's counter, which is far cheaper, shows that it still holds.
#[cfg(target_arch = "x86_64")]
fn unix_millis() -> i64 {
    /// No x86-64 processor counts as slowly as this.
    const NANOS_PER_CYCLE: u64 = 2;
    thread_local!(static READING: std::cell::Cell<(i64, u64, u64)> = const { std::cell::Cell::new((0, 0, 0)) });
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    let cycle = unsafe { std::arch::x86_64::_rdtsc() };
    let (millis, taken_at, good_for) = READING.get();
    if cycle.wrapping_sub(taken_at) < good_for {
        return millis;
    }
    let (millis, nanos_left) = read_system_clock();
    READING.set((millis, cycle, nanos_left / NANOS_PER_CYCLE));
    millis
}

pub fn now() -> Now {
    Now { wall_millis: wall_millis(), millis: START.elapsed().as_millis() as u64 }
}

/// Lets a test give this VM a wrong wall clock.
#[rustler::nif]
fn shift_clock(millis: i64) -> rustler::Atom {
    SHIFT_MILLIS.store(millis, Relaxed);
    crate::atoms::ok()
}

/// A clock in a resource. Rustler would find the resource's type in a hash table, at the cost of a whole tick.
struct Standalone<'a>(&'a Clock);

static STANDALONE: AtomicPtr<ErlNifResourceType> = AtomicPtr::new(null_mut());

const _: () = assert!(align_of::<Clock>() <= 8 && !std::mem::needs_drop::<Clock>());

pub fn register(env: Env) -> bool {
    let (name, flags) = (c"sexton_hlc".as_ptr(), ErlNifResourceFlags::ERL_NIF_RT_CREATE);
    // SAFETY: this runs in the library's load callback, the one place where a type may be opened.
    let opened =
        unsafe { sys::enif_open_resource_type(env.as_c_arg(), null(), name, None, flags, null_mut()) };
    STANDALONE.store(opened.cast_mut(), Relaxed);
    !opened.is_null()
}

impl<'a> Decoder<'a> for Standalone<'a> {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        let (env, mut clock) = (term.get_env().as_c_arg(), null());
        // SAFETY: only `hlc_new` makes resources of this type, and the term keeps its resource alive.
        unsafe {
            match sys::enif_get_resource(env, term.as_c_arg(), STANDALONE.load(Relaxed), &mut clock) {
                0 => Err(Error::BadArg),
                _ => Ok(Standalone(&*clock.cast())),
            }
        }
    }
}

#[rustler::nif]
fn hlc_new(env: Env, seed: Hlc) -> Term {
    // SAFETY: the VM aligns a resource to 8 bytes, and the term takes over the only reference to it.
    unsafe {
        let clock = sys::enif_alloc_resource(STANDALONE.load(Relaxed), size_of::<Clock>());
        clock.cast::<Clock>().write(Clock::new(seed));
        let term = sys::enif_make_resource(env.as_c_arg(), clock);
        sys::enif_release_resource(clock);
        Term::new(env, term)
    }
}

// By hand, since `rustler::nif` allocates a vector for the arguments.
rustler::codegen_runtime::inventory::submit!(rustler::Nif {
    name: c"hlc_now".as_ptr(),
    arity: 1,
    flags: 0,
    raw_func: hlc_now
});

unsafe extern "C" fn hlc_now(raw: *mut ErlNifEnv, _arity: c_int, arguments: *const ErlNifTerm) -> ErlNifTerm {
    // SAFETY: the VM passes this call's environment and its one argument. Nothing here can panic.
    unsafe {
        match Term::new(Env::new(&(), raw), *arguments).decode() {
            Ok(Standalone(clock)) => sys::enif_make_uint64(raw, clock.now(wall_millis())),
            Err(_) => sys::enif_make_badarg(raw),
        }
    }
}

#[rustler::nif]
fn hlc_update(clock: Standalone, peer: Hlc) -> Hlc {
    clock.0.update(wall_millis(), peer)
}

#[rustler::nif]
fn hlc_peek(clock: Standalone) -> Hlc {
    clock.0.peek()
}
