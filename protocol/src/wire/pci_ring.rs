//! The PCI shared-memory window: a single-producer, single-consumer ring of frames in each
//! direction.
//!
//! Each side stores its frame counter privately, and publishes a copy. The peer's counter is
//! untrusted: it is range-checked, and never used to compute an address.

use super::FRAME_BYTES;

/// Size of the window.
pub const WINDOW_BYTES: usize = 4 << 20;

/// Frames that a ring holds.
pub const SLOT_COUNT: u32 = 128;

const CACHE_LINE: usize = 64;
const SLOT_BYTES: usize = FRAME_BYTES.next_multiple_of(CACHE_LINE);

// A ring starts with four big-endian words, a cache line apart. The slots follow.
const PRODUCED: usize = 0;
const CONSUMED: usize = CACHE_LINE;
const PRODUCER_ASLEEP: usize = 2 * CACHE_LINE;
const CONSUMER_ASLEEP: usize = 3 * CACHE_LINE;
const FIRST_SLOT: usize = 4 * CACHE_LINE;

const _: () = assert!(FIRST_SLOT + SLOT_COUNT as usize * SLOT_BYTES <= WINDOW_BYTES / 2);

/// Non-urgent frames wake the consumer only once this many are queued.
const WAKE_BATCH_FRAMES: u32 = 16;

/// One direction of the window.
#[derive(Clone, Copy, Debug)]
pub struct FrameRing {
    offset: usize,
}

impl FrameRing {
    pub const TO_CARD: Self = Self { offset: 0 };
    pub const TO_HOST: Self = Self { offset: WINDOW_BYTES / 2 };

    /// Returns the offset in the window of the producer's published counter.
    pub const fn get_produced_offset(self) -> usize {
        self.offset + PRODUCED
    }

    fn get_slot_offset(self, count: u32) -> usize {
        self.offset + FIRST_SLOT + (count % SLOT_COUNT) as usize * SLOT_BYTES
    }
}

/// The peer published a counter that implies more than [`SLOT_COUNT`] queued frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the PCI window holds an impossible count of frames")]
pub struct InvalidCountError;

/// One side's access to the window's words, and to the doorbell.
///
/// `load` and `store` must be full memory barriers for the window.
pub trait RingAccess {
    type Error: From<InvalidCountError>;

    fn load(&self, offset: usize) -> u32;

    fn store(&self, offset: usize, value: u32);

    /// Wakes the other side.
    fn ring_doorbell(&self);

    /// Blocks until the peer has rung the doorbell since the last return. Spurious wakeups are
    /// allowed.
    fn sleep(&self) -> Result<(), Self::Error>;
}

/// The end of a ring that fills slots.
pub struct RingProducer {
    ring: FrameRing,
    produced: u32,
}

impl RingProducer {
    pub const fn new(ring: FrameRing) -> Self {
        Self { ring, produced: 0 }
    }

    /// Waits for a free slot, and returns the offset of its [`FRAME_BYTES`].
    pub fn reserve<S: RingAccess>(&self, access: &S) -> Result<usize, S::Error> {
        wait_until(access, self.ring.offset + PRODUCER_ASLEEP, || {
            Ok(self.count_queued(access)? < SLOT_COUNT)
        })?;
        Ok(self.ring.get_slot_offset(self.produced))
    }

    /// Publishes the reserved slot. Unless `is_urgent`, waking the consumer may be deferred.
    pub fn publish<S: RingAccess>(&mut self, access: &S, is_urgent: bool) -> Result<(), S::Error> {
        self.produced = self.produced.wrapping_add(1);
        access.store(self.ring.offset + PRODUCED, self.produced);
        if is_urgent || self.count_queued(access)? >= WAKE_BATCH_FRAMES {
            wake_peer(access, self.ring.offset + CONSUMER_ASLEEP);
        }
        Ok(())
    }

    fn count_queued(&self, access: &impl RingAccess) -> Result<u32, InvalidCountError> {
        count_queued_frames(self.produced, access.load(self.ring.offset + CONSUMED))
    }
}

/// The end of a ring that empties slots.
pub struct RingConsumer {
    ring: FrameRing,
    consumed: u32,
    /// The number of queued frames at the last `peek`.
    queued_count: u32,
}

impl RingConsumer {
    pub const fn new(ring: FrameRing) -> Self {
        Self { ring, consumed: 0, queued_count: 0 }
    }

    /// Waits for a frame, and returns the offset of its [`FRAME_BYTES`].
    pub fn peek<S: RingAccess>(&mut self, access: &S) -> Result<usize, S::Error> {
        wait_until(access, self.ring.offset + CONSUMER_ASLEEP, || {
            self.queued_count =
                count_queued_frames(access.load(self.ring.get_produced_offset()), self.consumed)?;
            Ok(self.queued_count > 0)
        })?;
        Ok(self.ring.get_slot_offset(self.consumed))
    }

    /// Frees the slot. A producer that sleeps on a full ring is woken once half of it is free.
    pub fn release(&mut self, access: &impl RingAccess) {
        self.consumed = self.consumed.wrapping_add(1);
        access.store(self.ring.offset + CONSUMED, self.consumed);
        if self.queued_count <= SLOT_COUNT / 2 {
            wake_peer(access, self.ring.offset + PRODUCER_ASLEEP);
        }
    }
}

fn count_queued_frames(produced: u32, consumed: u32) -> Result<u32, InvalidCountError> {
    let frame_count = produced.wrapping_sub(consumed);
    if frame_count <= SLOT_COUNT { Ok(frame_count) } else { Err(InvalidCountError) }
}

/// Sleeps until `is_ready` returns true. This side sets the sleep flag before its last check, and
/// the peer reads the flag after it publishes, so no wakeup is lost.
fn wait_until<S: RingAccess>(
    access: &S,
    sleep_flag_offset: usize,
    mut is_ready: impl FnMut() -> Result<bool, InvalidCountError>,
) -> Result<(), S::Error> {
    while !is_ready()? {
        access.store(sleep_flag_offset, 1);
        if !is_ready()? {
            access.sleep()?;
        }
        access.store(sleep_flag_offset, 0);
    }
    Ok(())
}

fn wake_peer(access: &impl RingAccess, sleep_flag_offset: usize) {
    if access.load(sleep_flag_offset) != 0 {
        access.store(sleep_flag_offset, 0);
        access.ring_doorbell();
    }
}
