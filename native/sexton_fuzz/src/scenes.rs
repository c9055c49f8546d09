//! Chooses the moments to replay, a few of every kind that the simulator produces.

use crate::{envelope, replay};
use sexton_core::Input;
use sexton_core::event::{Action, Run};
use sexton_core::storage::{Batch, Rows, Space, Storage};
use sexton_sim::{Options, Reel};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;
use std::sync::Arc;

const SEEDS: u64 = 150;
const SCENES_OF_A_KIND: usize = 8;
/// The turns that follow the damage, in which it can take effect.
const AFTERMATH: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Frame,
    Event,
    /// The chunks of a bootstrap or a rejoin.
    Snapshot,
    Row,
}

enum Place {
    Frame { turn: usize, input: usize },
    Contents { turn: usize, input: usize },
    Key(Space, Vec<u8>),
    Value(Space, Vec<u8>),
}

pub struct Scene {
    reel: Arc<Reel>,
    place: Place,
    pub original: Vec<u8>,
}

impl Scene {
    fn turn(&self) -> usize {
        match self.place {
            Place::Frame { turn, .. } | Place::Contents { turn, .. } => turn,
            _ => 0,
        }
    }

    pub fn play(&self, bytes: &[u8]) {
        let (disk, mut batch) = (self.reel.disk.clone(), Batch::default());
        let mut turns: Vec<_> = self.reel.turns.iter().take(self.turn() + AFTERMATH).cloned().collect();
        match &self.place {
            &Place::Frame { turn, input } | &Place::Contents { turn, input } => {
                let Input::Frame { frame, .. } = &mut turns[turn].1[input] else { unreachable!() };
                *frame = match self.place {
                    Place::Frame { .. } => bytes.to_vec(),
                    _ => envelope::with_contents(frame, bytes).expect("the frame was read before"),
                };
            }
            Place::Key(space, value) => {
                batch.delete(*space, &self.original);
                batch.put(*space, bytes, value);
            }
            Place::Value(space, key) => batch.put(*space, key, bytes),
        }
        disk.write(&batch, true).expect("memory does not fail");
        replay::replay(&self.reel, disk, turns);
    }
}

pub fn reels(seeds: std::ops::Range<u64>) -> impl Iterator<Item = Reel> {
    seeds.flat_map(|seed| sexton_sim::run(seed, Options { record: true, ..Options::default() }).reels)
}

/// A trial replays every turn from the opening, so the earliest moments of each kind are kept. Half are
/// from openings of a disk that has data.
pub fn collect(target: Target) -> Vec<Scene> {
    let mut kept = BTreeMap::<_, Vec<Scene>>::new();
    for reel in reels(0..SEEDS).map(Arc::new) {
        let found = if target == Target::Row { rows(&reel) } else { frames(&reel, target) };
        let has_data = reel.disk.page(Space::Cells, &[], &[0xff], 0).is_ok_and(|(rows, _)| !rows.is_empty());
        for (kind, (place, original)) in found.into_iter().rev().collect::<BTreeMap<_, _>>() {
            let alike = kept.entry((kind, has_data)).or_default();
            alike.push(Scene { reel: reel.clone(), place, original });
            alike.sort_by_key(Scene::turn);
            alike.truncate(SCENES_OF_A_KIND / 2);
        }
    }
    kept.into_values().flatten().collect()
}

type Found = Vec<(u64, (Place, Vec<u8>))>;

fn kind(traits: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    traits.hash(&mut hasher);
    hasher.finish()
}

fn frames(reel: &Reel, target: Target) -> Found {
    let mut found = Found::new();
    for (turn, (_, inputs)) in reel.turns.iter().enumerate() {
        for (input, frame) in inputs.iter().enumerate() {
            let Input::Frame { frame, .. } = frame else { continue };
            let (message, within) = (envelope::kind(frame), Place::Contents { turn, input });
            found.extend(match (target, message, envelope::contents(frame)) {
                (Target::Frame, ..) => Some((kind(message), (Place::Frame { turn, input }, frame.clone()))),
                (Target::Event, envelope::RUNS, Some(run)) => Some((run_kind(&run), (within, run))),
                // A chunk of rows starts with their space, and its size tells whether it has any.
                (Target::Snapshot, envelope::CHUNK, Some(chunk)) => {
                    Some((kind((chunk.first(), chunk.len().max(1).ilog(4))), (within, chunk)))
                }
                _ => None,
            });
        }
    }
    found
}

fn run_kind(bytes: &[u8]) -> u64 {
    let run = Run::decode(bytes.to_vec()).expect("the envelope holds a run");
    kind(run.events().expect("the run is whole").last().map(|event| match &event.action {
        Action::Write(write) => kind((write.table.kind() as u8, discriminant(&write.op))),
        action => kind(discriminant(action)),
    }))
}

fn rows(reel: &Reel) -> Found {
    let mut found = Found::new();
    for space in Space::ALL {
        let visited = reel.disk.scan_prefix(space, &[], &mut |key, value| {
            // A record goes by its name, and a cell by the CRDT that ends its table's id.
            let family = match space {
                Space::Records if b"sux".contains(&key[0]) => &key[..1],
                Space::Records => &key[..2],
                Space::Cells | Space::Tombstones => &key[8..9],
                _ => &[],
            };
            let traits = |part| kind((space as u8, family, part));
            found.push((traits("key"), (Place::Key(space, value.to_vec()), key.to_vec())));
            found.push((traits("value"), (Place::Value(space, key.to_vec()), value.to_vec())));
            Ok(true)
        });
        visited.expect("memory does not fail");
    }
    found
}
