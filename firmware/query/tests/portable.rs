//! Published test vectors for SQL's cryptographic functions, natively and on the card.
//!
//! Values that cite no standard were computed with `openssl enc`.

#![no_std]

extern crate alloc;

use alloc::vec::Vec;
use hex_literal::hex;
use strongroom_crypto::legacy::expand_key;
use strongroom_protocol::expr::{Expr, Op, TextFunction};
use strongroom_protocol::legacy::{KeyBytes, KeyedCall, KeyedFunction, PlaintextEncoding};
use strongroom_protocol::message::DataError;
use strongroom_protocol::types::{Type, Value};
use strongroom_query::eval::evaluate_constant;

fn evaluate_call(op: Op, args: &[&str]) -> Result<Value, DataError> {
    let literal = |&text: &&str| {
        let ty = Type::Text { chars: text.len() as u16 };
        Expr::new(Op::Literal(Value::Text(text.into()), ty), Vec::new()).unwrap()
    };
    evaluate_constant(&Expr::new(op, args.iter().map(literal).collect()).unwrap())
}

fn text_result(text: &str) -> Result<Value, DataError> {
    Ok(Value::Text(text.into()))
}

#[test]
fn md5_matches_rfc_1321() {
    let md5 = |input: &str| evaluate_call(Op::Text(TextFunction::Md5), &[input]);
    assert_eq!(md5(""), text_result("d41d8cd98f00b204e9800998ecf8427e"));
    assert_eq!(md5("abc"), text_result("900150983cd24fb0d6963f7d28e17f72"));
    assert_eq!(md5(&"1234567890".repeat(8)), text_result("57edf4a22be3c955ac49da2e2107b67a"));
}

const TWO_BLOCKS: &str = "abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq";

#[test]
fn sha1_matches_fips_180() {
    let sha1 = |input| evaluate_call(Op::Text(TextFunction::Sha1), &[input]);
    assert_eq!(sha1("abc"), text_result("a9993e364706816aba3e25717850c26c9cd0d89d"));
    assert_eq!(sha1(TWO_BLOCKS), text_result("84983e441c3bd26ebaae4aa1f95129e5e54670f1"));
}

#[test]
fn sha256_matches_fips_180() {
    let sha256 = |input| evaluate_call(Op::Text(TextFunction::Sha256), &[input]);
    assert_eq!(
        sha256("abc"),
        text_result("ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad")
    );
    assert_eq!(
        sha256(TWO_BLOCKS),
        text_result("248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1")
    );
}

fn evaluate_keyed(function: KeyedFunction, key: &[u8], args: &[&str]) -> Result<Value, DataError> {
    let schedule = Some(expand_key(
        function.get_key_kind(),
        &KeyBytes::new(function.get_key_kind(), key).unwrap(),
    ));
    evaluate_call(Op::Keyed(KeyedCall { function, key: "k".into(), schedule }), args)
}

const KEY: [u8; 24] = hex!("0123456789ABCDEF23456789ABCDEF01456789ABCDEF0123");

fn decrypt_ecb(plaintext: PlaintextEncoding, ciphertext: &str) -> Result<Value, DataError> {
    evaluate_keyed(KeyedFunction::DecryptEcb(plaintext), &KEY, &[ciphertext])
}

#[test]
fn tdes_matches_sp_800_67() {
    let ciphertext = "A826FD8CE53B855FCCE21C8112256FE668D5C05DD9B6B900";
    assert_eq!(
        decrypt_ecb(PlaintextEncoding::Zeros, ciphertext),
        text_result("The qufck brown fox jump")
    );
}

#[test]
fn two_and_three_key_tdes_match_nists_examples_of_ecb_and_cbc() {
    let plain = text_result("6bc1bee22e409f96e93d7e117393172aae2d8a571e03ac9c9eb76fac45af8e51");
    for (key, by_ecb, by_cbc) in [
        (
            &KEY[..],
            "714772f339841d34267fcc4bd2949cc3ee11c22a576a303876183f99c0b6de87",
            "2079c3d53aa763e193b79e2569ab5262516570481f25b50f73c0bda85c8e0da7",
        ),
        (
            &KEY[..16],
            "06ede3d82884090aff322c19f0518486730576972a666e58b6c88cf107340d3d",
            "7401ce1eab6d003caff84bf47b36cc2154f0238f9ffecd8f6acf118392b45581",
        ),
    ] {
        assert_eq!(
            evaluate_keyed(KeyedFunction::DecryptEcb(PlaintextEncoding::Hex), key, &[by_ecb]),
            plain
        );
        let args = [by_cbc, "f69f2445df4f9b17"];
        assert_eq!(
            evaluate_keyed(KeyedFunction::DecryptCbc(PlaintextEncoding::Hex), key, &args),
            plain
        );
    }
}

#[test]
fn padding_and_text_are_checked() {
    assert_eq!(decrypt_ecb(PlaintextEncoding::Pkcs5, "832846b52f9e213d"), text_result(""));
    assert_eq!(decrypt_ecb(PlaintextEncoding::Pkcs5, "f1f5108f44798b96"), text_result("abcdefg"));
    for (defect, ciphertext) in [
        ("no block", ""),
        ("a count of 0", "0ce21e9b2315cf01"),
        ("a count of 9", "51d2b77415a732ec51d2b77415a732ec"),
        ("bytes that differ", "77e692c0bd0ff365"),
        ("not UTF-8", "fb4aae94d4cd0590"),
        ("a NUL", "fa324d8b9be345f1"),
    ] {
        assert_eq!(
            decrypt_ecb(PlaintextEncoding::Pkcs5, ciphertext),
            Err(DataError::Undecryptable),
            "{defect}"
        );
    }
    for ciphertext in ["0", "01234567", "0123456789abcdeg", "+123456789abcdef", "0123456789abcdé"]
    {
        assert_eq!(
            decrypt_ecb(PlaintextEncoding::Hex, ciphertext),
            Err(DataError::InvalidHex),
            "{ciphertext}"
        );
    }
}

const TRUE: Result<Value, DataError> = Ok(Value::Int(1));
const FALSE: Result<Value, DataError> = Ok(Value::Int(0));

#[test]
fn x9_9_matches_fips_113() {
    let verify =
        |message, mac| evaluate_keyed(KeyedFunction::VerifyX99, &KEY[..8], &[message, mac]);
    let message = "7654321 Now is the time for ";
    assert_eq!(verify(message, "F1D30F68"), TRUE);
    assert_eq!(verify(message, "f1d30f6849312ca4"), TRUE);
    assert_eq!(verify(message, "f1d30f6849312ca5"), FALSE);
    assert_eq!(verify(&message[1..], "F1D30F68"), FALSE);
    for mac in ["", "F1D30F", "F1D30F684", "f1d30f6849312ca400"] {
        assert_eq!(verify(message, mac), Err(DataError::InvalidHex));
    }
    assert_eq!((verify("", "00000000"), verify("", "d5d44ff720683d0d")), (FALSE, TRUE));
}

#[test]
fn x9_19_matches_iso_9797_1() {
    let key = hex!("0123456789ABCDEFFEDCBA9876543210");
    let verify = |message, mac| evaluate_keyed(KeyedFunction::VerifyX919, &key, &[message, mac]);
    assert_eq!(verify("Now is the time for all ", "A1C72E74EA3FA9B6"), TRUE);
    assert_eq!(verify("Now is the time for it", "2E2B1428CC78254F"), TRUE);
    assert_eq!(verify("Now is the time for it", "A1C72E74"), FALSE);
}
