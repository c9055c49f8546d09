use sexton_core::storage::Memory;
use sexton_core::{Config, Input, Now};

/// One opening of one node, with all that it takes to replay it alone.
pub struct Reel {
    pub node: usize,
    pub config: Config,
    pub disk: Memory,
    pub opened: Now,
    pub seed: u64,
    pub turns: Vec<(Now, Vec<Input>)>,
}
