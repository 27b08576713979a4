//! Verifies a card's log and a party's results against a contract, offline.

mod versions;

pub use versions::EarlierVersion;

use crate::outputs::list_stored_models;
use crate::{Error, InputOptions, StoredModelId};
use std::path::{Path, PathBuf};
use strongroom_party::Contract;
use strongroom_party::audit::{History, InputMatch, compare_inputs, verify_results};
use strongroom_party::dial::format_parties;
use strongroom_party::receipt::{self, ReceiptBundle};
use strongroom_party::source::SourceError;
use versions::ContractVersions;

#[derive(Clone, Debug, Default)]
pub struct AuditOptions {
    /// The contract, with every party's signature file beside it. The audit also covers the earlier
    /// versions that signing has kept there.
    pub contract_path: PathBuf,
    /// The card's log, which the host stores as `receipts.log`.
    pub log_path: Option<PathBuf>,
    /// Each is one party's results of one run.
    pub result_directories: Vec<PathBuf>,
    /// Data to compare with the input commitment in the only result directory. Its `parameters`
    /// are ignored, because the receipt has the run's.
    pub inputs: Option<InputOptions>,
}

pub struct AuditOutcome {
    /// True if the contract names no card. The results then prove nothing to a third party.
    pub is_local_run: bool,
    pub log: Option<VerifiedLog>,
    pub results: Vec<VerifiedResults>,
}

/// A log whose hash chain and signatures are valid.
pub struct VerifiedLog {
    pub path: PathBuf,
    /// The names for the party indexes in `history`.
    pub parties: Vec<String>,
    pub history: History,
    /// The earlier versions of the contract that the log has entries about, oldest first.
    pub earlier_versions: Vec<(EarlierVersion, History)>,
}

impl VerifiedLog {
    /// Returns `history`, and then that of each earlier version.
    pub fn iter_histories(&self) -> impl Iterator<Item = &History> {
        let earlier = self.earlier_versions.iter().map(|(_, history)| history);
        std::iter::once(&self.history).chain(earlier)
    }
}

/// A result directory whose files match a valid receipt.
pub struct VerifiedResults {
    pub directory: PathBuf,
    pub run: u32,
    pub receipt: ReceiptBundle,
    pub stored_models: Vec<StoredModelId>,
    /// `Some` once [`AuditOptions::inputs`] has matched the receipt.
    pub input_match: Option<VerifiedInputs>,
    /// `Some` if the run was of an earlier version of the contract.
    pub earlier_version: Option<EarlierVersion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VerifiedInputs {
    /// The party committed to this data.
    Committed,
    /// The card's checksums also show that it read this data.
    CommittedAndRead,
}

/// A step that has succeeded. Callers get these even if a later step fails the audit.
#[derive(Clone, Copy)]
pub enum AuditStep<'a> {
    ContractLoaded { name: &'a str, is_local_run: bool },
    SignaturesVerified { contract_name: &'a str },
    LogVerified(&'a VerifiedLog),
    ResultsVerified(&'a VerifiedResults),
    InputsVerified(VerifiedInputs),
}

/// Verifies the contract's signatures, the log and each result directory, and stops at the first
/// failure.
pub fn run_audit(
    options: &AuditOptions,
    on_step: &mut dyn FnMut(AuditStep),
) -> Result<AuditOutcome, Error> {
    if options.inputs.is_some() && options.result_directories.len() != 1 {
        return Err(Error::AmbiguousInputAudit);
    }
    let contract_path = &options.contract_path;
    let contract = Contract::load(contract_path)?;
    let has_version_with_card = || {
        ContractVersions::load(contract_path, &contract).is_ok_and(|versions| {
            versions.earlier.iter().any(|version| version.header.terms.without_card.is_none())
        })
    };
    let is_mpc = contract.get_mpc_alignment().is_some();
    if is_mpc && !has_version_with_card() {
        let message = "it says card = \"none\", so there is nothing to audit: only a card keeps a \
                       log and signs receipts";
        return Err(Error::from_failed_verification(contract_path, message));
    }
    let is_local_run = !is_mpc && !contract.has_card() && options.log_path.is_none();
    on_step(AuditStep::ContractLoaded { name: &contract.name, is_local_run });

    let mut versions = None;
    let mut log = None;
    if !is_local_run {
        let versions = versions.insert(ContractVersions::load(contract_path, &contract)?);
        if versions.audited.signatures.list_missing_signers().is_empty() {
            on_step(AuditStep::SignaturesVerified { contract_name: &contract.name });
        }
        if let Some(path) = &options.log_path {
            on_step(AuditStep::LogVerified(log.insert(verify_log(path, versions)?)));
        }
    }

    let mut all_results = Vec::new();
    for directory in &options.result_directories {
        let mut results = verify_directory(directory, &contract, versions.as_ref(), log.as_ref())?;
        on_step(AuditStep::ResultsVerified(&results));
        if let Some(inputs) = &options.inputs {
            let input_match = verify_inputs(inputs, &results)?;
            results.input_match = Some(input_match);
            on_step(AuditStep::InputsVerified(input_match));
        }
        all_results.push(results);
    }
    Ok(AuditOutcome { is_local_run, log, results: all_results })
}

fn verify_log(path: &Path, versions: &ContractVersions) -> Result<VerifiedLog, Error> {
    let header = &versions.audited.signatures.cover;
    let earlier_headers: Vec<_> = versions.earlier.iter().map(|version| &version.header).collect();
    let (history, earlier_histories) = History::verify_versions(path, header, &earlier_headers)?;
    let mut earlier_versions: Vec<_> = (versions.earlier.iter().zip(earlier_histories))
        .filter_map(|(version, history)| Some((version.clone(), history?)))
        .filter(|(_, history)| history.entries > 0)
        .collect();
    earlier_versions
        .sort_by_key(|(_, history)| history.runs.values().next().map(|run| run.started));
    if !history.runs.is_empty() || earlier_versions.is_empty() {
        versions.require_signatures()?;
    }
    if history.entries == 0 && earlier_versions.is_empty() {
        let message = "it has no entry from the card that the contract names";
        return Err(Error::from_failed_verification(path, message));
    }
    let parties = header.parties.clone();
    Ok(VerifiedLog { path: path.into(), parties, history, earlier_versions })
}

fn verify_directory(
    directory: &Path,
    contract: &Contract,
    versions: Option<&ContractVersions>,
    log: Option<&VerifiedLog>,
) -> Result<VerifiedResults, Error> {
    let receipt_path = directory.join(receipt::FILE_NAME);
    if directory.is_dir() && !receipt_path.exists() {
        let message = if directory.join(receipt::NO_RECEIPT_FILE_NAME).exists() {
            receipt::NO_RECEIPT_MESSAGE
        } else {
            "it has no receipt; give one party's directory, as DIR/PARTY"
        };
        return Err(Error::from_failed_verification(directory, message));
    }
    let receipt = verify_results(directory)?;
    let reject = |message| Err(Error::from_failed_verification(&receipt_path, message));
    let header = receipt.agreement.to_cover();
    let mut earlier_versions = versions.into_iter().flat_map(|versions| &versions.earlier);
    let earlier_version = earlier_versions.find(|version| version.header == header).cloned();
    if earlier_version.is_none() {
        versions.map_or(Ok(()), ContractVersions::require_signatures)?;
        if header.terms.text_hash != contract.digest {
            return reject("it is the receipt of another contract");
        }
        if versions.is_some_and(|versions| versions.audited.signatures.cover != header) {
            return reject("it is of a rehearsal, or of other keys than those signed here");
        }
    }
    if log.is_some_and(|log| !log.iter_histories().any(|history| history.holds(&receipt))) {
        return reject("the log lacks this receipt, so its end has been cut off");
    }
    Ok(VerifiedResults {
        directory: directory.into(),
        run: receipt.verify().map_or(0, |sealed| sealed.run),
        stored_models: list_stored_models(&receipt.agreement.plan, &receipt.get_summary()),
        receipt,
        input_match: None,
        earlier_version,
    })
}

fn verify_inputs(
    options: &InputOptions,
    results: &VerifiedResults,
) -> Result<VerifiedInputs, Error> {
    let VerifiedResults { receipt, run, .. } = results;
    let plan = &receipt.agreement.plan;
    let parameters = &receipt.openings.summary.value.parameters;
    let mut inputs = options.read_for_party(plan, receipt.party, parameters)?;
    let party = format_parties(&[receipt.party], &plan.parties);
    match compare_inputs(receipt, &mut inputs).map_err(SourceError::Spool)? {
        InputMatch::Committed => Ok(VerifiedInputs::Committed),
        InputMatch::CommittedAndRead => Ok(VerifiedInputs::CommittedAndRead),
        InputMatch::NotCommitted => {
            Err(Error::VerificationFailed(format!("this data is not what {party} gave run {run}")))
        }
        InputMatch::NotRead => Err(Error::VerificationFailed(format!(
            "{party} committed to this data in run {run}, but sent the card other data"
        ))),
    }
}
