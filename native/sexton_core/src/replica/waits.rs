//! Callers that wait on other members. Each wait ends, and says whom it waited for.

use super::forwarding::Forward;
use super::{POLL_MILLIS, Replica, api::*};
use crate::frame::Message;
use crate::{Address, Error, Frontier, Label, Origin, Result, State, TableId};
use std::collections::BTreeMap;

/// How long an exchange bears with a member that is not connected, with a silent one, and with
/// no progress at all.
const DISCONNECTED_MILLIS: u64 = 1_000;
const SILENT_MILLIS: u64 = 3_000;
const STANDSTILL_MILLIS: u64 = 5_000;
/// How long before a request that has had no answer is made again.
const RETRY_MILLIS: u64 = 200;

pub struct Wait {
    pub ticket: Ticket,
    goal: Goal,
    began: u64,
    deadline: u64,
}

pub enum Goal {
    Serving,
    Ready,
    Held {
        events: Frontier,
        quorum: Quorum,
    },
    /// With what each member held when it first answered `round`.
    CaughtUp {
        round: u64,
        answers: BTreeMap<Origin, Frontier>,
        quorum: Quorum,
    },
    Forward(Box<Forward>),
    Erased(Label),
    Sync(Exchange),
    Retire {
        exchange: Exchange,
        reaped_before: usize,
        proposed: bool,
    },
    Resign(Exchange),
    Join {
        address: Address,
        merge: Merge,
        asked_at: Option<u64>,
        begun: bool,
    },
}

/// Rounds made one after another, until a frontier is stable everywhere.
pub struct Exchange {
    target: Frontier,
    round: u64,
    shortfall: u64,
    moved_at: u64,
}

impl Replica {
    /// Returns the `None` that stands for a later reply.
    pub(super) fn wait(&mut self, ticket: Ticket, goal: Goal, timeout: u64) -> Option<Reply> {
        if matches!(goal, Goal::Ready | Goal::CaughtUp { .. } | Goal::Erased(_)) {
            self.start_round();
        }
        let began = self.now.millis;
        self.waits.push(Wait { ticket, goal, began, deadline: began.saturating_add(timeout) });
        None
    }

    pub(super) fn goal_of(&mut self, ticket: Ticket) -> Option<&mut Goal> {
        self.waits.iter_mut().find(|wait| wait.ticket == ticket).map(|wait| &mut wait.goal)
    }

    pub(super) fn catch_up(
        &mut self,
        ticket: Ticket,
        table: TableId,
        quorum: Option<Quorum>,
        timeout: u64,
    ) -> Result<Option<Reply>> {
        self.state().serving()?;
        // A backup that is being looked into has nobody to ask.
        let is_backup = self.config.read_only && !self.config.failed;
        let own =
            self.records.catalog.versioning(table).filter(|_| !is_backup).map(|versioning| versioning.r);
        match quorum.or(own).filter(|&quorum| self.needed(quorum) > 1) {
            None => Ok(Some(Reply::Done)),
            Some(_) if self.config.read_only => Err(Error::NoQuorum(self.other_names())),
            Some(quorum) => {
                let goal = Goal::CaughtUp { round: self.peers.round + 1, answers: BTreeMap::new(), quorum };
                Ok(self.wait(ticket, goal, timeout))
            }
        }
    }

    pub(super) fn exchange(&mut self, ticket: Ticket, goal: impl FnOnce(Exchange) -> Goal) -> Result<()> {
        self.checkpoint()?;
        let target = self.records.progress.applied.clone();
        let exchange =
            Exchange { target, round: self.peers.round + 1, shortfall: u64::MAX, moved_at: self.now.millis };
        self.wait(ticket, goal(exchange), u64::MAX);
        self.start_round();
        Ok(())
    }

    pub(super) fn sync(&mut self, ticket: Ticket) -> Result<()> {
        self.state().serving()?;
        self.exchange(ticket, Goal::Sync)
    }

    /// Whether a caller is waiting for peers to make something durable.
    pub(super) fn is_urgent(&self) -> bool {
        let is_patient = |wait: &Wait| {
            matches!(wait.goal, Goal::Serving | Goal::Ready | Goal::Join { .. } | Goal::Forward(_))
        };
        !self.waits.iter().all(is_patient) || self.erasing.eager_for(self.now).is_some()
    }

    pub(super) fn is_resigning(&self) -> bool {
        self.doubts.resigning
    }

    /// The terms of a caller's join that is waiting for `address` to answer.
    pub(super) fn asked_to_join(&self, address: &Address) -> Option<Merge> {
        self.waits.iter().find_map(|wait| match &wait.goal {
            Goal::Join { address: asked, merge, begun: false, .. } if asked == address => Some(*merge),
            _ => None,
        })
    }

    /// Ends the joins that wait for `address`, or with `None` lets them wait for the bootstrap.
    pub(super) fn answer_joins(&mut self, answered: &Address, outcome: Option<Result<Reply>>) {
        self.waits.retain_mut(|wait| match &mut wait.goal {
            Goal::Join { address, begun: begun @ false, .. } if address == answered => {
                *begun = true;
                self.effects.extend(outcome.clone().map(|result| Effect::Reply(wait.ticket, result)));
                outcome.is_none()
            }
            _ => true,
        });
    }

    pub(super) fn advance_waits(&mut self) -> Result<()> {
        if !self.waits.is_empty() {
            self.note_synced();
            let mut fault = None;
            for mut wait in std::mem::take(&mut self.waits) {
                match self.outcome(&mut wait) {
                    Some(result) => {
                        fault =
                            fault.or_else(|| result.as_ref().err().filter(|error| error.is_fault()).cloned());
                        self.effects.push(Effect::Reply(wait.ticket, result));
                    }
                    None => self.waits.push(wait),
                }
            }
            fault.map_or(Ok(()), Err)?;
            self.doubts.resigning = self.waits.iter().any(|wait| matches!(wait.goal, Goal::Resign(_)));
        }
        self.press_peers();
        Ok(())
    }

    /// How soon after an answer a wait asks again: at once at first, then ever more slowly.
    fn pace(&self) -> Option<u64> {
        let paces = self.waits.iter().filter_map(|wait| {
            let age = self.now.millis - wait.began;
            match wait.goal {
                Goal::Sync(_) | Goal::Retire { .. } | Goal::Resign(_) | Goal::Erased(_) => {
                    Some((age / 8).clamp(1, POLL_MILLIS))
                }
                Goal::Held { .. } | Goal::CaughtUp { .. } | Goal::Ready => {
                    (age >= RETRY_MILLIS).then_some(RETRY_MILLIS)
                }
                Goal::Serving | Goal::Join { .. } | Goal::Forward(_) => None,
            }
        });
        paces.chain(self.erasing.eager_for(self.now).map(|age| (age / 8).clamp(5, POLL_MILLIS))).min()
    }

    pub(super) fn waits_wake(&self) -> Option<u64> {
        let deadlines = self.waits.iter().map(|wait| wait.deadline.saturating_sub(self.now.millis));
        Some(deadlines.chain(self.pace()).min()?.clamp(1, POLL_MILLIS))
    }

    fn press_peers(&mut self) {
        let (Some(pace), now) = (self.pace(), self.now.millis) else { return };
        if now >= self.peers.round_at + RETRY_MILLIS {
            return self.start_round();
        }
        let roster = &self.records.roster;
        let answered = self.peers.links.iter().filter(|(_, link)| {
            roster.is_member(link.origin) && link.answered >= link.asked.0 && now >= link.asked.1 + pace
        });
        self.peers.due.extend(answered.map(|(address, _)| address.clone()));
    }

    fn outcome(&mut self, wait: &mut Wait) -> Option<Result<Reply>> {
        let expired = self.now.millis >= wait.deadline;
        match (&mut wait.goal, self.state()) {
            (Goal::Join { address, begun: true, .. }, state) => match state {
                State::Bootstrapping if !self.bootstrap.is_hopeless(self.now) => None,
                State::Bootstrapping => Some(Err(Error::Unreachable(vec![address.clone()]))),
                state => Some(state.serving().map(|()| Reply::Joined(self.bootstrap.joined))),
            },
            (Goal::Join { address, .. }, _) if expired => {
                Some(Err(Error::Unreachable(vec![address.clone()])))
            }
            (Goal::Join { address, merge, asked_at, .. }, _) => {
                if asked_at.is_none_or(|at| self.now.millis >= at + RETRY_MILLIS) {
                    *asked_at = Some(self.now.millis);
                    self.inquire(address.clone(), *merge);
                }
                None
            }
            (Goal::Resign(_), State::Removed) => Some(Ok(Reply::Done)),
            (Goal::Serving | Goal::Ready, State::Bootstrapping) if !expired => None,
            (Goal::Ready, State::Bootstrapping) => Some(Err(Error::Timeout)),
            // The write stands, as a stray, so it must not be refused in a way that invites a retry.
            (Goal::Held { .. }, State::Bootstrapping | State::Removed) => {
                Some(Err(Error::NoQuorum(self.other_names())))
            }
            (_, state) if state != State::Ready => state.serving().err().map(Err),
            (Goal::Serving, _) => Some(Ok(Reply::Done)),
            (Goal::Ready, _) if self.has_synced_with_majority() => Some(Ok(Reply::Done)),
            (Goal::Ready, _) => expired.then_some(Err(Error::Timeout)),
            (Goal::Held { events, quorum }, _) => {
                self.count_in(*quorum, expired, |origin| self.holds_durably(origin, events))
            }
            (Goal::CaughtUp { round, answers, quorum }, _) => {
                for (_, link) in self.others().filter_map(|(origin, _)| self.link_to(origin)) {
                    if link.answered >= *round && self.is_recovered(link) {
                        answers.entry(link.origin).or_insert_with(|| link.last_answer.clone());
                    }
                }
                self.count_in(*quorum, expired, |origin| {
                    answers.get(&origin).is_some_and(|held| self.records.covers(held))
                })
            }
            (Goal::Forward(forward), _) => self.forwarded(wait.ticket, forward, expired),
            (Goal::Erased(id), _) => self.erased(id, expired),
            (Goal::Sync(exchange), _) => self.synced(exchange, wait.began),
            (Goal::Resign(exchange), _) => self.resigned(exchange, wait.began),
            (Goal::Retire { exchange, reaped_before, proposed }, _) => {
                if !*proposed && self.all_answered(exchange.round) {
                    if let Err(fault) = self.propose_retirement() {
                        return Some(Err(fault));
                    }
                    self.sync_due = true;
                    *proposed = true;
                    exchange.target.clone_from(&self.records.progress.applied);
                    exchange.shortfall = u64::MAX;
                }
                if !*proposed {
                    return self.given_up(exchange, wait.began).map(Err);
                }
                Some(self.synced(exchange, wait.began)?.map(|_| {
                    if let Ok(stable) = self.stable() {
                        self.trim(&stable);
                    }
                    Reply::Retired(self.records.epochs.reaped_count().saturating_sub(*reaped_before))
                }))
            }
        }
    }

    fn note_synced(&mut self) {
        let Some(seat) = self.records.roster.seat_of(self.identity.origin) else { return };
        let synced = self.peers.links.values().filter(|link| {
            link.sound
                && self.records.covers(&link.first_seen)
                && self.records.epochs.holds(&link.applied, seat.taken.dot)
        });
        self.peers.synced.extend(synced.map(|link| link.origin));
    }

    pub(super) fn has_synced_with_majority(&self) -> bool {
        let synced = self.others().filter(|(origin, _)| self.peers.synced.contains(origin)).count();
        self.is_seated() && !self.doubts.any() && synced + 1 >= self.needed(Quorum::Majority)
    }

    fn holds_durably(&self, origin: Origin, events: &Frontier) -> bool {
        self.link_to(origin).is_some_and(|(_, link)| self.records.epochs.covers(&link.durable, events))
            || self.records.ledger.counted.get(&origin).is_some_and(|report| report.frontier.covers(events))
    }

    /// Ends a wait once enough members, this one among them, count.
    fn count_in(
        &self,
        quorum: Quorum,
        expired: bool,
        counts: impl Fn(Origin) -> bool,
    ) -> Option<Result<Reply>> {
        let needed = self.needed(quorum);
        if 1 + self.others().filter(|&(origin, _)| counts(origin)).count() >= needed {
            return Some(Ok(Reply::Done));
        }
        let is_hopeless = expired || needed > self.member_count();
        is_hopeless.then(|| Err(Error::NoQuorum(self.names_where(|origin| !counts(origin)))))
    }

    fn synced(&mut self, exchange: &mut Exchange, began: u64) -> Option<Result<Reply>> {
        let covers = |frontier: &Frontier| self.records.epochs.covers(frontier, &exchange.target);
        let stable_here = match self.stable() {
            Ok(stable) => covers(&stable),
            Err(crate::Stall::Unconfirmed(_)) => false,
            Err(stall) => return Some(Err(stall.into())),
        };
        let stable_there = |(origin, _)| self.link_to(origin).is_some_and(|(_, link)| covers(&link.stable));
        if stable_here && self.all_answered(exchange.round) && self.others().all(stable_there) {
            return Some(Ok(Reply::Done));
        }
        self.given_up(exchange, began).map(|error| if stable_here { Ok(Reply::Done) } else { Err(error) })
    }

    fn resigned(&mut self, exchange: &mut Exchange, began: u64) -> Option<Result<Reply>> {
        let applied = self.records.progress.applied.clone();
        let heir = self.peers.links.iter().find(|(_, link)| {
            self.records.roster.is_member(link.origin)
                && link.answered >= exchange.round.max(link.asked.0)
                && link.durable.covers(&applied)
        });
        if let Some((address, _)) = heir {
            self.send(address.clone(), &Message::Resign { applied });
            exchange.round = self.peers.round + 1;
        }
        let someone_answers = self.others().any(|(origin, _)| !self.is_silent(origin, began));
        let error = self.given_up(exchange, began)?;
        (!someone_answers || self.now.millis >= exchange.moved_at + STANDSTILL_MILLIS).then_some(Err(error))
    }

    fn is_silent(&self, origin: Origin, since: u64) -> bool {
        let heard = self.link_to(origin).map_or(since, |(_, link)| link.heard_at.max(since));
        let connected = self.address_of(origin).is_some_and(|address| self.peers.connected.contains(address));
        self.now.millis - heard >= if connected { SILENT_MILLIS } else { DISCONNECTED_MILLIS }
    }

    /// The error to end an exchange with, once it has done what it can.
    fn given_up(&self, exchange: &mut Exchange, began: u64) -> Option<Error> {
        let applied = &self.records.progress.applied;
        let links = self.others().filter_map(|(origin, _)| self.link_to(origin));
        let lacks = |frontier: &Frontier| exchange.target.count_beyond(frontier);
        let shortfall = links
            .map(|(_, link)| {
                lacks(&link.durable) + lacks(&link.fence) + link.last_answer.count_beyond(applied)
            })
            .sum();
        if shortfall != exchange.shortfall {
            let rose = shortfall > exchange.shortfall;
            (exchange.shortfall, exchange.moved_at) =
                (shortfall, if rose { exchange.moved_at } else { self.now.millis });
        }
        let still = self.now.millis - exchange.moved_at;
        let silent = self.names_where(|origin| self.is_silent(origin, began));
        if !silent.is_empty() && self.now.millis - began >= DISCONNECTED_MILLIS && still >= RETRY_MILLIS {
            return Some(Error::Unreachable(silent));
        }
        let lagging = |origin| self.confirmation(origin).is_none_or(|report| lacks(&report.fence) > 0);
        (still >= STANDSTILL_MILLIS).then(|| Error::Unreachable(self.names_where(lagging)))
    }
}
