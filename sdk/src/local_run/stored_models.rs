//! Lets a local run use the models that any earlier firmware sealed in its state directory.
//!
//! That directory holds the ephemeral card's device secret, and its user is every party. So the key
//! of each firmware can be derived here from its measurement, and no consent is needed. The job gets
//! copies that are sealed for the running firmware, and the originals are never modified.

use crate::card::UpgradeError;
use crate::{Error, atomic_file};
use hex::FromHex;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use strongroom_crypto::identity::Identity;
use strongroom_crypto::seal::SEALED_BYTES;
use strongroom_crypto::{envelope, model_metadata};
use strongroom_protocol::digest::Hash;
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_protocol::message;
use strongroom_protocol::model_persistence::{ModelId, SignedMetadata};
use strongroom_protocol::plan::Plan;
use strongroom_protocol::types::Value;
use strongroom_protocol::wire::{FRAME_BYTES, FrameHeader, HEADER_BYTES};
use tempfile::TempDir;

/// Has an empty file for each firmware that has run on the state directory, whose name is the
/// measurement in hex. The suffix is the format's version.
const MEASUREMENT_DIRECTORY_NAME: &str = "firmware.v1";

/// The firmware of commit 2126c8c, built with Rust 1.95.0. That release recorded no measurement.
const FIRST_RELEASE_MEASUREMENT: &str =
    "e1cb74cf88a9f96f77d82c4d9bd343f134fc46ef29c3c04f375981eb753d128e";

/// The models of one job, in a temporary subdirectory of `state_directory`.
pub(super) struct JobModelDirectory<'a> {
    state_directory: &'a Path,
    job_directory: TempDir,
    device_secret: &'a [u8; 32],
    /// The identity of the running firmware.
    identity: Identity,
}

impl<'a> JobModelDirectory<'a> {
    /// Durably records `measurement`, that of the running firmware, before it can seal a model.
    pub fn create(
        state_directory: &'a Path,
        device_secret: &'a [u8; 32],
        measurement: &Hash,
    ) -> Result<Self, Error> {
        let directory = state_directory.join(MEASUREMENT_DIRECTORY_NAME);
        fs::create_dir_all(&directory).map_err(Error::map_write(&directory))?;
        let path = directory.join(hex::encode(measurement));
        atomic_file::replace(&path, &[], atomic_file::PUBLIC_MODE)?;
        let job_directory =
            TempDir::new_in(state_directory).map_err(Error::map_write(state_directory))?;
        let identity = Identity::derive(device_secret, measurement);
        Ok(JobModelDirectory { state_directory, job_directory, device_secret, identity })
    }

    pub fn get_path(&self) -> &Path {
        self.job_directory.path()
    }

    /// Copies each model that `plan` loads with `parameters`. The job reports one that is missing.
    pub fn import_models(&self, plan: &Plan, parameters: &[Value]) -> Result<(), Error> {
        let references =
            plan.models.iter().filter_map(|model| model.persistence.stored_model.as_ref());
        for id in references.filter_map(|reference| reference.get_model_id(parameters)) {
            let path = self.state_directory.join(hex::encode(id));
            let file = match fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                file => file.map_err(Error::map_read(&path))?,
            };
            let measurement_directory = self.state_directory.join(MEASUREMENT_DIRECTORY_NAME);
            let measurements = list_measurements(&measurement_directory)
                .map_err(Error::map_read(&measurement_directory))?;
            let reseal = |measurement| {
                let sealer = Identity::derive(self.device_secret, measurement);
                reseal_model(&file, &id, &sealer, &self.identity)
            };
            let resealed = measurements
                .iter()
                .find_map(reseal)
                .ok_or(UpgradeError::UndecryptableModel { path, measurement_directory })?;
            let copy_path = self.get_path().join(hex::encode(id));
            fs::write(&copy_path, resealed).map_err(Error::map_write(&copy_path))?;
        }
        Ok(())
    }

    /// Moves the models that the job created to the state directory.
    pub fn commit(self) -> Result<(), Error> {
        let move_new_models = || {
            for file in fs::read_dir(self.get_path())? {
                let file = file?;
                let destination = self.state_directory.join(file.file_name());
                if !destination.try_exists()? {
                    fs::rename(file.path(), destination)?;
                }
            }
            File::open(self.state_directory)?.sync_all()
        };
        move_new_models().map_err(Error::map_write(self.state_directory))
    }
}

fn list_measurements(directory: &Path) -> io::Result<Vec<Hash>> {
    let mut names = vec![FIRST_RELEASE_MEASUREMENT.into()];
    for file in fs::read_dir(directory)? {
        names.push(file?.file_name());
    }
    let parse = |name: &OsString| Hash::from_hex(name.as_encoded_bytes()).ok();
    Ok(names.iter().filter_map(parse).collect())
}

/// Returns the model `file` as `recipient` would have sealed it, or `None` unless every page was
/// sealed for `sealer`.
///
/// The ephemeral public key, and so `id`, is unchanged. No nonce is reused with another plaintext:
/// the page key depends on `recipient`, and the signature is deterministic.
fn reseal_model(
    file: &[u8],
    id: &ModelId,
    sealer: &Identity,
    recipient: &Identity,
) -> Option<Vec<u8>> {
    let ([key_frame, frames @ ..], []) = file.as_chunks::<FRAME_BYTES>() else { return None };
    let public_key = key_frame[HEADER_BYTES..].first_chunk()?;
    let old_key = envelope::open(sealer, public_key);
    let new_key = envelope::open(recipient, public_key);
    let mut resealed = key_frame.to_vec();
    for (index, mut frame) in frames.iter().copied().enumerate() {
        let FrameHeader::Store { spill, page, .. } = FrameHeader::decode(&frame)? else {
            return None;
        };
        let buffer: &mut [u8; SEALED_BYTES] = frame[HEADER_BYTES..].first_chunk_mut()?;
        old_key.open(spill, page, buffer).ok()?;
        if index == 0 {
            replace_signature(&mut buffer[..PAGE_BYTES], id, recipient)?;
        }
        new_key.seal(spill, page, buffer);
        resealed.extend(frame);
    }
    (!frames.is_empty()).then_some(resealed)
}

/// Signs the metadata in `page` as `signer`. The metadata's bounded size always fits one page.
fn replace_signature(page: &mut [u8], id: &ModelId, signer: &Identity) -> Option<()> {
    let mut unread_page = Some(&*page);
    let read_page =
        |bytes: &mut Vec<u8>| unread_page.take().map(|page| bytes.extend(page)).ok_or(());
    let SignedMetadata { metadata, .. } = message::read(read_page).ok()??;
    let write_page = |signed: &message::Page| {
        page.copy_from_slice(signed);
        Ok::<(), ()>(())
    };
    message::write(&model_metadata::sign(metadata, id, signer), write_page).ok()
}
