//! Trains a model whose rows all belong to one party, locally and with the card's algorithm.

use super::SharedModel;
use super::classifier::format_row_limit_error;
use crate::JointError;
use crate::align::get_row_values;
use crate::run::RunContext;
use std::convert::Infallible;
use strongroom_mining::{TrainedModel, TrainingConfig, TrainingRowSource};
use strongroom_mpc_mining::MAX_ROWS;
use strongroom_protocol::column::Batch;
use strongroom_protocol::model_spec::ModelSpec;

/// Sufficient for the maximum row and feature counts. Training allocates only what it uses.
const MEMORY_BYTES: usize = 1 << 30;

struct InMemoryRows(Batch);

impl TrainingRowSource for InMemoryRows {
    type Error = Infallible;

    fn scan(&mut self, visit: &mut dyn FnMut(&Batch)) -> Result<(), Infallible> {
        visit(&self.0);
        Ok(())
    }
}

impl SharedModel {
    /// Returns the model at its owner and at `self.users`, and `None` elsewhere.
    pub(super) fn train_locally(
        &self,
        run: &mut RunContext,
        spec: &ModelSpec,
    ) -> Result<Option<TrainedModel>, JointError> {
        let rows = self.evaluate_local_rows(run)?;
        run.record_error(
            (spec.as_classifier().is_some() && rows.rows > MAX_ROWS).then(format_row_limit_error),
        );
        run.synchronize_errors()?;
        let config = TrainingConfig {
            fields: &self.query.fields,
            // The seed affects only sampling, and `max_rows` covers every row.
            seed: 0,
            max_rows: rows.rows.max(1) as u64,
            memory: MEMORY_BYTES,
            model_memory: MEMORY_BYTES,
        };
        let mut order = Vec::from_iter(0..rows.rows as u32);
        order.sort_by_cached_key(|&row| get_row_values(&rows, row as usize));
        let trained = (run.party() == self.holders[0]).then(|| {
            let Ok(trained) =
                TrainedModel::train(spec, config, &mut InMemoryRows(rows.gather(&order)));
            trained
        });
        Ok(run.multicast(self.holders[0], &self.users, trained)?.flatten())
    }
}
