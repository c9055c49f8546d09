//! Storage and stability for Bondy, which keeps its own log and replication.

mod frame;
mod layout;
mod projection;
mod stability;
mod sweep;

pub use frame::{Emptied, Stored};
pub use layout::{Cell, Scope};
pub use projection::Projection;
pub use stability::{Event, Point, Witnesses};
pub use sweep::{Sweep, Swept};
