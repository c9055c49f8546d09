//! The system's clocks, and `sexton_hlc`.

use rustix::time::{ClockId, clock_gettime};
use rustler::{Resource, ResourceArc};
use sexton_core::Now;
use sexton_core::hlc::{Clock, Hlc};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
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

struct Standalone(Clock);

#[rustler::resource_impl]
impl Resource for Standalone {}

#[rustler::nif]
fn hlc_new(seed: Hlc) -> ResourceArc<Standalone> {
    ResourceArc::new(Standalone(Clock::new(seed)))
}

#[rustler::nif]
fn hlc_now(clock: &Standalone) -> Hlc {
    clock.0.now(wall_millis())
}

#[rustler::nif]
fn hlc_update(clock: &Standalone, peer: Hlc) -> Hlc {
    clock.0.update(wall_millis(), peer)
}

#[rustler::nif]
fn hlc_peek(clock: &Standalone) -> Hlc {
    clock.0.peek()
}
