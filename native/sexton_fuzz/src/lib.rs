//! Replays moments of simulated members' lives with one frame, run, snapshot chunk or stored row
//! replaced. The replica may refuse or fail, but must not panic or allocate out of proportion.

pub mod envelope;

mod memory;
mod replay;
mod scenes;

pub use scenes::{Target, reels};

use scenes::Scene;

/// What a trial may allocate beyond twice what its scene does undamaged, and for each byte of input.
const SLACK_BYTES: usize = 64 << 10;
const BYTES_PER_BYTE: usize = 256;

/// An input is two bytes that pick a scene, and then what stands in for that scene's original.
pub struct Fuzzer {
    scenes: Vec<(Scene, usize)>,
}

impl Fuzzer {
    pub fn new(target: Target) -> Self {
        let weighed = |scene: Scene| {
            let honest = memory::peak(|| scene.play(&scene.original));
            (scene, honest)
        };
        Self { scenes: scenes::collect(target).into_iter().map(weighed).collect() }
    }

    /// One undamaged input for each scene.
    pub fn originals(&self) -> Vec<Vec<u8>> {
        let scenes = self.scenes.iter().zip(0u16..);
        scenes.map(|((scene, _), number)| [&number.to_le_bytes()[..], &scene.original].concat()).collect()
    }

    /// Panics if the replica does, or takes too much memory.
    pub fn run(&self, input: &[u8]) {
        let Some((number, bytes)) = input.split_first_chunk() else { return };
        let (scene, honest) = &self.scenes[usize::from(u16::from_le_bytes(*number)) % self.scenes.len()];
        let peak = memory::peak(|| scene.play(bytes));
        let allowed = 2 * honest + SLACK_BYTES + BYTES_PER_BYTE * bytes.len();
        assert!(peak <= allowed, "{} bytes of input took {peak} bytes of memory", bytes.len());
    }
}
