//! Drafts, checks and signs contracts.

mod draft;

pub use draft::{DraftOptions, DraftOutcome, draft_contract};

use crate::{Error, atomic_file};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use strongroom_joint::Joint;
use strongroom_party::signed_versions::{get_kept_path, list_files_to_keep};
use strongroom_party::{
    Contract, ContractSignatures, DocumentError, Signatures, Signer, compile, explain,
    explain_without_card, keys, sample_parameters,
};
use strongroom_protocol::agreement::{Agreement, ContractTerms, Cover};
use strongroom_protocol::digest::Hash;
use strongroom_protocol::plan::Plan;
use strongroom_protocol::types::Value;

/// A contract that compiles.
pub struct CheckedContract {
    pub contract: Contract,
    pub plan: Plan,
    /// What each party exposes, the SQL, and what the host can learn.
    pub explanation: String,
    path: PathBuf,
}

pub enum SigningStatus {
    /// The contract can only be run locally, because it lacks a card or keys.
    NotSignable {
        reason: String,
    },
    Signable {
        terms: Box<ContractTerms>,
        signatures: SignatureSummary,
    },
}

/// What the signature files beside a contract show.
#[derive(Debug)]
pub struct SignatureSummary {
    pub contract_id: Hash,
    /// The parties whose signature is absent.
    pub unsigned_parties: Vec<String>,
    /// One error for each file that is not a valid signature.
    pub ignored_files: Vec<DocumentError>,
    /// Whether some files sign a different text, key or plan under the same contract name.
    pub has_other_versions: bool,
}

/// Loads and compiles a contract, and explains what it reveals.
pub fn check_contract(path: &Path) -> Result<CheckedContract, Error> {
    let contract = Contract::load(path)?;
    let plan = compile(&contract)?;
    let explanation = match compile_mpc_plan(&contract, &plan, &sample_parameters(&plan))? {
        Some(mpc_plan) => explain_without_card(&contract, &plan, mpc_plan.explain()),
        None => explain(&contract, &plan),
    };
    Ok(CheckedContract { contract, plan, explanation, path: path.into() })
}

impl CheckedContract {
    /// Fails if the contract names a card but its other terms are incomplete.
    pub fn get_signing_status(&self) -> Result<SigningStatus, Error> {
        match self.contract.terms() {
            Ok(terms) => {
                let agreement = Agreement { terms, plan: self.plan.clone() };
                let signatures = summarize_signatures(&self.path, agreement.to_cover());
                Ok(SigningStatus::Signable { terms: Box::new(agreement.terms), signatures })
            }
            Err(message) if self.contract.has_card() => {
                Err(Error::map_invalid(&self.path)(message))
            }
            Err(reason) => Ok(SigningStatus::NotSignable { reason }),
        }
    }
}

pub struct SignOutcome {
    pub contract: Contract,
    /// The party that signed, with the agreement.
    pub signer: Signer,
    /// The signed plan, which must stay beside the contract.
    pub plan_path: PathBuf,
    /// The signature, for the other parties and the host's operator.
    pub signature_path: PathBuf,
    pub signatures: SignatureSummary,
    /// The copies of an earlier version's plan and signatures, with which its runs are audited.
    pub kept_paths: Vec<PathBuf>,
}

/// Signs a contract with the private key at `key_path`, and writes two files beside the contract.
/// First copies the text, and any files of an earlier version, to `signed-versions`.
pub fn sign_contract(path: &Path, key_path: &Path) -> Result<SignOutcome, Error> {
    let contract = Contract::load(path)?;
    let terms = contract.terms().map_err(Error::map_invalid(path))?;
    let key = keys::read_private(key_path)?;
    let plan = compile(&contract)?;
    compile_mpc_plan(&contract, &plan, &sample_parameters(&plan))?;
    let signer = Signer::new(key, Agreement { terms, plan })?;

    let mut kept_paths = Vec::new();
    for (source, destination) in list_files_to_keep(path, &signer)? {
        if keep_file(&source, &destination)? {
            kept_paths.push(destination);
        }
    }
    // By the next signing, this text has been edited.
    keep_file(path, &get_kept_path(path, &signer.agreement.to_cover().id(), path))?;

    let files = signer.files(path);
    for (file_path, text) in &files {
        atomic_file::replace(file_path, text.as_bytes(), atomic_file::PUBLIC_MODE)?;
    }
    let [(plan_path, _), (signature_path, _)] = files;
    let signatures = summarize_signatures(path, signer.agreement.to_cover());
    Ok(SignOutcome { contract, signer, plan_path, signature_path, signatures, kept_paths })
}

/// Copies `source` durably and with its permissions. Returns false if `destination` exists.
fn keep_file(source: &Path, destination: &Path) -> Result<bool, Error> {
    let mode = fs::metadata(source).map_err(Error::map_read(source))?.permissions().mode();
    atomic_file::create_directories(atomic_file::get_parent(destination))?;
    match atomic_file::create(destination, &atomic_file::read(source)?, mode & 0o666) {
        Err(Error::AlreadyExists(_)) => Ok(false),
        result => result.map(|()| true),
    }
}

fn summarize_signatures(contract_path: &Path, header: Cover) -> SignatureSummary {
    let Signatures { mut contracts, problems } = Signatures::beside(contract_path);
    let contract_id = header.id();
    let signed = contracts.remove(&contract_id).unwrap_or(ContractSignatures::unsigned(header));
    let name = &signed.cover.terms.name;
    SignatureSummary {
        contract_id,
        unsigned_parties: signed.list_missing_signers().into_iter().map(String::from).collect(),
        ignored_files: problems,
        has_other_versions: contracts.values().any(|other| other.cover.terms.name == *name),
    }
}

/// Returns `None` if the contract has a card. Fails if it has none and `plan` needs one.
pub(crate) fn compile_mpc_plan(
    contract: &Contract,
    plan: &Plan,
    parameters: &[Value],
) -> Result<Option<Joint>, Error> {
    if contract.get_mpc_alignment().is_none() {
        return Ok(None);
    }
    let terms = contract.create_terms(Default::default(), Vec::new());
    Ok(Some(strongroom_lines::compile(&Agreement { terms, plan: plan.clone() }, parameters)?))
}
