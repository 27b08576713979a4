//! Stores the sealed pages that do not fit in the card's memory.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use strongroom_protocol::link::SpillId;
use strongroom_protocol::wire::{FRAME_BYTES, FrameHeader};

use crate::Error;

/// Stores each page's frame at offset `page * FRAME_BYTES`. A page that was never stored reads as
/// zeros or EOF, which is not a valid frame.
pub struct SpillFile {
    id: SpillId,
    directory: PathBuf,
    file: File,
}

impl SpillFile {
    /// Creates an unlinked file, which is deleted when it is dropped.
    pub fn create_temporary(id: SpillId, directory: &Path) -> Result<Arc<Self>, Error> {
        Self::new(id, directory, tempfile::tempfile_in(directory))
    }

    /// Creates the file `name`, and `directory` if necessary.
    pub fn create_persistent(
        id: SpillId,
        directory: &Path,
        name: &str,
    ) -> Result<Arc<Self>, Error> {
        let file =
            fs::create_dir_all(directory).and_then(|()| File::create_new(directory.join(name)));
        Self::new(id, directory, file)
    }

    pub fn reopen(id: SpillId, directory: &Path, name: &str) -> Result<Arc<Self>, Error> {
        Self::new(id, directory, File::open(directory.join(name)))
    }

    fn new(id: SpillId, directory: &Path, file: io::Result<File>) -> Result<Arc<Self>, Error> {
        Ok(Arc::new(Self {
            id,
            directory: directory.into(),
            file: file.map_err(Error::map_storage(directory))?,
        }))
    }

    /// Syncs a persistent file, its directory, and that directory's parent.
    pub fn sync(&self) -> Result<(), Error> {
        let mut directories = [self.directory.clone(), self.directory.join("..")].into_iter();
        let synced = self
            .file
            .sync_data()
            .and_then(|()| directories.try_for_each(|directory| File::open(directory)?.sync_all()));
        synced.map_err(|cause| self.to_storage_error(cause))
    }

    pub fn store_page(&self, page: u32, frame: &[u8; FRAME_BYTES]) -> Result<(), Error> {
        self.file
            .write_all_at(frame, get_page_offset(page))
            .map_err(|cause| self.to_storage_error(cause))
    }

    /// Reads a page's frame back, and returns the length of its body.
    pub fn load_page(&self, page: u32, frame: &mut [u8; FRAME_BYTES]) -> Result<usize, Error> {
        let header = match self.file.read_exact_at(frame, get_page_offset(page)) {
            Ok(()) => FrameHeader::decode(frame),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => None,
            Err(cause) => return Err(self.to_storage_error(cause)),
        };
        header
            .and_then(|header| header.body_length())
            .ok_or(Error::MissingPage { spill: self.id, page })
    }

    fn to_storage_error(&self, cause: io::Error) -> Error {
        Error::map_storage(&self.directory)(cause)
    }
}

fn get_page_offset(page: u32) -> u64 {
    u64::from(page) * FRAME_BYTES as u64
}
