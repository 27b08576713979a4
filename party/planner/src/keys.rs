//! Reads keys from the PEM files that OpenSSL and `strongroom keygen` write.
//!
//! Error messages never quote a file, because it might contain a private key.

use crate::diagnostics::{self, DocumentError};
use ed25519_dalek::SigningKey;
use rsa::pkcs1::{self, RsaPrivateKeyRef};
use rsa::pkcs8::der::asn1::BitStringRef;
use rsa::pkcs8::der::{Decode, Encode};
use rsa::pkcs8::{PrivateKeyInfoRef, SubjectPublicKeyInfoRef};
use std::io::ErrorKind;
use std::path::Path;
use strongroom_crypto::keys::{PartyKey, PartyKeyError, PartyPublicKey, sha256};
use zeroize::Zeroizing;

const CORRUPT_KEY_MESSAGE: &str = "the key is damaged or cut short; get a fresh copy";
const ENCRYPTED_KEY_MESSAGE: &str =
    "the key is encrypted; `openssl pkey -in FILE -out NEW` writes it without its passphrase";
const NOT_PEM_MESSAGE: &str = "it holds no key in PEM, from a `-----BEGIN` line to an `-----END` line; `strongroom keygen` makes one, and `openssl pkey -inform DER` converts a binary key";
const NOT_ED25519_MESSAGE: &str = "it is an RSA key, and a factory's or an owner's must be Ed25519; run `strongroom keygen` without --rsa";

/// Reads a party's private key.
pub fn read_private(path: &Path) -> Result<PartyKey, DocumentError> {
    load_key_file(path, |text| match parse_private(text)? {
        PrivateKeyMaterial::Ed25519(seed) => Ok(PartyKey::from_seed(&seed)),
        PrivateKeyMaterial::Rsa(key) => PartyKey::from_rsa(*key).map_err(describe_key_error),
    })
}

/// Reads a party's public key, in the encoding that [`parse_public`] returns.
pub fn read_public(path: &Path) -> Result<Vec<u8>, DocumentError> {
    load_key_file(path, parse_public)
}

/// Reads the Ed25519 seed of a manufacturer key or a firmware signing key.
pub fn read_seed(path: &Path) -> Result<Zeroizing<[u8; 32]>, DocumentError> {
    load_key_file(path, |text| match parse_private(text)? {
        PrivateKeyMaterial::Ed25519(seed) => Ok(seed),
        PrivateKeyMaterial::Rsa(_) => Err(NOT_ED25519_MESSAGE.into()),
    })
}

/// Reads the public half of a manufacturer key or a firmware signing key.
pub fn read_ed25519(path: &Path) -> Result<[u8; 32], DocumentError> {
    load_key_file(path, |text| {
        match PartyPublicKey::parse(&parse_public(text)?).map_err(describe_key_error)? {
            PartyPublicKey::Ed25519(key) => Ok(key),
            PartyPublicKey::Rsa(_) => Err(NOT_ED25519_MESSAGE.into()),
        }
    })
}

/// Parses `pem`, and returns the key's canonical DER SubjectPublicKeyInfo.
pub fn parse_public(pem: &str) -> Result<Vec<u8>, String> {
    if pem.contains("PRIVATE KEY-----") {
        return Err("it holds a private key, where a public key is needed; give the .pub file, or what `openssl pkey -in FILE -pubout` prints".into());
    }
    let block = find_key_block(pem)?;
    let der = match block.tag() {
        "PUBLIC KEY" => block.into_contents(),
        "RSA PUBLIC KEY" => wrap_rsa_public_key(block.contents()).ok_or(CORRUPT_KEY_MESSAGE)?,
        _ => return Err(describe_key_error(PartyKeyError::Kind)),
    };
    PartyPublicKey::parse(&der).map_err(describe_key_error)?;
    Ok(der)
}

/// Formats the key's algorithm and size, and the SHA-256 of its SubjectPublicKeyInfo.
pub fn format_fingerprint(public: &[u8]) -> String {
    let kind = PartyPublicKey::parse(public).map_or("unusable".into(), |key| key.to_string());
    format!("{kind} {}", hex::encode(sha256(&[public])))
}

enum PrivateKeyMaterial {
    Ed25519(Zeroizing<[u8; 32]>),
    Rsa(Box<rsa::PrivateKey>),
}

fn parse_private(text: &str) -> Result<PrivateKeyMaterial, String> {
    if text.contains("ENCRYPTED PRIVATE KEY-----") || text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(ENCRYPTED_KEY_MESSAGE.into());
    }
    let block = find_key_block(text)?;
    match block.tag() {
        "PRIVATE KEY" => {
            let info = PrivateKeyInfoRef::from_der(block.contents()).map_err(|_| CORRUPT_KEY_MESSAGE)?;
            match info.algorithm.oid {
                pkcs1::ALGORITHM_OID => parse_rsa_private(info.private_key.as_bytes()),
                ed25519_dalek::pkcs8::ALGORITHM_OID => {
                    let key = SigningKey::try_from(info).map_err(|_| CORRUPT_KEY_MESSAGE)?;
                    Ok(PrivateKeyMaterial::Ed25519(key.to_bytes().into()))
                }
                _ => Err(describe_key_error(PartyKeyError::Kind)),
            }
        }
        "RSA PRIVATE KEY" => parse_rsa_private(block.contents()),
        "OPENSSH PRIVATE KEY" => Err("it is in OpenSSH's format, and must be PKCS#8 or PKCS#1; `strongroom keygen` makes such a key".into()),
        tag if tag.ends_with("PUBLIC KEY") => Err("it is a public key, where a private key is needed; give the .key file".into()),
        _ => Err(describe_key_error(PartyKeyError::Kind)),
    }
}

fn parse_rsa_private(pkcs1: &[u8]) -> Result<PrivateKeyMaterial, String> {
    let key = RsaPrivateKeyRef::from_der(pkcs1).map_err(|_| CORRUPT_KEY_MESSAGE)?;
    // Validate the public key first: its errors are more specific, and its size limit bounds the
    // cost of the private key checks.
    let public = key.public_key().to_der().ok().and_then(|der| wrap_rsa_public_key(&der));
    PartyPublicKey::parse(&public.ok_or(CORRUPT_KEY_MESSAGE)?).map_err(describe_key_error)?;
    if key.other_prime_infos.is_some() {
        return Err(
            "the RSA key has more than two primes; `strongroom keygen --rsa` makes one with two"
                .into(),
        );
    }
    Ok(PrivateKeyMaterial::Rsa(Box::new(key.try_into().map_err(|_| CORRUPT_KEY_MESSAGE)?)))
}

/// Wraps a PKCS#1 public key in a SubjectPublicKeyInfo.
fn wrap_rsa_public_key(pkcs1: &[u8]) -> Option<Vec<u8>> {
    let subject_public_key = BitStringRef::from_bytes(pkcs1).ok()?;
    SubjectPublicKeyInfoRef { algorithm: pkcs1::ALGORITHM_ID, subject_public_key }.to_der().ok()
}

/// Returns the only key block in `text`. Ignores certificates, and public keys if there is a
/// private key.
fn find_key_block(text: &str) -> Result<pem::Pem, String> {
    let blocks = diagnostics::parse_pem_blocks(text).map_err(|_| CORRUPT_KEY_MESSAGE)?;
    let with_tag = |suffix| blocks.iter().filter(move |block| block.tag().ends_with(suffix));
    let mut keys: Vec<_> = with_tag("PRIVATE KEY").collect();
    if keys.is_empty() {
        keys.extend(with_tag("PUBLIC KEY"));
    }
    match keys[..] {
        [key] => Ok(key.clone()),
        [] if with_tag("CERTIFICATE").next().is_some() => Err("it is a certificate, not a key; `openssl x509 -in FILE -pubkey -noout` prints its public key".into()),
        [] => Err(NOT_PEM_MESSAGE.into()),
        _ => Err(format!("it holds {} keys; keep only the one that is meant", keys.len())),
    }
}

fn describe_key_error(error: PartyKeyError) -> String {
    match error {
        PartyKeyError::Malformed => CORRUPT_KEY_MESSAGE.into(),
        _ => format!("{error}; make another with `strongroom keygen`"),
    }
}

fn load_key_file<T>(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, DocumentError> {
    diagnostics::load_document(path, parse).map_err(|error| match error {
        DocumentError::Read { path, source } if source.kind() == ErrorKind::InvalidData => {
            DocumentError::Invalid { path, message: NOT_PEM_MESSAGE.into() }
        }
        other => other,
    })
}
