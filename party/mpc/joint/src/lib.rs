//! Executes a contract by secure multi-party computation, with no card. Queries compile to scalar
//! products and sums over the parties' local vectors.

#![forbid(unsafe_code)]

mod aggregate;
mod align;
mod check;
mod explain;
mod exprs;
mod join_expansion;
mod join_term;
mod local_query;
mod models;
mod origin;
mod output;
mod run;

use check::JointCheck;
use models::JointModels;
use output::JointOutput;
use run::RunContext;
use std::iter::zip;
use strongroom_paillier::Circle;
use strongroom_party::{Inputs, Receiver};
use strongroom_protocol::agreement::Alignment;
use strongroom_protocol::message::{DataFailure, ErrorLocation};
use strongroom_protocol::plan::Plan;

/// Why a contract needs a card.
#[derive(Debug, thiserror::Error)]
#[error("{location} cannot be computed without a card: {reason}")]
pub struct NeedsCard {
    pub location: String,
    pub reason: String,
}

#[derive(Debug, thiserror::Error)]
pub enum JointError {
    #[error(transparent)]
    Protocol(#[from] strongroom_paillier::Error),
    /// All parties get this error, and no output is released.
    #[error("{location}: {message}")]
    Failed { location: String, message: String },
    #[error("cannot read the prepared rows or write the results: {0}")]
    Local(std::io::Error),
}

/// A plan that parties can run among themselves.
pub struct Joint {
    plan: Plan,
    alignment: Alignment,
    models: JointModels,
    checks: Vec<JointCheck>,
    outputs: Vec<JointOutput>,
}

impl Joint {
    /// `plan` must come from [`strongroom_party::compile_without_card`], with its parameter values
    /// bound.
    pub fn compile(plan: &Plan, alignment: Alignment) -> Result<Joint, NeedsCard> {
        if let Some(key) = plan.legacy_keys.first() {
            let reason = "only a card may hold a party's key; have its owner use it beforehand";
            return Err(NeedsCard {
                location: format_location("legacy key", &key.name),
                reason: reason.into(),
            });
        }
        JointModels::check_supported(plan)?;
        let mut checks = Vec::new();
        let mut outputs = Vec::new();
        for check in &plan.checks {
            let to_error =
                |reason| NeedsCard { location: format_location("check", &check.name), reason };
            checks.push(JointCheck::new(plan, check).map_err(to_error)?);
        }
        for output in &plan.outputs {
            let to_error =
                |reason| NeedsCard { location: format_location("output", &output.name), reason };
            outputs.push(JointOutput::new(plan, output).map_err(to_error)?);
        }
        let local_operators = checks.iter().flat_map(JointCheck::list_local_operators);
        let models = JointModels::compile(
            plan,
            local_operators.chain(outputs.iter().flat_map(JointOutput::list_local_operators)),
        )?;
        Ok(Joint { plan: plan.clone(), alignment, models, checks, outputs })
    }

    /// Runs this party's side of the protocol. The rows passed to `receiver` are valid only if this
    /// returns `Ok`.
    pub fn run(
        &self,
        session: &mut Circle,
        inputs: &mut Inputs,
        receiver: &mut dyn Receiver,
    ) -> Result<(), JointError> {
        let failure = inputs.failure;
        let run = &mut RunContext::new(session, &self.plan, self.alignment, inputs);
        if let Some(DataFailure { location: ErrorLocation::Table(index), error: data_error }) =
            failure
        {
            run.location =
                format_location("a query on table", &self.plan.tables[usize::from(index)].name);
            run.record_error(Some(data_error));
        }
        run.synchronize_errors()?;
        self.models.train_all(run)?;
        for (check, plan_check) in zip(&self.checks, &self.plan.checks) {
            run.location = format_location("check", &plan_check.name);
            check.run(run)?;
        }

        // Prepare all outputs first, so that a data error in any party's rows aborts the run before
        // any aggregate is revealed.
        let mut pending = Vec::new();
        for output_plan in &self.outputs {
            run.location = format_location("output", &output_plan.output.name);
            pending.push(output_plan.prepare(run)?);
        }
        run.synchronize_errors()?;
        let mut results = Vec::new();
        for (output_plan, pending) in zip(&self.outputs, pending) {
            run.location = format_location("output", &output_plan.output.name);
            results
                .extend(output_plan.reveal(run, pending)?.map(|rows| (&output_plan.output, rows)));
            run.synchronize_errors()?;
        }
        let mut write = |(output, rows)| receiver.begin(output).and_then(|()| receiver.rows(&rows));
        results.into_iter().try_for_each(&mut write).map_err(JointError::Local)
    }
}

/// Formats an error location, such as "output `totals`".
fn format_location(kind: &str, name: &str) -> String {
    format!("{kind} `{name}`")
}
