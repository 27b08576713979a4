//! Targets for the host's frames, and for its counters in the PCI rings.

use crate::FuzzTarget;
use crate::input::UnstructuredExt;
use arbitrary::Unstructured;
use std::cell::RefCell;
use strongroom_protocol::link::{BODY_BYTES, Channel, HostInterface, LinkError, SpillId};
use strongroom_protocol::wire::pci_ring::{
    FrameRing, InvalidCountError, RingAccess, RingConsumer, RingProducer, SLOT_COUNT, WINDOW_BYTES,
};
use strongroom_protocol::wire::{
    CardEndpoint, FRAME_BYTES, FrameHeader, FrameTransport, HEADER_BYTES,
};

/// A host whose replies are headers from the input.
struct FuzzedTransport<'a>(Unstructured<'a>);

impl FrameTransport for FuzzedTransport<'_> {
    fn send(&mut self, header: FrameHeader, _: &[u8]) -> Result<(), LinkError> {
        assert_eq!(FrameHeader::decode(&header.encode()), Some(header));
        Ok(())
    }

    fn receive(&mut self, _: &mut [u8]) -> Result<FrameHeader, LinkError> {
        let bytes = self.0.read_up_to(HEADER_BYTES);
        if bytes.is_empty() {
            return Err(LinkError::Stopped);
        }
        let header = FrameHeader::decode(bytes).ok_or(LinkError::Malformed)?;
        assert_eq!(header.encode(), bytes);
        Ok(header)
    }
}

/// The input is sixteen calls that the card makes, and then the host's replies.
pub const FRAMES: FuzzTarget = FuzzTarget {
    name: "frames",
    run: |input| {
        let mut input = Unstructured::new(input);
        let calls: [u8; 16] = input.read_array();
        let mut card = CardEndpoint::new(FuzzedTransport(input));
        let body = &mut [0; BODY_BYTES];
        let mut pending_count = 0;
        let mut failure = None;
        let mut has_response = false;
        for call in calls {
            let result = match call % 8 {
                0 | 1 if pending_count > 0 => {
                    pending_count -= 1;
                    card.read_response(body).map(|length| {
                        assert!(length <= BODY_BYTES);
                        has_response = true;
                    })
                }
                0 => card.accept().map(drop),
                1 => card.sync(),
                2 => card.request_records(Channel(call.into()), 1).map(|()| pending_count += 1),
                3 => card.request_pages(SpillId(call.into()), 0, 2).map(|()| pending_count += 2),
                4 => card.store_page(SpillId(call.into()), 0, body),
                6 => card.load_receipt(call.into()).map(|()| pending_count += 1),
                7 => card.append_log(body),
                _ => {
                    card.finish(Ok(()));
                    (pending_count, failure) = (0, None);
                    Ok(())
                }
            };
            assert!(
                failure.is_none() || failure == result.err(),
                "a link error must persist until `finish`"
            );
            failure = result.err();
        }
        has_response
    },
    seeds: |_| {
        let accepted = FrameHeader::Accepted { channel: Channel(1) };
        let answer = FrameHeader::Response { length: BODY_BYTES };
        let replies =
            [accepted, answer, answer, answer, FrameHeader::Closed, accepted, FrameHeader::Stopped];
        let calls = [0, 2, 0, 4, 3, 0, 0, 5, 0, 2, 0, 0, 4, 5, 0, 0];
        vec![[&calls, replies.map(|reply| reply.encode()).as_flattened()].concat()]
    },
};

/// PCI memory in which every word that the card loads comes from the input.
struct FuzzedRingMemory<'a> {
    input: RefCell<Unstructured<'a>>,
    /// The card's own counter for the current ring. Most loaded words are close to it.
    count: u32,
}

impl RingAccess for FuzzedRingMemory<'_> {
    type Error = InvalidCountError;

    fn load(&self, offset: usize) -> u32 {
        assert!(offset < WINDOW_BYTES && offset.is_multiple_of(4));
        let mut input = self.input.borrow_mut();
        match i8::from_be_bytes(input.read_array()) {
            0 => u32::from_be_bytes(input.read_array()),
            delta => self.count.wrapping_add_signed(delta.into()),
        }
    }

    fn store(&self, offset: usize, _: u32) {
        assert!(offset < WINDOW_BYTES && offset.is_multiple_of(4));
    }

    fn ring_doorbell(&self) {}

    fn sleep(&self) -> Result<(), InvalidCountError> {
        if self.input.borrow().is_empty() { Err(InvalidCountError) } else { Ok(()) }
    }
}

pub const WINDOW: FuzzTarget = FuzzTarget {
    name: "window",
    run: |input| {
        let mut producer = RingProducer::new(FrameRing::TO_HOST);
        let mut consumer = RingConsumer::new(FrameRing::TO_CARD);
        let mut words =
            FuzzedRingMemory { input: RefCell::new(Unstructured::new(input)), count: 0 };
        let mut slots = [Vec::new(), Vec::new()];
        while !words.input.get_mut().is_empty() {
            let [half, urgent] = [(); 2].map(|()| words.input.get_mut().read_index(2));
            words.count = slots[half].len() as u32;
            let slot = match half {
                0 => consumer.peek(&words).inspect(|_| consumer.release(&words)),
                _ => producer
                    .reserve(&words)
                    .and_then(|slot| producer.publish(&words, urgent == 1).map(|()| slot)),
            };
            let Ok(slot) = slot else { return false };
            let halves = [slot, slot + FRAME_BYTES - 1].map(|offset| offset / (WINDOW_BYTES / 2));
            assert_eq!(halves, [half; 2], "a slot is outside its ring");
            // For any counters from the host, the card uses the slots in cyclic order.
            match slots[half].len().checked_sub(SLOT_COUNT as usize) {
                Some(previous_lap_index) => assert_eq!(slot, slots[half][previous_lap_index]),
                None => assert!(slots[half].last().is_none_or(|last| last + FRAME_BYTES <= slot)),
            }
            slots[half].push(slot);
        }
        true
    },
    seeds: |_| vec![[0, 0, 1, 1, 1, 1, 255, 1].repeat(SLOT_COUNT as usize + 2)],
};
