//! The mapping of the PCI window. The card writes it concurrently, so no reference to its bytes is
//! created.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use memmap2::MmapRaw;
use strongroom_protocol::wire::pci_ring::WINDOW_BYTES;

pub struct SharedMemory(MmapRaw);

impl SharedMemory {
    pub fn map(file: &File) -> io::Result<Self> {
        let memory = MmapRaw::map_raw(file)?;
        if memory.len() != WINDOW_BYTES {
            return Err(io::Error::other("the PCI window has the wrong size"));
        }
        Ok(Self(memory))
    }

    pub fn load(&self, offset: usize) -> u32 {
        u32::from_be(self.get_word(offset).load(SeqCst))
    }

    pub fn store(&self, offset: usize, value: u32) {
        // A swap, so that later reads of the window cannot be reordered before this store.
        self.get_word(offset).swap(value.to_be(), SeqCst);
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        // SAFETY: `get_pointer` checks the range, and `bytes` cannot be part of the mapping.
        unsafe { self.get_pointer(offset, bytes.len()).copy_to(bytes.as_mut_ptr(), bytes.len()) }
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: as for `read`.
        unsafe { self.get_pointer(offset, bytes.len()).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    fn get_word(&self, offset: usize) -> &AtomicU32 {
        assert!(offset.is_multiple_of(4));
        // SAFETY: the word is aligned, lives as long as `self`, and is only accessed atomically.
        unsafe { AtomicU32::from_ptr(self.get_pointer(offset, 4).cast()) }
    }

    fn get_pointer(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= WINDOW_BYTES && length <= WINDOW_BYTES - offset);
        self.0.as_mut_ptr().wrapping_add(offset)
    }
}
