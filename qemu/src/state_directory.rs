//! The files that emulate a card's flash and key memory.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use strongroom_boot::image::{HEADER_BYTES, ImageError, ImageHeader};
use strongroom_boot::key_memory::{DeviceSecret, KeyMemory};
use strongroom_boot::slots::FlashSlot;
use strongroom_protocol::wire::enclosure::{FLASH_BYTES, KEY_MEMORY_BYTES, SLOT_BYTES};
use zeroize::Zeroizing;

use crate::EnclosureError;

const FLASH: &str = "flash";
const KEY_MEMORY: &str = "key-memory";
/// The name is fixed, so that the next write overwrites whatever an interrupted one left.
const NEXT_KEY_MEMORY: &str = "key-memory.next";
/// Exists from the moment of tampering until the secret has been erased.
const TAMPER_LINE: &str = "tamper-line";

/// How long `trip_tamper_line` waits for another process to release the directory's lock.
const TAMPER_TIMEOUT: Duration = Duration::from_secs(10);

/// A card's state directory, exclusively locked until this value is dropped.
pub struct StateDirectory {
    path: PathBuf,
    handle: File,
}

impl StateDirectory {
    /// Initializes an empty directory with blank flash and the key memory `keys`.
    pub fn create(path: &Path, keys: &KeyMemory) -> Result<Arc<Self>, EnclosureError> {
        let directory = Self::open(path)?;
        directory.with_file(FLASH, |path| {
            let flash = File::create_new(path)?;
            flash.set_len(FLASH_BYTES as u64)?;
            flash.sync_all()
        })?;
        directory.replace_key_file(&keys.to_bytes(), &[])?;
        Ok(directory)
    }

    pub fn open(path: &Path) -> Result<Arc<Self>, EnclosureError> {
        let to_error = |cause| EnclosureError::File { path: path.into(), cause: Arc::new(cause) };
        let handle = File::open(path).map_err(to_error)?;
        let state_directory = match handle.try_lock() {
            Ok(()) => Self { path: path.into(), handle },
            Err(TryLockError::WouldBlock) => return Err(EnclosureError::InUse(path.into())),
            Err(TryLockError::Error(cause)) => return Err(to_error(cause)),
        };
        if state_directory.is_tripped() {
            state_directory.erase_secret()?;
        }
        Ok(Arc::new(state_directory))
    }

    /// Trips the tamper line of a card that may be in use, and waits for its secret to be erased.
    pub fn trip_tamper_line(path: &Path) -> Result<KeyMemory, EnclosureError> {
        let tamper_path = path.join(TAMPER_LINE);
        fs::metadata(path.join(KEY_MEMORY))
            .and_then(|_| File::create(&tamper_path))
            .and_then(|_| File::open(path)?.sync_all())
            .map_err(|cause| EnclosureError::File { path: path.into(), cause: Arc::new(cause) })?;
        let started = Instant::now();
        loop {
            match Self::open(path) {
                Err(EnclosureError::InUse(_)) if started.elapsed() < TAMPER_TIMEOUT => {
                    thread::sleep(Duration::from_millis(20));
                }
                Err(EnclosureError::InUse(path)) => {
                    return Err(EnclosureError::TamperPending(path));
                }
                opened => return opened?.read_key_memory(),
            }
        }
    }

    /// If true, the process that runs the card must cut its power and call [`Self::erase_secret`].
    pub fn is_tripped(&self) -> bool {
        self.path.join(TAMPER_LINE).exists()
    }

    /// Reads boot's region of key memory.
    pub fn read_key_memory(&self) -> Result<KeyMemory, EnclosureError> {
        KeyMemory::from_bytes(&self.read_key_file()?.0).ok_or_else(|| self.make_format_error())
    }

    /// Reads the ledger, which follows boot's region in the file.
    pub fn read_ledger(&self) -> Result<Vec<u8>, EnclosureError> {
        Ok(self.read_key_file()?.1)
    }

    pub fn write_key_memory(&self, bytes: &[u8; KEY_MEMORY_BYTES]) -> Result<(), EnclosureError> {
        self.replace_key_file(bytes, &self.read_ledger()?)
    }

    pub(crate) fn write_ledger(&self, ledger: &[u8]) -> Result<(), EnclosureError> {
        self.replace_key_file(&self.read_key_file()?.0, ledger)
    }

    fn read_key_file(
        &self,
    ) -> Result<(Zeroizing<[u8; KEY_MEMORY_BYTES]>, Vec<u8>), EnclosureError> {
        let bytes = Zeroizing::new(self.with_file(KEY_MEMORY, |path| fs::read(path))?);
        let (keys, ledger) = bytes.split_first_chunk().ok_or_else(|| self.make_format_error())?;
        Ok((Zeroizing::new(*keys), ledger.into()))
    }

    fn make_format_error(&self) -> EnclosureError {
        EnclosureError::Format(self.path.join(KEY_MEMORY))
    }

    /// Replaces the key memory file atomically, and then zeroes the secrets in the old file.
    fn replace_key_file(
        &self,
        keys: &[u8; KEY_MEMORY_BYTES],
        ledger: &[u8],
    ) -> Result<(), EnclosureError> {
        let bytes = Zeroizing::new([keys, ledger].concat());
        let overwrite = |file: File, bytes: &[u8]| {
            file.write_all_at(bytes, 0)?;
            file.set_len(bytes.len() as u64)?;
            file.sync_all()
        };
        self.with_file(KEY_MEMORY, |path| {
            let old = match OpenOptions::new().write(true).open(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                opened => Some(opened?),
            };
            let next = self.path.join(NEXT_KEY_MEMORY);
            let file = OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(&next)?;
            // The card's user must keep its access after root has run a command on the card.
            let owner = old.as_ref().unwrap_or(&file).metadata()?.uid();
            if file.metadata()?.uid() != owner {
                fchown(&file, Some(owner), None)?;
            }
            overwrite(file, &bytes)?;
            fs::rename(next, path)?;
            self.handle.sync_all()?;
            old.map_or(Ok(()), |old| overwrite(old, &[0; KEY_MEMORY_BYTES]))
        })
    }

    /// Erases the device secret, from which all of the card's keys derive. Returns the new key
    /// memory.
    pub fn erase_secret(&self) -> Result<KeyMemory, EnclosureError> {
        let keys = KeyMemory { secret: DeviceSecret::Erased, ..self.read_key_memory()? };
        self.write_key_memory(&keys.to_bytes())?;
        if self.is_tripped() {
            self.with_file(TAMPER_LINE, |path| fs::remove_file(path))?;
        }
        Ok(keys)
    }

    /// Writes `image` to the slot that did not boot last. The next boot verifies it.
    pub fn write_spare_slot(&self, image: &[u8]) -> Result<(), EnclosureError> {
        if image.len() > SLOT_BYTES {
            return Err(ImageError::NotFirmware.into());
        }
        let offset = self.read_key_memory()?.slot.other().offset() as u64;
        let flash = self.open_flash()?;
        self.with_file(FLASH, |_| flash.write_all_at(image, offset).and_then(|()| flash.sync_all()))
    }

    /// Reads the image in `slot`. Returns an empty vector if the slot has no valid header.
    pub(crate) fn read_slot(&self, slot: FlashSlot) -> Result<Vec<u8>, EnclosureError> {
        let flash = self.open_flash()?;
        self.with_file(FLASH, |_| {
            // Boot must not commit to an image that an interrupted update left only in the cache.
            flash.sync_all()?;
            let mut bytes = vec![0; HEADER_BYTES];
            flash.read_exact_at(&mut bytes, slot.offset() as u64)?;
            bytes.resize(ImageHeader::parse(&bytes).map_or(0, |header| header.image_bytes()), 0);
            flash.read_exact_at(&mut bytes, slot.offset() as u64)?;
            Ok(bytes)
        })
    }

    fn open_flash(&self) -> Result<File, EnclosureError> {
        let flash =
            self.with_file(FLASH, |path| OpenOptions::new().read(true).write(true).open(path))?;
        let has_expected_size = flash.metadata()?.len() == FLASH_BYTES as u64;
        has_expected_size
            .then_some(flash)
            .ok_or_else(|| EnclosureError::Format(self.path.join(FLASH)))
    }

    /// Calls `operation` with the path of the file `name`, and adds that path to any error.
    fn with_file<T>(
        &self,
        name: &str,
        operation: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<T, EnclosureError> {
        let path = self.path.join(name);
        operation(&path).map_err(|cause| EnclosureError::File { path, cause: Arc::new(cause) })
    }
}

impl Drop for StateDirectory {
    /// Closing is not enough while a child that another thread has forked shares the descriptor.
    fn drop(&mut self) {
        self.handle.unlock().ok();
    }
}
