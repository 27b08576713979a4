//! Unpacks the directories of `tests/fixtures` that hold sealed models.

use crate::STRONGROOM;
use std::process::Command;
use strongroom_crypto::envelope;
use strongroom_crypto::identity::Identity;
use strongroom_crypto::seal::SEALED_BYTES;
use strongroom_protocol::wire::{FRAME_BYTES, FrameHeader, HEADER_BYTES};
use strongroom_tests::get_repository_root;
use strongroom_tests::workspace::TestWorkspace;

const VERSION_1_MEASUREMENT: &str =
    "e1cb74cf88a9f96f77d82c4d9bd343f134fc46ef29c3c04f375981eb753d128e";
const MODEL_PAGE_COUNT: u32 = 578;

pub fn unpack_local_fixture() -> TestWorkspace {
    let workspace = copy_fixture("v1-local");
    restore_models(&workspace, &workspace.read("kept/rehearsal-secret"));
    workspace
}

pub fn unpack_served_fixture() -> TestWorkspace {
    let workspace = copy_fixture("v1-served");
    run_program(&workspace, "gzip", &["--decompress", "--force", "card/flash.gz"]);
    restore_models(&workspace, &workspace.read("card/key-memory")[22..54]);
    workspace
}

/// Asserts that each model's file is, byte for byte, what version 1 wrote.
pub fn assert_models_are_original(workspace: &TestWorkspace) {
    run_program(workspace, "sha256sum", &["--check", "models.sha256"]);
}

fn copy_fixture(name: &str) -> TestWorkspace {
    let workspace = TestWorkspace::new(STRONGROOM);
    let source = get_repository_root().join("tests/fixtures").join(name).join(".");
    run_program(&workspace, "cp", &["-R", source.to_str().unwrap(), "."]);
    workspace
}

/// Appends the pages of encrypted zeros that were truncated from each model.
fn restore_models(workspace: &TestWorkspace, device_secret: &[u8]) {
    let measurement = hex::decode(VERSION_1_MEASUREMENT).unwrap().try_into().unwrap();
    let identity = Identity::derive(device_secret.try_into().unwrap(), &measurement);
    for line in String::from_utf8(workspace.read("models.sha256")).unwrap().lines() {
        let (_, name) = line.split_once("  ").unwrap();
        let mut file = workspace.read(name);
        let Some(FrameHeader::Store { spill, .. }) = FrameHeader::decode(&file) else {
            panic!("{name} does not start with a stored page")
        };
        let key = envelope::open(&identity, file[HEADER_BYTES..].first_chunk().unwrap());
        for page in (file.len() / FRAME_BYTES) as u32..MODEL_PAGE_COUNT {
            let mut sealed = [0; SEALED_BYTES];
            key.seal(spill, page, &mut sealed);
            file.extend(FrameHeader::Store { spill, page, length: SEALED_BYTES }.encode());
            file.extend_from_slice(&sealed);
            file.resize(file.len().next_multiple_of(FRAME_BYTES), 0);
        }
        workspace.write(name, file);
    }
    assert_models_are_original(workspace);
}

fn run_program(workspace: &TestWorkspace, program: &str, arguments: &[&str]) {
    let mut command = Command::new(program);
    let output = command.args(arguments).current_dir(workspace.get_path("")).output().unwrap();
    assert!(output.status.success(), "{program}: {output:?}");
}
