//! Single rules and known ways to lose a delete, played by hand on a cluster with no timers.

use sexton_core::crdt::{Kind, Value};
use sexton_core::event::{At, Op};
use sexton_core::frame::{FRAME_FORMAT, Unreadable, carries_events};
use sexton_core::storage::{Batch, Memory, Space, Storage};
use sexton_core::{
    Error, Input, Notice, Reader, Replica, Reply, Request, STORE_FORMAT, Stall, Swept, TableId, Timer,
};
use sexton_sim::{Cluster, Options, Parcel, address, one_write};
use std::sync::Arc;

const A: usize = 0;
const B: usize = 1;
const C: usize = 2;
const YEAR: i64 = 365 * 24 * 3600 * 1000;

struct Play(Cluster);

fn table() -> TableId {
    TableId::new("t", Kind::LwwRegister)
}

impl Play {
    fn new(founders: usize) -> Self {
        Self::with(founders, |_| {})
    }

    fn with(founders: usize, adjust: impl FnOnce(&mut Cluster)) -> Self {
        let mut play = Self(Cluster::new(1, founders, 0, Options::default()));
        adjust(&mut play.0);
        (0..founders).for_each(|node| play.0.start(node).unwrap());
        play.call(
            A,
            Request::Declare { name: "t".into(), kind: Kind::LwwRegister, settings: Default::default() },
        )
        .unwrap();
        if founders > 1 {
            play.sync(A);
        }
        play
    }

    fn alone(adjust: impl FnOnce(&mut sexton_core::Config)) -> Self {
        Self::with(1, |cluster| {
            cluster.nodes[A].config.founders.clear();
            adjust(&mut cluster.nodes[A].config);
        })
    }

    fn call(&mut self, node: usize, request: Request) -> sexton_core::Result<Reply> {
        self.0.call(node, request).unwrap()
    }

    fn put(&mut self, node: usize, key: &str, value: &str) {
        self.call(node, one_write(table(), key.as_bytes(), Op::Set(At::Now, value.as_bytes()))).unwrap();
    }

    fn delete(&mut self, node: usize, key: &str) {
        self.call(node, one_write(table(), key.as_bytes(), Op::Clear(At::Now))).unwrap();
    }

    fn read(&self, node: usize, key: &str) -> Option<(String, u64)> {
        self.0.read(node, table(), key.as_bytes()).unwrap().map(|found| match found {
            (Value::Bytes(bytes), hlc) => (String::from_utf8(bytes.into()).unwrap(), hlc),
            other => panic!("{other:?}"),
        })
    }

    fn sync(&mut self, node: usize) {
        self.call(node, Request::Sync).unwrap();
    }

    /// Sync rounds between all that can hear each other. They make no checkpoint.
    fn rounds(&mut self) {
        for _ in 0..4 {
            self.0
                .up()
                .into_iter()
                .for_each(|node| self.0.turn(node, vec![Input::Timer(Timer::Sync)]).unwrap());
            self.0.advance(1).unwrap();
        }
    }

    fn reclaim(&mut self, node: usize) -> Swept {
        match self.call(node, Request::Reclaim) {
            Ok(Reply::Swept(swept)) => swept,
            other => panic!("{other:?}"),
        }
    }

    fn point(&mut self, node: usize) -> Result<u64, Stall> {
        self.0.status(node).unwrap().stability
    }

    fn tombstones(&mut self, node: usize) -> u64 {
        self.0.status(node).unwrap().tombstones
    }

    /// The frames that `act` makes one node send to another. They are not delivered.
    fn intercept(&mut self, from: usize, to: usize, act: impl FnOnce(&mut Self)) -> Vec<Parcel> {
        self.0.advance(1).unwrap();
        self.0.network.held.insert((from, to));
        act(self);
        self.0.network.held.remove(&(from, to));
        let parcels: Vec<_> =
            self.0.network.parcels.extract_if(.., |parcel| (parcel.from, parcel.to) == (from, to)).collect();
        assert!(!parcels.is_empty());
        parcels
    }

    fn deliver(&mut self, parcels: &[Parcel]) {
        self.0.network.parcels.extend_from_slice(parcels);
        self.0.advance(1).unwrap();
    }

    fn reclaim_everywhere(&mut self) {
        self.sync(A);
        for node in self.0.up() {
            self.reclaim(node);
            assert_eq!(self.tombstones(node), 0);
        }
    }
}

#[test]
fn a_tombstone_waits_a_year_for_an_absent_member() {
    let mut play = Play::new(3);
    play.put(A, "k", "v");
    play.sync(A);
    play.0.crash(C, false);
    play.delete(A, "k");
    play.0.nodes.iter_mut().for_each(|node| node.clock_skew = YEAR);
    play.0.advance(YEAR as u64).unwrap();
    assert_eq!(play.call(A, Request::Sync).unwrap_err(), Error::Unreachable(vec![address(C)]));
    assert_eq!((play.reclaim(A).skipped, play.reclaim(B).skipped), (1, 1));
    play.0.start(C).unwrap();
    play.reclaim_everywhere();
    assert_eq!([A, B, C].map(|node| play.read(node, "k")), [None, None, None]);
}

#[test]
fn a_parked_put_does_not_revive_a_reclaimed_key() {
    let mut play = Play::new(3);
    let parked = play.intercept(B, A, |play| play.put(B, "k", "v"));
    play.sync(B);
    play.delete(A, "k");
    play.reclaim_everywhere();
    play.deliver(&parked);
    assert_eq!(play.read(A, "k"), None);
    assert!(play.0.counts["an old event arrived again"] > 0);
}

#[test]
fn a_doubled_delete_does_not_remove_a_later_value() {
    let mut play = Play::new(3);
    let delete = play.intercept(B, A, |play| play.delete(B, "k"));
    play.deliver(&delete);
    play.reclaim_everywhere();
    play.put(A, "k", "new");
    play.deliver(&delete);
    assert_eq!((play.read(A, "k").unwrap().0.as_str(), play.tombstones(A)), ("new", 0));
}

#[test]
fn a_report_that_overtakes_a_put_does_not_count() {
    let mut play = Play::new(2);
    let put = play.intercept(B, A, |play| play.put(B, "k", "v"));
    play.0.advance(5).unwrap();
    play.delete(A, "k");
    play.rounds();
    assert_eq!(play.0.status(B).unwrap().members.iter().map(|member| member.behind).max(), Some(1));
    assert_eq!((play.tombstones(B), play.reclaim(A).skipped), (1, 1));
    play.deliver(&put);
    play.reclaim_everywhere();
    assert_eq!((play.read(A, "k"), play.read(B, "k")), (None, None));
}

#[test]
fn a_tombstone_exactly_at_the_point_is_kept() {
    let mut play = Play::new(3);
    play.delete(A, "below");
    play.sync(A);
    play.0.crash(C, false);
    play.delete(A, "at");
    play.rounds();
    let Ok(Reply::Cell(at)) = play.call(A, Request::Inspect { table: table(), cell: b"at".into() }) else {
        panic!()
    };
    assert_eq!(play.point(A).ok(), at.deleted_at);
    assert_eq!(play.reclaim(A), Swept { scanned: 2, discarded: 1, rewritten: 0, skipped: 1, versions: 0 });
}

#[test]
fn a_tombstone_stays_while_an_operation_for_its_key_is_pending() {
    let mut play = Play::new(3);
    play.delete(A, "k");
    play.delete(A, "other");
    play.sync(A);
    // B's put of k follows a write of C's that A has not had.
    let cause = play.intercept(C, A, |play| play.put(C, "cause", "v"));
    play.0.advance(1).unwrap();
    let put = play.intercept(B, A, |play| play.put(B, "k", "v"));
    play.0.network.cut.extend([(A, B), (A, C)]);
    play.deliver(&put);
    assert_eq!(play.reclaim(A), Swept { scanned: 2, discarded: 1, rewritten: 0, skipped: 1, versions: 0 });
    play.deliver(&cause);
    assert_eq!((play.read(A, "k").unwrap().0.as_str(), play.tombstones(A)), ("v", 0));
}

#[test]
fn an_event_that_is_applied_but_not_checkpointed_confirms_nothing() {
    let mut play = Play::with(2, |cluster| cluster.nodes[B].config.buffered = true);
    play.delete(A, "k");
    play.rounds();
    assert_eq!((play.tombstones(B), play.reclaim(A).discarded), (1, 0));
    for _ in 0..2 {
        play.0.turn(B, vec![Input::Timer(Timer::Compaction)]).unwrap();
        play.rounds();
    }
    assert_eq!(play.reclaim(A).discarded, 1);
}

#[test]
fn an_empty_report_leaves_the_earlier_one_standing() {
    let mut cluster = Cluster::new(1, 2, 0, Options::default());
    cluster.start(B).unwrap();
    // B's very first status confirms nothing of A's.
    let empty = cluster.network.parcels.clone();
    cluster.start(A).unwrap();
    let mut play = Play(cluster);
    play.call(
        A,
        Request::Declare { name: "t".into(), kind: Kind::LwwRegister, settings: Default::default() },
    )
    .unwrap();
    play.delete(A, "k");
    play.sync(A);
    play.0.crash(B, false);
    play.0.advance(700).unwrap();
    play.deliver(&empty);
    let b = play.0.status(A).unwrap().members.into_iter().find(|member| member.name == address(B)).unwrap();
    assert_eq!((b.confirmed, b.behind, b.last_seen), (true, 0, Some(play.0.clock(A).wall_millis)));
    assert_eq!(play.reclaim(A).discarded, 1);
}

#[test]
fn compaction_never_moves_the_point_back() {
    let mut play = Play::new(3);
    play.put(A, "stable", "v");
    play.sync(A);
    play.0.crash(C, false);
    play.put(A, "unstable", "v");
    play.rounds();
    let before = play.point(A).unwrap();
    assert_eq!(before, play.read(A, "unstable").unwrap().1);
    assert!(matches!(play.call(A, Request::Compact), Ok(Reply::Trimmed(1..))));
    assert_eq!(play.point(A), Ok(before));
    play.0.crash(A, true);
    play.0.start(A).unwrap();
    assert_eq!(play.point(A), Ok(before));
}

#[test]
fn an_emptied_history_is_not_idle() {
    let mut play = Play::new(2);
    assert_eq!(play.point(A), Err(Stall::Idle));
    play.put(A, "k", "v");
    play.sync(A);
    play.call(A, Request::Compact).unwrap();
    assert_eq!(play.0.status(A).unwrap().history, 0);
    assert!(play.point(A).unwrap() > play.read(A, "k").unwrap().1);
}

#[test]
fn clustering_with_no_other_member_licenses_nothing_and_clustering_off_reclaims_at_once() {
    let mut play = Play::alone(|config| config.cluster = Some(true));
    play.delete(A, "k");
    assert_eq!(play.call(A, Request::Reclaim).unwrap_err(), Error::Stalled(Stall::NoMembers));
    play.0.crash(A, false);
    play.0.nodes[A].config.cluster = Some(false);
    play.0.start(A).unwrap();
    assert_eq!(play.reclaim(A).discarded, 1);
}

#[test]
fn a_delivered_event_advances_the_clock() {
    let mut play = Play::with(2, |cluster| cluster.nodes[B].clock_skew = YEAR);
    play.0.advance(1000).unwrap();
    play.put(B, "ahead", "v");
    play.0.advance(1).unwrap();
    play.put(A, "later", "v");
    assert!(play.read(A, "later").unwrap().1 > play.read(A, "ahead").unwrap().1);
}

#[test]
fn writes_are_served_between_the_batches_of_a_sweep() {
    let mut play = Play::alone(|config| config.sizes.sweep_rows = 10);
    (0..100).for_each(|key| play.delete(A, &format!("{key:02}")));
    let sweep = play.0.submit(A, Request::Reclaim).unwrap();
    // Ahead of the sweep: one key is written again, and one is deleted again.
    play.put(A, "98", "v");
    play.delete(A, "99");
    assert!(play.0.take_reply(sweep).is_none());
    (0..5).for_each(|_| play.0.advance(0).unwrap());
    assert!(matches!(
        play.0.take_reply(sweep),
        Some(Ok(Reply::Swept(Swept { discarded: 98, skipped: 1, .. })))
    ));
    assert_eq!((play.read(A, "98").is_some(), play.tombstones(A)), (true, 1));
}

#[test]
fn a_tick_is_never_given_twice_across_a_power_cut() {
    let mut play = Play::alone(|_| {});
    play.call(A, Request::Tick).unwrap();
    let wall = play.0.clock(A).wall_millis + 50;
    let last = play.0.nodes[A].running.as_ref().unwrap().reader.tick(wall).unwrap();
    play.0.crash(A, true);
    play.0.nodes[A].clock_skew = -YEAR;
    play.0.start(A).unwrap();
    assert!(matches!(play.call(A, Request::Tick), Ok(Reply::Hlc(next)) if next > last));
}

#[test]
fn a_newer_frame_is_refused_by_name() {
    let mut play = Play::new(2);
    let mut put = play.intercept(B, A, |play| play.put(B, "k", "v"));
    put.iter_mut().for_each(|parcel| parcel.frame[0] = FRAME_FORMAT + 1);
    play.deliver(&put);
    assert_eq!(play.read(A, "k"), None);
    let newer = Unreadable::NewerFormat(FRAME_FORMAT + 1);
    assert!(
        matches!(play.0.nodes[A].notices.last(), Some(Notice::FrameRefused { why, .. }) if *why == newer)
    );
}

#[test]
fn a_newer_store_is_refused_by_name() {
    let (storage, mut batch) = (Memory::default(), Batch::default());
    batch.put(Space::Records, b"format", &[STORE_FORMAT as u8 + 1]);
    storage.write(&batch, true).unwrap();
    let opened =
        Replica::open(Default::default(), Arc::new(storage), Arc::new(Reader::new(0)), Default::default(), 1);
    assert_eq!(opened.err(), Some(Error::NewerFormat { found: STORE_FORMAT + 1, supported: STORE_FORMAT }));
}

#[test]
fn a_write_made_while_a_join_is_being_asked_refuses_it() {
    let mut play =
        Play::with(2, |cluster| cluster.nodes.iter_mut().for_each(|node| node.config.founders.clear()));
    play.call(
        B,
        Request::Declare { name: "t".into(), kind: Kind::LwwRegister, settings: Default::default() },
    )
    .unwrap();
    let join =
        play.0.submit(B, Request::Join { address: address(A), merge: sexton_core::Merge::Refuse }).unwrap();
    play.put(B, "k", "v");
    (0..10).for_each(|_| play.0.advance(100).unwrap());
    assert_eq!(play.0.take_reply(join).map(Result::err), Some(Some(Error::HasData)));
    assert_eq!(play.read(B, "k").unwrap().0, "v");
}

#[test]
fn events_are_sent_again_when_they_are_lost_and_not_while_they_are_slow() {
    let mut play = Play::new(2);
    let hear_from_b = |play: &mut Play| {
        play.0.advance(1000).unwrap();
        play.0.turn(B, vec![Input::Timer(Timer::Sync)]).unwrap();
        play.0.advance(1).unwrap();
    };
    let mut slow = play.intercept(A, B, |play| {
        play.put(A, "k", "v");
        (0..5).for_each(|_| hear_from_b(play));
    });
    assert_eq!(slow.extract_if(.., |parcel| carries_events(&parcel.frame)).count(), 1);
    assert_eq!(play.read(B, "k"), None);
    (0..3).for_each(|_| hear_from_b(&mut play));
    assert_eq!(play.read(B, "k").unwrap().0, "v");
}
