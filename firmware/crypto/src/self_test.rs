//! Known-answer tests for the algorithms that boot relies on.

use core::hint::black_box;

use ed25519_dalek::{Signer, SigningKey};
use hex_literal::hex;

use crate::keys;

/// Whether SHA-256, HKDF and Ed25519 give their published answers on this processor.
///
/// Inputs pass through `black_box`, so that the compiler cannot constant-fold the results.
#[must_use]
pub fn self_test() -> bool {
    check_sha256() && check_hkdf() && check_ed25519()
}

/// FIPS 180-4's one-block example.
fn check_sha256() -> bool {
    keys::sha256(&[black_box(b"abc")])
        == hex!("ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad")
}

/// RFC 5869, test case 1.
fn check_hkdf() -> bool {
    let salt = hex!("000102030405060708090a0b0c");
    let info = hex!("f0f1f2f3f4f5f6f7f8f9");
    keys::hkdf(&salt, black_box(&[0x0b; 22]), &info)
        == hex!("3cb25f25faacd57a90434f64d0362f2a2d2d0a90cf1a5a4c5db02d56ecc4c5bf")
}

/// RFC 8032, section 7.1, test 2, signed and verified.
fn check_ed25519() -> bool {
    let seed = hex!("4ccd089b28ff96da9db6c346ec114e0f5b8a319f35aba624da8cf6ed4fb8a6fb");
    let public = hex!("3d4017c3e843895a92b70aa74d1b7ebc9c982ccf2ec4968cc0cd55f12af4660c");
    let signature = hex!(
        "92a009a9f0d4cab8720e820b5f642540a2b27b5416503f8fb3762223ebdb69da"
        "085ac1e43e15996e458f3613d0f11d8c387b2eaeb4302aeeb00d291612bb0c00"
    );
    SigningKey::from_bytes(black_box(&seed)).sign(&[0x72]).to_bytes() == signature
        && keys::verify_ed25519(black_box(&public), &[0x72], &signature)
}
