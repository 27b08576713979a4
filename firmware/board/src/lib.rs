//! Start-up, memory, faults and links of the card's two boards.
//!
//! An image that uses this crate is an ordinary `no_std` program with a `fn main`. There is one
//! core, and no Rust code runs in an interrupt, so nothing here needs a lock.
//!
//! On any other target the crate is empty.

#![no_std]
#![cfg(target_arch = "powerpc")]
#![feature(alloc_error_handler, lang_items)]
#![allow(internal_features, reason = "`main` needs the `start` language item")]
#![deny(clippy::undocumented_unsafe_blocks)]

extern crate alloc;

pub mod clock;
mod cpu;
mod emulator;
pub mod enclosure;
pub mod fault;
pub mod flash;
pub mod handoff;
pub mod heap;
pub mod job;
mod layout;
pub mod link;
mod mmu;
mod pci;
mod start;
mod uart;

// These define symbols that the compiler calls, and touch only the memory that they are given.
core::arch::global_asm!(include_str!("memory.s"));
