//! What writes would do to global indexes if they were applied now, so that their coordinator can lock the entries.
//!
//! A forecast reads with no barrier and may be wrong. Applying checks it, and then the write comes again.

use std::collections::HashSet;

use withy_proto::peer::Detour;
use withy_proto::store::{Change, Operation, Request};

use crate::Group;
use crate::read::unreadable;
use crate::trial::Trial;

/// A wave takes no more operations once its entries are this large.
const WAVE_BYTES: usize = 4 << 20;

impl Group {
    /// For operations that are applied together.
    pub fn forecast(&self, request: &Request, operations: &[Operation]) -> Result<Vec<Change>, Detour> {
        let shape = self.shape();
        let targets = shape.targets(request, operations)?;
        if targets.iter().flat_map(|target| target.table.indexes()).all(|index| index.is_local()) {
            return Ok(Vec::new());
        }
        Ok(Trial::new(targets, operations, |key| self.engine.get(key)).map_err(unreadable)?.global_changes())
    }

    /// The size of the rows that operations would return if they were applied together.
    pub fn forecast_returned_bytes(&self, request: &Request, operations: &[Operation]) -> Result<usize, Detour> {
        let shape = self.shape();
        let targets = shape.targets(request, operations)?;
        let trial = Trial::new(targets, operations, |key| self.engine.get(key)).map_err(unreadable)?;
        Ok(trial.answers.iter().flat_map(|answer| &answer.row).map(|row| row.value.len()).sum())
    }

    /// For each of the first operations, as long as none depends on how another ends: they share no row and no unique
    /// entry. There is at least one.
    pub fn forecast_wave(&self, request: &Request, operations: &[Operation]) -> Result<Vec<Vec<Change>>, Detour> {
        let (mut wave, mut touched, mut bytes) = (Vec::new(), HashSet::new(), 0);
        for operation in operations {
            let changes = self.forecast(request, std::slice::from_ref(operation))?;
            let entries = changes.iter().filter(|change| change.exclusive).map(|it| (it.index, it.key.clone()));
            if bytes > WAVE_BYTES || !entries.chain([(0, operation.key.clone())]).all(|key| touched.insert(key)) {
                break;
            }
            bytes += changes.iter().map(prost::Message::encoded_len).sum::<usize>();
            wave.push(changes);
        }
        Ok(wave)
    }
}
