//! Issues the certificates of a card's chain, without a heap.

use der::{Tag, TagNumber};
use ed25519_dalek::{Signer, SigningKey};
use hex_literal::hex;

use super::der_value::DerValue::{self, Nested, Value};
use super::der_value::{encode, from_der, octets, oid, sequence};
use super::{ATTESTATION, ATTESTATION_VERSION, ED25519, ENCLOSURE, EXTENSIONS_TAG, VERSION_TAG};

/// The maximum size of a certificate in a card's chain.
pub const MAX_BYTES: usize = 512;

/// A certificate in DER.
pub type Encoded = heapless::Vec<u8, MAX_BYTES>;

const FACTORY_NAME: &str = "Strongroom factory";
const DEVICE_NAME: &str = "Strongroom card (emulated)";

const COMMON_NAME: &[u8] = &hex!("550403");
const SUBJECT_KEY_ID: &[u8] = &hex!("551d0e");
const KEY_USAGE: &[u8] = &hex!("551d0f");
const BASIC_CONSTRAINTS: &[u8] = &hex!("551d13");
const AUTHORITY_KEY_ID: &[u8] = &hex!("551d23");

const TRUE: DerValue = Value(Tag::Boolean, &[0xff]);
pub const ALGORITHM: DerValue = sequence(&[oid(ED25519)]);

/// The end date is the one that RFC 5280 sets aside for certificates that never expire.
const ALWAYS_VALID: DerValue = sequence(&[
    Value(Tag::UtcTime, b"700101000000Z"),
    Value(Tag::GeneralizedTime, b"99991231235959Z"),
]);

/// Key usage `digitalSignature`.
pub const SIGNS_MESSAGES: DerValue =
    sequence(&[oid(KEY_USAGE), TRUE, octets(&[Value(Tag::BitString, &[7, 0x80])])]);

/// Key usage `keyCertSign`.
const SIGNS_CERTIFICATES: DerValue =
    sequence(&[oid(KEY_USAGE), TRUE, octets(&[Value(Tag::BitString, &[2, 0x04])])]);

const KEY_ID_TAG: Tag = Tag::ContextSpecific { constructed: false, number: TagNumber(0) };

/// Issues the self-signed root certificate.
pub fn issue_factory_certificate(factory: &SigningKey) -> Encoded {
    issue_ca_certificate(factory, FACTORY_NAME, factory.verifying_key().as_bytes(), 1)
}

/// Certifies that `key` was generated inside one of the factory's cards, and may certify firmware.
pub fn issue_device_certificate(factory: &SigningKey, key: &[u8; 32]) -> Encoded {
    issue_ca_certificate(factory, DEVICE_NAME, key, 0)
}

fn issue_ca_certificate(
    factory: &SigningKey,
    name: &str,
    key: &[u8; 32],
    path_length: u8,
) -> Encoded {
    issue(
        FACTORY_NAME,
        factory,
        name,
        key,
        &[
            sequence(&[
                oid(BASIC_CONSTRAINTS),
                TRUE,
                octets(&[sequence(&[TRUE, Value(Tag::Integer, &[path_length])])]),
            ]),
            SIGNS_CERTIFICATES,
            sequence(&[oid(SUBJECT_KEY_ID), octets(&[Value(Tag::OctetString, get_key_id(key))])]),
            sequence(&[
                oid(AUTHORITY_KEY_ID),
                octets(&[sequence(&[Value(
                    KEY_ID_TAG,
                    get_key_id(factory.verifying_key().as_bytes()),
                )])]),
            ]),
        ],
    )
}

/// Certifies that only the firmware with `measurement` has the private key of `key`.
pub fn issue_firmware_certificate(
    device: &SigningKey,
    key: &[u8; 32],
    measurement: &[u8; 32],
) -> Encoded {
    issue(
        DEVICE_NAME,
        device,
        "Strongroom firmware (emulated)",
        key,
        &[
            SIGNS_MESSAGES,
            sequence(&[
                oid(AUTHORITY_KEY_ID),
                octets(&[sequence(&[Value(
                    KEY_ID_TAG,
                    get_key_id(device.verifying_key().as_bytes()),
                )])]),
            ]),
            sequence(&[
                oid(ATTESTATION),
                octets(&[sequence(&[
                    Value(Tag::Integer, &[ATTESTATION_VERSION]),
                    Value(Tag::OctetString, measurement),
                    Value(Tag::Utf8String, ENCLOSURE.as_bytes()),
                ])]),
            ]),
        ],
    )
}

fn issue(
    issuer: &str,
    issuer_key: &SigningKey,
    subject: &str,
    subject_key: &[u8; 32],
    extensions: &[DerValue],
) -> Encoded {
    let key = [ALGORITHM, DerValue::Bits(subject_key)];
    TbsCertificate { issuer, subject, serial: subject_key, key: sequence(&key), extensions }
        .sign(ALGORITHM, |body| issuer_key.sign(body).to_bytes())
}

/// The to-be-signed fields of a certificate.
pub struct TbsCertificate<'a> {
    pub issuer: &'a str,
    pub subject: &'a str,
    /// Bytes that are unique to the key. The serial number uses the first 19.
    pub serial: &'a [u8; 32],
    /// The subject's SubjectPublicKeyInfo.
    pub key: DerValue<'a>,
    pub extensions: &'a [DerValue<'a>],
}

impl TbsCertificate<'_> {
    pub fn sign<const N: usize, S: AsRef<[u8]>>(
        &self,
        algorithm: DerValue,
        sign: impl FnOnce(&[u8]) -> S,
    ) -> heapless::Vec<u8, N> {
        // The leading 1 keeps the serial number positive and its encoding minimal.
        let mut serial = [1; 20];
        serial[1..].copy_from_slice(&self.serial[..19]);
        let [issuer, subject] = [self.issuer, self.subject]
            .map(|name| [oid(COMMON_NAME), Value(Tag::Utf8String, name.as_bytes())]);
        let body = encode::<N>(&[
            Nested(VERSION_TAG, &[Value(Tag::Integer, &[2])]),
            Value(Tag::Integer, &serial),
            algorithm,
            sequence(&[Nested(Tag::Set, &[sequence(&issuer)])]),
            ALWAYS_VALID,
            sequence(&[Nested(Tag::Set, &[sequence(&subject)])]),
            self.key,
            Nested(EXTENSIONS_TAG, &[sequence(self.extensions)]),
        ]);
        encode(&[from_der(&body), algorithm, DerValue::Bits(sign(&body).as_ref())])
    }
}

fn get_key_id(key: &[u8; 32]) -> &[u8] {
    &key[..20]
}
