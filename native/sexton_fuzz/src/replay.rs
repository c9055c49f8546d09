//! Runs a replica through its turns, then has it read, write and reclaim all that it holds.

use sexton_core::event::{At, Life, Op, Write, Writes};
use sexton_core::storage::Memory;
use sexton_core::{
    Effect, Input, Label, Now, Page, Reader, Replica, Reply, Request, Result, Stretch, TableId, Timer,
};
use sexton_sim::{Reel, one_write};
use std::sync::Arc;

/// Background work that goes on for longer is left unfinished.
const BUSY_TURNS: usize = 30;
const HOUR: u64 = 3_600_000;

/// A fault ends a life, as it does in a host. The second life starts from whatever the first one stored.
pub fn replay(reel: &Reel, disk: Memory, turns: Vec<(Now, Vec<Input>)>) {
    let disk = Arc::new(disk);
    let end = turns.last().map_or(reel.opened, |(now, _)| *now);
    let later = Now { wall_millis: end.wall_millis + HOUR, millis: end.millis + HOUR };
    for (opened, seed, turns, end) in
        [(reel.opened, reel.seed, turns, end), (later, !reel.seed, Vec::new(), later)]
    {
        let reader = Arc::new(Reader::new(1024));
        reader.swap_storage(|slot| *slot = Ok(disk.clone()));
        let live = |mut replica: Replica| {
            turns.into_iter().try_for_each(|(now, inputs)| replica.turn(now, inputs).map(drop))?;
            exercise(&mut replica, &reader, end)?;
            replica.close()
        };
        drop(Replica::open(reel.config.clone(), disk.clone(), reader.clone(), opened, seed).and_then(live));
    }
}

fn exercise(replica: &mut Replica, reader: &Reader, now: Now) -> Result<()> {
    let snapshots = snapshots(replica, now)?;
    let mut requests = vec![Request::Strays { after: None }, Request::Erasures { after: None }];
    for table in reader.tables().into_values() {
        requests.push(Request::Plan(table));
        for snapshot in snapshots.iter().cloned() {
            let stretch = Stretch { table, from: Vec::new(), to: None, cells: 16 };
            requests.push(Request::ReadAt { snapshot, pin: None, stretch, timeout: 0 });
        }
        for cell in read(reader, table, now) {
            requests.push(Request::Inspect { table, cell: cell.clone() });
            requests.push(Request::Versions { table, cell: cell.clone() });
            let fits = |op: &Op| {
                Writes::default()
                    .push(&Write { table, cell: &cell, op: op.clone(), life: Life::OfTable })
                    .is_ok()
            };
            let ops = [Op::Add(1), Op::Offer(1), Op::Clear(At::Now)].into_iter().filter(fits);
            requests.extend(ops.map(|op| one_write(table, &cell, op)));
        }
    }
    requests.push(Request::Reclaim);
    let timers = [Timer::Sync, Timer::Compaction, Timer::Reclaim, Timer::Retirement].map(Input::Timer);
    let requests =
        requests.into_iter().zip(1 << 40..).map(|(request, ticket)| Input::Request(ticket, request));
    let mut turn = replica.turn(now, requests.chain(timers))?;
    for _ in 0..BUSY_TURNS {
        if turn.wake_in == Some(0) {
            turn = replica.turn(now, [])?;
        }
    }
    Ok(())
}

fn snapshots(replica: &mut Replica, now: Now) -> Result<Vec<Label>> {
    let effects = replica.turn(now, [Input::Request(0, Request::Status)])?.effects;
    let pins = effects.into_iter().flat_map(|effect| match effect {
        Effect::Reply(_, Ok(Reply::Status(status))) => status.snapshots,
        _ => Vec::new(),
    });
    Ok(pins.map(|pin| pin.name).collect())
}

/// Gives the cells that could be read.
fn read(reader: &Reader, table: TableId, now: Now) -> Vec<Vec<u8>> {
    let wall = || now.wall_millis;
    let (page, mut cells) = (Page { table, from: &[], to: None, cells: 16, bytes: usize::MAX }, Vec::new());
    drop(reader.page(&page, &wall, |row| {
        cells.push(row.cell.to_vec());
        Ok(())
    }));
    cells.iter().for_each(|cell| drop(reader.read(table, cell, &wall, |_| ())));
    cells
}
