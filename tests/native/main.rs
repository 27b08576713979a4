//! End-to-end jobs against a native build of the card's logic, which is fast enough for thousands.

mod aes_gcm;
mod altered_owner;
mod aml;
mod classifiers;
mod contract_policy;
mod contracts;
mod csv_chunks;
mod diagnostics;
mod distributed;
mod docs;
mod evaluation;
mod exposure;
mod failures;
mod formats;
mod hashes;
mod keys;
mod legacy;
mod min_group;
mod models;
mod no_card;
mod no_card_models;
mod normalization;
mod operation;
mod party_column;
mod patterns;
mod privacy;
mod privacy_reports;
mod randomized_response;
mod receipts;
mod report;
mod results;
mod rule_min_group;
mod run_limits;
mod schema_inference;
mod sessions;
mod simulator;
mod source_pushdown;
mod sources;
mod sql;
mod stored_models;
mod tpch;
mod traffic;
mod unsupervised;
mod version_1;

/// Asserts that `result` is an error that contains `expected_message`.
#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, String>, expected_message: &str) {
    match result {
        Err(error) => {
            assert!(error.contains(expected_message), "expected {expected_message:?} in:\n{error}")
        }
        Ok(value) => panic!("expected {expected_message:?}, and got {value:?}"),
    }
}
