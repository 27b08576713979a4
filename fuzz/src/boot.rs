//! Targets for the boot image's inputs, flash and key memory, and for its handoff to the firmware.

use crate::FuzzTarget;
use crate::input::UnstructuredExt;
use arbitrary::Unstructured;
use strongroom_boot::image::{self, FirmwareVersion, ImageHeader};
use strongroom_boot::key_memory::{DeviceSecret, KeyMemory};
use strongroom_boot::slots;
use strongroom_crypto::authority::{FirmwareSigningKey, ManufacturerKey};
use strongroom_crypto::identity::{Identity, measure};
use strongroom_protocol::wire::enclosure::FIRMWARE_ADDRESS;

fn create_signing_key() -> FirmwareSigningKey {
    FirmwareSigningKey::from_seed(&[1; 32])
}

fn create_elf() -> Vec<u8> {
    let entry = FIRMWARE_ADDRESS as u32 + 32;
    [&b"\x7FELF\x01\x02"[..], &[0; 18], &entry.to_be_bytes(), &[7; 36]].concat()
}

fn sign_image(firmware: &[u8]) -> Option<Vec<u8>> {
    Some(
        [&ImageHeader::sign(&create_signing_key(), 2, firmware).ok()?.to_bytes(), firmware]
            .concat(),
    )
}

/// The input is used twice: as a flash slot, and as an ELF file that the owner signs.
pub const IMAGE: FuzzTarget = FuzzTarget {
    name: "image",
    run: |input| {
        let keys = KeyMemory::blank(create_signing_key().public_key(), [0; 32]);
        if let Some(header) = ImageHeader::parse(input) {
            assert!(input.starts_with(&header.to_bytes()));
        }
        let booted = slots::select_image([input, &[]], &keys).is_ok();
        assert!(
            !booted || input.starts_with(&sign_image(&create_elf()).unwrap()),
            "a forged image boots"
        );

        let Some(image) = sign_image(input) else { return booted };
        let image = image::verify(&image, &keys.owner_key, &keys.installed).unwrap();
        assert_eq!(
            (image.firmware(), image.firmware_version().measurement),
            (input, measure(input))
        );
        assert!((FIRMWARE_ADDRESS..FIRMWARE_ADDRESS + input.len()).contains(&image.entry()));
        true
    },
    seeds: |_| vec![create_elf(), sign_image(&create_elf()).unwrap()],
};

pub const KEY_MEMORY: FuzzTarget = FuzzTarget {
    name: "key_memory",
    run: |input| {
        let Some(keys) = KeyMemory::from_bytes(&Unstructured::new(input).read_array()) else {
            return false;
        };
        let round_trip = KeyMemory::from_bytes(&keys.to_bytes()).unwrap();
        assert_eq!(round_trip.to_bytes(), keys.to_bytes());
        assert_eq!(
            (round_trip.installed, round_trip.certificate),
            (keys.installed, keys.certificate)
        );
        true
    },
    seeds: |_| {
        let blank = KeyMemory::blank([1; 32], [2; 32]);
        let used = KeyMemory {
            secret: DeviceSecret::Provisioned([3; 32].into()),
            certificate: ManufacturerKey::from_seed(&[4; 32]).certify_device(&[5; 32]),
            installed: FirmwareVersion { version: 6, measurement: [7; 32] },
            ..blank.clone()
        };
        [blank, used].iter().map(|keys| keys.to_bytes().to_vec()).collect()
    },
};

pub const HANDOFF: FuzzTarget = FuzzTarget {
    name: "hand_over",
    run: |input| {
        let Some(identity) = Identity::from_bytes(&Unstructured::new(input).read_array()) else {
            return false;
        };
        let round_trip = Identity::from_bytes(&identity.to_bytes()).unwrap();
        assert_eq!(
            (round_trip.to_bytes(), round_trip.chain()),
            (identity.to_bytes(), identity.chain())
        );
        true
    },
    seeds: |_| vec![crate::tls::CARD.to_bytes().to_vec()],
};
