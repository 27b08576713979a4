//! The card's enclosure, emulated with QEMU.
//!
//! An [`Enclosure`] is the hardware around the card: power, flash, key memory and the entropy
//! source. It has a private UART to the card, and returns the host's end of the link separately.

#![deny(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod board;
mod enclosure;
mod error;
mod machine;
mod state_directory;
mod storage;
mod supervisor;

pub use board::{Board, Qemu};
pub use enclosure::{Enclosure, EnclosureConfig, EnclosureEvent, HostEndpoint, JobStats};
pub use error::EnclosureError;
pub use state_directory::StateDirectory;
pub use storage::CardStorage;
pub use strongroom_protocol::wire::enclosure::HaltReason;
