//! Tests that run both natively and on the card.

#![no_std]

extern crate alloc;

mod run_counter;
mod values;

use alloc::rc::Rc;
use strongroom_protocol::cluster::HashPartitioner;
use strongroom_protocol::column::{Column, ColumnData};
use strongroom_protocol::link::{BODY_BYTES, Channel, JobError, SpillId};
use strongroom_protocol::wire::FrameHeader;
use strongroom_protocol::wire::enclosure::{
    EnclosureMessage, HaltReason, MAX_MESSAGE_BYTES, MAX_TEXT_BYTES,
};

const CHANNEL: Channel = Channel(0x0102);
const SPILL: SpillId = SpillId(0x0304_0506);

#[test]
fn a_header_is_four_big_endian_words() {
    let header = FrameHeader::Store { spill: SPILL, page: 0x0708, length: 0x2010 };
    assert_eq!(header.encode(), [0, 0, 0, 4, 3, 4, 5, 6, 0, 0, 7, 8, 0, 0, 0x20, 0x10]);
}

#[test]
fn every_header_round_trips() {
    for header in [
        FrameHeader::Accept,
        FrameHeader::Send { channel: CHANNEL, length: BODY_BYTES },
        FrameHeader::RequestRecords { channel: CHANNEL, count: u32::MAX },
        FrameHeader::Store { spill: SPILL, page: 7, length: 0 },
        FrameHeader::RequestPages { spill: SPILL, first: 9, count: 11 },
        FrameHeader::Discard { spill: SPILL },
        FrameHeader::Finish { outcome: Ok(()) },
        FrameHeader::Finish { outcome: Err(JobError::Limit) },
        FrameHeader::Accepted { channel: CHANNEL },
        FrameHeader::Response { length: 5 },
        FrameHeader::Stopped,
        FrameHeader::Closed,
    ] {
        assert_eq!(FrameHeader::decode(&header.encode()), Some(header));
    }
}

#[test]
fn short_unknown_or_out_of_range_header_is_rejected() {
    assert_eq!(FrameHeader::decode(&FrameHeader::Closed.encode()[..15]), None);
    assert_eq!(FrameHeader::decode(&[0; 16]), None);
    assert_eq!(
        FrameHeader::decode(&FrameHeader::Response { length: BODY_BYTES + 1 }.encode()),
        None
    );
    let mut wide_channel = FrameHeader::Accepted { channel: CHANNEL }.encode();
    wide_channel[5] = 1;
    assert_eq!(FrameHeader::decode(&wide_channel), None);
}

#[test]
fn longest_halt_reason_fits_a_message() {
    let file = str::from_utf8(&[b'x'; MAX_TEXT_BYTES]).unwrap();
    let message = EnclosureMessage::Halted(HaltReason::Panic { file, line: u32::MAX });
    let mut buffer = [0; MAX_MESSAGE_BYTES];
    let length = message.encode(&mut buffer).unwrap().len();
    assert_eq!(buffer.iter().position(|&byte| byte == 0), Some(length - 1));
    assert_eq!(EnclosureMessage::decode(&mut buffer[..length]), Some(message));
}

#[test]
fn key_partition_is_independent_of_nulls_in_batch() {
    let mut rng = fastrand::Rng::with_seed(1);
    let plain = Column::from(ColumnData::I32((0..500).map(|_| rng.i32(..)).collect()));
    let mut with_null = plain.clone();
    with_null.push_null();
    let partitioner =
        HashPartitioner { key: core::array::from_fn(|_| rng.u8(..)), partition_count: 7 };
    let [plain, with_null] =
        [plain, with_null].map(|key| partitioner.assign_partitions(&[Rc::new(key)], 500));
    assert_eq!(plain, with_null);
    assert!((0..7).all(|partition| plain.contains(&partition)));
}
