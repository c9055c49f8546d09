//! Which superseded versions may go without changing any quorum's read. [`decide`] is the rule for one
//! key, whatever its stamps; [`Cluster`] plans with it over version vectors.

mod cluster;
mod keys;
mod plan;
mod recovery;
mod rule;
mod vector;

pub use cluster::{Cluster, Member, Version};
pub use keys::LONGEST_GAP;
pub use plan::{OVERHEAD_BYTES, Plan};
pub use recovery::Recovery;
pub use rule::{Verdict, decide, pinned};
pub use vector::{Rank, Vector};
