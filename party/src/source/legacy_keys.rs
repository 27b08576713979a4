//! Reads a party's legacy keys from files or environment variables. Error messages never contain
//! key material.

use serde::Deserialize;
use std::io::{self, Read};
use std::path::PathBuf;
use strongroom_protocol::legacy::{KeyBytes, KeyKind, LegacyKey};
use zeroize::Zeroizing;

/// The maximum size of a key file, including whitespace.
const MAX_FILE_BYTES: usize = 1024;

/// The number of hex digits in the shortest key (single DES).
const MIN_KEY_DIGITS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum LegacyKeyError {
    #[error(
        "party `{party}` has no legacy key `{key}`; add `{key} = {{ file = \"FILE\" }}` or \
         `{key} = {{ env = \"VARIABLE\" }}` under [legacy_keys] in its sources file"
    )]
    Unlisted { party: String, key: String },
    #[error("legacy key `{key}`: cannot read {location}: {source}")]
    Read { key: String, location: String, source: io::Error },
    #[error("legacy key `{key}`: {location} must hold {} hex digits, and nothing else", format_digit_counts(*kind))]
    Malformed { key: String, location: String, kind: KeyKind },
}

fn format_digit_counts(kind: KeyKind) -> String {
    kind.get_key_lengths()
        .iter()
        .map(|bytes| (2 * bytes).to_string())
        .collect::<Vec<_>>()
        .join(" or ")
}

/// Where the sources file says that a key is stored.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum KeyLocation {
    File(PathBuf),
    Env(String),
}

impl KeyLocation {
    pub(super) fn read(&self, key: &LegacyKey) -> Result<KeyBytes, LegacyKeyError> {
        let location = redact_keys(&match self {
            KeyLocation::File(path) => path.display().to_string(),
            KeyLocation::Env(name) => format!("the environment variable {name}"),
        });
        let kind = key.kind;
        let key = key.name.clone();
        match self.read_text() {
            Ok(text) => {
                parse_hex_key(&text, kind).ok_or(LegacyKeyError::Malformed { key, location, kind })
            }
            Err(source) => Err(LegacyKeyError::Read { key, location, source }),
        }
    }

    fn read_text(&self) -> io::Result<Zeroizing<Vec<u8>>> {
        match self {
            KeyLocation::File(path) => {
                let mut text = Zeroizing::new(Vec::with_capacity(MAX_FILE_BYTES + 1));
                let file =
                    strongroom_planner::diagnostics::decode_to_utf8(std::fs::File::open(path)?);
                file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut text)?;
                Ok(text)
            }
            KeyLocation::Env(name) => std::env::var_os(name)
                .map(|text| text.into_encoded_bytes().into())
                .ok_or_else(|| io::Error::other("it is not set")),
        }
    }
}

/// Decodes hex digits in either case, ignoring whitespace. Returns `None` if `text` is malformed or
/// has the wrong length for `kind`.
fn parse_hex_key(text: &[u8], kind: KeyKind) -> Option<KeyBytes> {
    if text.len() > MAX_FILE_BYTES {
        return None;
    }
    // Both buffers are allocated at their final size, so no reallocation leaves an unzeroed copy.
    let mut digits = Zeroizing::new(Vec::with_capacity(text.len()));
    digits.extend(text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()));
    let mut key = Zeroizing::new(vec![0; digits.len() / 2]);
    hex::decode_to_slice(digits.as_slice(), &mut key).ok()?;
    KeyBytes::new(kind, &key)
}

/// Masks each run of at least `MIN_KEY_DIGITS` hex digits in `message`, in case the sources file
/// contains a key where its location belongs.
pub(super) fn redact_keys(message: &str) -> String {
    let is_key_char = |c: char| c.is_ascii_hexdigit() || c == ' ';
    let redact = |chunk: &str| {
        let run = chunk.trim_end_matches(|c| !is_key_char(c));
        if run.chars().filter(char::is_ascii_hexdigit).count() < MIN_KEY_DIGITS {
            return chunk.to_string();
        }
        run.replace(|c| c != ' ', "*") + &chunk[run.len()..]
    };
    message.split_inclusive(|c| !is_key_char(c)).map(redact).collect()
}
