//! Ciphertexts exchanged with python-paillier, under a key that it makes.

use crate::cryptosystem::PaillierSecretKey;
use crypto_bigint::{U1024, U2048, Uint};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

fn parse<const LIMBS: usize>(hex: String) -> Uint<LIMBS> {
    Uint::from_str_radix_vartime(&hex, 16).unwrap()
}

#[test]
fn decryption_agrees_with_phe() {
    let manifest_directory = Path::new(env!("CARGO_MANIFEST_DIR"));
    let python = manifest_directory.join("../../../target/tools/bin/python");
    if !Command::new(&python)
        .args(["-c", "import phe"])
        .output()
        .is_ok_and(|it| it.status.success())
    {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "phe is absent");
        return writeln!(std::io::stderr(), "skipped: phe is absent; run scripts/setup --tests")
            .unwrap();
    }
    let mut command = Command::new(python);
    command
        .arg(manifest_directory.join("src/tests/phe_peer.py"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut peer = command.spawn().unwrap();
    let mut requests = peer.stdin.take().unwrap();
    let mut responses = BufReader::new(peer.stdout.take().unwrap()).lines();
    let mut query_peer = move |request: String| {
        writeln!(requests, "{request}").unwrap();
        responses.next().unwrap().unwrap()
    };

    let [p, q] =
        ["p", "q"].map(|it| parse::<{ U1024::LIMBS }>(query_peer(it.into())).to_odd().unwrap());
    let rng = &mut fastrand::Rng::with_seed(1);
    for key in [PaillierSecretKey::from_primes(p, q), PaillierSecretKey::from_primes(q, p)] {
        let modulus = key.public.modulus;
        let mut plaintexts =
            vec![U2048::ZERO, U2048::ONE, p.resize().get(), modulus.get() - U2048::ONE];
        let sample = |_| U2048::from_le_slice(&[(); 256].map(|()| rng.u8(..))).shr(1);
        plaintexts.extend((0..4).map(sample));
        for plaintext in plaintexts {
            let peer_ciphertext = parse(query_peer(format!("encrypt {plaintext:x}")));
            assert_eq!(key.decrypt(&peer_ciphertext), Some(plaintext));
            let with_secret_key = key.encrypt(&plaintext);
            let with_public_key = key.public.encrypt(&plaintext);
            let doubled =
                key.public.parse_ciphertexts(&[peer_ciphertext]).unwrap()[0] * with_public_key;
            let twice = plaintext.double_mod(modulus.as_nz_ref());
            for (ciphertext, plaintext) in [
                (with_secret_key, plaintext),
                (with_public_key.retrieve(), plaintext),
                (doubled.retrieve(), twice),
            ] {
                assert_eq!(parse(query_peer(format!("decrypt {ciphertext:x}"))), plaintext);
            }
        }
        assert_eq!(key.decrypt(&p.resize()), None);
    }
    drop(query_peer);
    assert!(peer.wait().unwrap().success());
}
