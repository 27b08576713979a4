//! Generates key pairs and secrets.

use crate::local_job::generate_secret;
use crate::{Error, atomic_file};
use ed25519_dalek::SigningKey;
use ed25519_dalek::pkcs8::spki::der::pem::{self, LineEnding};
use ed25519_dalek::pkcs8::{EncodePrivateKey, EncodePublicKey, KeypairBytes};
use rsa::Generate;
use std::io;
use std::path::{Path, PathBuf};
pub use strongroom_party::create_disguise_secret;
use strongroom_party::keys::format_fingerprint;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyAlgorithm {
    #[default]
    Ed25519,
    /// Only for a party's key: factory and owner keys must be Ed25519.
    Rsa3072,
}

#[derive(Clone, Debug)]
pub struct KeyPairFiles {
    pub private_key_path: PathBuf,
    pub public_key_path: PathBuf,
    pub fingerprint: String,
    /// The raw public key, as a card reports its factory and owner keys. `None` for RSA.
    pub ed25519_public_key: Option<[u8; 32]>,
}

/// Writes a new key pair in PEM to `base_path` plus `.key` and `.pub`. Never overwrites a file.
pub fn generate_key_pair(base_path: &Path, algorithm: KeyAlgorithm) -> Result<KeyPairFiles, Error> {
    let private_key_path = base_path.with_added_extension("key");
    let public_key_path = base_path.with_added_extension("pub");
    atomic_file::require_absent(&private_key_path)?;
    atomic_file::require_absent(&public_key_path)?;
    match algorithm {
        KeyAlgorithm::Rsa3072 => {
            let key = rsa::PrivateKey::try_generate()
                .map_err(|error| io::Error::other(error.to_string()))
                .map_err(Error::map_write(&private_key_path))?;
            write_key_pair(private_key_path, &key, public_key_path, key.as_public_key())
        }
        KeyAlgorithm::Ed25519 => {
            let secret_key = generate_secret().map_err(Error::map_write(&private_key_path))?;
            // Including the public key would make this PKCS#8 v2, which OpenSSL 3.0 cannot read.
            let private_key = KeypairBytes { secret_key, public_key: None };
            let public_key = SigningKey::from_bytes(&private_key.secret_key).verifying_key();
            let files =
                write_key_pair(private_key_path, &private_key, public_key_path, &public_key)?;
            Ok(KeyPairFiles { ed25519_public_key: Some(public_key.to_bytes()), ..files })
        }
    }
}

fn write_key_pair(
    private_key_path: PathBuf,
    private_key: &impl EncodePrivateKey,
    public_key_path: PathBuf,
    public_key: &impl EncodePublicKey,
) -> Result<KeyPairFiles, Error> {
    const ENCODABLE: &str = "a generated key has a DER encoding";
    let private_pem = private_key.to_pkcs8_pem(LineEnding::LF).expect(ENCODABLE);
    let public_pem = public_key.to_public_key_pem(LineEnding::LF).expect(ENCODABLE);
    atomic_file::create(&private_key_path, private_pem.as_bytes(), atomic_file::PRIVATE_MODE)?;
    atomic_file::create(&public_key_path, public_pem.as_bytes(), atomic_file::PUBLIC_MODE)?;
    Ok(KeyPairFiles {
        private_key_path,
        public_key_path,
        fingerprint: format_fingerprint(
            public_key.to_public_key_der().expect(ENCODABLE).as_bytes(),
        ),
        ed25519_public_key: None,
    })
}

pub(crate) fn encode_certificate_pem(der: &[u8]) -> String {
    pem::encode_string("CERTIFICATE", LineEnding::LF, der)
        .expect("a certificate is within PEM's length limit")
}
