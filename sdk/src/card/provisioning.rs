//! The life cycle of a card that is stored in a directory: manufacture, firmware updates, erasure.

use super::upgrade::{FlashOptions, UpgradeReport, check_upgrade};
use super::{CardImages, EmulatedCard};
use crate::Error;
use crate::atomic_file::{self, PUBLIC_MODE};
use crate::keys::encode_certificate_pem;
use std::path::Path;
use strongroom_boot::image::{self, FirmwareVersion, ImageHeader};
use strongroom_boot::key_memory::{DeviceSecret, KeyMemory};
use strongroom_boot::slots::FlashSlot;
use strongroom_crypto::authority::{FirmwareSigningKey, ManufacturerKey};
use strongroom_party::keys;
use strongroom_qemu::{
    Board, CardStorage, Enclosure, EnclosureConfig, EnclosureError, EnclosureEvent, HaltReason,
    StateDirectory,
};

/// A card's Ed25519 public keys.
#[derive(Clone, Copy, Debug)]
pub struct CardKeys {
    pub device_key: [u8; 32],
    pub factory_key: [u8; 32],
    pub owner_key: [u8; 32],
}

impl From<&KeyMemory> for CardKeys {
    fn from(keys: &KeyMemory) -> CardKeys {
        CardKeys {
            device_key: keys.device_key,
            factory_key: keys.factory_key,
            owner_key: keys.owner_key,
        }
    }
}

/// Manufactures a card in `card_path`, which must not exist, and returns its device key. The card
/// generates that key on first power-on, and the factory's private key certifies it.
pub fn init_card(
    images: CardImages,
    card_path: &Path,
    factory_key_path: &Path,
    owner_public_key_path: &Path,
) -> Result<[u8; 32], Error> {
    let factory = ManufacturerKey::from_seed(&*keys::read_seed(factory_key_path)?);
    let owner_key = keys::read_ed25519(owner_public_key_path)?;
    atomic_file::create_directory(card_path, |path| {
        let root_certificate = encode_certificate_pem(&factory.issue_root_certificate());
        atomic_file::create(&path.join("factory.pem"), root_certificate.as_bytes(), PUBLIC_MODE)?;

        let directory =
            StateDirectory::create(path, &KeyMemory::blank(owner_key, factory.public_key()))?;
        let storage = CardStorage::load(&directory)?;
        let (enclosure, _endpoint) =
            Enclosure::start(&EnclosureConfig::new(images.boot, &storage))?;
        let EnclosureEvent::DeviceKey(device_key) = enclosure.next_event()? else {
            return Err(EnclosureError::Unresponsive.into());
        };
        drop(enclosure);
        let certificate = factory.certify_device(&device_key);
        let keys = KeyMemory { certificate, ..directory.read_key_memory()? };
        directory.write_key_memory(&keys.to_bytes())?;
        Ok(device_key)
    })
}

/// Signs the ELF file `firmware` as `version`, and writes the image to the new file `image_path`.
pub fn sign_firmware(
    firmware: &[u8],
    version: u64,
    owner_key_path: &Path,
    image_path: &Path,
) -> Result<FirmwareVersion, Error> {
    let (image, release) = build_signed_image(firmware, version, owner_key_path)?;
    atomic_file::create(image_path, &image, PUBLIC_MODE)?;
    Ok(release)
}

fn build_signed_image(
    firmware: &[u8],
    version: u64,
    owner_key_path: &Path,
) -> Result<(Vec<u8>, FirmwareVersion), Error> {
    let owner = FirmwareSigningKey::from_seed(&*keys::read_seed(owner_key_path)?);
    let header = ImageHeader::sign(&owner, version, firmware).map_err(EnclosureError::from)?;
    Ok(([&header.to_bytes(), firmware].concat(), header.firmware_version))
}

#[derive(Clone, Copy, Debug)]
pub enum FirmwareSource<'a> {
    /// A file from [`sign_firmware`].
    SignedImage(&'a Path),
    /// [`CardImages::firmware`], signed as the card's next version with this private key.
    SignWithOwnerKey(&'a Path),
}

/// Writes firmware to the card's spare flash slot, boots it, and returns what booted.
///
/// Fails with [`Error::Upgrade`], and changes nothing, if the firmware would make sealed data
/// unreadable. It never writes to the host's state directory.
pub fn flash_card(
    images: CardImages,
    card_path: &Path,
    source: FirmwareSource,
    options: &FlashOptions,
) -> Result<(FirmwareVersion, UpgradeReport), Error> {
    let directory = StateDirectory::open(card_path)?;
    let keys = directory.read_key_memory()?;
    let image = match source {
        FirmwareSource::SignedImage(path) => atomic_file::read(path)?,
        FirmwareSource::SignWithOwnerKey(path) => {
            let next_version = keys.installed.version.saturating_add(1);
            build_signed_image(images.firmware, next_version, path)?.0
        }
    };
    // The boot image enforces both checks. Repeating them here gives a specific error, and leaves
    // the flash unchanged.
    if matches!(keys.secret, DeviceSecret::Erased) {
        return Err(EnclosureError::Halted(HaltReason::Tampered).into());
    }
    let successor = image::verify(&image, &keys.owner_key, &keys.installed)
        .map_err(EnclosureError::from)?
        .firmware_version();
    // The installed firmware seals nothing after this check: `directory` is locked, and once the
    // slot is complete every boot selects the successor.
    let report = check_upgrade(card_path, &keys, &directory.read_ledger()?, &successor, options)?;
    directory.write_spare_slot(&image)?;
    EmulatedCard::boot(images, &directory, Board::default())?;
    Ok((directory.read_key_memory()?.installed, report))
}

pub struct CardInfo {
    pub keys: CardKeys,
    /// The newest firmware that has booted. Its version is 0 if none has.
    pub firmware: FirmwareVersion,
    pub slot: FlashSlot,
    /// The firmware's and the device's certificates in PEM, or why the card did not boot.
    pub certificate_chain: Result<String, EnclosureError>,
}

impl CardInfo {
    /// Whether the card failed to boot only because it has never been flashed.
    pub fn is_unflashed(&self) -> bool {
        self.firmware.version == 0
            && matches!(self.certificate_chain, Err(EnclosureError::Halted(HaltReason::NoFirmware)))
    }

    /// Writes `certificate_chain` to the new file `path`.
    pub fn write_chain(self, path: &Path) -> Result<(), Error> {
        atomic_file::create(path, self.certificate_chain?.as_bytes(), PUBLIC_MODE)
    }
}

/// Boots a card, and reads its public state. A boot failure is returned in `certificate_chain`.
pub fn inspect_card(images: CardImages, card_path: &Path) -> Result<CardInfo, Error> {
    let directory = StateDirectory::open(card_path)?;
    let certificate = EmulatedCard::boot(images, &directory, Board::default())
        .map(|(_, certificate)| certificate);
    let keys = directory.read_key_memory()?;
    Ok(CardInfo {
        keys: CardKeys::from(&keys),
        firmware: keys.installed,
        slot: keys.slot,
        certificate_chain: certificate.map(|certificate| encode_chain(&certificate, &keys)),
    })
}

/// Writes to the new file `chain_path` the certificate chain that the signed image at `image_path`
/// would have on this card, without booting the image. A contract's `reseal_for` takes this chain.
pub fn certify_successor(
    images: CardImages,
    card_path: &Path,
    image_path: &Path,
    chain_path: &Path,
) -> Result<(CardKeys, FirmwareVersion), Error> {
    let directory = StateDirectory::open(card_path)?;
    let keys = directory.read_key_memory()?;
    let release = image::verify(&atomic_file::read(image_path)?, &keys.owner_key, &keys.installed)
        .map_err(EnclosureError::from)?
        .firmware_version();
    let storage = CardStorage::load(&directory)?;
    let successor = Some(release.measurement);
    let (enclosure, _endpoint) = Enclosure::start(&EnclosureConfig {
        successor,
        ..EnclosureConfig::new(images.boot, &storage)
    })?;
    let EnclosureEvent::Successor { certificate } = enclosure.next_event()? else {
        return Err(EnclosureError::Unresponsive.into());
    };
    atomic_file::create(chain_path, encode_chain(&certificate, &keys).as_bytes(), PUBLIC_MODE)?;
    Ok((CardKeys::from(&keys), release))
}

/// Erases a card's secrets permanently, even while it is being served.
pub fn tamper_card(card_path: &Path) -> Result<CardKeys, Error> {
    Ok(CardKeys::from(&StateDirectory::trip_tamper_line(card_path)?))
}

fn encode_chain(firmware_certificate: &[u8], keys: &KeyMemory) -> String {
    encode_certificate_pem(firmware_certificate) + &encode_certificate_pem(&keys.certificate)
}
