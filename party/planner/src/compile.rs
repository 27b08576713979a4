//! Compiles a contract into the plan that the parties sign.

use crate::contract::{Contract, OutputSpec};
use crate::optimizer::{ExecutionBackend, optimize_plan};
use crate::sql::{Binder, SqlError, run_on_planner_thread};
use crate::{legacy, parameters};
use strongroom_protocol::agreement::MAX_PLAN_BYTES;
use strongroom_protocol::expr::MAX_EXPR_DEPTH;
use strongroom_protocol::logical_plan::MAX_PLAN_DEPTH;
use strongroom_protocol::message;
use strongroom_protocol::plan::{Output, Plan};

/// Compiles `contract` for the backend that it names. Compilation is deterministic, so each party
/// can compile the contract itself and compare plan digests.
pub fn compile(contract: &Contract) -> Result<Plan, SqlError> {
    compile_for_backend(
        contract,
        contract.get_mpc_alignment().map_or(ExecutionBackend::Card, |_| ExecutionBackend::Mpc),
    )
}

/// Compiles `contract` for the MPC backend. No filter is pushed into an input, so the join keys on
/// which the parties align their rows do not reveal which rows pass a filter.
pub fn compile_without_card(contract: &Contract) -> Result<Plan, SqlError> {
    compile_for_backend(contract, ExecutionBackend::Mpc)
}

fn compile_for_backend(contract: &Contract, backend: ExecutionBackend) -> Result<Plan, SqlError> {
    run_on_planner_thread(|| {
        build_plan(contract, backend).map_err(|error| error.render_in_contract(contract))
    })
}

fn build_plan(contract: &Contract, backend: ExecutionBackend) -> Result<Plan, SqlError> {
    let mut binder = Binder::new(contract);
    let outputs =
        contract.outputs.iter().map(|spec| binder.bind_output(spec)).collect::<Result<_, _>>()?;
    let checks = contract
        .checks
        .iter()
        .map(|(name, sql)| binder.bind_check(name, sql))
        .collect::<Result<_, _>>()?;
    binder.bind_sealed_models()?;
    let mut plan = Plan { checks, ..create_plan(contract, &binder, outputs) };
    binder.check_unused()?;
    finish_plan(contract, &mut plan, &mut binder, backend)?;
    crate::check_policy::validate_checks(contract, &plan)?;
    let plan = validate_encoded(&plan).map_err(|message| {
        let is_cause = |spec: &&OutputSpec| {
            build_output_plan(contract, spec, backend)
                .is_ok_and(|plan| validate_encoded(&plan).err().as_ref() == Some(&message))
        };
        match contract.outputs.iter().find(is_cause) {
            Some(spec) => SqlError::from(message).render_in_output(contract, spec),
            None => message.into(),
        }
    })?;
    legacy::check_applies_to(contract, &plan)?;
    Ok(plan)
}

/// Builds the plan of the output `spec` alone, to find out whether it is the one that exceeds a limit.
fn build_output_plan(
    contract: &Contract,
    spec: &OutputSpec,
    backend: ExecutionBackend,
) -> Result<Plan, SqlError> {
    let mut binder = Binder::new(contract);
    let output = binder.bind_output(spec)?;
    let mut plan = create_plan(contract, &binder, vec![output]);
    finish_plan(contract, &mut plan, &mut binder, backend)?;
    Ok(plan)
}

/// Returns a plan with `outputs`, and the inputs and models that `binder` has bound so far.
fn create_plan(contract: &Contract, binder: &Binder, outputs: Vec<Output>) -> Plan {
    Plan {
        parties: contract.parties.clone(),
        parameters: contract.parameters.clone(),
        legacy_keys: Vec::new(),
        tables: contract.tables.clone(),
        inputs: binder.inputs.clone(),
        models: binder.models.clone(),
        checks: Vec::new(),
        outputs,
        privacy: contract.privacy.clone(),
    }
}

fn finish_plan(
    contract: &Contract,
    plan: &mut Plan,
    binder: &mut Binder,
    backend: ExecutionBackend,
) -> Result<(), SqlError> {
    optimize_plan(plan, &contract.table_limits, &mut binder.ids, backend);
    plan.legacy_keys = legacy::collect_used_keys(contract, plan)?;
    Ok(())
}

/// The parties sign the encoded plan, so this validates and returns what the encoding decodes to.
fn validate_encoded(plan: &Plan) -> Result<Plan, String> {
    let encoded = message::encode(plan);
    if encoded.len() > MAX_PLAN_BYTES {
        let limit = MAX_PLAN_BYTES / 1024;
        return Err(format!("the plan is larger than the limit of {limit} KB; split the contract"));
    }
    let plan: Plan = message::decode(&encoded).ok_or_else(|| {
        format!(
            "the SQL is nested too deeply for the card: it has more than {MAX_PLAN_DEPTH} nested \
             steps, or an expression more than {MAX_EXPR_DEPTH} deep"
        )
    })?;
    let sample_plan = plan
        .clone()
        .with_values(&parameters::get_sample_values(&plan))
        .ok_or("a parameter has no possible value")?;
    let sample_plan = sample_plan
        .validate()
        .map_err(|error| format!("the card would refuse this plan: {error}"))?;
    sample_plan
        .check_privacy()
        .map_err(|error| format!("the card would refuse this plan: {error}"))?;
    Ok(plan)
}
