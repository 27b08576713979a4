//! Parses the fields of a peer's certificate that verification needs.

use der::asn1::{AnyRef, BitStringRef, Utf8StringRef};
use der::{Decode, Reader, SliceReader, Tag, Tagged};
use hex_literal::hex;

use super::{ATTESTATION, ATTESTATION_VERSION, ENCLOSURE, EXTENSIONS_TAG, VERSION_TAG};
use crate::keys;

/// What comes before the 32 bytes of an Ed25519 key in its SubjectPublicKeyInfo.
pub const ED25519_KEY_PREFIX: &[u8] = &hex!("302a 300506032b6570 032100");

/// The AlgorithmIdentifier of an Ed25519 signature.
const ED25519_ALGORITHM: &[u8] = &hex!("300506032b6570");

/// The key in a SubjectPublicKeyInfo, if it is an Ed25519 key.
pub fn parse_ed25519_key(info: &[u8]) -> Option<[u8; 32]> {
    info.strip_prefix(ED25519_KEY_PREFIX)?.try_into().ok()
}

/// A certificate whose signature has not been verified.
pub struct ParsedCertificate<'a> {
    /// The whole SubjectPublicKeyInfo.
    pub key: &'a [u8],
    extensions: Option<AnyRef<'a>>,
    body: &'a [u8],
    algorithm: &'a [u8],
    signature: &'a [u8],
}

impl<'a> ParsedCertificate<'a> {
    pub fn parse(der: &'a [u8]) -> der::Result<Self> {
        let (body, algorithm, signature) = AnyRef::from_der(der)?.sequence(|fields| {
            der::Result::Ok((fields.tlv_bytes()?, fields.tlv_bytes()?, read_bit_string(fields)?))
        })?;
        AnyRef::from_der(body)?.sequence(|fields| {
            // Version 1, which `openssl x509 -req` may write, leaves its number out.
            if Tag::peek(fields)? == VERSION_TAG {
                read_field(fields, VERSION_TAG)?;
            }
            let _serial = read_field(fields, Tag::Integer)?;
            for _algorithm_issuer_validity_subject in 0..4 {
                read_field(fields, Tag::Sequence)?;
            }
            let key = fields.tlv_bytes()?;
            let extensions = match fields.is_finished() {
                true => None,
                false => Some(AnyRef::from_der(read_field(fields, EXTENSIONS_TAG)?)?),
            };
            Ok(Self { key, extensions, body, algorithm, signature })
        })
    }

    /// Whether this Ed25519 key signed the certificate.
    pub fn is_signed_by(&self, issuer: &[u8; 32]) -> bool {
        self.algorithm == ED25519_ALGORITHM
            && keys::verify_ed25519(issuer, self.body, self.signature)
    }

    /// The measurement of the firmware that the certificate names, if it names any.
    pub fn get_firmware_measurement(&self) -> Option<[u8; 32]> {
        let (version, measurement, enclosure) = AnyRef::from_der(self.find_extension(ATTESTATION)?)
            .and_then(|attestation| {
                attestation.sequence(|fields| {
                    let version = fields.decode::<u8>()?;
                    let measurement = read_field(fields, Tag::OctetString)?;
                    Ok((version, measurement, fields.decode::<Utf8StringRef>()?))
                })
            })
            .ok()?;
        let is_supported = version == ATTESTATION_VERSION && enclosure.as_str() == ENCLOSURE;
        measurement.try_into().ok().filter(|_| is_supported)
    }

    fn find_extension(&self, extension_id: &[u8]) -> Option<&'a [u8]> {
        let matching = self.extensions?.sequence(|extensions| {
            let mut matching = None;
            while !extensions.is_finished() {
                extensions.decode::<AnyRef>()?.sequence(|fields| {
                    let id = read_field(fields, Tag::ObjectIdentifier)?;
                    let _critical = fields.decode::<Option<bool>>()?;
                    let contents = read_field(fields, Tag::OctetString)?;
                    if id == extension_id && matching.is_none() {
                        matching = Some(contents);
                    }
                    der::Result::Ok(())
                })?;
            }
            der::Result::Ok(matching)
        });
        matching.ok()?
    }
}

/// The contents of the next field, which must have this `tag`.
fn read_field<'a>(fields: &mut SliceReader<'a>, tag: Tag) -> der::Result<&'a [u8]> {
    let field = fields.decode::<AnyRef>()?;
    field.tag().assert_eq(tag)?;
    Ok(field.value())
}

fn read_bit_string<'a>(fields: &mut SliceReader<'a>) -> der::Result<&'a [u8]> {
    fields.decode::<BitStringRef>()?.as_bytes().ok_or(Tag::BitString.length_error().into())
}
