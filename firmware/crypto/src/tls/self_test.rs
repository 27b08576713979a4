//! Known-answer tests for the algorithms that sessions use and boot does not.

use core::hint::black_box;

use hex_literal::hex;
use rustls::crypto::ActiveKeyExchange;
use rustls::crypto::tls13::Hkdf;

use super::provider::{HKDF, X25519KeyExchange};
use crate::cipher::{ChaCha, TAG_BYTES};
use crate::keys;

/// Whether ChaCha20-Poly1305, X25519, the key schedule's HKDF and Ed25519 verification match their
/// test vectors on this processor, and reject invalid inputs.
#[must_use]
pub fn self_test() -> bool {
    check_chacha20_poly1305() && check_x25519() && check_hkdf() && check_ed25519()
}

/// RFC 8439, section 2.8.2. The tag covers the ciphertext, so it checks that too.
fn check_chacha20_poly1305() -> bool {
    const TEXT: &[u8] = b"Ladies and Gentlemen of the class of '99: \
        If I could offer you only one tip for the future, sunscreen would be it.";
    let cipher =
        ChaCha::new(black_box(&core::array::from_fn::<_, 32, _>(|index| 0x80 + index as u8)));
    let nonce = hex!("070000004041424344454647");
    let associated = hex!("50515253c0c1c2c3c4c5c6c7");
    let mut buffer = [0; TEXT.len() + TAG_BYTES];
    buffer[..TEXT.len()].copy_from_slice(TEXT);
    cipher.seal(&nonce, &associated, &mut buffer);
    buffer.ends_with(&hex!("1ae10b594f09e26a7e902ecbd0600691"))
        && cipher.open(&nonce, &associated[1..], &mut buffer).is_none()
        && cipher.open(&nonce, &associated, &mut buffer) == Some(TEXT)
}

/// RFC 7748, section 6.1. A point of small order must be rejected.
fn check_x25519() -> bool {
    let alice = hex!("77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a");
    let alice_public = hex!("8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a");
    let bob_public = hex!("de9edb7d7b7dc1b4d35b61c2ece435373f8343c85b78674dadfc7e146f882b4f");
    let shared = hex!("4a5d9d5ba4ce2de1728e3bf480350f25e07e21c947d19e3376f09b3c1e161742");
    let exchange = X25519KeyExchange::new(black_box(&alice));
    exchange.pub_key() == alice_public
        && exchange.complete(&bob_public).is_ok_and(|secret| secret.secret_bytes() == shared)
        && X25519KeyExchange::new(&alice).complete(&[0; 32]).is_err()
}

/// RFC 5869, test case 3.
fn check_hkdf() -> bool {
    let mut output = [0; 42];
    let expected = hex!(
        "8da4e775a563c18f715f802a063c5a31b8a11f5c5ee1879ec3454e5f3c738d2d" "9d201395faa4b61a96c8"
    );
    HKDF.extract_from_secret(None, black_box(&[0x0b; 22])).expand_slice(&[], &mut output).is_ok()
        && output == expected
}

/// RFC 8032, section 7.1, test 1.
fn check_ed25519() -> bool {
    let public = hex!("d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a");
    let signature = hex!(
        "e5564300c360ac729086e2cc806e828a84877f1eb8e5d974d873e06522490155"
        "5fb8821590a33bacc61e39701cf9b46bd25bf5f0595bbe24655141438e7a100b"
    );
    keys::verify_ed25519(black_box(&public), &[], &signature)
        && !keys::verify_ed25519(&public, &[0], &signature)
}
