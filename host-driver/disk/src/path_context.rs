//! Adds a path to I/O errors, which otherwise do not show which file system is full.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

/// For `map_err`: prefixes the error's message with `path`, and preserves its kind.
pub fn add_path(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// A file whose errors name `path`. For an anonymous file, that is its directory.
pub struct WithPath<F> {
    file: F,
    path: PathBuf,
}

impl<F> WithPath<F> {
    pub fn new(file: F, path: impl Into<PathBuf>) -> WithPath<F> {
        WithPath { file, path: path.into() }
    }
}

impl<F: Read> Read for WithPath<F> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.file.read(bytes).map_err(add_path(&self.path))
    }
}

impl<F: Write> Write for WithPath<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(add_path(&self.path))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush().map_err(add_path(&self.path))
    }
}

impl<F: Seek> Seek for WithPath<F> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position).map_err(add_path(&self.path))
    }
}
