//! A settled group is sent every frame of other simulated clusters. Those whose founders had the same
//! names are of its group, but from no member.

use sexton_core::crdt::Kind;
use sexton_core::event::{At, Op};
use sexton_core::frame::FRAME_FORMAT;
use sexton_core::storage::{OwnedRows, Rows, Space};
use sexton_core::{Effect, Input, Reply, Request};
use sexton_fuzz::{envelope, reels};
use sexton_sim::{Cluster, Options, Parcel, address, one_write};

const A: usize = 0;
const B: usize = 1;

/// Ends with a write of B's on its way to A.
fn settled() -> (Cluster, Parcel) {
    let mut cluster = Cluster::new(1, 3, 0, Options::default());
    (0..3).for_each(|node| cluster.start(node).unwrap());
    let declare =
        Request::Declare { name: "t".into(), kind: Kind::LwwRegister, settings: Default::default() };
    let Ok(Reply::Table(table)) = cluster.call(A, declare).unwrap() else { panic!("no table") };
    cluster.call(A, one_write(table, b"r\0k", Op::Set(At::Now, b"1"))).unwrap().unwrap();
    for node in [0, 1, 2, 0] {
        cluster.call(node, Request::Sync).unwrap().unwrap();
    }
    cluster.ask(B, one_write(table, b"r\0k", Op::Clear(At::Now))).unwrap();
    let mut parcels = std::mem::take(&mut cluster.network.parcels).into_iter();
    let write = parcels.find(|parcel| parcel.to == A && envelope::kind(&parcel.frame) == envelope::RUNS);
    (cluster, write.unwrap())
}

/// Every stored row, and what an operator would see.
fn state(cluster: &mut Cluster) -> (Vec<OwnedRows>, String) {
    let status = cluster.status(A).unwrap();
    let rows =
        Space::ALL.map(|space| cluster.nodes[A].disk.page(space, &[], &[0xff; 9], usize::MAX).unwrap().0);
    let members: Vec<_> = status.members.iter().map(|member| (&member.name, &member.address)).collect();
    (rows.into(), format!("{:?}", (status.state, status.stability.err(), status.held_by, members)))
}

/// Gives the kinds of frame that are sent in answer.
fn deliver(cluster: &mut Cluster, from: String, frame: Vec<u8>) -> Vec<u8> {
    let (now, running) = (cluster.clock(A), cluster.nodes[A].running.as_mut().unwrap());
    let effects = running.replica.turn(now, [Input::Frame { from, frame }]).unwrap().effects;
    let kind =
        |effect| if let Effect::Send { frame, .. } = effect { Some(envelope::kind(&frame)) } else { None };
    effects.into_iter().filter_map(kind).collect()
}

#[test]
fn strangers_change_nothing_unless_they_ask_for_a_seat() {
    let (mut cluster, write) = settled();
    let (before, mut sent) = (state(&mut cluster), [0, 0]);
    for input in reels(100..130).flat_map(|reel| reel.turns).flat_map(|(_, inputs)| inputs) {
        let Input::Frame { frame, .. } = input else { continue };
        let kind = envelope::kind(&frame);
        if ![envelope::INQUIRE, envelope::SEAT].contains(&kind) {
            sent[usize::from(envelope::group(&frame) == envelope::group(&write.frame))] += 1;
            let answers = deliver(&mut cluster, address(9), frame);
            assert!(!answers.contains(&envelope::RUNS) && !answers.contains(&envelope::CHUNK));
            let after = state(&mut cluster);
            assert!(after == before, "a frame of kind {kind} changed {} to {}", before.1, after.1);
        }
    }
    assert!(sent.iter().all(|&count| count > 1000), "{sent:?}");
}

#[test]
fn a_members_write_changes_nothing_under_another_group_or_a_newer_format() {
    let (mut cluster, write) = settled();
    let before = state(&mut cluster);
    for (at, byte) in [(0, FRAME_FORMAT + 1), (0, u8::MAX), (1, !write.frame[1])] {
        let mut frame = write.frame.clone();
        frame[at] = byte;
        deliver(&mut cluster, address(B), frame);
        assert!(state(&mut cluster) == before);
    }
    deliver(&mut cluster, address(B), write.frame);
    assert!(state(&mut cluster) != before);
}
