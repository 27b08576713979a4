//! Detects a full disk before the writes that would fail on it.

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::{Errno, retry_on_intr};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

/// Fails unless this process can now write a file of `byte_count` bytes in `directory`.
pub fn require_free_space(directory: &Path, byte_count: u64) -> io::Result<()> {
    reserve_for_append(&tempfile::tempfile_in(directory)?, byte_count)
}

/// Allocates `byte_count` bytes past the end of `file`, without changing its length. On a file
/// system that cannot preallocate, only checks that they are free.
pub fn reserve_for_append(file: &File, byte_count: u64) -> io::Result<()> {
    let file_system = fstatvfs(file)?;
    let require_blocks = |free_block_count: u64| {
        let free_bytes = free_block_count.saturating_mul(file_system.f_frsize);
        // A file system with no size limit reports 0 blocks.
        if free_bytes >= byte_count || file_system.f_blocks == 0 {
            return Ok(());
        }
        let message = format!(
            "No space left on device: at least {} KB are required, and {} KB are free",
            byte_count.div_ceil(1024),
            free_bytes / 1024
        );
        Err(io::Error::new(ErrorKind::StorageFull, message))
    };
    // A failed `fallocate` can keep the blocks that it found, so an impossible request is not made.
    require_blocks(file_system.f_bfree)?;
    // Only an allocation accounts for quotas, and for the blocks that are reserved for root.
    let length = file.metadata()?.len();
    match retry_on_intr(|| fallocate(file, FallocateFlags::KEEP_SIZE, length, byte_count.max(1))) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => require_blocks(file_system.f_bavail),
        result => Ok(result?),
    }
}
