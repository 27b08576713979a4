//! Compiles a contract to the plan that the parties sign: parsing, binding, policy checks,
//! optimization and the description of what the plan discloses.

#![forbid(unsafe_code)]

mod check_policy;
mod compile;
mod contract;
pub mod diagnostics;
mod explain;
pub mod keys;
mod legacy;
mod lineage;
pub mod normalization;
mod optimizer;
mod parameters;
mod privacy;
pub mod randomized_response;
pub mod sql;
mod time;

pub use compile::{compile, compile_without_card};
pub use contract::Contract;
pub use diagnostics::DocumentError;
pub use explain::{
    ContractSummary, explain, explain_exposure, explain_parameters, explain_plan,
    explain_stored_models, explain_terms, explain_without_card, show_expr, summarize_contract,
};
pub use normalization::normalise;
pub use parameters::{get_sample_values as sample_parameters, parse_parameter_values};
pub use sql::SqlError;
pub use time::format_utc;
