//! Enough of a frame's layout to swap the run or the chunk inside it, and keep the rest valid.

/// The format, and the sender's group, origin and epoch. The kind of message follows.
const HEADER: usize = 1 + 16 + 16 + 8;

pub const RUNS: u8 = 2;
pub const INQUIRE: u8 = 6;
pub const SEAT: u8 = 8;
pub const CHUNK: u8 = 10;

/// The runs, and whether they are urgent.
type Runs = (Vec<Vec<u8>>, bool);
/// The attempt, the chunk's number, and the slice's offset, total and bytes.
type Chunk = ([u8; 16], u64, u64, u64, Vec<u8>);

pub fn kind(frame: &[u8]) -> u8 {
    frame[HEADER]
}

pub fn group(frame: &[u8]) -> &[u8] {
    &frame[1..17]
}

/// A frame's first run, or its chunk if that is whole.
pub fn contents(frame: &[u8]) -> Option<Vec<u8>> {
    let body = &frame[HEADER + 1..];
    match kind(frame) {
        RUNS => postcard::from_bytes::<Runs>(body).ok()?.0.into_iter().next(),
        CHUNK => {
            let (.., total, bytes): Chunk = postcard::from_bytes(body).ok()?;
            (total == bytes.len() as u64).then_some(bytes)
        }
        _ => None,
    }
}

pub fn with_contents(frame: &[u8], bytes: &[u8]) -> postcard::Result<Vec<u8>> {
    let (header, body) = frame.split_at(HEADER + 1);
    if kind(frame) == RUNS {
        let (mut runs, urgent): Runs = postcard::from_bytes(body)?;
        runs[0] = bytes.to_vec();
        postcard::to_extend(&(runs, urgent), header.to_vec())
    } else {
        let (attempt, number, offset, ..): Chunk = postcard::from_bytes(body)?;
        postcard::to_extend(&(attempt, number, offset, bytes.len() as u64, bytes), header.to_vec())
    }
}
