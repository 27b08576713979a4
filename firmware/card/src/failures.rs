//! Decides which results a data error invalidates: exactly those that derive from where it arose.

use crate::contract::VerifiedContract;
use crate::sessions::SessionManager;
use alloc::vec;
use alloc::vec::Vec;
use strongroom_protocol::link::JobError;
use strongroom_protocol::logical_plan::{Operator, ScanSource};
use strongroom_protocol::message::{CardMessage, DataFailure, ErrorLocation, InputStatus};
use strongroom_protocol::plan::{Plan, Query};

pub struct FailureSet {
    /// The failure of the first check that did not pass. If it is set, nothing is released.
    pub run: Option<DataFailure>,
    inputs: Vec<Option<DataFailure>>,
    /// One for each of the plan's models.
    pub models: Vec<Option<DataFailure>>,
    /// One for each of the plan's outputs.
    pub outputs: Vec<Option<DataFailure>>,
}

/// Returns the failure that each input's owner reports for it.
pub fn request_input_failures(
    sessions: &mut SessionManager,
    contract: &VerifiedContract,
) -> Result<Vec<Option<DataFailure>>, JobError> {
    let plan = contract.plan();
    let mut failures = vec![None; plan.inputs.len()];
    for (party, session_id) in contract.iter_sessions() {
        let input_count = plan.inputs_of(party).count();
        if input_count == 0 {
            continue;
        }
        sessions.send_message(session_id, &CardMessage::SendInputStatuses)?;
        let statuses: Vec<InputStatus> = sessions.receive_message(session_id)?;
        if statuses.len() != input_count {
            return Err(JobError::Protocol);
        }
        for (input, status) in plan.inputs_of(party).zip(statuses) {
            let location = ErrorLocation::Table(plan.inputs[input].table);
            failures[input] = status.error.map(|error| DataFailure { location, error });
        }
    }
    Ok(failures)
}

impl FailureSet {
    /// `inputs` has an entry for each of the plan's inputs. `engine_failures` are from the query
    /// engine.
    pub fn propagate(
        plan: &Plan,
        inputs: Vec<Option<DataFailure>>,
        engine_failures: &[DataFailure],
    ) -> FailureSet {
        let find_direct =
            |location| engine_failures.iter().copied().find(|failure| failure.location == location);
        let mut failures =
            FailureSet { run: None, inputs, models: Vec::new(), outputs: Vec::new() };
        for (model, index) in plan.models.iter().zip(0..) {
            let inherited = failures.find_inherited(&model.training, true);
            failures.models.push(inherited.or(find_direct(ErrorLocation::Model(index))));
        }
        for (check, index) in plan.checks.iter().zip(0..) {
            let inherited = failures.find_inherited(&check.query, true);
            failures.run = failures.run.or(inherited).or(find_direct(ErrorLocation::Check(index)));
        }
        for (output, index) in plan.outputs.iter().zip(0..) {
            // One subject's row could cause an owner's error, so noisy aggregates ignore those. The
            // privacy checker has proved that their models derive from no protected row.
            let mut inherited = failures.find_inherited(&output.query, true);
            for query in output.queries() {
                inherited = inherited.or(failures.find_inherited(query, false));
            }
            failures.outputs.push(inherited.or(find_direct(ErrorLocation::Output(index))));
        }
        failures
    }

    /// The first failure among the models that `query` uses and, if `includes_inputs`, the inputs
    /// that it scans.
    fn find_inherited(&self, query: &Query, includes_inputs: bool) -> Option<DataFailure> {
        let mut first_failure = None;
        query.root.walk(&mut |rel| match rel.operator {
            Operator::Scan { source: ScanSource::Input(input), .. } if includes_inputs => {
                first_failure = first_failure.or(self.inputs[usize::from(input)]);
            }
            Operator::Predict { model, .. }
            | Operator::Scan {
                source:
                    ScanSource::ModelTable { model, .. } | ScanSource::CrossValidate { model, .. },
                ..
            } => first_failure = first_failure.or(self.models[usize::from(model)]),
            _ => {}
        });
        first_failure
    }
}
