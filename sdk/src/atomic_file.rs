//! Atomic, durable writes: a path either has its complete contents, synced to disk, or is unchanged.

use crate::Error;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use tempfile::{NamedTempFile, PersistError};

pub const PRIVATE_MODE: u32 = 0o600;
pub const PUBLIC_MODE: u32 = 0o644;

pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    fs::read(path).map_err(Error::map_read(path))
}

/// Writes a new file. Fails with [`Error::AlreadyExists`] if `path` exists.
pub fn create(path: &Path, bytes: &[u8], mode: u32) -> Result<(), Error> {
    let result = write(path, bytes, mode, |file| file.persist_noclobber(path));
    result.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => Error::AlreadyExists(path.into()),
        _ => Error::map_write(path)(error),
    })
}

/// Writes a file, replacing any at `path`.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> Result<(), Error> {
    write(path, bytes, mode, |file| file.persist(path)).map_err(Error::map_write(path))
}

fn write(
    path: &Path,
    bytes: &[u8],
    mode: u32,
    persist: impl FnOnce(NamedTempFile) -> Result<File, PersistError>,
) -> io::Result<()> {
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(get_parent(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    persist(file)?;
    sync_parent(path)
}

/// Creates a directory with mode 0700. `populate` fills it under a temporary name, and it is
/// renamed to `path` only if that succeeds.
pub fn create_directory<T>(
    path: &Path,
    populate: impl FnOnce(&Path) -> Result<T, Error>,
) -> Result<T, Error> {
    require_absent(path)?;
    let mut directory = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(get_parent(path))
        .map_err(Error::map_write(path))?;
    let value = populate(directory.path())?;
    fs::rename(&directory, path).map_err(Error::map_write(path))?;
    directory.disable_cleanup(true);
    sync_parent(path).map_err(Error::map_write(path))?;
    Ok(value)
}

/// Creates `path` and its missing ancestors, and syncs the parent of each new directory.
pub fn create_directories(path: &Path) -> Result<(), Error> {
    let is_missing = |path: &&Path| !path.as_os_str().is_empty() && !path.exists();
    let new_directories: Vec<&Path> = path.ancestors().take_while(is_missing).collect();
    fs::create_dir_all(path)
        .and_then(|()| new_directories.into_iter().try_for_each(sync_parent))
        .map_err(Error::map_write(path))
}

pub fn require_absent(path: &Path) -> Result<(), Error> {
    if path.symlink_metadata().is_ok() {
        return Err(Error::AlreadyExists(path.into()));
    }
    Ok(())
}

/// The directory that contains `path`, which is `.` for a bare file name.
pub fn get_parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(get_parent(path))?.sync_all()
}
