//! A job's sealed streams: files on this machine, and numbered chunks in the broker.
//!
//! Each chunk has its own subject and is transferred by one request. So a transfer resumes after a
//! broker restart, and only one chunk is in memory at a time.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::mem;
use std::path::Path;

use parking_lot::Mutex;
use strongroom_host_driver::Error;
use tempfile::{NamedTempFile, TempDir};

use crate::Broker;
use crate::job_namespace::JobNamespace;

const DIRECTORY_PREFIX: &str = "job-";

/// Half of the default `max_payload`. A shorter chunk marks the end of a stream.
const CHUNK_BYTES: usize = 512 << 10;

/// Dropping this deletes the local files.
pub struct JobStreams<'a> {
    broker: &'a Broker,
    namespace: JobNamespace,
    directory: TempDir,
    /// The names of the streams that the card has written and that are not yet uploaded.
    unsent: Mutex<Vec<String>>,
}

/// Locks `directory`, and deletes the job directories that a crashed host left in it.
pub fn lock_and_clean_directory(directory: &Path) -> io::Result<File> {
    fs::create_dir_all(directory)?;
    let lock = File::open(directory)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::other("another host uses it; give each a --state"),
        TryLockError::Error(error) => error,
    })?;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(DIRECTORY_PREFIX) {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(lock)
}

fn map_storage_error(directory: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Storage { directory: directory.into(), cause }
}

impl<'a> JobStreams<'a> {
    pub fn new(broker: &'a Broker, namespace: JobNamespace) -> Result<Self, Error> {
        let directory = TempDir::with_prefix_in(DIRECTORY_PREFIX, &broker.directory);
        let directory = directory.map_err(map_storage_error(&broker.directory))?;
        Ok(JobStreams { broker, namespace, directory, unsent: Mutex::default() })
    }

    /// Implements `ClusterTransport::open_stream`. `name` comes from the card and never from the
    /// broker, so it is safe in a path.
    pub fn open_stream(
        &self,
        name: &str,
        is_new: bool,
        is_finished: impl Fn() -> bool,
    ) -> Result<&Path, Error> {
        if is_new {
            self.unsent.lock().push(name.into());
        } else if !self.directory.path().join(name).exists() {
            self.download_stream(name, is_finished)?;
        }
        Ok(self.directory.path())
    }

    fn get_chunk_subject(&self, name: &str, chunk_index: u64) -> String {
        self.namespace.get_subject(&format!("streams.{name}.{chunk_index}"))
    }

    fn download_stream(&self, name: &str, is_finished: impl Fn() -> bool) -> Result<(), Error> {
        let directory = self.directory.path();
        let jetstream = &self.broker.jetstream;
        let mut file = NamedTempFile::new_in(directory).map_err(map_storage_error(directory))?;
        for chunk_index in 0.. {
            let chunk =
                self.broker.retry_until_timeout("deliver a stream", &is_finished, async || {
                    let stream_name = self.namespace.get_stream_name("streams");
                    let stream = jetstream.get_stream_no_info(stream_name).await?;
                    let subject = self.get_chunk_subject(name, chunk_index);
                    Ok(stream.direct_get_last_for_subject(subject).await?.payload)
                })?;
            file.write_all(&chunk).map_err(map_storage_error(directory))?;
            if chunk.len() != CHUNK_BYTES {
                break;
            }
        }
        file.persist(directory.join(name))
            .map(drop)
            .map_err(|error| map_storage_error(directory)(error.error))
    }

    /// Returns once the broker has stored every new stream.
    pub fn upload_new_streams(&self, is_finished: impl Fn() -> bool) -> Result<(), Error> {
        let directory = self.directory.path();
        let jetstream = &self.broker.jetstream;
        let unsent = mem::take(&mut *self.unsent.lock());
        for name in unsent {
            let file = File::open(directory.join(&name)).map_err(map_storage_error(directory))?;
            for chunk_index in 0.. {
                let mut chunk = Vec::new();
                let read = (&file).take(CHUNK_BYTES as u64).read_to_end(&mut chunk);
                read.map_err(map_storage_error(directory))?;
                self.broker.retry_until_timeout("store a stream", &is_finished, async || {
                    let subject = self.get_chunk_subject(&name, chunk_index);
                    Ok(jetstream.publish(subject, chunk.clone().into()).await?.await?)
                })?;
                if chunk.len() < CHUNK_BYTES {
                    break;
                }
            }
        }
        Ok(())
    }
}
