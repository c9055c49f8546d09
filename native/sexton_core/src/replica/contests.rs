//! One name declared with two types. The earlier declaration stands, and the other's rows become strays.

use super::Replica;
use super::strays::writes_in;
use crate::crdt::{Kind, lww};
use crate::keys::{self, RowKey};
use crate::records::SET_ASIDE;
use crate::storage::{Rows, Space, Span};
use crate::{Result, TableId};

impl Replica {
    /// Moves one page of a table that lost its name into the strays, and says whether there may be
    /// more. Until the owner's declaration is stable a still earlier one could give the name back.
    pub(super) fn list_contested_rows(&mut self) -> Result<bool> {
        let catalog = &self.records.catalog;
        let owner_declared = |owner: TableId| catalog.get(owner).and_then(|table| table.declared);
        let contests = catalog.tables().take_while(|_| self.contested);
        let contests: Vec<_> =
            contests.filter_map(|table| Some((table.id, owner_declared(catalog.usurper(table)?)?))).collect();
        self.contested = false;
        for (loser, declared) in contests {
            let stable = self.stable().ok().filter(|stable| self.records.epochs.holds(stable, declared.dot));
            let Some(stable) = stable else {
                self.contested = true;
                continue;
            };
            let prefix = keys::table(self.cells.generation, loser);
            let (rows, _) = self.cells.page(
                Space::Cells,
                &prefix,
                &keys::prefix_end(&prefix),
                self.config.sizes.frame_bytes,
            )?;
            for (key, row) in &rows {
                let parsed = RowKey::parse(key)?;
                let is_hidden = self.cells.shades.hide(key, row)?;
                for trace in writes_in(&parsed, row, |_| !is_hidden)? {
                    self.stash_trace(SET_ASIDE, &parsed, trace, false)?;
                }
                if loser.kind() == Kind::LwwRegister {
                    self.cells.supersede(key, &lww::live_version(row)?, false);
                }
                self.cells.batch.delete(Space::Cells, key);
            }
            if !self.cells.page(Space::Versions, &prefix, &keys::prefix_end(&prefix), 0)?.0.is_empty() {
                self.cells.batch.clear(Space::Versions, Span::prefix(&prefix, 0));
            }
            if !rows.is_empty() {
                self.raise_floor(&stable);
                self.contested = true;
                return Ok(true);
            }
        }
        Ok(false)
    }
}
