//! The data of an explanation, for `contract check --json`.

use super::exposure::{OwnerExposure, analyze_owners};
use super::lineage::PlanLineage;
use super::noise::{
    BudgetSummary, ErrorSummary, ReleaseSummary, summarize_budget, summarize_errors,
    summarize_release,
};
use crate::Contract;
use strongroom_protocol::plan::Plan;

#[derive(Clone, Debug)]
pub struct ContractSummary {
    /// One for each party, in the contract's order.
    pub exposure: Vec<OwnerExposure>,
    /// `None` unless an output has an `epsilon`.
    pub privacy: Option<BudgetSummary>,
    /// One for each output, in the contract's order.
    pub outputs: Vec<OutputSummary>,
}

#[derive(Clone, Debug)]
pub struct OutputSummary {
    pub sql: String,
    pub release: ReleaseSummary,
    /// One for each column.
    pub expected_errors: Vec<ErrorSummary>,
}

/// `plan` must be what `contract` compiles to.
pub fn summarize_contract(contract: &Contract, plan: &Plan) -> ContractSummary {
    build_summary(contract, plan, &PlanLineage::trace(plan))
}

pub(super) fn build_summary(
    contract: &Contract,
    plan: &Plan,
    lineage: &PlanLineage,
) -> ContractSummary {
    let outputs = plan.outputs.iter().zip(&contract.outputs).zip(&lineage.outputs);
    let outputs = outputs.map(|((output, spec), traced)| OutputSummary {
        sql: spec.sql.clone(),
        release: summarize_release(plan, output, traced),
        expected_errors: summarize_errors(output),
    });
    ContractSummary {
        exposure: analyze_owners(contract, plan, lineage),
        privacy: summarize_budget(contract, plan),
        outputs: outputs.collect(),
    }
}
