//! Hexadecimal encoding of bytes, since this SQL dialect has no binary type.

use alloc::string::String;
use alloc::vec::Vec;
use strongroom_protocol::message::DataError;

/// Appends two lower-case digits for each byte.
pub(super) fn encode(bytes: &[u8], output: &mut String) {
    let digit = |value: u8| char::from(b"0123456789abcdef"[usize::from(value)]);
    output.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
}

/// Decodes `text`, in upper or lower case, and overwrites `bytes` with the result.
pub(super) fn decode(text: &str, bytes: &mut Vec<u8>) -> Result<(), DataError> {
    let (pairs, []) = text.as_bytes().as_chunks() else { return Err(DataError::InvalidHex) };
    let value = |digit: u8| char::from(digit).to_digit(16).ok_or(DataError::InvalidHex);
    bytes.clear();
    for &[high, low] in pairs {
        bytes.push((value(high)? << 4 | value(low)?) as u8);
    }
    Ok(())
}
