//! The key memory latch, and firmware updates that are interrupted by power loss.

use std::fs;
use std::sync::Arc;

use strongroom_boot::image::ImageHeader;
use strongroom_boot::key_memory::KeyMemory;
use strongroom_crypto::authority::FirmwareSigningKey;
use strongroom_probe::{BoardCommand, TestCommand};
use strongroom_protocol::wire::enclosure::KEY_MEMORY_BYTES;
use strongroom_qemu::{
    Board, CardStorage, EnclosureConfig, EnclosureError, HaltReason, StateDirectory,
};
use tempfile::TempDir;

use crate::fixtures::{BOARDS, DEVICE_SECRET, PROBE, make_config, run_job, start_card};

fn make_signed_image(owner: &FirmwareSigningKey, version: u64) -> Vec<u8> {
    [&ImageHeader::sign(owner, version, &PROBE).unwrap().to_bytes()[..], &PROBE].concat()
}

/// A card whose spare slot holds the probe as version 1.
fn create_card() -> (TempDir, Arc<StateDirectory>, FirmwareSigningKey) {
    let path = TempDir::new().unwrap();
    let owner = FirmwareSigningKey::derive_ephemeral(&DEVICE_SECRET);
    let keys = CardStorage::new_ephemeral(&PROBE, &DEVICE_SECRET).unwrap().1;
    let keys = KeyMemory { installed: Default::default(), ..keys };
    let directory = StateDirectory::create(path.path(), &keys).unwrap();
    directory.write_spare_slot(&make_signed_image(&owner, 1)).unwrap();
    (path, directory, owner)
}

/// Boots the card, serves one job, and returns the installed firmware version.
fn boot(directory: &Arc<StateDirectory>) -> Result<u64, EnclosureError> {
    let (card, link) = start_card(&EnclosureConfig {
        storage: &CardStorage::load(directory)?,
        ..make_config(Board::Bamboo)
    });
    card.wait_for_boot()?;
    run_job(&*link, &TestCommand::Drain { records: 0 }.to_record()).0.unwrap();
    Ok(directory.read_key_memory()?.installed.version)
}

#[test]
fn the_firmware_can_neither_read_nor_write_key_memory_and_a_reset_opens_the_latch() {
    let (_path, directory, _) = create_card();
    boot(&directory).unwrap();
    let before = directory.read_key_memory().unwrap().to_bytes();
    for &board in &*BOARDS {
        let storage = CardStorage::load(&directory).unwrap();
        let (_card, link) =
            start_card(&EnclosureConfig { storage: &storage, ..make_config(board) });
        let (_, replies) =
            run_job(&*link, &TestCommand::Board(BoardCommand::TryKeyMemory).to_record());
        assert_eq!(replies, [0; 1 + KEY_MEMORY_BYTES]);
        assert_eq!(directory.read_key_memory().unwrap().to_bytes(), before);
    }
}

#[test]
fn only_complete_signed_update_takes_effect() {
    let (path, directory, owner) = create_card();
    assert_eq!(boot(&directory).unwrap(), 1);
    let update = make_signed_image(&owner, 2);
    let last = update.iter().rposition(|&byte| byte != 0).unwrap();
    for cut in [20, 100, 128, last / 2, last] {
        directory.write_spare_slot(&update[..cut]).unwrap();
        assert_eq!(boot(&directory).unwrap(), 1, "cut at {cut}");
    }
    directory
        .write_spare_slot(&make_signed_image(&FirmwareSigningKey::from_seed(&[9; 32]), 2))
        .unwrap();
    assert_eq!(boot(&directory).unwrap(), 1);

    // Power is lost while boot records the update.
    directory.write_spare_slot(&update).unwrap();
    fs::write(path.path().join("key-memory.next"), b"Strongr").unwrap();
    assert_eq!(boot(&directory).unwrap(), 2);
}

#[test]
fn rolled_back_flash_does_not_boot_until_reflashed() {
    let (path, directory, owner) = create_card();
    boot(&directory).unwrap();
    let flash = path.path().join("flash");
    let old = fs::read(&flash).unwrap();
    directory.write_spare_slot(&make_signed_image(&owner, 2)).unwrap();
    boot(&directory).unwrap();
    fs::write(&flash, old).unwrap();
    assert!(matches!(
        boot(&directory),
        Err(EnclosureError::Halted(HaltReason::Rollback { installed: 2 }))
    ));
    directory.write_spare_slot(&make_signed_image(&owner, 2)).unwrap();
    assert_eq!(boot(&directory).unwrap(), 2);
    assert!(matches!(StateDirectory::open(path.path()), Err(EnclosureError::InUse(_))));
}
