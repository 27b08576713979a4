//! The boot image. It is the only code with access to the device secret: the firmware receives a
//! derived key that is bound to its measurement.

#![no_std]
#![deny(clippy::undocumented_unsafe_blocks)]

use strongroom_board::fault::halt;
use strongroom_board::{enclosure, flash, handoff};
use strongroom_boot::image::FirmwareVersion;
use strongroom_boot::key_memory::{DeviceSecret, KeyMemory};
use strongroom_boot::slots;
use strongroom_crypto::identity::{self, Identity};
use strongroom_protocol::wire::enclosure::{EnclosureMessage, HaltReason};
use zeroize::Zeroizing;

fn main() {
    if !identity::self_test() {
        halt(HaltReason::SelfTest);
    }

    let mut keys = KeyMemory::from_bytes(&enclosure::request(EnclosureMessage::ReadKeyMemory))
        .unwrap_or_else(|| halt(HaltReason::KeyMemory));
    let secret = match &keys.secret {
        DeviceSecret::Provisioned(secret) => secret,
        DeviceSecret::Blank => return provision_device_key(keys),
        DeviceSecret::Erased => halt(HaltReason::Tampered),
    };

    // Certify a future firmware's key, so that models can be sealed for it before it runs. The
    // private key does not leave boot.
    let successor = enclosure::request(EnclosureMessage::GetSuccessor);
    if successor != [0; 32] {
        let identity = Identity::new(secret, &keys.factory_key, keys.certificate, &successor, 0);
        return enclosure::send_message(EnclosureMessage::Successor {
            certificate: identity.chain()[0],
        });
    }

    // Verify and measure.
    // SAFETY: boot never allocates.
    let flash = unsafe { flash::get_slots() };
    let (slot, image) = slots::select_image(flash, &keys).unwrap_or_else(|reason| halt(reason));

    // Commit an update before any of its code runs. After this, no older version boots.
    if (slot, image.firmware_version()) != (keys.slot, keys.installed) {
        (keys.slot, keys.installed) = (slot, image.firmware_version());
        write_key_memory(&keys);
    }

    // Derive the firmware's identity.
    let FirmwareVersion { version, measurement } = image.firmware_version();
    let identity =
        Identity::new(secret, &keys.factory_key, keys.certificate, &measurement, version);

    // Lock key memory. Wait for the reply, or the firmware could flush the UART before the message
    // is sent.
    enclosure::request::<1>(EnclosureMessage::CloseLatch { certificate: identity.chain()[0] });

    // SAFETY: a verified image fits a slot, and its entry point is inside it.
    unsafe { handoff::launch_firmware(image.firmware(), image.entry(), &identity.to_bytes()) }
}

/// Generates the device secret on the first power-on, in the factory.
fn provision_device_key(mut keys: KeyMemory) {
    let secret = Zeroizing::new(enclosure::request(EnclosureMessage::GetEntropy));
    keys.device_key = identity::derive_device_public_key(&secret);
    keys.secret = DeviceSecret::Provisioned(secret);
    write_key_memory(&keys);
    enclosure::send_message(EnclosureMessage::DeviceKey(keys.device_key));
}

fn write_key_memory(keys: &KeyMemory) {
    if enclosure::request(EnclosureMessage::WriteKeyMemory(&*keys.to_bytes())) != [1] {
        halt(HaltReason::KeyMemory);
    }
}
