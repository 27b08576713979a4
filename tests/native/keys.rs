//! Parsing of key files from OpenSSL, including copies that editors and mail clients have
//! reformatted.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use strongroom_crypto::keys::verify;
use strongroom_party::keys::{format_fingerprint, read_private, read_public};
use tempfile::TempDir;

/// A temporary directory with a private key in `key` and its public key in `pub`.
struct KeyPairFixture(TempDir);

impl KeyPairFixture {
    fn new(algorithm: &str) -> KeyPairFixture {
        let pair = KeyPairFixture(TempDir::new().unwrap());
        pair.openssl(&format!("genpkey -algorithm {algorithm} -out key"));
        pair.openssl("pkey -in key -pubout -out pub");
        pair
    }

    fn openssl(&self, arguments: &str) -> Vec<u8> {
        let mut command = Command::new("openssl");
        let output = command.args(arguments.split(' ')).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    }

    fn read_text(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn write_file(&self, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join("given");
        fs::write(&path, bytes).unwrap();
        path
    }

    fn get_public_der(&self) -> Vec<u8> {
        self.openssl("pkey -in key -pubout -outform der")
    }

    fn assert_private_key_rejected(&self, bytes: impl AsRef<[u8]>, reason: &str) {
        let error = read_private(&self.write_file(bytes)).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }

    fn assert_public_key_rejected(&self, bytes: impl AsRef<[u8]>, reason: &str) {
        let error = read_public(&self.write_file(bytes)).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_pair_signs_and_verifies_and_has_openssls_fingerprint() {
    for (algorithm, kind) in [
        ("ed25519", "Ed25519"),
        ("rsa", "RSA-2048"),
        ("rsa -pkeyopt bits:2050 -pkeyopt rsa_keygen_pubexp:3", "RSA-2050"),
    ] {
        let pair = KeyPairFixture::new(algorithm);
        let key = read_private(&pair.write_file(pair.read_text("key"))).unwrap();
        let public = read_public(&pair.write_file(pair.read_text("pub"))).unwrap();
        assert_eq!([&key.public(), &public], [&pair.get_public_der(); 2]);
        assert!(verify(&public, b"contract", &key.sign(b"contract")));
        pair.write_file(&public);
        let digest = String::from_utf8(pair.openssl("dgst -sha256 -r given")).unwrap();
        assert_eq!(format_fingerprint(&public), format!("{kind} {}", &digest[..64]));
    }
}

#[test]
fn pkcs1_gives_the_same_key() {
    let pair = KeyPairFixture::new("rsa");
    let private = pair.openssl("rsa -in key -traditional");
    assert!(private.starts_with(b"-----BEGIN RSA PRIVATE"));
    assert_eq!(read_private(&pair.write_file(private)).unwrap().public(), pair.get_public_der());
    let public = pair.openssl("rsa -in key -RSAPublicKey_out");
    assert_eq!(read_public(&pair.write_file(public)).unwrap(), pair.get_public_der());
}

#[test]
fn pem_parsing_ignores_whitespace_encoding_and_surrounding_text() {
    let pair = KeyPairFixture::new("rsa");
    let certificate = pair.openssl("req -x509 -key key -subj /CN=bank");
    let certificate = String::from_utf8(certificate).unwrap();
    let forms = |pem: String| {
        let utf16 = format!("\u{feff}{pem}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            format!("\u{feff}{}", pem.replace('\n', "\r\n")),
            pem.replace('\n', " \n\t  "),
            pem.replace('\n', "\n\n"),
            pem.replace('\n', " "),
            format!("Dear Zoë,\n\nour key:\n{pem}\nRegards"),
            format!("{certificate}{pem}"),
        ];
        texts.map(String::into_bytes).into_iter().chain([utf16])
    };
    let both = (pair.read_text("pub") + &pair.read_text("key")).into_bytes();
    for form in forms(pair.read_text("key")).chain([both, pair.openssl("pkey -in key -text")]) {
        assert_eq!(read_private(&pair.write_file(form)).unwrap().public(), pair.get_public_der());
    }
    for form in forms(pair.read_text("pub")) {
        assert_eq!(read_public(&pair.write_file(form)).unwrap(), pair.get_public_der());
    }
}

#[test]
fn unsupported_algorithm_or_size_is_reported() {
    for (algorithm, reason) in [
        ("rsa -pkeyopt bits:2047", "has 2047 bits, and must have 2048 to 4096"),
        ("rsa -pkeyopt bits:512", "has 512 bits"),
        ("rsa -pkeyopt bits:4104 -pkeyopt primes:4", "has 4104 bits"),
        ("rsa -pkeyopt rsa_keygen_pubexp:4294967297", "exponent has more than 32 bits"),
        ("rsa-pss", "another kind"),
        ("ec -pkeyopt group:P-256", "such as EC; make another with `strongroom keygen`"),
        ("x25519", "another kind"),
    ] {
        let pair = KeyPairFixture::new(algorithm);
        pair.assert_private_key_rejected(pair.read_text("key"), reason);
        pair.assert_public_key_rejected(pair.read_text("pub"), reason);
    }
    let pair = KeyPairFixture::new("rsa -pkeyopt primes:3");
    pair.assert_private_key_rejected(pair.read_text("key"), "more than two primes");
    pair.assert_private_key_rejected(
        pair.openssl("ecparam -name prime256v1 -genkey"),
        "such as EC",
    );
    // Ed25519's neutral point.
    let weak = format!(
        "-----BEGIN PUBLIC KEY-----\nMCowBQYDK2VwAyEAAQ{}=\n-----END PUBLIC KEY-----",
        "A".repeat(41)
    );
    pair.assert_public_key_rejected(weak, "anybody can sign");
}

#[test]
fn wrong_file_type_is_reported() {
    let pair = KeyPairFixture::new("rsa");
    let key = pair.read_text("key");
    let public = pair.read_text("pub");
    pair.assert_private_key_rejected(&public, "it is a public key");
    pair.assert_public_key_rejected(&key, "it holds a private key");
    pair.assert_public_key_rejected(public.clone() + &key, "it holds a private key");
    pair.assert_public_key_rejected(public.repeat(2), "it holds 2 keys");
    pair.assert_public_key_rejected(
        pair.openssl("req -x509 -key key -subj /CN=bank"),
        "a certificate",
    );
    pair.assert_public_key_rejected(pair.get_public_der(), "-inform DER");
    pair.assert_public_key_rejected("", "no key in PEM");
    for command in ["pkey", "rsa -traditional"] {
        let encrypted = pair.openssl(&format!("{command} -in key -aes128 -passout pass:word"));
        pair.assert_private_key_rejected(encrypted, "is encrypted");
    }
    let without_a_line = |pem: &str| pem.replace(pem.lines().nth(3).unwrap(), "");
    pair.assert_private_key_rejected(without_a_line(&key), "damaged");
    pair.assert_public_key_rejected(without_a_line(&public), "damaged");
    let line = key.lines().nth(3).unwrap();
    pair.assert_private_key_rejected(key.replace(line, &line.to_lowercase()), "damaged");
}
