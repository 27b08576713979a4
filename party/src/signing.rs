//! Contract signatures and their files.
//!
//! Signing `NAME.toml` writes `NAME.PARTY.sig`, which is public, and `NAME.plan`, which the party
//! retains. A party joins with the stored plan, so a later planner version cannot change what it
//! signed.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use strongroom_crypto::keys::{PartyKey, verify};
use strongroom_planner::diagnostics::{self, DocumentError};
use strongroom_planner::keys::format_fingerprint;
use strongroom_protocol::agreement::{Agreement, ContractTerms, Cover, VERSION};
use strongroom_protocol::digest::Hash;
use strongroom_protocol::message::{decode, decode_padded, encode};

const SIGNATURE_LABEL: &str = "STRONGROOM SIGNATURE";
const PLAN_LABEL: &str = "STRONGROOM PLAN";

#[derive(Debug, thiserror::Error)]
pub enum SigningError {
    #[error(transparent)]
    Document(#[from] DocumentError),
    #[error("the contract names no party with this key, {0}")]
    NotAParty(String),
    #[error("party `{party}` has not signed {}; run `strongroom contract sign`", contract.display())]
    Unsigned { party: String, contract: PathBuf },
    #[error(
        "{} or a key that it names has changed since it was signed; put it back, or have every \
         party sign again",
        .0.display()
    )]
    Changed(PathBuf),
}

/// A party, and an agreement that it has signed.
pub struct Signer {
    pub key: PartyKey,
    pub agreement: Agreement,
    pub party: u16,
    pub signature: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SignatureFile {
    /// Must be the first field: its encoding starts with the version that `decode_pem` checks.
    pub cover: Cover,
    party: u16,
    signature: Vec<u8>,
}

impl Signer {
    pub fn new(key: PartyKey, agreement: Agreement) -> Result<Signer, SigningError> {
        let party = find_party_by_key(&key, &agreement.terms)?;
        Ok(Signer { signature: key.sign(&agreement.to_cover().id()), key, agreement, party })
    }

    /// Loads the plan and signature that the holder of `key` stored next to the file `contract`.
    /// Fails if they do not match the contract's current `terms` and `parties`.
    pub fn load(
        contract: &Path,
        terms: &ContractTerms,
        parties: &[String],
        key: PartyKey,
    ) -> Result<Signer, SigningError> {
        let party = find_party_by_key(&key, terms)?;
        let name = &parties[usize::from(party)];
        let signature = get_signature_path(contract, name);
        let plan = get_plan_path(contract);
        if !signature.exists() || !plan.exists() {
            return Err(SigningError::Unsigned { party: name.clone(), contract: contract.into() });
        }
        let signed = read_signature(&signature)?;
        let agreement = read_plan(&plan)?;
        if agreement.terms != *terms
            || (signed.cover, signed.party) != (agreement.to_cover(), party)
        {
            return Err(SigningError::Changed(contract.into()));
        }
        Ok(Signer { key, agreement, party, signature: signed.signature })
    }

    pub fn name(&self) -> &str {
        &self.agreement.plan.parties[usize::from(self.party)]
    }

    /// Returns the path and contents of the plan file and of the signature file.
    pub fn files(&self, contract: &Path) -> [(PathBuf, String); 2] {
        let cover = self.agreement.to_cover();
        let signature = self.signature.clone();
        let signature = SignatureFile { cover, party: self.party, signature };
        [
            (get_plan_path(contract), encode_pem(PLAN_LABEL, &self.agreement)),
            (get_signature_path(contract, self.name()), encode_pem(SIGNATURE_LABEL, &signature)),
        ]
    }
}

/// A contract, and the parties that have signed it.
#[derive(Clone)]
pub struct ContractSignatures {
    pub cover: Cover,
    signers: BTreeSet<u16>,
}

impl ContractSignatures {
    pub fn unsigned(cover: Cover) -> ContractSignatures {
        ContractSignatures { cover, signers: BTreeSet::new() }
    }

    /// Returns the names of the parties that have not signed.
    pub fn list_missing_signers(&self) -> Vec<&str> {
        let parties = self.cover.parties.iter().zip(0..);
        parties
            .filter(|(_, party)| !self.signers.contains(party))
            .map(|(name, _)| name.as_str())
            .collect()
    }
}

/// The verified `.sig` files in a directory, grouped by contract id.
#[derive(Default)]
pub struct Signatures {
    pub contracts: BTreeMap<Hash, ContractSignatures>,
    /// One error for each unreadable or invalid signature file.
    pub problems: Vec<DocumentError>,
}

impl Signatures {
    /// Loads the signature files in the directory that contains `contract`.
    pub fn beside(contract: &Path) -> Signatures {
        let mut signatures = Signatures::default();
        signatures.add_folder(&contract.with_file_name("."), 0);
        signatures
    }

    /// Loads the signature files in `directory` and in subdirectories up to `depth` levels below
    /// it.
    pub fn add_folder(&mut self, directory: &Path, depth: usize) {
        let paths = list_directory(directory).unwrap_or_else(|source| {
            self.problems.push(DocumentError::Read { path: directory.into(), source });
            BTreeSet::new()
        });
        for path in paths {
            if path.is_dir() && depth > 0 {
                self.add_folder(&path, depth - 1);
            } else if is_signature_path(&path) {
                match read_signature(&path) {
                    Ok(SignatureFile { cover, party, .. }) => {
                        let signed = self.contracts.entry(cover.id());
                        signed.or_insert(ContractSignatures::unsigned(cover)).signers.insert(party);
                    }
                    Err(error) => self.problems.push(error),
                }
            }
        }
    }
}

/// Returns the system time in seconds since 1970, the unit of [`ContractTerms::expires`].
pub fn get_unix_time() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |now| now.as_secs() as i64)
}

fn find_party_by_key(key: &PartyKey, terms: &ContractTerms) -> Result<u16, SigningError> {
    terms
        .find_party(&key.public())
        .ok_or_else(|| SigningError::NotAParty(format_fingerprint(&key.public())))
}

pub(crate) fn list_directory(directory: &Path) -> std::io::Result<BTreeSet<PathBuf>> {
    std::fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect()
}

pub(crate) fn is_signature_path(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sig"))
}

pub(crate) fn get_plan_path(contract: &Path) -> PathBuf {
    contract.with_extension("plan")
}

pub(crate) fn read_plan(path: &Path) -> Result<Agreement, DocumentError> {
    diagnostics::load_document(path, |text| decode_pem(PLAN_LABEL, text))
}

pub(crate) fn get_signature_path(contract: &Path, party: &str) -> PathBuf {
    contract.with_extension(format!("{party}.sig"))
}

pub(crate) fn read_signature(path: &Path) -> Result<SignatureFile, DocumentError> {
    diagnostics::load_document(path, |text| {
        let signed: SignatureFile = decode_pem(SIGNATURE_LABEL, text)?;
        let SignatureFile { cover, party, signature } = &signed;
        let keys = &cover.terms.party_keys;
        let key = keys.get(usize::from(*party)).filter(|_| keys.len() == cover.parties.len());
        if !key.is_some_and(|key| verify(key, &cover.id(), signature)) {
            return Err("the signature is false, or the file has been altered".into());
        }
        Ok(signed)
    })
}

fn encode_pem(label: &str, value: &impl Serialize) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, encode(value)), config)
}

fn decode_pem<T: DeserializeOwned>(label: &str, text: &str) -> Result<T, String> {
    let block = diagnostics::parse_pem_blocks(text)
        .into_iter()
        .flatten()
        .find(|block| block.tag() == label);
    let block = block.ok_or("it is not as `strongroom contract sign` wrote it")?;
    if !matches!(decode_padded(block.contents()), Some(1..=VERSION)) {
        return Err("it was written by a later version of Strongroom, or is damaged".into());
    }
    decode(block.contents()).ok_or_else(|| "it is damaged; ask for it again".into())
}
