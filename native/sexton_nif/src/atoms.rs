use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

rustler::atoms! {
    add, address, adopt_strays, all, applier, await_ready, await_serving, bad_op, barrier, behind, bootstrap,
    bootstrap_began, bootstrapped, bootstrapping, bytes, changes, checkpoint, clear, clock_skew, closed, cluster,
    cluster_off, compact, compaction, confirmed, corrupt, crdt_mismatch, declare, deleted_at, departed, dir_in_use,
    dir_not_empty, discard, discard_strays, discarded, diverged, edit, epochs, error, events, failed, feed,
    frame_refused, full, has_data, has_members, heavy, held_by, held_bytes, held_since, history, hlc, id, idle,
    in_touch, infinity, inspect, join, last_member, last_seen, lasting, leave, leaving, left, local, malformed,
    members, membership_unavailable, merge, miss, name, newer_format, no_members, no_quorum, no_removal_op,
    no_such_table, not_a_database, not_a_member, not_found, notice, offer, ok, origin, overflow, pending, put, quorum,
    read_only, ready, reason, reclaim, reclaimable, refuse, remote, remove, removed, replaced, replayed, reset,
    resign, retire, retired, retirement, rewritten, room, rows, scanned, send, set, set_aside, skipped, sponsor,
    sponsored, stability, stability_point, stalled, state, status, storage, strays, swept, sync, tick, timeout,
    tombstones, too_far_ahead, too_large, too_old, trimmed, unconfirmed, undefined, unreachable, unservable,
    waiting_for, work,

    absent, alter, await_writes, blocked_by, catch_up, clear_range, condensed, default, deleted, erase, erased, erasures,
    expires_at, fits, lagging, no_such_snapshot, not_versioned, over_budget, pin, plan, r, range, read_at,
    reclaimed_bytes, records, recovered, registers_only, retained_bytes, settings, since, snapshot, snapshot_exists,
    snapshot_unavailable, snapshots, taken_by, unpin, unsafe_ = "unsafe", unverified, value, versions, w,
}

/// Counts the atoms that Sexton has made from peers' names in this VM.
#[rustler::nif]
fn count_atom() -> u64 {
    static MADE: AtomicU64 = AtomicU64::new(0);
    MADE.fetch_add(1, Relaxed)
}
