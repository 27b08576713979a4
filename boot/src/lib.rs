//! The hardware-independent formats and logic of secure boot. See `docs/internals/card.md`.
//!
//! Nothing here uses a heap.

#![no_std]
#![forbid(unsafe_code)]

mod fixed_layout;
pub mod image;
pub mod key_memory;
pub mod slots;
