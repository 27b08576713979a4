//! A party's self-signed certificate. TLS requires one, but only its key is used.

use super::der_value::from_der;
use super::write::{ALGORITHM, SIGNS_MESSAGES, TbsCertificate};
use crate::keys;
use crate::private_key::PrivateKey;

const NAME: &str = "Strongroom party";

/// Enough for the largest RSA key and its signature.
const MAX_BYTES: usize = 1536;

/// The AlgorithmIdentifier of RSASSA-PSS (RFC 4055), with SHA-256, MGF1 and 32 bytes of salt.
#[cfg(feature = "rsa-signing")]
const RSA_PSS: &[u8] = &hex_literal::hex!(
    "3041 06092a864886f70d01010a 3034"
    "a00f 300d 0609608648016503040201 0500"
    "a11c 301a 06092a864886f70d010108 300d 0609608648016503040201 0500"
    "a203 020120"
);

pub fn issue_party_certificate(party: &PrivateKey) -> heapless::Vec<u8, MAX_BYTES> {
    let algorithm = match party {
        PrivateKey::Ed25519(_) => ALGORITHM,
        #[cfg(feature = "rsa-signing")]
        PrivateKey::Rsa(_) => from_der(RSA_PSS),
    };
    let public = party.public();
    let serial = &keys::sha256(&[&public]);
    let key = from_der(&public);
    TbsCertificate { issuer: NAME, subject: NAME, serial, key, extensions: &[SIGNS_MESSAGES] }
        .sign(algorithm, |body| party.sign_plain(body))
}

#[cfg(all(test, feature = "rsa-signing"))]
mod tests {
    extern crate std;

    use std::process::Command;

    use rsa::pkcs8::DecodePrivateKey;

    use super::*;

    #[test]
    fn openssl_verifies_the_certificate_of_the_largest_key_of_each_kind() {
        let directory = tempfile::TempDir::new().unwrap();
        let openssl = |arguments: &str| {
            let mut command = Command::new("openssl");
            let output =
                command.args(arguments.split(' ')).current_dir(&directory).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            output.stdout
        };
        let pem = openssl(
            "genpkey -algorithm rsa -pkeyopt bits:4096 -pkeyopt rsa_keygen_pubexp:4294967291",
        );
        let rsa = rsa::PrivateKey::from_pkcs8_pem(str::from_utf8(&pem).unwrap()).unwrap();
        for key in [keys::PartyKey::from_seed(&[1; 32]), keys::PartyKey::from_rsa(rsa).unwrap()] {
            std::fs::write(directory.path().join("der"), issue_party_certificate(&key.0)).unwrap();
            openssl("x509 -inform der -in der -out pem");
            assert_eq!(openssl("verify -check_ss_sig -CAfile pem pem"), b"pem: OK\n");
        }
    }
}
