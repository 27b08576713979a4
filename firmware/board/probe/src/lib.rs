//! Jobs that exercise the link. They run in the probe image, and natively over the in-process link.
//!
//! A job is one [`TestCommand`], which the first party sends in a plain record.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use strongroom_protocol::link::{BODY_BYTES, Channel, HostInterface, JobError, LinkError, SpillId};

const SPILL: SpillId = SpillId(7);
const FILLER_SPILL: SpillId = SpillId(8);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum TestCommand {
    /// Accepts a second party, and forwards the first party's next `records` records to it.
    Forward { records: u32 },
    /// Reads and discards `records` records.
    Drain { records: u32 },
    /// Sends `frames` full frames, and then waits for a record.
    Flood { frames: u32 },
    /// Requests `records` records, and stores `filler` pages before reading any. Then stores the
    /// records as pages in descending order, and sends the pages back in ascending order.
    Reverse { records: u32, filler: u32 },
    /// Stores page 1 and requests page 0.
    RequestMissingPage,
    /// Requests `records` records, reads one, and rejects the job.
    Reject { records: u32 },
    /// A command that needs the board, so it works only in the probe image.
    Board(BoardCommand),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum BoardCommand {
    /// Sends the device key, the measurement, fresh entropy and the heap's size.
    GetIdentity,
    /// Tries to overwrite key memory, to close the latch again, and to read key memory. Sends the
    /// replies to the first and the last.
    TryKeyMemory,
    /// Copies `secret` to the heap, the stack and a static, and then ends with `termination`.
    WriteCanary { secret: [u8; 32], termination: Termination },
    /// Allocates `bytes` bytes, and sends the duration in nanoseconds of `probes` random reads.
    Probe { bytes: u32, probes: u32 },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Termination {
    /// Sends a byte, waits for a record, and finishes the job.
    Finish,
    Panic,
    Trap,
    OverflowStack,
    ExhaustHeap,
    Leak,
}

impl TestCommand {
    pub fn to_record(self) -> Vec<u8> {
        record(&postcard::to_allocvec(&self).expect("a command can be encoded"))
    }
}

/// Prepends a TLS record header to `payload`.
pub fn record(payload: &[u8]) -> Vec<u8> {
    [&[23, 3, 3], &(payload.len() as u16).to_be_bytes()[..], payload].concat()
}

/// Serves one job, passing any [`BoardCommand`] to `execute_board_command`.
pub fn serve(
    host: &mut dyn HostInterface,
    execute_board_command: impl FnOnce(
        &mut dyn HostInterface,
        Channel,
        BoardCommand,
    ) -> Result<(), LinkError>,
) {
    let outcome = execute_command(host, execute_board_command);
    host.finish(outcome.unwrap_or(Err(JobError::Link)));
}

#[repr(align(4))]
struct Buffer([u8; 3 + BODY_BYTES]);

fn execute_command(
    host: &mut dyn HostInterface,
    execute_board_command: impl FnOnce(
        &mut dyn HostInterface,
        Channel,
        BoardCommand,
    ) -> Result<(), LinkError>,
) -> Result<Result<(), JobError>, LinkError> {
    // Records are read at offset 3, so that their payload is word-aligned as in the firmware.
    let Buffer(buffer) = &mut Buffer([0; _]);
    let first = host.accept()?;
    host.request_records(first, 1)?;
    let length = host.read_response(&mut buffer[3..])?;
    let Ok(command) = postcard::from_bytes(&buffer[3..][5..length]) else {
        return Ok(Err(JobError::Protocol));
    };
    match command {
        TestCommand::Forward { records } => {
            let second = host.accept()?;
            host.request_records(first, records)?;
            forward_responses(host, second, records, &mut buffer[3..])?;
        }
        TestCommand::Drain { records } => {
            host.request_records(first, records)?;
            (0..records).try_for_each(|_| host.read_response(&mut buffer[3..]).map(drop))?;
        }
        TestCommand::Flood { frames } => {
            (0..frames).try_for_each(|_| host.send(first, &buffer[..BODY_BYTES]))?;
            host.request_records(first, 1)?;
            host.read_response(buffer)?;
        }
        TestCommand::Reverse { records, filler } => {
            host.request_records(first, records)?;
            (0..filler)
                .try_for_each(|page| host.store_page(FILLER_SPILL, page, &buffer[..BODY_BYTES]))?;
            host.discard_spill(FILLER_SPILL)?;
            for page in (0..records).rev() {
                let length = host.read_response(&mut buffer[3..])?;
                host.store_page(SPILL, page, &buffer[3..][..length])?;
            }
            host.request_pages(SPILL, 0, records)?;
            host.discard_spill(SPILL)?;
            forward_responses(host, first, records, buffer)?;
        }
        TestCommand::RequestMissingPage => {
            host.store_page(SPILL, 1, &[1])?;
            host.request_pages(SPILL, 0, 1)?;
            host.read_response(buffer)?;
        }
        TestCommand::Reject { records } => {
            host.request_records(first, records)?;
            host.read_response(buffer)?;
            return Ok(Err(JobError::Contract));
        }
        TestCommand::Board(command) => execute_board_command(host, first, command)?,
    }
    Ok(Ok(()))
}

fn forward_responses(
    host: &mut dyn HostInterface,
    to: Channel,
    count: u32,
    body: &mut [u8],
) -> Result<(), LinkError> {
    (0..count).try_for_each(|_| {
        let length = host.read_response(body)?;
        host.send(to, &body[..length])
    })
}
