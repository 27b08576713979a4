//! Tests that run both natively and on the card.
//!
//! Expected values that cite no standard were computed with Python's `hmac` and `cryptography`.

#![no_std]

extern crate alloc;

mod wycheproof;

use alloc::vec::Vec;

use hex_literal::hex;
use strongroom_crypto::authority::ManufacturerKey;
use strongroom_crypto::cipher::Gcm;
use strongroom_crypto::identity::{self, Identity};
use strongroom_crypto::keys::{self, PartyKey, PartyKeyError, PartyPublicKey};
use strongroom_crypto::seal::{PageAuthenticationError, PageKey, SEALED_BYTES};
use strongroom_crypto::tls;
use strongroom_protocol::attestation::Attestation;
use strongroom_protocol::link::{PAGE_BYTES, SpillId};
use wycheproof::{INVALID_2048, KEY_2048, KEY_4096, MESSAGE, VALID_2048, VALID_4096};

#[test]
fn the_self_tests_pass() {
    assert!(identity::self_test());
    assert!(tls::self_test());
}

#[test]
fn hashes_match_fips_180() {
    let digest = hex!("248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
    let text = b"abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq";
    assert_eq!(identity::measure(text), digest);
    assert_eq!(keys::sha256(&[&text[..7], &[], &text[7..]]), digest);
}

/// An Ed25519 key's SubjectPublicKeyInfo, as in RFC 8410, section 10.1.
fn encode_key_info(key: &[u8; 32]) -> [u8; 44] {
    let mut info = [0; 44];
    info[..12].copy_from_slice(&hex!("302a300506032b6570032100"));
    info[12..].copy_from_slice(key);
    info
}

#[test]
fn a_party_key_matches_rfc_8032() {
    let seed = hex!("9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60");
    let public = hex!("d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a");
    assert_eq!(PartyKey::from_seed(&seed).public(), encode_key_info(&public));
}

#[test]
fn signature_is_valid_for_one_key_and_message() {
    let key = PartyKey::from_seed(&[3; 32]);
    let signature = key.sign(b"contract");
    let expected = hex!(
        "9055494293f81740971d0c18216e9ca237a3f725e763bf6f77a44bc41a1da108"
        "472480f4708244321cba67ffb33ffe97535a89bb4083af527af772baaa32450c"
    );
    assert_eq!(signature, expected);
    assert!(keys::verify(&key.public(), b"contract", &signature));
    assert!(!keys::verify(&key.public(), b"contract.", &signature));
    assert!(!keys::verify(&key.public(), b"contract", &signature[..63]));
    assert!(!keys::verify(&PartyKey::from_seed(&[4; 32]).public(), b"contract", &signature));
}

#[test]
fn a_plain_ed25519_signature_is_not_a_partys() {
    // RFC 8032, section 7.1, test 2.
    let public = hex!("3d4017c3e843895a92b70aa74d1b7ebc9c982ccf2ec4968cc0cd55f12af4660c");
    let signature = hex!(
        "92a009a9f0d4cab8720e820b5f642540a2b27b5416503f8fb3762223ebdb69da"
        "085ac1e43e15996e458f3613d0f11d8c387b2eaeb4302aeeb00d291612bb0c00"
    );
    assert!(!keys::verify(&encode_key_info(&public), &[0x72], &signature));
}

#[test]
fn weak_key_is_rejected() {
    // With the neutral point as key and as commitment, zero satisfies the equation for any message.
    let mut public = [0; 32];
    let mut signature = [0; 64];
    (public[0], signature[0]) = (1, 1);
    assert!(!keys::verify(&encode_key_info(&public), b"contract", &signature));
}

fn verify_plain(key: &[u8], message: &[u8], signature: &[u8]) -> bool {
    PartyPublicKey::parse(key).unwrap().verify_plain(message, signature)
}

#[test]
fn rsa_pss_matches_wycheproof() {
    for (key, signature) in [(KEY_2048, VALID_2048), (KEY_4096, VALID_4096)] {
        assert!(verify_plain(key, MESSAGE, signature));
        assert!(!verify_plain(key, &MESSAGE[1..], signature));
        assert!(!keys::verify(key, MESSAGE, signature), "it is not in a party's domain");
    }
    // Cases 99, 102 and 104 to 107: zero, the modulus, and four wrong lengths.
    let padded = [&[0, 0], VALID_2048, &[0, 0]].concat();
    let odd =
        [&[0; 256], &KEY_2048[33..289], &padded[..258], &padded[2..], &VALID_2048[..254], &[]];
    for (case, signature) in INVALID_2048.iter().map(|bytes| &bytes[..]).chain(odd).enumerate() {
        assert!(!verify_plain(KEY_2048, MESSAGE, signature), "{case}");
    }
}

/// The SubjectPublicKeyInfo of a modulus that is `bits` ones, which must be at least 2,040.
fn encode_rsa_key(bits: usize, exponent: &[u8]) -> Vec<u8> {
    let long = |tag, chunks: &[&[u8]]| {
        let value = chunks.concat();
        [&[tag, 0x82], &(value.len() as u16).to_be_bytes(), &value[..]].concat()
    };
    let modulus = long(2, &[&[(1 << (bits % 8)) - 1], &alloc::vec![0xff; bits / 8]]);
    let key = long(0x30, &[&modulus, &[2, exponent.len() as u8], exponent]);
    long(0x30, &[&hex!("300d06092a864886f70d0101010500"), &long(3, &[&[0], &key])])
}

#[test]
fn an_rsa_keys_size_and_exponent_are_bounded() {
    let get_error =
        |bits, exponent: &[u8]| PartyPublicKey::parse(&encode_rsa_key(bits, exponent)).err();
    for bits in [2047, 4097, 60_000] {
        assert_eq!(get_error(bits, &[1, 0, 1]), Some(PartyKeyError::Size(bits)));
    }
    assert_eq!(get_error(2048, &hex!("0100000001")), Some(PartyKeyError::Exponent));
    for exponent in [&[0][..], &[1], &[2], &[1, 0, 0], &[0, 3], &[0x83], &[]] {
        assert_eq!(get_error(2048, exponent), Some(PartyKeyError::Malformed), "{exponent:?}");
    }
    for (bits, exponent) in [(2048, &[3][..]), (2049, &[1, 0, 1]), (4096, &hex!("00ffffffff"))] {
        // The highest signature decodes to a number that may be a byte longer than the padding.
        let mut signature = alloc::vec![0xff; usize::div_ceil(bits, 8)];
        signature[0] >>= 8 * signature.len() - bits;
        *signature.last_mut().unwrap() -= 1;
        assert!(!verify_plain(&encode_rsa_key(bits, exponent), MESSAGE, &signature));
    }
}

#[test]
fn rsa_key_encoding_is_unique() {
    let signs = |key: &[u8]| {
        PartyPublicKey::parse(key).is_ok_and(|key| key.verify_plain(MESSAGE, VALID_2048))
    };
    for position in (0..35).chain(KEY_2048.len() - 7..KEY_2048.len()) {
        assert!(!signs(&KEY_2048[..position]));
        for bit in 0..8 {
            let mut key = KEY_2048.to_vec();
            key[position] ^= 1 << bit;
            assert!(!signs(&key), "byte {position}, bit {bit}");
        }
    }
    assert!(signs(KEY_2048) && !signs(&[KEY_2048, &[0]].concat()));
}

#[cfg(target_arch = "powerpc")]
#[test]
#[ignore = "prints instruction counts"]
fn costs_of_verifying() {
    let party = PartyKey::from_seed(&[3; 32]);
    for (name, key, signature) in [
        ("Ed25519", &party.public()[..], &party.sign(MESSAGE)[..]),
        ("RSA-2048", KEY_2048, VALID_2048),
        ("RSA-4096", KEY_4096, VALID_4096),
        ("RSA-4096, largest exponent", &encode_rsa_key(4096, &hex!("00ffffffff")), VALID_4096),
    ] {
        let before = test::get_active_nanoseconds();
        core::hint::black_box(keys::verify(key, MESSAGE, signature));
        test::print(format_args!("{:>10} {name}\n", test::get_active_nanoseconds() - before));
    }
}

#[test]
fn derived_secrets_differ_by_secret_and_purpose() {
    assert_ne!(keys::derive(&[1; 32], "pages"), keys::derive(&[1; 32], "sessions"));
    assert_ne!(keys::derive(&[1; 32], "pages"), keys::derive(&[2; 32], "pages"));
}

#[test]
fn an_identity_has_the_documented_keys() {
    let device = hex!("11a70af6cbb808e01a9fb6f23e2b492afb07eeb71af48b138f906cfa827920e3");
    let firmware = hex!("e921e5f708f612aba62a5c9ef2f14380d357a83b8e2f271ce87b5b70bfc76ad8");
    let certifies_it = |card: Identity| card.chain()[0].windows(32).any(|key| key == firmware);
    assert_eq!(identity::derive_device_public_key(&[1; 32]), device);
    assert_eq!(Identity::derive(&[1; 32], &[9; 32]).attestation().device_key, device);
    assert!(certifies_it(Identity::derive(&[1; 32], &[2; 32])));
    assert!(!certifies_it(Identity::derive(&[1; 32], &[9; 32])));
    assert!(!certifies_it(Identity::derive(&[9; 32], &[2; 32])));
}

#[test]
fn derived_secret_is_bound_to_firmware_and_card() {
    let secret = |card, firmware, purpose, salt| {
        Identity::derive(&[card; 32], &[firmware; 32]).derive_secret(purpose, &[salt; 32])
    };
    let expected = secret(1, 2, "log", 3);
    assert_eq!(expected, hex!("fe953a5bc565d69d08fe96ba4b0b2cf5b8edf1ac49f88c777473f2f9f515cc04"));
    for (card, firmware, purpose, salt) in
        [(9, 2, "log", 3), (1, 9, "log", 3), (1, 2, "lag", 3), (1, 2, "log", 9)]
    {
        assert_ne!(secret(card, firmware, purpose, salt), expected);
    }
}

#[test]
fn firmware_signature_verifies_only_with_its_chain() {
    let [card, updated, other] = [(1, 2), (1, 8), (9, 2)]
        .map(|(card, firmware)| Identity::derive(&[card; 32], &[firmware; 32]));
    let expected = card.attestation();
    let other_attestation = other.attestation();
    let signer = |chain, signature: &[u8]| {
        identity::verify_firmware_signature(
            chain,
            &expected.factory_key,
            &expected.device_key,
            b"entry",
            signature,
        )
    };
    let chain = card.chain();
    let signature = card.sign(b"entry");
    assert_eq!(signer(chain, &signature), Some([2; 32]));
    assert_eq!(signer(updated.chain(), &updated.sign(b"entry")), Some([8; 32]));
    assert_eq!(signer(updated.chain(), &signature), None);
    assert_eq!(signer(chain, &card.sign(b"entry.")), None);
    assert_eq!(signer(chain, &signature[1..]), None);
    assert_eq!(signer([other.chain()[0], chain[1]], &other.sign(b"entry")), None);
    assert_eq!(signer([chain[1], chain[0]], &signature), None);
    for (factory, device) in [
        (other_attestation.factory_key, expected.device_key),
        (expected.factory_key, other_attestation.device_key),
    ] {
        assert_eq!(
            identity::verify_firmware_signature(chain, &factory, &device, b"entry", &signature),
            None
        );
    }
    // The same key, in a party's domain.
    let seed = card.to_bytes()[1..33].try_into().unwrap();
    assert_eq!(signer(chain, &PartyKey::from_seed(&seed).sign(b"entry")), None);
}

#[test]
fn handoff_contains_identity_but_no_device_secret() {
    let certificate = ManufacturerKey::from_seed(&[5; 32])
        .certify_device(&identity::derive_device_public_key(&[1; 32]));
    let card = Identity::new(&[1; 32], &[6; 32], certificate, &[2; 32], 1 << 40 | 7);
    let bytes = card.to_bytes();
    let copy = Identity::from_bytes(&bytes).unwrap();
    let expected = Attestation {
        factory_key: [6; 32],
        device_key: identity::derive_device_public_key(&[1; 32]),
        firmware: [2; 32],
        firmware_version: 1 << 40 | 7,
    };
    assert_eq!(copy.attestation(), expected);
    assert_eq!((copy.chain(), copy.to_bytes()), (card.chain(), card.to_bytes()));
    for secret in [[1; 32], keys::derive(&[1; 32], "strongroom device key")] {
        assert!(!bytes.windows(32).any(|window| window == secret));
    }
}

#[test]
fn handoff_with_unknown_format_is_rejected() {
    assert!(Identity::from_bytes(&[0; Identity::BYTES]).is_none());
    assert!(Identity::from_bytes(&[0xff; Identity::BYTES]).is_none());
    let mut overlong = Identity::derive(&[1; 32], &[2; 32]).to_bytes();
    overlong[137] = 0xff;
    assert!(Identity::from_bytes(&overlong).is_none());
}

#[test]
fn aes_gcm_matches_test_case_4_of_its_specification() {
    let key = Gcm::new(&hex!("feffe9928665731c6d6a8f9467308308"));
    let nonce = hex!("cafebabefacedbaddecaf888");
    let associated = hex!("feedfacedeadbeeffeedfacedeadbeefabaddad2");
    let text = hex!(
        "d9313225f88406e5a55909c5aff5269a86a7a9531534f7da2e4c303d8a318a72"
        "1c3c0c95956809532fcf0e2449a6b525b16aedf5aa0de657ba637b39"
    );
    let sealed = hex!(
        "42831ec2217774244b7221b784d0d49ce3aa212f2c02a4e035c17e2329aca12e"
        "21d514b25466931c7d8f6a5aac84aa051ba30b396a0aac973d58e091"
        "5bc94fbc3221a5db94fae95ae7121a47"
    );
    let mut buffer = [0; 76];
    buffer[..text.len()].copy_from_slice(&text);
    key.seal(&nonce, &associated, &mut buffer);
    assert_eq!(buffer, sealed);
    assert_eq!(key.open(&nonce, &associated[1..], &mut buffer), None);
    assert_eq!(key.open(&nonce, &associated, &mut buffer), Some(&text[..]));
}

const SPILL: SpillId = SpillId(0x0102_0304);

fn make_plaintext_page() -> [u8; SEALED_BYTES] {
    core::array::from_fn(|index| (index % 251) as u8)
}

fn make_sealed_page() -> [u8; SEALED_BYTES] {
    let mut buffer = make_plaintext_page();
    PageKey::new(&[7; 32]).seal(SPILL, 5, &mut buffer);
    buffer
}

#[test]
fn a_sealed_page_is_standard_chacha20_poly1305_and_opens() {
    let mut buffer = make_sealed_page();
    let digest = hex!("54ec87820a8579a98436f6c9cdeb88e9c3390061471047fd2eb2286eb3b1008a");
    assert_eq!(keys::sha256(&[&buffer]), digest);
    assert_eq!(PageKey::new(&[7; 32]).open(SPILL, 5, &mut buffer), Ok(()));
    assert_eq!(buffer[..PAGE_BYTES], make_plaintext_page()[..PAGE_BYTES]);
}

#[test]
fn page_is_bound_to_key_spill_and_index() {
    for (key, spill, page) in
        [(8, SPILL.0, 5), (7, SPILL.0 + 1, 5), (7, SPILL.0, 6), (7, 5, SPILL.0)]
    {
        let opened = PageKey::new(&[key; 32]).open(SpillId(spill), page, &mut make_sealed_page());
        assert_eq!(opened, Err(PageAuthenticationError));
    }
}

#[test]
fn a_changed_page_does_not_open() {
    let key = PageKey::new(&[7; 32]);
    let mut buffer = make_sealed_page();
    for position in (0..PAGE_BYTES).step_by(61).chain(PAGE_BYTES - 1..SEALED_BYTES) {
        buffer[position] ^= 1 << (position % 8);
        assert_eq!(
            key.open(SPILL, 5, &mut buffer),
            Err(PageAuthenticationError),
            "byte {position}"
        );
        buffer[position] ^= 1 << (position % 8);
    }
    assert_eq!(key.open(SPILL, 5, &mut buffer), Ok(()));
}
