//! What callers are told of an erasure: its receipt, or what it waits for.

use super::erasure::{Erasure, Id};
use super::{Replica, api::*};
use crate::keys::{self};
use crate::{Dot, Error, Label, Name, Result, Stall};
use std::collections::{BTreeMap, BTreeSet};

impl Replica {
    /// Until an erasure is stable nobody purges, so only those that hold that up are named.
    fn obstacles(&self, id: &Id, erasure: &Erasure) -> Vec<Obstacle> {
        if erasure.done {
            return Vec::new();
        }
        let lacks = |origin| {
            self.confirmation(origin).is_none_or(|report| !self.records.epochs.holds(&report.frontier, id.1))
        };
        let matters = |origin| erasure.awaits(origin) || erasure.awaits(self.identity.origin);
        let mut names =
            self.names_where(|origin| matters(origin) && (lacks(origin) || !self.in_touch(origin)));
        let own = self.erasing.blocked.get(id).cloned().unwrap_or_default();
        if names.is_empty() && own.is_empty() {
            names = self.unpurged(erasure);
            names.extend((!erasure.purged.contains_key(&self.identity.origin)).then(|| self.name().clone()));
        }
        names.into_iter().map(Obstacle::Member).chain(own).collect()
    }

    /// Two members may have begun one id at once. It is done when both are, and shows as the first.
    fn receipt(&self, label: &Label) -> Option<Receipt> {
        let (_, first) = self.erasures_named(label).min_by_key(|(_, erasure)| erasure.stamp)?;
        let members: BTreeMap<Name, u64> = first.purged.values().cloned().collect();
        let waiting_for: BTreeSet<_> =
            self.erasures_named(label).flat_map(|(id, erasure)| self.obstacles(id, erasure)).collect();
        let is_gone = |name: &&Name| {
            !members.contains_key(*name) && (first.done || !self.member_names().contains(name))
        };
        Some(Receipt {
            id: label.clone(),
            hlc: first.stamp.hlc,
            since: first.since,
            unverified: first.expected.iter().filter(is_gone).cloned().collect(),
            members,
            done: self.erasures_named(label).all(|(_, erasure)| erasure.done),
            waiting_for: waiting_for.into_iter().collect(),
        })
    }

    /// A page of receipts, finished or not.
    pub(super) fn receipts(&self, after: Option<Label>) -> Vec<Receipt> {
        let first =
            (after.map_or_else(Vec::new, |id| keys::after(&id)), Dot { epoch: crate::Epoch(0), number: 0 });
        let labels: BTreeSet<_> =
            self.records.erasures.range(first..).take(1000).map(|((id, _), _)| id).collect();
        labels.into_iter().filter_map(|label| self.receipt(label)).collect()
    }

    pub(super) fn unfinished_erasures(&self) -> Vec<Receipt> {
        self.erasing.open.iter().filter_map(|(label, _)| self.receipt(label)).collect()
    }

    pub(super) fn erased(&self, id: &Label, expired: bool) -> Option<Result<Reply>> {
        if !expired && self.erasures_named(id).any(|(_, erasure)| !erasure.done) {
            return None;
        }
        Some(match (self.receipt(id), self.stable()) {
            (Some(receipt), _) if receipt.done => Ok(Reply::Receipt(Box::new(receipt))),
            (Some(receipt), Ok(_) | Err(Stall::Unconfirmed(_))) => {
                Err(Error::WaitingFor(receipt.id, receipt.waiting_for))
            }
            (_, stable) => Err(stable.err().unwrap_or(Stall::Unservable).into()),
        })
    }
}
