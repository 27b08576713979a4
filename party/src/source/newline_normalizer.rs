//! Normalises line endings before a file is split into records.

use memchr::memchr;
use std::io::{self, Read};

/// Converts CR and CRLF to LF, even inside quotes, so that values and line numbers are
/// platform-independent. Appends a missing final LF, and drops the space after each
/// `padded_separator`.
pub(super) struct NewlineNormalizer<R> {
    inner: R,
    /// The separator, in a file that puts a space after each one.
    padded_separator: Option<u8>,
    previous: u8,
    is_in_quotes: bool,
}

impl<R> NewlineNormalizer<R> {
    pub fn new(inner: R, padded_separator: Option<u8>) -> NewlineNormalizer<R> {
        NewlineNormalizer { inner, padded_separator, previous: b'\n', is_in_quotes: false }
    }
}

impl<R: Read> Read for NewlineNormalizer<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.inner.read(buffer)?;
            let Some(&last) = buffer[..count].last() else {
                let has_final_newline =
                    matches!(std::mem::replace(&mut self.previous, b'\n'), b'\n' | b'\r');
                return (if has_final_newline { &b""[..] } else { b"\n" }).read(buffer);
            };
            if self.padded_separator.is_none()
                && self.previous != b'\r'
                && memchr(b'\r', &buffer[..count]).is_none()
            {
                self.previous = last;
                return Ok(count);
            }
            let mut output_length = 0;
            for index in 0..count {
                let byte = buffer[index];
                let is_padding = byte == b' '
                    && !self.is_in_quotes
                    && Some(self.previous) == self.padded_separator;
                buffer[output_length] = if byte == b'\r' { b'\n' } else { byte };
                output_length +=
                    usize::from(!is_padding && (self.previous, byte) != (b'\r', b'\n'));
                self.previous = byte;
                self.is_in_quotes ^= byte == b'"';
            }
            if output_length > 0 {
                return Ok(output_length);
            }
        }
    }
}
