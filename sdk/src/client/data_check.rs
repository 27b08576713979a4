//! Does everything that [`super::PartyClient::join`] does before it connects.

use super::run_counter::RunCounterStore;
use super::{load_signer, prepare_inputs};
use crate::contract::compile_mpc_plan;
use crate::outputs::require_no_results;
use crate::{Error, InputOptions};
use std::path::Path;
use strongroom_party::{Contract, SigningError, compile, get_unix_time, keys};
use strongroom_protocol::expr::{ColumnSet, Expr};
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_protocol::message::{DataFailure, ErrorLocation, InputSize};
use strongroom_protocol::plan::{Input, Plan};

#[derive(Clone, Copy, Debug)]
pub enum PartyIdentity<'a> {
    /// The path of the party's private key.
    KeyFile(&'a Path),
    /// The party's name, which also works for a contract that has no keys yet.
    Name(&'a str),
}

/// Checks one party's data against a contract. It connects to nothing, and consumes no run.
pub struct DataChecker {
    contract: Contract,
    plan: Plan,
    party: u16,
    /// `Some` if `plan` is the one that the party signed, and that a run would use.
    run_counter: Option<RunCounterStore>,
}

#[derive(Clone, Debug)]
pub struct DataCheckOutcome {
    pub inputs: Vec<InputSummary>,
    /// The names of the contract's checks, which only a run can evaluate.
    pub unevaluated_checks: Vec<String>,
}

/// One of a party's inputs, after sampling, filtering and grouping at the source.
#[derive(Clone, Debug)]
pub struct InputSummary {
    pub table: String,
    /// The columns that were read.
    pub columns: Vec<String>,
    /// The number of groups if `is_grouped`.
    pub row_count: u64,
    pub is_grouped: bool,
    pub is_filtered: bool,
    /// The size that the host would see. `None` with no card.
    pub padded_bytes: Option<u64>,
}

impl DataChecker {
    /// Uses the plan that the party signed if there is one, and otherwise compiles the contract.
    pub fn load(contract_path: &Path, identity: PartyIdentity) -> Result<DataChecker, Error> {
        let contract = Contract::load(contract_path)?;
        let party = match identity {
            PartyIdentity::Name(name) => {
                let index = contract.parties.iter().position(|party| party == name);
                index.ok_or_else(|| Error::UnknownParty {
                    name: name.into(),
                    parties: contract.parties.clone(),
                })? as u16
            }
            PartyIdentity::KeyFile(key_path) => {
                let terms = contract.terms().map_err(|message| Error::IncompleteTerms {
                    path: contract_path.into(),
                    message,
                })?;
                match load_signer(contract_path, key_path) {
                    Ok(signer) => {
                        return Ok(DataChecker {
                            contract,
                            run_counter: Some(RunCounterStore::new(contract_path, &signer)),
                            party: signer.party,
                            plan: signer.agreement.plan,
                        });
                    }
                    Err(
                        error @ Error::Signing(
                            SigningError::Unsigned { .. } | SigningError::Changed(_),
                        ),
                    ) => terms.find_party(&keys::read_private(key_path)?.public()).ok_or(error)?,
                    Err(error) => return Err(error),
                }
            }
        };
        Ok(DataChecker { plan: compile(&contract)?, contract, party, run_counter: None })
    }

    pub fn get_contract_name(&self) -> &str {
        &self.contract.name
    }

    pub fn get_party_name(&self) -> &str {
        &self.plan.parties[usize::from(self.party)]
    }

    /// Whether the data is checked against the plan that this party signed.
    pub fn has_signed_plan(&self) -> bool {
        self.run_counter.is_some()
    }

    /// Reads and validates all of the party's data. Also fails if `output_directory` already has
    /// results for this party.
    pub fn check(
        &self,
        options: &InputOptions,
        output_directory: Option<&Path>,
    ) -> Result<DataCheckOutcome, Error> {
        let plan = &self.plan;
        if let Some(directory) = output_directory {
            require_no_results(&directory.join(self.get_party_name()))?;
        }
        let expires = self.contract.terms().ok().map(|terms| terms.expires);
        let (parameters, inputs) = prepare_inputs(options, plan, self.party, expires)?;
        let has_card = compile_mpc_plan(&self.contract, plan, &parameters)?.is_none();
        if !has_card && let Some(run_counter) = &self.run_counter {
            run_counter.require_available_run(get_unix_time())?;
        }
        // A run defers this error to its end, because stopping early would reveal it to the host.
        if let Some(DataFailure { location: ErrorLocation::Table(table_index), error }) =
            inputs.failure
        {
            let table = plan.tables[usize::from(table_index)].name.clone();
            return Err(Error::DataCheckFailed { table, data_error: error });
        }

        let sized_inputs = plan.inputs_of(self.party).zip(&inputs.sizes);
        Ok(DataCheckOutcome {
            inputs: sized_inputs
                .map(|(index, size)| summarize_input(plan, &plan.inputs[index], size, has_card))
                .collect(),
            unevaluated_checks: plan.checks.iter().map(|check| check.name.clone()).collect(),
        })
    }
}

fn summarize_input(plan: &Plan, input: &Input, size: &InputSize, has_card: bool) -> InputSummary {
    let table = &plan.tables[usize::from(input.table)];
    let mut column_ids: ColumnSet =
        input.filter.iter().chain(&input.columns).flat_map(Expr::collect_columns).collect();
    column_ids.extend(table.sample.iter().flat_map(|sample| &sample.columns));
    InputSummary {
        table: table.name.clone(),
        columns: column_ids.iter().map(|id| table.fields[id.0 as usize].name.clone()).collect(),
        row_count: size.rows,
        is_grouped: input.grouping.is_some(),
        is_filtered: !input.filter.is_empty() || table.sample.is_some(),
        padded_bytes: has_card.then_some(u64::from(size.pages) * PAGE_BYTES as u64),
    }
}
