//! The framing between parties and the host, outside TLS. The card uses none of it.
//!
//! Nothing here is encrypted or integrity-protected, so it can affect only availability.

#![forbid(unsafe_code)]

pub mod admission;
pub mod relay_frame;
pub mod storage;
