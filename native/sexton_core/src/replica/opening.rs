//! Opening storage: loading a member, or founding one.

use super::{Config, Replica, api::*};
use crate::cells::Cells;
use crate::event::{Action, Departure};
use crate::ids::{GroupId, digest};
use crate::records::{self, Identity, Phase, Quest, Records};
use crate::storage::Storage;
use crate::stored::Stored;
use crate::{Epoch, Error, Name, Origin, Reader, Result, STORE_FORMAT, codec};
use std::sync::Arc;

impl Replica {
    /// `seed` must be fresh for each opening: origins and epochs are drawn from it.
    pub fn open(
        config: Config,
        storage: Arc<dyn Storage>,
        reader: Arc<Reader>,
        now: Now,
        seed: u64,
    ) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(seed);
        let exists = records::check_format(&*storage)?;
        let (identity, records) = match exists {
            true => (Stored::load(&*storage, records::IDENTITY)?, Records::load(&*storage)?),
            false if config.read_only => return Err(Error::NotADatabase),
            false => (Stored::new(new_identity(&config, &mut random)), Records::default()),
        };
        let identity: Stored<Identity> = identity;
        let progress = &records.progress;
        reader.clock.absorb(progress.clock);
        let mut replica = Self {
            cells: Cells::new(
                storage,
                reader.cache.clone(),
                identity.generation,
                progress.tombstones,
                progress.clock,
                config.sizes.hint_slots,
            ),
            clustered: config.cluster.unwrap_or(config.has_seeds() || !config.founders.is_empty()),
            epoch: Epoch(random.u64(..)),
            durable: progress.applied.clone(),
            durable_fence: records.ledger.fence.clone(),
            config,
            reader,
            random,
            now,
            opened: now,
            identity,
            records,
            effects: Vec::new(),
            history: Default::default(),
            epoch_bytes: 0,
            draft: None,
            spare_body: Vec::new(),
            watched: Default::default(),
            // A killed VM's last writes may not have reached the disk yet.
            unsynced_since: Some(now.millis),
            sync_due: false,
            peers: Default::default(),
            inbox: Default::default(),
            doubts: Default::default(),
            sessions: Default::default(),
            bootstrap: Default::default(),
            versioned: Default::default(),
            view_changed: false,
            rejoin: Default::default(),
            condensing: None,
            sweep: Default::default(),
            plans: Default::default(),
            budgets: Default::default(),
            glimpse: None,
            erasing: Default::default(),
            waits: Vec::new(),
            lags: Default::default(),
            retirement_round: None,
            contested: true,
        };
        replica.take_stock();
        if !replica.config.read_only {
            replica.take_up(exists)?;
            replica.checkpoint()?;
        }
        replica.bootstrap.moved_at = now.millis;
        replica.clustered |= replica.has_others();
        replica.publish_tables();
        replica.publish();
        replica.start_round();
        Ok(replica)
    }

    fn take_up(&mut self, exists: bool) -> Result<()> {
        if !exists {
            records::set_format(&mut self.cells.batch, STORE_FORMAT);
            self.records.overwrite(&mut self.cells.batch);
        }
        self.resume_rejoin()?;
        if matches!(self.identity.phase, Phase::Refounding) {
            self.refound()?;
        }
        if self.config.cluster == Some(false)
            && (self.has_others() || self.state() == crate::State::Bootstrapping)
        {
            return Err(Error::HasMembers(self.other_names()));
        }
        if self.identity.address != self.config.address {
            let address = std::mem::replace(&mut self.identity.edit().address, self.config.address.clone());
            self.peers.moved_from = Some(address);
        }
        let (name, origin, address) =
            (self.config.name.clone(), self.identity.origin, self.config.address.clone());
        match self.identity.phase {
            Phase::Member if !exists => {
                self.emit(Action::Found { name, origin, address, founders: founders(&self.config) })?;
            }
            // Nobody else knows the old name, so a lone member follows its node's.
            Phase::Member if !self.has_others() && *self.name() != name => {
                self.emit(Action::Join {
                    name,
                    origin,
                    address,
                    replaces: Vec::new(),
                    erasing: self.erasing.events(),
                })?;
            }
            Phase::Departed(Departure::Left) => {
                self.begin_bootstrap(None, self.identity.group, Merge::Unasked)
            }
            _ => {}
        }
        Ok(())
    }

    /// Keeps the data, and makes this the only member of a new group.
    fn refound(&mut self) -> Result<()> {
        let identity = self.identity.edit();
        identity.group = GroupId(self.random.u128(..));
        identity.origin = Origin(self.random.u128(..));
        identity.address = self.config.address.clone();
        identity.phase = Phase::Member;
        identity.restored = true;
        *self.records.roster.edit() = Default::default();
        self.records.ledger.edit().counted.clear();
        let (name, origin, address) =
            (self.config.name.clone(), identity.origin, self.config.address.clone());
        self.emit(Action::Found { name, origin, address, founders: Vec::new() })
    }
}

fn founders(config: &Config) -> Vec<Name> {
    let mut founders = config.founders.clone();
    founders.sort();
    founders.dedup();
    founders
}

fn new_identity(config: &Config, random: &mut fastrand::Rng) -> Identity {
    // Founders must agree on their group before they have met.
    let named = u128::from_le_bytes(digest(&codec::encode(&(&config.database, founders(config)))));
    let quest =
        Quest { sponsors: config.seeds.clone(), group: None, former: Vec::new(), merge: Merge::Unasked };
    Identity {
        group: GroupId(if config.founders.is_empty() { random.u128(..) } else { named }),
        origin: Origin(random.u128(..)),
        address: config.address.clone(),
        generation: 0,
        phase: if config.founders.is_empty() && config.has_seeds() {
            Phase::Joining(quest)
        } else {
            Phase::Member
        },
        restored: false,
        strays: 0,
    }
}
