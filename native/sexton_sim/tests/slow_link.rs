//! Each way of sending rows must use most of a slow link, and not fill it with copies.

use sexton_core::crdt::Kind;
use sexton_core::event::{At, Op};
use sexton_core::storage::Memory;
use sexton_core::{Input, Request, TableId};
use sexton_sim::{Cluster, Options, address, one_write};

const A: usize = 0;
const B: usize = 1;
const ROWS: u32 = 300;
const VALUE: [u8; 10_000] = [7; 10_000];
const BYTES_A_MILLI: u64 = 250;

fn table() -> TableId {
    TableId::new("t", Kind::LwwRegister)
}

fn pair() -> Cluster {
    let mut cluster = Cluster::new(1, 2, 0, Options::default());
    cluster.periods = Some([500, 1000, 10_000, 600_000]);
    [A, B].into_iter().for_each(|node| cluster.start(node).unwrap());
    let declare = Request::Declare { name: "t".into(), kind: table().kind(), settings: Default::default() };
    [declare, Request::Sync].into_iter().for_each(|request| _ = cluster.call(A, request).unwrap().unwrap());
    cluster
}

fn load(cluster: &mut Cluster) {
    for key in 0..ROWS {
        cluster.call(A, one_write(table(), &key.to_be_bytes(), Op::Set(At::Now, &VALUE))).unwrap().unwrap();
    }
}

/// Carries A's frames to B in order, at the link's speed, for twice as long as the rows need.
fn assert_arrives(cluster: &mut Cluster) {
    cluster.network.held.insert((A, B));
    let (end, mut credit) = (cluster.now + 2 * u64::from(ROWS) * VALUE.len() as u64 / BYTES_A_MILLI, 0);
    while cluster.now < end {
        cluster.advance(10).unwrap();
        credit += 10 * BYTES_A_MILLI as usize;
        let next = |cluster: &Cluster| cluster.network.parcels.iter().position(|parcel| parcel.from == A);
        while let Some(at) = next(cluster).filter(|&at| cluster.network.parcels[at].frame.len() <= credit) {
            let frame = cluster.network.parcels.remove(at).frame;
            credit -= frame.len();
            cluster.turn(B, vec![Input::Frame { from: address(A), frame }]).unwrap();
        }
        credit = next(cluster).map_or(0, |_| credit);
    }
    let is_held = |key: &u32| matches!(cluster.read(B, table(), &key.to_be_bytes()), Ok(Some(_)));
    assert_eq!((0..ROWS).filter(is_held).count(), ROWS as usize);
}

#[test]
fn writes() {
    let mut cluster = pair();
    cluster.network.held.insert((A, B));
    load(&mut cluster);
    assert_arrives(&mut cluster);
}

#[test]
fn a_rejoin() {
    let mut cluster = pair();
    cluster.crash(B, false);
    load(&mut cluster);
    (0..2000).for_each(|_| cluster.advance(10).unwrap());
    cluster.start(B).unwrap();
    assert_arrives(&mut cluster);
    assert!(cluster.counts.contains_key("rejoined from condensed history"));
}

#[test]
fn a_bootstrap() {
    let mut cluster = pair();
    load(&mut cluster);
    cluster.call(A, Request::Sync).unwrap().unwrap();
    cluster.call(A, Request::Compact).unwrap().unwrap();
    cluster.replace_disk(B, Memory::default());
    cluster.start(B).unwrap();
    assert_arrives(&mut cluster);
    assert!(cluster.counts.contains_key("finished a bootstrap"));
}
