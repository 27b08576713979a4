//! The `strongroom` command: argument parsing and display over `strongroom-sdk`, and the card's
//! images.

#![forbid(unsafe_code)]

mod arguments;
mod commands;
mod display;
mod error;
mod passwords;

pub use commands::run_command_line;

use strongroom_sdk::card::CardImages;

/// The images that `build.rs` built from this checkout.
pub static CARD_IMAGES: CardImages =
    CardImages { boot: include_bytes!(env!("STRONGROOM_BOOT")), firmware: FIRMWARE };

/// This build's firmware, as an ELF file.
pub const FIRMWARE: &[u8] = include_bytes!(env!("STRONGROOM_FIRMWARE"));
