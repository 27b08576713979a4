//! Image selection with torn, corrupt and rolled-back flash contents.

use strongroom_boot::image::{FirmwareVersion, ImageHeader};
use strongroom_boot::key_memory::KeyMemory;
use strongroom_boot::slots::{FlashSlot, select_image};
use strongroom_crypto::authority::FirmwareSigningKey;
use strongroom_protocol::wire::enclosure::{FIRMWARE_ADDRESS, HaltReason};

fn make_signed_image(owner: u8, version: u64, fill: u8) -> Vec<u8> {
    let mut firmware = [fill; 64];
    firmware[..6].copy_from_slice(b"\x7FELF\x01\x02");
    firmware[24..28].copy_from_slice(&(FIRMWARE_ADDRESS as u32 + 32).to_be_bytes());
    let header =
        ImageHeader::sign(&FirmwareSigningKey::from_seed(&[owner; 32]), version, &firmware)
            .unwrap();
    [&header.to_bytes()[..], &firmware].concat()
}

fn get_version(image: &[u8]) -> FirmwareVersion {
    ImageHeader::parse(image).unwrap().firmware_version
}

/// Returns the version that boots on owner 1's card, which last booted `make_signed_image(1, 2, 2)`
/// from `slot`.
fn boot(
    slot: FlashSlot,
    current: &[u8],
    spare: &[u8],
) -> Result<FirmwareVersion, HaltReason<&'static str>> {
    let blank = KeyMemory::blank(FirmwareSigningKey::from_seed(&[1; 32]).public_key(), [0; 32]);
    let keys = KeyMemory { installed: get_version(&make_signed_image(1, 2, 2)), slot, ..blank };
    let keys = KeyMemory::from_bytes(&keys.to_bytes()).unwrap();
    let slots = if slot == FlashSlot::A { [current, spare] } else { [spare, current] };
    select_image(slots, &keys).map(|(_, image)| image.firmware_version())
}

#[test]
fn torn_update_boots_old_or_new_firmware() {
    let current = make_signed_image(1, 2, 2);
    let new = make_signed_image(1, 3, 3);
    for (slot, before) in
        [(FlashSlot::A, vec![0; new.len()]), (FlashSlot::B, make_signed_image(1, 1, 1))]
    {
        for cut in 0..=new.len() {
            for torn in [[&new[..cut], &before[cut..]], [&before[..cut], &new[cut..]]] {
                let spare = torn.concat();
                let expected = get_version(if spare == new { &new } else { &current });
                assert_eq!(boot(slot, &current, &spare), Ok(expected), "cut at {cut}");
            }
        }
    }
}

#[test]
fn corrupt_or_wrongly_signed_image_does_not_boot() {
    assert_eq!(boot(FlashSlot::A, &[], &make_signed_image(9, 3, 3)), Err(HaltReason::NoFirmware));
    let new = make_signed_image(1, 3, 3);
    for index in 0..new.len() {
        let mut changed = new.clone();
        changed[index] ^= 1 << (index % 8);
        assert_eq!(boot(FlashSlot::A, &[], &changed), Err(HaltReason::NoFirmware), "byte {index}");
    }
}

#[test]
fn older_version_or_other_image_of_same_version_does_not_boot() {
    for image in [make_signed_image(1, 1, 1), make_signed_image(1, 2, 7)] {
        assert_eq!(boot(FlashSlot::A, &image, &image), Err(HaltReason::Rollback { installed: 2 }));
    }
}

#[test]
fn key_memory_with_unknown_format_is_rejected() {
    let mut bytes = KeyMemory::blank([1; 32], [2; 32]).to_bytes();
    bytes[19] += 1;
    assert!(KeyMemory::from_bytes(&bytes).is_none());
}
