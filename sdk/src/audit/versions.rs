//! Selects the signed versions of a contract that an audit accepts.

use crate::Error;
use std::path::{Path, PathBuf};
use strongroom_party::Contract;
use strongroom_party::signed_versions::{SignedVersion, get_version_directory, list_versions};
use strongroom_protocol::agreement::Cover;

/// A version of the contract that was signed, and is not the one being audited.
#[derive(Clone, Debug)]
pub struct EarlierVersion {
    pub header: Cover,
    /// The directory in which signing kept its files, if there is one.
    pub directory: Option<PathBuf>,
}

pub(super) struct ContractVersions {
    contract_path: PathBuf,
    /// The version that has the contract's present text and keys.
    pub audited: SignedVersion,
    pub earlier: Vec<EarlierVersion>,
}

impl ContractVersions {
    /// Fails if no party has signed `contract` as it stands, or if no version is accepted.
    pub fn load(contract_path: &Path, contract: &Contract) -> Result<ContractVersions, Error> {
        let terms = contract.terms().map_err(Error::map_invalid(contract_path))?;
        let mut versions = list_versions(contract_path);
        // Another release can compile the same text to another plan, so several may have `terms`.
        let has_terms = |version: &SignedVersion| version.signatures.cover.terms == terms;
        versions.retain(|version| has_terms(version) || version.is_superseded);
        versions.sort_by_key(|version| {
            let missing_count = version.signatures.list_missing_signers().len();
            (!has_terms(version), !version.is_current, missing_count)
        });
        let mut versions = versions.into_iter();
        let Some(audited) = versions.next().filter(has_terms) else {
            return Err(make_unsigned_error(contract_path, &contract.parties.join("`, `")));
        };
        let describe = |version: SignedVersion| {
            let header = version.signatures.cover;
            let directory = get_version_directory(contract_path, &header.id());
            EarlierVersion { header, directory: Some(directory).filter(|path| path.is_dir()) }
        };
        let earlier = versions.filter(is_accepted).map(describe).collect();
        let versions = ContractVersions { contract_path: contract_path.into(), audited, earlier };
        if versions.earlier.is_empty() {
            versions.require_signatures()?;
        }
        Ok(versions)
    }

    /// Fails unless runs of the audited version are accepted.
    pub fn require_signatures(&self) -> Result<(), Error> {
        if is_accepted(&self.audited) {
            return Ok(());
        }
        let parties = self.audited.signatures.list_missing_signers().join("`, `");
        Err(make_unsigned_error(&self.contract_path, &parties))
    }
}

/// Another party's new signature file can overwrite its old one before this party signs again, so a
/// superseded version need not have them all. Its card ran it only with every party's signature.
fn is_accepted(version: &SignedVersion) -> bool {
    version.is_superseded || version.signatures.list_missing_signers().is_empty()
}

fn make_unsigned_error(contract_path: &Path, parties: &str) -> Error {
    let message = format!("there is no signature of it here from `{parties}`");
    Error::from_failed_verification(contract_path, &message)
}
