use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

rustler::atoms! {
    absent, add, address, adopt_strays, all, alter, applier, await_ready, await_serving, await_writes, bad_op,
    barrier, behind, blocked_by, bootstrap, bootstrap_began, bootstrapped, bootstrapping, budget, bytes,
    catch_up, changes, clear, clear_range, clock_skew, closed, cluster, cluster_off, compact, compaction,
    condensed, confirmed, corrupt, crdt_mismatch, declare, default, deleted, deleted_at, departed, dir_in_use,
    dir_not_empty, discard, discard_strays, discarded, diverged, edit, epochs, erase, erased, erasures,
    events, expires_at, failed, feed, fits, frame_refused, full, has_data, has_members, heavy, held_by,
    held_bytes, held_since, history, hlc, id, idle, in_touch, infinity, inspect, join, key, lagging,
    last_member, last_seen, leave, leaving, left, local, malformed, members, membership_unavailable, merge,
    miss, name, newer_format, no_members, no_quorum, no_removal_op, no_such_snapshot, no_such_table,
    not_a_database, not_a_member, not_found, not_versioned, notice, offer, ok, origin, over_budget, overflow,
    pending, pin, pins, plan, push, put, quorum, r, range, read_at, read_only, ready, reclaim, reclaimable,
    reclaimed, reclaimed_bytes, records, recovered, refuse, registers_only, remote, remove, removed, replayed,
    replica, replicas, reset, resign, retained, retained_bytes, retire, retired, retirement, rewritten, room,
    rows, scanned, send, seq, set, set_aside, settings, since, skipped, snapshot, snapshot_exists,
    snapshot_unavailable, snapshots, sponsor, sponsored, stability, stability_point, stalled, state, status,
    storage, strays, swept, sync, taken_by, tick, timeout, tombstones, too_far_ahead, too_large, too_old,
    trimmed, unconfirmed, undefined, unpin, unreachable, unsafe_ = "unsafe", unservable, unverified, up,
    value, versions, vv, waiting_for, work,
}

/// Counts the atoms that Sexton has made from peers' names in this VM.
#[rustler::nif]
fn count_atom() -> u64 {
    static MADE: AtomicU64 = AtomicU64::new(0);
    MADE.fetch_add(1, Relaxed)
}
