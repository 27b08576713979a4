//! Encodes ASN.1 values in DER, without a heap.

use der::asn1::AnyRef;
use der::{Encode, EncodeValue, Length, Tag, Tagged, Writer};

use self::DerValue::{Nested, Value};

/// Encodes `fields` as a SEQUENCE, which must fit in `N` bytes.
pub fn encode<const N: usize>(fields: &[DerValue]) -> heapless::Vec<u8, N> {
    let mut buffer = [0; N];
    let der = sequence(fields).encode_to_slice(&mut buffer).expect("every field's size is bounded");
    der.iter().copied().collect()
}

/// Wraps trusted DER that this crate has already encoded.
pub fn from_der(der: &[u8]) -> DerValue<'_> {
    let value = AnyRef::try_from(der).expect("the value was just encoded");
    Value(value.tag(), value.value())
}

/// An ASN.1 value that borrows its contents.
#[derive(Clone, Copy)]
pub enum DerValue<'a> {
    Value(Tag, &'a [u8]),
    /// A bit string of whole bytes.
    Bits(&'a [u8]),
    Nested(Tag, &'a [DerValue<'a>]),
}

pub const fn oid(encoded: &[u8]) -> DerValue<'_> {
    Value(Tag::ObjectIdentifier, encoded)
}

pub const fn sequence<'a>(fields: &'a [DerValue]) -> DerValue<'a> {
    Nested(Tag::Sequence, fields)
}

pub const fn octets<'a>(contents: &'a [DerValue]) -> DerValue<'a> {
    Nested(Tag::OctetString, contents)
}

impl Tagged for DerValue<'_> {
    fn tag(&self) -> Tag {
        match self {
            Value(tag, _) | Nested(tag, _) => *tag,
            DerValue::Bits(_) => Tag::BitString,
        }
    }
}

impl EncodeValue for DerValue<'_> {
    fn value_len(&self) -> der::Result<Length> {
        match self {
            Value(_, bytes) => bytes.len().try_into(),
            DerValue::Bits(bytes) => (1 + bytes.len()).try_into(),
            Nested(_, values) => {
                values.iter().try_fold(Length::ZERO, |sum, value| sum + value.encoded_len()?)
            }
        }
    }

    fn encode_value(&self, writer: &mut impl Writer) -> der::Result<()> {
        match self {
            Value(_, bytes) => writer.write(bytes),
            DerValue::Bits(bytes) => writer.write_byte(0).and_then(|()| writer.write(bytes)),
            Nested(_, values) => values.iter().try_for_each(|value| value.encode(writer)),
        }
    }
}
