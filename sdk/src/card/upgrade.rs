//! Refuses a firmware update that would make the host's sealed data unreadable.
//!
//! Only the firmware that data is sealed for can open it, so an update never passes a key on. The
//! parties move their data beforehand, by collecting outputs and resealing models. This check
//! prevents accidental loss. Confidentiality does not depend on it.

use super::get_attestation;
use crate::Error;
use crate::atomic_file;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fmt, fs, io};
use strongroom_boot::image::FirmwareVersion;
use strongroom_boot::key_memory::KeyMemory;
use strongroom_crypto::envelope::EnvelopeRecipient;
use strongroom_crypto::receipts::verify_entry_signature;
use strongroom_host_driver::Archive;
use strongroom_party::audit::format_utc;
use strongroom_party::receipt::ReceiptBundle;
use strongroom_protocol::attestation::Attestation;
use strongroom_protocol::digest::Hash;
use strongroom_protocol::ledger::Ledger;
use strongroom_protocol::model_persistence::{ModelId, SealingTarget};
use strongroom_protocol::receipt::{LogEntry, LogEvent, SignedEntry};

const DEFAULT_STATE_DIRECTORY_NAME: &str = "state";

#[derive(Clone, Debug, Default)]
pub struct FlashOptions {
    /// The state directory of the card's host. The default is `state` beside the card's directory.
    pub host_state_directory: Option<PathBuf>,
    /// A trainer's receipt from each run that resealed models for the new firmware.
    pub reseal_receipt_paths: Vec<PathBuf>,
    /// Flashes even if sealed data becomes unreadable, or cannot be listed.
    pub discard_sealed_data: bool,
}

/// What an update did to the host's sealed data.
#[derive(Clone, Debug, Default)]
pub struct UpgradeReport {
    /// The old and the new id of each model that was resealed for the new firmware.
    pub resealed_models: Vec<(ModelId, ModelId)>,
    /// Empty unless [`FlashOptions::discard_sealed_data`] is set.
    pub discarded: Vec<SealedData>,
}

/// Data in the host's storage that the new firmware cannot open.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum SealedData {
    /// A run's outputs for the party with the index `party`, which has not acknowledged them.
    Outputs { contract_id: Hash, run: u32, party: u16 },
    /// `modified_time` is that of the file, in Unix seconds.
    Model { modified_time: i64, path: PathBuf },
}

impl fmt::Display for SealedData {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            SealedData::Outputs { contract_id, run, party } => write!(
                formatter,
                "the uncollected outputs of run {run} of contract {}, for party number {} in its \
                 `parties`",
                hex::encode(&contract_id[..8]),
                u32::from(*party) + 1
            ),
            SealedData::Model { modified_time, path } => {
                let time = format_utc(*modified_time);
                write!(formatter, "the model {}, written {time}", path.display())
            }
        }
    }
}

/// Why sealed data cannot pass from one firmware to another.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UpgradeError {
    #[error(
        "the new firmware could not open this sealed data:{}",
        .0.iter().flat_map(|data| ["\n  ".into(), data.to_string()]).collect::<String>()
    )]
    DataLoss(Vec<SealedData>),
    #[error(
        "the card may have sealed models or outputs that the new firmware could not open, and its \
         host's state directory {} cannot be read: {source}",
        path.display()
    )]
    StateUnreadable { path: PathBuf, source: io::Error },
    #[error(
        "the card may have sealed models or outputs that the new firmware could not open, and {} \
         is not its host's current state directory: the log there lacks the card's last entry",
        .0.display()
    )]
    StateMismatch(PathBuf),
    #[error(
        "the card's ledger is damaged or in a newer format, so its sealed data cannot be listed"
    )]
    UnknownLedger,
    #[error("{}: {problem}", path.display())]
    InvalidResealReceipt { path: PathBuf, problem: String },
    /// A local run cannot decrypt the model at `path`.
    #[error(
        "cannot decrypt the model {}: it is damaged, belongs to another directory, or was sealed by \
         an unknown build. In the last case, create an empty file in {} whose name is the firmware \
         measurement that that build's `strongroom doctor` prints",
        path.display(),
        measurement_directory.display()
    )]
    UndecryptableModel { path: PathBuf, measurement_directory: PathBuf },
}

/// Checks an update to `successor` of the card in `card_path`, which has the key memory `keys` and
/// the encoded ledger `ledger`.
pub(super) fn check_upgrade(
    card_path: &Path,
    keys: &KeyMemory,
    ledger: &[u8],
    successor: &FirmwareVersion,
    options: &FlashOptions,
) -> Result<UpgradeReport, Error> {
    // A card with an empty ledger has sealed nothing, so a default directory would be another's.
    let has_no_state = ledger.is_empty() && options.host_state_directory.is_none();
    if has_no_state || keys.installed.version == 0 || keys.installed == *successor {
        return Ok(UpgradeReport::default());
    }
    let card = get_attestation(keys);
    let mut resealed_models = Vec::new();
    for path in &options.reseal_receipt_paths {
        let models = parse_reseal_receipt(&atomic_file::read(path)?, &card, successor);
        resealed_models.extend(models.map_err(|problem| UpgradeError::InvalidResealReceipt {
            path: path.clone(),
            problem,
        })?);
    }
    let default_directory = card_path.with_file_name(DEFAULT_STATE_DIRECTORY_NAME);
    let directory = options.host_state_directory.as_ref().unwrap_or(&default_directory);
    let inventory = StateInventory { directory, card };
    let discarded = match inventory.list_lost_data(ledger, successor, &resealed_models) {
        lost_data if options.discard_sealed_data => lost_data.unwrap_or_default(),
        Ok(lost_data) if lost_data.is_empty() => lost_data,
        Ok(lost_data) => return Err(UpgradeError::DataLoss(lost_data).into()),
        Err(error) => return Err(error.into()),
    };
    Ok(UpgradeReport { resealed_models, discarded })
}

/// Returns the old and new id of each model that, by the receipt file `bytes`, the installed
/// firmware of `card` resealed for `successor` on the same device.
fn parse_reseal_receipt(
    mut bytes: &[u8],
    card: &Attestation,
    successor: &FirmwareVersion,
) -> Result<Vec<(ModelId, ModelId)>, String> {
    let bundle = ReceiptBundle::read(&mut bytes).ok_or("it is not a receipt, or is damaged")?;
    if bundle.verify().is_none()
        || verify_entry_signature(&bundle.signed, card) != Some(card.firmware)
    {
        return Err("this card's installed firmware did not sign it".into());
    }
    let summary = bundle.get_summary();
    let get_ids = |&(model_index, new_id): &(u16, ModelId)| {
        let persistence = &bundle.agreement.plan.models.get(usize::from(model_index))?.persistence;
        let reference = persistence.stored_model.as_ref()?;
        let Some(SealingTarget::Other([firmware, device])) = &persistence.seal_for else {
            return None;
        };
        let recipient = EnvelopeRecipient::from_chain([firmware, device], &card.factory_key)?;
        let is_for_successor = recipient.device_key == card.device_key
            && recipient.measurement == successor.measurement;
        // Only a trainer's receipt omits a model that failed.
        let is_usable = summary.failure.is_none()
            && (reference.trainers.is_empty() || reference.trainers.contains(&bundle.party));
        let old_id = reference.get_model_id(&summary.parameters)?;
        (is_for_successor && is_usable).then_some((old_id, new_id))
    };
    let ids: Vec<_> = summary.models.iter().filter_map(get_ids).collect();
    if ids.is_empty() {
        return Err(format!(
            "it is not a trainer's receipt from a successful run that resealed a model for \
             firmware {} on this card",
            hex::encode(successor.measurement)
        ));
    }
    Ok(ids)
}

/// Lists the data in the host's state directory `directory` that depends on the firmware of `card`.
struct StateInventory<'a> {
    directory: &'a Path,
    card: Attestation,
}

impl StateInventory<'_> {
    fn list_lost_data(
        &self,
        ledger: &[u8],
        successor: &FirmwareVersion,
        resealed_models: &[(ModelId, ModelId)],
    ) -> Result<Vec<SealedData>, UpgradeError> {
        // A contract names the firmware's version, so every update ends its collection. A model's
        // key depends only on the measurement.
        let ledger = Ledger::decode(ledger).map_err(|_| UpgradeError::UnknownLedger)?;
        let mut lost_data = self.list_uncollected_outputs(&ledger)?;
        if successor.measurement != self.card.firmware {
            let models = self.list_models_not_resealed(resealed_models);
            lost_data.extend(models.map_err(|source| self.to_read_error(source))?);
        }
        lost_data.sort();
        Ok(lost_data)
    }

    /// Returns each output that the card would release, and whose delivery is not in the log.
    fn list_uncollected_outputs(&self, ledger: &Ledger) -> Result<Vec<SealedData>, UpgradeError> {
        let Some(head) = &ledger.log_head else { return Ok(Vec::new()) };
        let receipts =
            Archive::list_receipts(self.directory).map_err(|source| self.to_read_error(source))?;
        let now = to_unix_seconds(SystemTime::now());
        let mut uncollected = BTreeSet::new();
        // After a power loss, the last entry may be only in the ledger.
        for signed in receipts.iter().chain([head]) {
            let SignedEntry { entry: LogEntry { contract, event, .. }, .. } = signed;
            if let LogEvent::Sealed(receipt) = event
                && ledger.is_collectable(contract, now)
                && verify_entry_signature(signed, &self.card) == Some(self.card.firmware)
            {
                let recipients =
                    (0..).zip(&receipt.parties).filter(|(_, party)| party.outputs.is_some());
                uncollected.extend(recipients.map(|(party, _)| (*contract, receipt.run, party)));
            }
        }

        let mut remove_delivered = |entry: &LogEntry| {
            if let LogEvent::Delivered { run, party } = entry.event {
                uncollected.remove(&(entry.contract, run, party));
            }
        };
        remove_delivered(&head.entry);
        // The card writes an entry only after its host has stored the previous one.
        let mut is_current = head.entry.number == 1;
        let scanned = Archive::scan_log(self.directory, |entry| {
            is_current |= *entry == head.entry || entry.compute_hash() == head.entry.previous;
            remove_delivered(entry);
        });
        scanned.map_err(|source| self.to_read_error(source))?;
        if !is_current {
            return Err(UpgradeError::StateMismatch(self.directory.into()));
        }
        let to_data = |(contract_id, run, party)| SealedData::Outputs { contract_id, run, party };
        Ok(uncollected.into_iter().map(to_data).collect())
    }

    /// A model's file does not show which firmware it is for, so this returns every model but the
    /// pairs in `resealed_models` whose new file exists.
    fn list_models_not_resealed(
        &self,
        resealed_models: &[(ModelId, ModelId)],
    ) -> io::Result<Vec<SealedData>> {
        let models = BTreeMap::from_iter(Archive::list_models(self.directory)?);
        let complete_pairs =
            resealed_models.iter().filter(|(_, new_id)| models.contains_key(new_id));
        let preserved_ids: BTreeSet<_> =
            complete_pairs.flat_map(|&(old_id, new_id)| [old_id, new_id]).collect();
        let to_data = |(_, path): (ModelId, PathBuf)| {
            let modified_time = to_unix_seconds(fs::metadata(&path)?.modified()?);
            Ok(SealedData::Model { modified_time, path })
        };
        models.into_iter().filter(|(id, _)| !preserved_ids.contains(id)).map(to_data).collect()
    }

    fn to_read_error(&self, source: io::Error) -> UpgradeError {
        UpgradeError::StateUnreadable { path: self.directory.into(), source }
    }
}

fn to_unix_seconds(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |duration| duration.as_secs() as i64)
}
