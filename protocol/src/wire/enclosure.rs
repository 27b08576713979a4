//! Messages from the card to its enclosure, on a UART that the host driver cannot access.
//!
//! Each message is postcard, framed by COBS. The card initiates every exchange, and a reply is raw
//! bytes.

use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// Size of the card's memory.
pub const RAM_BYTES: usize = 64 << 20;

/// The load address of the firmware's ELF file, which boot copies verbatim. `linker.ld` must agree.
pub const FIRMWARE_ADDRESS: usize = 0x000C_0000;

/// Where the flash appears at reset. Once the firmware runs, this is part of its heap.
pub const FLASH_ADDRESS: usize = 0x0280_0000;

/// Size of the flash.
pub const FLASH_BYTES: usize = 16 << 20;

/// Size of each of the flash's two slots.
pub const SLOT_BYTES: usize = FLASH_BYTES / 2;

/// Size of boot's region of key memory, which is inaccessible once the latch is closed.
pub const KEY_MEMORY_BYTES: usize = 704;

/// Capacity of the ledger: the firmware's region of key memory.
pub const MAX_LEDGER_BYTES: usize = 64 << 10;

/// The maximum length of a string in a message.
pub const MAX_TEXT_BYTES: usize = 200;

/// The maximum length of a message, including framing.
pub const MAX_MESSAGE_BYTES: usize = 768;

/// The enclosure's services for a job. All are trusted.
pub trait EnclosureServices {
    /// Returns new, secret random bytes.
    fn get_entropy(&mut self) -> [u8; 32];

    /// Seconds since 1970 in UTC.
    fn get_time(&mut self) -> i64;

    /// Returns the ledger, which is empty on a new card.
    fn read_ledger(&mut self) -> Vec<u8>;

    /// Replaces the ledger atomically, and returns once the write is durable.
    fn write_ledger(&mut self, ledger: &[u8]);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EnclosureMessage<'a> {
    /// The reply is all of key memory, or as many zeros once the latch is closed.
    ReadKeyMemory,
    /// Replaces key memory atomically. The reply is one byte: 1 once the write is durable, or 0 if
    /// the latch is closed and nothing was written.
    WriteKeyMemory(&'a [u8]),
    /// The public device key that a new card has generated, for the factory to certify.
    DeviceKey([u8; 32]),
    /// Locks key memory until the next reset. `certificate` identifies the firmware that is about
    /// to run. The reply is one byte, sent once the latch is closed.
    CloseLatch { certificate: &'a [u8] },
    /// The reply is 32 random bytes.
    GetEntropy,
    /// A job has ended.
    Job(JobCounters),
    /// The card has wiped itself and halted.
    Halted(HaltReason<&'a str>),
    /// Test images only: text for the terminal.
    Print(&'a str),
    /// Test images only: the next test. The reply is one byte: 1 to run it, or 0 to skip it.
    Test { name: &'a str, ignored: bool, should_panic: bool },
    /// The image's `main` has returned.
    Exit,
    /// The reply is the seconds since 1970 in UTC, in eight big-endian bytes.
    GetTime,
    /// The reply is the ledger's length in four big-endian bytes, and then the ledger.
    ReadLedger,
    /// Followed by `bytes` raw bytes, which replace the ledger atomically. The reply is one byte,
    /// sent once the write is durable.
    WriteLedger { bytes: u32 },
    /// The reply is the measurement of a future firmware to certify, or zeros for a normal boot.
    GetSuccessor,
    /// The certificate for the measurement from `GetSuccessor`. Boot then exits.
    Successor { certificate: &'a [u8] },
}

/// The resource usage of one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobCounters {
    /// The image, the stack and the peak heap usage.
    pub peak_bytes: u32,
    /// Nanoseconds that the CPU was not asleep. If QEMU counts instructions, each takes one
    /// nanosecond.
    pub active_nanoseconds: u64,
}

/// Why the card halted. It contains only code locations, never data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum HaltReason<Text> {
    #[error("it panicked at {file}:{line}")]
    Panic { file: Text, line: u32 },
    #[error("it ran out of memory")]
    OutOfMemory,
    #[error("its stack overflowed at {address:#010x}")]
    StackOverflow { address: u32 },
    #[error("CPU exception {vector:#x} at {address:#010x}")]
    Exception { vector: u32, address: u32 },
    #[error("a known-answer self-test failed")]
    SelfTest,
    #[error("its key memory is in a format that this boot image does not know")]
    KeyMemory,
    #[error("tampering has erased its secrets permanently; make a new card")]
    Tampered,
    #[error("its flash holds no intact image signed by its owner; load one with `card flash`")]
    NoFirmware,
    #[error(
        "its flash has been rolled back from firmware version {installed}; load that version or a \
         later one with `card flash`"
    )]
    Rollback { installed: u64 },
    #[error("the firmware does not support the format of boot's handoff data")]
    Handoff,
    #[error("the PCI window is missing, or holds an impossible count of frames")]
    Window,
    #[error("a job left memory allocated")]
    Leak,
}

impl<Text> HaltReason<Text> {
    /// Applies `convert` to the file name, if there is one.
    pub fn map<Other>(self, convert: impl FnOnce(Text) -> Other) -> HaltReason<Other> {
        match self {
            Self::Panic { file, line } => HaltReason::Panic { file: convert(file), line },
            Self::OutOfMemory => HaltReason::OutOfMemory,
            Self::StackOverflow { address } => HaltReason::StackOverflow { address },
            Self::Exception { vector, address } => HaltReason::Exception { vector, address },
            Self::SelfTest => HaltReason::SelfTest,
            Self::KeyMemory => HaltReason::KeyMemory,
            Self::Tampered => HaltReason::Tampered,
            Self::NoFirmware => HaltReason::NoFirmware,
            Self::Rollback { installed } => HaltReason::Rollback { installed },
            Self::Handoff => HaltReason::Handoff,
            Self::Window => HaltReason::Window,
            Self::Leak => HaltReason::Leak,
        }
    }
}

impl<'a> EnclosureMessage<'a> {
    /// Encodes the message into `buffer`. Only the last byte is zero. Returns `None` if it does not
    /// fit.
    pub fn encode<'b>(&self, buffer: &'b mut [u8; MAX_MESSAGE_BYTES]) -> Option<&'b [u8]> {
        postcard::to_slice_cobs(self, buffer).ok().map(|bytes| &*bytes)
    }

    pub fn decode(bytes: &'a mut [u8]) -> Option<Self> {
        postcard::from_bytes_cobs(bytes).ok()
    }
}
