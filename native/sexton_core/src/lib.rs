//! Sexton's rules and protocol. Nothing here touches a file, a socket or the system clock: a host
//! gives a [`Replica`] its storage, its inputs and the time, and carries out the effects.

pub mod bondy;
pub mod copy;
pub mod crdt;
pub mod event;
pub mod frame;
pub mod hlc;
pub mod quorum;
pub mod storage;

mod cache;
mod catalog;
mod cells;
mod codec;
mod epochs;
mod error;
mod frontier;
mod harvest;
mod history;
mod ids;
mod keys;
mod ledger;
mod lens;
mod ranges;
mod reader;
mod records;
mod replica;
mod roster;
mod shard;
mod stored;
mod versions;

pub use catalog::{Settings, Versioning};
pub use error::{Error, Result, Stall};
pub use frontier::Frontier;
pub use ids::{Address, Dot, Epoch, Label, Name, Origin, Stamp, TableId};
pub use keys::{CellKey, KEY_LIMIT};
pub use lens::{Page, Row};
pub use ranges::Range;
pub use reader::{Reader, State};
pub use records::STORE_FORMAT;
pub use replica::api::*;
pub use replica::{Config, Replica, Sizes};
