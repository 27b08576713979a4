//! The firmware image. It serves jobs sequentially, and wipes its memory after each.

#![no_std]
#![forbid(unsafe_code)]

use strongroom_board::{enclosure, fault, handoff, heap, job, link};
use strongroom_crypto::identity::Identity;
use strongroom_protocol::wire::enclosure::HaltReason;

fn main() {
    let identity = Identity::from_bytes(&handoff::take_data())
        .unwrap_or_else(|| fault::halt(HaltReason::Handoff));
    let mut host = link::open();
    loop {
        job::run_and_wipe(|| {
            strongroom_card::serve_job(
                &mut host,
                &mut enclosure::EnclosureUart,
                &identity,
                heap::get_size(),
            )
        });
    }
}
