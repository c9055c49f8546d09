//! Who holds reclamation up, since when and at what cost.

use super::stability::stall_of;
use super::{Replica, api::*};
use crate::roster::Seat;
use crate::{Frontier, Name, Origin, Result, Stall, State, hlc};

/// Members take a moment to find each other after one opens.
const SETTLING_MILLIS: u64 = 2_000;
/// A healthy member confirms an event within a few rounds, and never later than this.
const LEAST_GRACE_MILLIS: u64 = 5_000;

/// Something that a member has yet to confirm, and when it first lacked it.
pub struct Lag {
    mark: Frontier,
    since: Now,
}

/// A member's lag behind this one's frontier, and behind its fence.
#[derive(Default)]
pub struct Lags([Option<Lag>; 2]);

impl Replica {
    pub(super) fn watch_lags(&mut self) {
        let mut lags = std::mem::take(&mut self.lags);
        for (origin, _) in self.others() {
            let report = self.confirmation(origin);
            let theirs = [report.map(|report| &report.frontier), report.map(|report| &report.fence)];
            let ours = [&self.records.progress.applied, &self.durable_fence];
            for ((lag, theirs), ours) in lags.entry(origin).or_default().0.iter_mut().zip(theirs).zip(ours) {
                let reaches =
                    |mark: &Frontier| theirs.is_some_and(|theirs| self.records.epochs.covers(theirs, mark));
                lag.take_if(|lag| reaches(&lag.mark));
                if lag.is_none() && !reaches(ours) {
                    *lag = Some(Lag { mark: ours.clone(), since: self.now });
                }
            }
        }
        self.lags = lags;
    }

    /// The members that lag for longer than `grace`, or are out of touch. A member whose fence lags
    /// is named only when nobody lacks an event, since it may be waiting for that same member.
    fn lagging(&self, grace: u64) -> Vec<Name> {
        let lagging = |part: usize| {
            self.names_where(|origin| {
                let lag = self.lags.get(&origin).and_then(|lags| lags.0[part].as_ref());
                lag.is_some_and(|lag| {
                    self.now.millis - lag.since.millis >= grace || self.is_lost(origin, lag)
                })
            })
        };
        let named = |names: Vec<Name>| Some(names).filter(|names| !names.is_empty());
        named(lagging(0)).or_else(|| named(lagging(1))).unwrap_or_else(|| self.slow_clocks(grace))
    }

    /// The members whose clocks have not been seen to pass an expiry that this one's has.
    fn slow_clocks(&self, grace: u64) -> Vec<Name> {
        let Some(expired) = self.oldest_expired().ok().flatten() else { return Vec::new() };
        self.names_where(|origin| {
            self.reported_clock(origin) < expired
                && (self.now.wall_millis - expired >= grace || !self.in_touch(origin))
        })
    }

    /// A joiner is silent until it has its snapshot, so a newly seated member is not lost yet.
    fn is_lost(&self, origin: Origin, lag: &Lag) -> bool {
        let is_newcomer =
            !self.records.ledger.counted.contains_key(&origin) && self.link_to(origin).is_none();
        !self.in_touch(origin) && (!is_newcomer || self.now.millis - lag.since.millis >= SETTLING_MILLIS)
    }

    pub(super) fn is_settled(&self) -> bool {
        self.now.millis - self.opened.millis >= SETTLING_MILLIS
    }

    fn grace(&self) -> u64 {
        self.config.round_millis.map_or(0, |round| round.saturating_mul(4)).max(LEAST_GRACE_MILLIS)
    }

    pub(super) fn holders(&mut self) -> Vec<Name> {
        if !self.is_serving() {
            return Vec::new();
        }
        self.watch_lags();
        let overdue = self.lagging(self.grace());
        // Without timers a lag does not pass by itself, and an unconfirmed member holds everything.
        let any_lag_holds =
            self.config.round_millis.is_none() || matches!(self.stable(), Err(Stall::Unconfirmed(_)));
        if overdue.is_empty() && any_lag_holds { self.lagging(0) } else { overdue }
    }

    pub(super) fn name_holders(&mut self, stall: Option<&Stall>) {
        let held_by = self.holders();
        let settled = self.is_settled();
        let lasting = match stall {
            Some(Stall::Idle) => false,
            Some(Stall::Unservable) => {
                self.state() != State::Bootstrapping || self.bootstrap.is_hopeless(self.now)
            }
            Some(Stall::NoMembers | Stall::Diverged(_) | Stall::MembershipUnavailable) => settled,
            Some(Stall::Unconfirmed(_)) | None => settled && !self.lagging(self.grace()).is_empty(),
        };
        if stall.is_some() || !held_by.is_empty() {
            self.notice(Notice::Stalled { stall: stall.cloned(), held_by, lasting });
        }
    }

    pub(super) fn status(&mut self) -> Result<Status> {
        let stability = stall_of(self.licence())?.map(|(_, point)| point);
        let (held_by, snapshots) = (self.holders(), self.snapshots()?);
        self.seal();
        let own = MemberStatus {
            name: self.name().clone(),
            address: self.config.address.clone(),
            in_touch: true,
            confirmed: true,
            last_seen: Some(self.now.wall_millis),
            ..MemberStatus::default()
        };
        let seated = self.others().map(|(origin, seat)| self.member_status(origin, seat));
        let vacant = self.records.roster.vacancies().map(|name| self.holding(name, name, None));
        let members = seated.chain(vacant).chain([Ok(own)]).collect::<Result<_>>()?;
        let (applied, condensed) = (&self.records.progress.applied, &self.records.condensed);
        Ok(Status {
            state: self.state(),
            name: self.name().clone(),
            origin: self.identity.origin,
            clustered: self.clustered,
            stability,
            held_by,
            tombstones: self.cells.tombstones + self.records.markers.len() as u64 + self.count_expired()?,
            history: applied.count_beyond(&self.unsendable())
                + condensed.rows.max(condensed.events.len().min(1) as u64),
            strays: self.identity.strays,
            epochs: applied.len(),
            members,
            snapshots,
            over_budget: self.over_budget(),
            erasures: self.unfinished_erasures(),
            bootstrap: (self.state() == State::Bootstrapping).then(|| self.bootstrap.status()),
        })
    }

    fn member_status(&self, origin: Origin, seat: &Seat) -> Result<MemberStatus> {
        let link = self.link_to(origin).map(|(_, link)| link);
        let report = self.records.ledger.counted.get(&origin);
        let address = self.address_of(origin).unwrap_or(&seat.address);
        let mut holding = self.holding(&seat.name, address, report.map(|report| &report.frontier))?;
        // After a wrong clock, events are stamped in the future and do not show their age.
        if holding.held_since == Some(self.now.wall_millis) && !self.in_touch(origin) {
            holding.held_since =
                holding.held_since.min(report.map(|report| report.wall_millis).or(holding.held_since));
        }
        let expired = self.oldest_expired()?.filter(|&expired| self.reported_clock(origin) < expired);
        let lags = self.lags.get(&origin).into_iter().flat_map(|lags| lags.0.iter().flatten());
        Ok(MemberStatus {
            in_touch: self.in_touch(origin),
            confirmed: self.confirmation(origin).is_some(),
            last_seen: link.map(|link| link.heard_wall_millis).or(report.map(|report| report.wall_millis)),
            clock_skew: link.map_or(0, |link| link.clock_skew),
            held_since: lags.map(|lag| lag.since.wall_millis).chain(holding.held_since).chain(expired).min(),
            ..holding
        })
    }

    /// What a member that has confirmed only `confirmed` keeps in history.
    fn holding(&self, name: &Name, address: &str, confirmed: Option<&Frontier>) -> Result<MemberStatus> {
        let (applied, mut known) = (&self.records.progress.applied, self.records.ledger.floor.clone());
        known.join(confirmed.unwrap_or(&Frontier::default()));
        let behind = applied.count_beyond(&known);
        let condensed = self.has_condensed_beyond(&known).then_some(&*self.records.condensed);
        known.join(&self.records.condensed.events);
        let firsts = self.history.firsts_beyond(&self.cells, applied, &known)?;
        let oldest = firsts
            .iter()
            .map(|run| run.header.hlc)
            .chain(condensed.and_then(|condensed| condensed.oldest))
            .min();
        Ok(MemberStatus {
            name: name.clone(),
            address: address.into(),
            behind,
            held_since: oldest.map(|oldest| hlc::millis(oldest).min(self.now.wall_millis)),
            held_bytes: self.history.bytes_beyond(&self.cells, applied, &known)?
                + condensed.map_or(0, |condensed| condensed.bytes),
            ..MemberStatus::default()
        })
    }
}
