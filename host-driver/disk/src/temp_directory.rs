//! The directory for temporary files whose size grows with the data.

use crate::WithPath;
use rustix::fs::{Access, access, statfs};
use std::env;
use std::path::{Path, PathBuf};
use tempfile::SpooledTempFile;

/// `TMPFS_MAGIC` and `RAMFS_MAGIC`, from statfs(2).
const MEMORY_FILE_SYSTEM_TYPES: [u32; 2] = [0x0102_1994, 0x8584_58f6];

pub type SpoolFile = WithPath<SpooledTempFile>;

/// Returns `TMPDIR` if it is set. Otherwise returns the first of `/tmp`, `/var/tmp`, `HOME` and the
/// working directory that is writable and not backed by memory.
pub fn get_temp_directory() -> PathBuf {
    let get_path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let mut candidates = vec!["/tmp".into(), "/var/tmp".into()];
    candidates.extend(get_path("HOME"));
    candidates.extend(env::current_dir());
    choose_temp_directory(get_path("TMPDIR"), &candidates)
}

/// Returns `configured`, or else the first of `candidates` that is writable and not backed by
/// memory. A machine that has none gets `/tmp`.
pub fn choose_temp_directory(configured: Option<PathBuf>, candidates: &[PathBuf]) -> PathBuf {
    configured
        .or_else(|| candidates.iter().find(|directory| is_writable_disk(directory)).cloned())
        .unwrap_or_else(|| "/tmp".into())
}

fn is_writable_disk(directory: &Path) -> bool {
    // The width and sign of `f_type` depend on the platform, but its values have 32 bits.
    let is_disk = statfs(directory)
        .is_ok_and(|file_system| !MEMORY_FILE_SYSTEM_TYPES.contains(&(file_system.f_type as u32)));
    is_disk && access(directory, Access::WRITE_OK | Access::EXEC_OK).is_ok()
}

/// Returns a buffer that moves to an anonymous file in [`get_temp_directory`] once it exceeds
/// `max_memory_bytes`.
pub fn create_spool_file(max_memory_bytes: usize) -> SpoolFile {
    let directory = get_temp_directory();
    WithPath::new(SpooledTempFile::new_in(max_memory_bytes, &directory), directory)
}
