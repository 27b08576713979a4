//! The X.509 certificates of factories, cards and parties. Only a party's key may be RSA.

mod der_value;
#[cfg(feature = "sessions")]
mod party;
#[cfg(feature = "sessions")]
mod read;
mod write;

use der::{Tag, TagNumber};
use hex_literal::hex;
pub use write::{
    Encoded, MAX_BYTES, issue_device_certificate, issue_factory_certificate,
    issue_firmware_certificate,
};
#[cfg(feature = "sessions")]
pub use {
    party::issue_party_certificate,
    read::{ED25519_KEY_PREFIX, ParsedCertificate, parse_ed25519_key},
};

/// The object identifier 1.3.101.112, from RFC 8410.
const ED25519: &[u8] = &hex!("2b6570");

/// The object identifier of the extension that names the firmware. It is made from a UUID, and so
/// needs no registration: 2.25.330376141479840595349197697835785213950.
const ATTESTATION: &[u8] = &hex!("6983f18c90d88ffdc29daf81b39efed9e0adaf7e");

/// The first field of that extension.
const ATTESTATION_VERSION: u8 = 1;

/// Its last field. An emulator is not tamper-proof, and the certificate says so.
const ENCLOSURE: &str = "emulated";

const VERSION_TAG: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(0) };
const EXTENSIONS_TAG: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(3) };
