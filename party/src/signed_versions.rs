//! The versions of a contract that were signed earlier, which auditing their runs needs.
//!
//! `signed-versions/NAME/ID/`, beside `NAME.toml`, has one version's text and, once signing has
//! replaced them, its plan and signatures. A host scans only one level of subdirectories, so it does
//! not serve these versions.

use crate::signing::{
    get_plan_path, get_signature_path, is_signature_path, list_directory, read_plan, read_signature,
};
use crate::{ContractSignatures, DocumentError, Signatures, Signer};
use std::path::{Path, PathBuf};
use strongroom_protocol::digest::{Hash, digest};

const DIRECTORY_NAME: &str = "signed-versions";

/// A contract that has a valid signature beside the contract's file, or among the kept files.
pub struct SignedVersion {
    pub signatures: ContractSignatures,
    /// Whether this is the version in `NAME.plan`, which `join` runs.
    pub is_current: bool,
    /// Whether an earlier `NAME.plan` had this version. Only signing writes that file, so no other
    /// party can add such a version.
    pub is_superseded: bool,
}

/// Returns the directory for the files of the version of `contract` that has this `id`.
pub fn get_version_directory(contract: &Path, id: &Hash) -> PathBuf {
    let name = contract.file_stem().unwrap_or_default();
    contract.with_file_name(DIRECTORY_NAME).join(name).join(hex::encode(&id[..8]))
}

/// Returns the path of the kept copy of `file`, which belongs to version `id` of `contract`.
pub fn get_kept_path(contract: &Path, id: &Hash, file: &Path) -> PathBuf {
    get_version_directory(contract, id).join(file.file_name().unwrap_or_default())
}

/// Returns the files to copy before [`Signer::files`] are written, each with its destination: those
/// that would be overwritten, and the other parties' signatures of the replaced plan.
pub fn list_files_to_keep(
    contract: &Path,
    signer: &Signer,
) -> Result<Vec<(PathBuf, PathBuf)>, DocumentError> {
    let plan_path = get_plan_path(contract);
    let signature_path = get_signature_path(contract, signer.name());
    let plan_id = read_plan_id(&plan_path);
    let mut files = Vec::new();
    for (id, path) in [(plan_id, plan_path), (read_signature_id(&signature_path), signature_path)] {
        if path.is_file() {
            // A file that is damaged, or from a later release, is identified by its contents.
            let id = id.map_or_else(|| read_digest(&path), Ok)?;
            files.push((id, path));
        }
    }
    if let Some(plan_id) = plan_id {
        let directory = contract.with_file_name(".");
        let paths = list_directory(&directory)
            .map_err(|source| DocumentError::Read { path: directory, source })?;
        for path in paths {
            if is_signature_path(&path) && read_signature_id(&path) == Some(plan_id) {
                files.push((plan_id, path));
            }
        }
    }
    let new_id = signer.agreement.to_cover().id();
    files.retain(|(id, _)| *id != new_id);
    let add_destination = |(id, path): (Hash, PathBuf)| {
        let destination = get_kept_path(contract, &id, &path);
        (path, destination)
    };
    Ok(files.into_iter().map(add_destination).collect())
}

/// Loads the signatures beside `contract` and the kept ones, for contracts of any name.
pub fn list_versions(contract: &Path) -> Vec<SignedVersion> {
    let mut signatures = Signatures::beside(contract);
    signatures.add_folder(&contract.with_file_name(DIRECTORY_NAME), 2);
    let plan_path = get_plan_path(contract);
    let current_id = read_plan_id(&plan_path);
    let classify = |(id, signatures): (Hash, ContractSignatures)| {
        let is_current = current_id == Some(id);
        let has_kept_plan = read_plan_id(&get_kept_path(contract, &id, &plan_path)) == Some(id);
        SignedVersion { signatures, is_current, is_superseded: has_kept_plan && !is_current }
    };
    signatures.contracts.into_iter().map(classify).collect()
}

fn read_plan_id(path: &Path) -> Option<Hash> {
    Some(read_plan(path).ok()?.to_cover().id())
}

fn read_signature_id(path: &Path) -> Option<Hash> {
    Some(read_signature(path).ok()?.cover.id())
}

fn read_digest(path: &Path) -> Result<Hash, DocumentError> {
    let bytes =
        std::fs::read(path).map_err(|source| DocumentError::Read { path: path.into(), source })?;
    Ok(digest("file", &bytes))
}
