//! Legacy keys: DES keys that a contract names, for records that are already encrypted or carry
//! a MAC.
//!
//! A plan holds only a key's name. Its owner sends the [`KeyBytes`] inside its session, and the
//! card gives each [`KeyedCall`] a [`KeySchedule`] made from them.

use crate::expr::{Expr, Op};
use crate::logical_plan::LogicalPlan;
use crate::plan::Plan;
use crate::validate::ValidPlan;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use serde::{Deserialize, Serialize};
use zeroize::Zeroize;

pub const BLOCK_BYTES: usize = 8;

pub type DesBlock = [u8; BLOCK_BYTES];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LegacyKey {
    pub name: String,
    pub owner: u16,
    pub kind: KeyKind,
}

/// Each key has one algorithm, because a MAC key that could also decrypt would allow forgery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyKind {
    #[serde(rename = "tdes")]
    Tdes,
    #[serde(rename = "x9.9")]
    X99,
    #[serde(rename = "x9.19")]
    X919,
}

impl KeyKind {
    pub fn name(self) -> &'static str {
        match self {
            KeyKind::Tdes => "tdes",
            KeyKind::X99 => "x9.9",
            KeyKind::X919 => "x9.19",
        }
    }

    /// Returns the valid key lengths, in bytes.
    pub fn get_key_lengths(self) -> &'static [usize] {
        match self {
            KeyKind::Tdes => &[16, 24],
            KeyKind::X99 => &[8],
            KeyKind::X919 => &[16],
        }
    }
}

/// A key, repeated to fill 24 bytes. That converts two-key TDES to its three-key form, and makes
/// the encoded length independent of the key.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyBytes([u8; 24]);

impl KeyBytes {
    /// Returns `None` if the length of `key` is invalid for `kind`.
    pub fn new(kind: KeyKind, key: &[u8]) -> Option<KeyBytes> {
        let is_valid_length = kind.get_key_lengths().contains(&key.len());
        is_valid_length.then(|| KeyBytes(core::array::from_fn(|index| key[index % key.len()])))
    }

    pub fn expose_secret(&self) -> &[u8; 24] {
        &self.0
    }
}

impl Drop for KeyBytes {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}

impl fmt::Debug for KeyBytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("KeyBytes(..)")
    }
}

/// An expanded key.
#[derive(Clone)]
pub enum KeySchedule {
    Cipher(Arc<dyn BlockDecryptor>),
    Mac(Arc<dyn MacVerifier>),
}

pub trait BlockDecryptor: Send + Sync {
    /// Decrypts in place: by CBC if there is an `iv`, and otherwise by ECB.
    fn decrypt(&self, iv: Option<&DesBlock>, blocks: &mut [DesBlock]);
}

pub trait MacVerifier: Send + Sync {
    /// Whether the message's MAC starts with `mac`.
    fn verify(&self, message: &[u8], mac: &[u8]) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyedFunction {
    /// Arguments: ciphertext.
    DecryptEcb(PlaintextEncoding),
    /// Arguments: ciphertext and initialization vector.
    DecryptCbc(PlaintextEncoding),
    /// Arguments, as for `VerifyX919`: message and MAC.
    VerifyX99,
    VerifyX919,
}

impl KeyedFunction {
    pub fn get_key_kind(self) -> KeyKind {
        match self {
            KeyedFunction::DecryptEcb(_) | KeyedFunction::DecryptCbc(_) => KeyKind::Tdes,
            KeyedFunction::VerifyX99 => KeyKind::X99,
            KeyedFunction::VerifyX919 => KeyKind::X919,
        }
    }
}

/// How decrypted bytes become text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PlaintextEncoding {
    /// UTF-8 with PKCS #5 padding.
    Pkcs5,
    /// UTF-8, padded with zero bytes.
    Zeros,
    /// Arbitrary bytes, returned as hex with no padding removed.
    Hex,
}

/// A function and the name of its key.
#[derive(Clone, Serialize, Deserialize)]
pub struct KeyedCall {
    pub function: KeyedFunction,
    pub key: String,
    /// `Some` only on the card. Serialization, `PartialEq` and `Debug` all omit it.
    #[serde(skip)]
    pub schedule: Option<KeySchedule>,
}

impl PartialEq for KeyedCall {
    fn eq(&self, other: &KeyedCall) -> bool {
        (self.function, &self.key) == (other.function, &other.key)
    }
}

impl Eq for KeyedCall {}

impl fmt::Debug for KeyedCall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} under {:?}", self.function, self.key)
    }
}

impl Expr {
    /// Returns each subexpression that uses a legacy key, with its call.
    pub fn find_keyed_calls(&self) -> Vec<(&Expr, &KeyedCall)> {
        let mut calls = Vec::new();
        self.walk(&mut |expr| {
            if let Op::Keyed(call) = expr.op() {
                calls.push((expr, call));
            }
        });
        calls
    }

    pub fn uses_key(&self) -> bool {
        !self.find_keyed_calls().is_empty()
    }
}

impl Plan {
    pub fn find_legacy_key(&self, name: &str) -> Option<&LegacyKey> {
        self.legacy_keys.iter().find(|key| key.name == name)
    }

    /// The keys that `party` sends, in the order that it sends them.
    pub fn iter_party_legacy_keys(&self, party: u16) -> impl Iterator<Item = &LegacyKey> {
        self.legacy_keys.iter().filter(move |key| key.owner == party)
    }
}

impl ValidPlan {
    /// Attaches `schedule` to every call that uses the key named `key`.
    pub fn bind_key_schedule(&mut self, key: &str, schedule: &KeySchedule) {
        fn visit_calls(node: &mut LogicalPlan, bind: &mut impl FnMut(&mut KeyedCall)) {
            node.operator.exprs_mut().into_iter().for_each(|expr| expr.visit_keyed_calls_mut(bind));
            node.inputs.iter_mut().for_each(|input| visit_calls(input, bind));
        }
        let mut bind = |call: &mut KeyedCall| {
            if call.key == key {
                call.schedule = Some(schedule.clone());
            }
        };
        self.0.queries_mut().for_each(|query| visit_calls(&mut query.root, &mut bind));
    }
}
