//! A test image that exercises the link, the wipes and the faults.

#![no_std]
#![forbid(unsafe_code)]
#![feature(core_intrinsics)]
#![allow(internal_features, reason = "`abort` is a safe way to a CPU exception")]

extern crate alloc;

use alloc::vec;
use alloc::vec::Vec;
use core::hint::black_box;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use strongroom_board::{clock, enclosure, handoff, heap, job, link};
use strongroom_crypto::identity::Identity;
use strongroom_probe::{BoardCommand, Termination};
use strongroom_protocol::link::{BODY_BYTES, Channel, HostInterface, LinkError};
use strongroom_protocol::wire::enclosure::{EnclosureMessage, KEY_MEMORY_BYTES};

static STATIC_CANARY: [AtomicU8; 32] = [const { AtomicU8::new(0) }; 32];

fn main() {
    let identity = Identity::from_bytes(&handoff::take_data()).expect("boot left an identity");
    let card = identity.attestation();
    let mut host = link::open();
    loop {
        job::run_and_wipe(|| {
            strongroom_probe::serve(&mut host, |host, party, command| match command {
                BoardCommand::GetIdentity => {
                    let entropy = enclosure::request(EnclosureMessage::GetEntropy);
                    host.send(party, [card.device_key, card.firmware, entropy].as_flattened())?;
                    host.send(party, &heap::get_size().to_be_bytes())
                }
                BoardCommand::TryKeyMemory => {
                    let overwrite = EnclosureMessage::WriteKeyMemory(&[1; KEY_MEMORY_BYTES]);
                    host.send(party, &enclosure::request::<1>(overwrite))?;
                    enclosure::request::<1>(EnclosureMessage::CloseLatch {
                        certificate: b"forged",
                    });
                    host.send(
                        party,
                        &enclosure::request::<KEY_MEMORY_BYTES>(EnclosureMessage::ReadKeyMemory),
                    )
                }
                BoardCommand::WriteCanary { secret, termination } => {
                    write_canary(host, party, secret, termination)
                }
                BoardCommand::Probe { bytes, probes } => {
                    host.send(party, &time_random_reads(bytes as usize, probes).to_be_bytes())
                }
            });
        });
    }
}

fn write_canary(
    host: &mut dyn HostInterface,
    party: Channel,
    secret: [u8; 32],
    termination: Termination,
) -> Result<(), LinkError> {
    let on_stack = black_box([secret; 1000]);
    let on_heap = black_box(vec![secret; 100_000]);
    drop(black_box(on_heap.clone()));
    // Statics outlive a job, so only a halt must wipe them.
    if !matches!(termination, Termination::Finish) {
        black_box(&STATIC_CANARY)
            .iter()
            .zip(secret)
            .for_each(|(cell, byte)| cell.store(byte, Relaxed));
    }
    match termination {
        Termination::Finish => {
            host.send(party, &[0])?;
            host.request_records(party, 1)?;
            host.read_response(&mut [0; BODY_BYTES])?;
        }
        Termination::Panic => panic!("a message that holds {secret:?}"),
        Termination::Trap => core::intrinsics::abort(),
        Termination::OverflowStack => recurse(&on_stack),
        Termination::ExhaustHeap => drop(black_box(Vec::<u8>::with_capacity(heap::get_size()))),
        Termination::Leak => _ = black_box(on_heap.leak()),
    }
    black_box(&on_stack);
    Ok(())
}

/// Recurses until the stack overflows. Each frame spans several pages.
fn recurse(caller_frame: &[[u8; 32]; 1000]) {
    let frame = black_box(*caller_frame);
    if black_box(true) {
        recurse(&frame);
    }
    black_box(&frame);
}

fn time_random_reads(bytes: usize, probes: u32) -> u64 {
    let table = black_box(vec![1_u32; bytes / 4]);
    let started = clock::get_active_nanoseconds();
    let mut sum = 0_u32;
    let mut state = 1_u32;
    for _ in 0..probes {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        sum += table[((u64::from(state) * table.len() as u64) >> 32) as usize];
    }
    assert_eq!(sum, probes);
    clock::get_active_nanoseconds() - started
}
