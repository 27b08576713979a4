//! Card provisioning, firmware updates and tampering, through the CLI.

use crate::{STRONGROOM, list_files};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use strongroom_crypto::identity::measure;
use strongroom_tests::workspace::TestWorkspace;

#[test]
fn flashed_card_has_build_measurement_and_valid_certificate_chain() {
    let workspace = TestWorkspace::new(STRONGROOM);
    assert!(workspace.run("card info card").unwrap().contains("none yet"));
    workspace.run("card flash card --owner-key owner.key").unwrap();
    let measurement = hex::encode(measure(strongroom::FIRMWARE));
    assert!(workspace.run("card info card --chain chain.pem").unwrap().contains(&measurement));
    assert_eq!(list_files(&workspace.get_path("card")), ["factory.pem", "flash", "key-memory"]);
    assert_eq!(workspace.read("card/flash").len(), 16 << 20);

    let openssl = |arguments| workspace.run_openssl(arguments).unwrap();
    let verify = "verify -x509_strict -CAfile card/factory.pem -untrusted chain.pem chain.pem";
    assert_eq!(openssl(verify), "chain.pem: OK\n");
    assert_eq!(openssl("pkey -in factory.key -pubout").as_bytes(), workspace.read("factory.pub"));
    assert_eq!(
        openssl("x509 -in card/factory.pem -pubkey -noout").as_bytes(),
        workspace.read("factory.pub")
    );
}

#[test]
fn keygen_fingerprint_matches_openssl_and_rsa_is_for_parties_only() {
    let workspace = TestWorkspace::new(STRONGROOM);
    let openssl = |arguments: &str| workspace.run_openssl(arguments).unwrap();
    for (name, option, kind) in [("bank", " --rsa", "RSA-3072"), ("shop", "", "Ed25519")] {
        let output_text = workspace.run(&format!("keygen {name}{option}")).unwrap();
        let public = openssl(&format!("pkey -in {name}.key -pubout"));
        assert_eq!(public.as_bytes(), workspace.read(&format!("{name}.pub")));
        openssl(&format!("pkey -in {name}.key -pubout -outform der -out der"));
        let digest = openssl("dgst -sha256 -r der");
        assert!(output_text.contains(&format!("{kind} {}\n", &digest[..64])), "{output_text}");
    }
    assert_eq!(openssl("pkey -in bank.key -check -noout"), "Key is valid\n");
    workspace.assert_fails(
        "card init other --factory-key bank.key --owner owner.pub",
        "must be Ed25519",
    );
    workspace.assert_fails(
        "card init other --factory-key factory.key --owner bank.pub",
        "must be Ed25519",
    );
}

#[test]
fn secret_files_are_private_and_never_overwritten() {
    let workspace = TestWorkspace::new(STRONGROOM);
    for name in ["owner.key", "card/key-memory"] {
        assert_eq!(fs::metadata(workspace.get_path(name)).unwrap().permissions().mode() & 0o77, 0);
    }
    workspace.assert_fails("keygen owner", "exists already");
    workspace.assert_fails(
        "card init card --factory-key factory.key --owner owner.pub",
        "exists already",
    );
    workspace
        .assert_fails("card init other --factory-key factory.key --owner owner.key", "public key");
}

#[test]
fn card_accepts_only_newer_owner_signed_firmware_until_tampered() {
    let workspace = TestWorkspace::new(STRONGROOM);
    workspace.run("card sign --owner-key owner.key --version 4 --out old").unwrap();
    workspace.run("card sign --owner-key owner.key --version 5 --out new").unwrap();
    workspace.assert_fails(
        "card sign --owner-key owner.key --version 6 --firmware owner.pub --out x",
        "ELF",
    );
    assert!(workspace.run("card flash card --image new").unwrap().contains("version 5"));
    workspace.assert_fails("card flash card --image old", "has run version 5");
    workspace
        .assert_fails("card flash card --owner-key factory.key", "not signed by the card's owner");

    let secret = workspace.read("card/key-memory")[22..54].to_vec();
    workspace.run("card tamper card").unwrap();
    assert!(!workspace.read("card/key-memory").windows(32).any(|bytes| bytes == secret));
    workspace.assert_fails("card info card", "erased its secrets");
    workspace.assert_fails("card flash card --owner-key owner.key", "erased its secrets");
}
