//! Keys, certificates, TLS and sealing for the card and the parties.
//!
//! `docs/internals/cryptography.md` describes the formats.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "sessions")]
extern crate alloc;

pub mod authority;
#[cfg(feature = "sessions")]
mod chain;
#[cfg(feature = "sessions")]
pub mod cipher;
mod domain;
#[cfg(feature = "sessions")]
pub mod envelope;
pub mod identity;
pub mod keys;
#[cfg(feature = "sessions")]
mod keystream;
#[cfg(feature = "sessions")]
pub mod legacy;
#[cfg(feature = "sessions")]
pub mod model_metadata;
#[cfg(feature = "sessions")]
mod party;
#[cfg(feature = "sessions")]
mod private_key;
#[cfg(feature = "sessions")]
mod public_key;
#[cfg(feature = "sessions")]
pub mod receipts;
#[cfg(feature = "sessions")]
pub mod seal;
mod self_test;
#[cfg(feature = "sessions")]
pub mod tls;
mod x509;
