//! Legacy keys, from the command line to the firmware.

use crate::{create_command, run_job};
use strongroom_tests::TextTable;
use strongroom_tests::legacy::{EXPECTED_PLAINTEXT, KEYS, build_job};

#[test]
fn the_card_decrypts_and_checks_macs() {
    let run_output = run_job(&build_job("SELECT * FROM plain"), &[]);
    assert_eq!(run_output.read_table("shop/o.csv").to_lines(), EXPECTED_PLAINTEXT);
}

#[test]
fn a_key_can_come_from_the_environment() {
    let job = build_job("SELECT pan FROM plain WHERE id = 1")
        .with_sources("legacy_keys.pans.env = 'PAN_KEY'");
    let directory = tempfile::tempdir().unwrap();
    let output = create_command()
        .args(job.prepare_run_arguments(directory.path()))
        .env("PAN_KEY", KEYS[0].1)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(
        TextTable::read(directory.path().join("out/shop/o.csv")).to_lines(),
        ["4000001234567899"]
    );
}
