//! Starts, provisions and serves emulated cards. Everything that starts a card needs QEMU.

mod provisioning;
mod self_test;
mod server;
mod upgrade;

pub use provisioning::{
    CardInfo, CardKeys, FirmwareSource, certify_successor, flash_card, init_card, inspect_card,
    sign_firmware, tamper_card,
};
pub use self_test::run_self_test;
pub use server::{CardServerEvent, CardServerOptions, serve_card};
pub use strongroom_qemu::Board;
pub use upgrade::{FlashOptions, SealedData, UpgradeError, UpgradeReport};

use crate::Error;
use crate::local_job::{LocalJobError, generate_secret};
use std::io;
use std::sync::Arc;
use strongroom_boot::key_memory::KeyMemory;
use strongroom_host_driver::{Link, link};
use strongroom_protocol::attestation::Attestation;
use strongroom_qemu::{
    CardStorage, Enclosure, EnclosureConfig, EnclosureError, HostEndpoint, StateDirectory,
};

/// The card's two ELF images. `strongroom::CARD_IMAGES` has those of the command's own build.
#[derive(Clone, Copy)]
pub struct CardImages<'a> {
    pub boot: &'a [u8],
    pub firmware: &'a [u8],
}

/// Configures an ephemeral card, which has no files.
#[derive(Clone, Copy)]
pub struct LaunchOptions {
    pub board: Board,
    pub count_instructions: bool,
    /// Determines the factory key, which the cards of one job must share.
    pub factory_secret: [u8; 32],
    /// Determines the device key.
    pub device_secret: [u8; 32],
}

impl LaunchOptions {
    pub fn with_random_keys(board: Board) -> io::Result<LaunchOptions> {
        let secret = generate_secret()?;
        Ok(LaunchOptions {
            board,
            count_instructions: false,
            factory_secret: secret,
            device_secret: secret,
        })
    }
}

/// Starts the ephemeral cards of a local run. Implement it to intercept a card's link.
pub trait CardLauncher: Sync {
    fn launch_card(&self, options: &LaunchOptions) -> Result<EmulatedCard, EnclosureError>;
}

impl CardLauncher for CardImages<'_> {
    fn launch_card(&self, options: &LaunchOptions) -> Result<EmulatedCard, EnclosureError> {
        let LaunchOptions { board, count_instructions, factory_secret, device_secret } = *options;
        let (storage, keys) =
            CardStorage::new_ephemeral_sibling(self.firmware, &factory_secret, &device_secret)?;
        let config = EnclosureConfig {
            board,
            count_instructions,
            ..EnclosureConfig::new(self.boot, &storage)
        };
        let (enclosure, endpoint) = Enclosure::start(&config)?;
        EmulatedCard::connect(enclosure, endpoint, &keys)
    }
}

/// A running card. Dropping it stops QEMU.
pub struct EmulatedCard {
    pub enclosure: Enclosure,
    pub link: Box<dyn Link>,
    /// What parties must require of this card. It comes from key memory, not from the firmware.
    pub attestation: Attestation,
}

impl EmulatedCard {
    /// Starts an ephemeral card with random keys.
    pub fn start(images: CardImages, board: Board) -> Result<EmulatedCard, EnclosureError> {
        images.launch_card(&LaunchOptions::with_random_keys(board)?)
    }

    /// Boots the card stored in `directory`. Also returns its firmware's certificate, in DER.
    pub fn boot(
        images: CardImages,
        directory: &Arc<StateDirectory>,
        board: Board,
    ) -> Result<(EmulatedCard, Vec<u8>), EnclosureError> {
        let BootedCard { enclosure, endpoint, certificate } = power_on(images, directory, board)?;
        Ok((
            EmulatedCard::connect(enclosure, endpoint, &directory.read_key_memory()?)?,
            certificate,
        ))
    }

    /// Returns the card's own failure if it has halted, since that causes any other job error.
    pub fn get_root_cause(&self, error: LocalJobError) -> Error {
        self.enclosure.failure().map_or(error.into(), Error::Card)
    }

    fn connect(
        enclosure: Enclosure,
        endpoint: HostEndpoint,
        keys: &KeyMemory,
    ) -> Result<EmulatedCard, EnclosureError> {
        Ok(EmulatedCard {
            enclosure,
            link: link::open(endpoint.uart, endpoint.window)?,
            attestation: get_attestation(keys),
        })
    }
}

/// Returns the identity of the card with the key memory `keys`, and of its installed firmware.
fn get_attestation(keys: &KeyMemory) -> Attestation {
    Attestation {
        factory_key: keys.factory_key,
        device_key: keys.device_key,
        firmware: keys.installed.measurement,
        firmware_version: keys.installed.version,
    }
}

/// A card whose firmware has started, and whose link is not yet open.
struct BootedCard {
    enclosure: Enclosure,
    endpoint: HostEndpoint,
    /// The firmware's certificate, in DER.
    certificate: Vec<u8>,
}

fn power_on(
    images: CardImages,
    directory: &Arc<StateDirectory>,
    board: Board,
) -> Result<BootedCard, EnclosureError> {
    let storage = CardStorage::load(directory)?;
    let (enclosure, endpoint) = Enclosure::start(&EnclosureConfig {
        board,
        ..EnclosureConfig::new(images.boot, &storage)
    })?;
    let certificate = enclosure.wait_for_boot()?;
    Ok(BootedCard { enclosure, endpoint, certificate })
}
