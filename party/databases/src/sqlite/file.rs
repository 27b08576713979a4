//! Opens a SQLite file without creating any file beside it.
//!
//! A read-only connection to a WAL database creates the `-wal` and `-shm` files if they are absent,
//! and cannot delete them. If they belong to another user, the database's owner can no longer
//! write. So SQLite's WAL locking is used only if both files exist. Otherwise no process has the
//! database open, and it is read without that locking. An owner that opens it later appends to the
//! WAL, which is harmless; only a checkpoint modifies the main file, and that is detected.

use super::format_error;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, ffi};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{ptr, thread};

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
const BUSY_RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// An upper bound on the tick of the kernel clock that sets a file's modification time.
const MODIFICATION_TIME_RESOLUTION: Duration = Duration::from_millis(20);

/// The offset of the header's "file format read version", and its value in WAL mode.
const READ_VERSION_OFFSET: i64 = 19;
const WAL_READ_VERSION: u8 = 2;

const OPEN_FLAGS: OpenFlags = OpenFlags::SQLITE_OPEN_READ_ONLY
    .union(OpenFlags::SQLITE_OPEN_NO_MUTEX)
    .union(OpenFlags::SQLITE_OPEN_URI);

pub struct SqliteFile {
    pub connection: Connection,
    /// Holds a shared lock on the main file. That keeps the owner from changing the journal mode,
    /// and from checkpointing and deleting the WAL when it closes its last connection.
    _lock_holder: Connection,
    path: PathBuf,
    /// The main file's modification time on opening, if `connection` takes no WAL locks.
    expected_modification_time: Option<SystemTime>,
}

fn format_io_error(error: std::io::Error) -> String {
    format!("cannot read it: {error}")
}

fn get_modification_time(path: &Path) -> Result<SystemTime, String> {
    path.metadata().and_then(|metadata| metadata.modified()).map_err(format_io_error)
}

/// Takes a shared lock on the main file until `connection` is closed, and returns whether its
/// header says WAL mode. Any SQL statement would open the WAL. A file descriptor of our own would,
/// when closed, release the POSIX locks of every SQLite connection in this process.
#[allow(unsafe_code)]
fn lock_and_detect_wal_mode(connection: &Connection) -> rusqlite::Result<bool> {
    let check_code = |code| match code {
        // A short read is of an empty database, and fills the buffer with zeros.
        ffi::SQLITE_OK | ffi::SQLITE_IOERR_SHORT_READ => Ok(()),
        _ => Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None)),
    };
    let mut file: *mut ffi::sqlite3_file = ptr::null_mut();
    let mut read_version = 0u8;
    let deadline = Instant::now() + BUSY_TIMEOUT;
    // SAFETY: SQLite opens the main file with the connection, so `file` and its methods are valid
    // while `connection` is borrowed. `xRead` writes one byte.
    unsafe {
        check_code(ffi::sqlite3_file_control(
            connection.handle(),
            c"main".as_ptr(),
            ffi::SQLITE_FCNTL_FILE_POINTER,
            (&raw mut file).cast(),
        ))?;
        let methods = &*(*file).pMethods;
        let (lock, read) = methods.xLock.zip(methods.xRead).expect("every VFS locks and reads");
        loop {
            match lock(file, ffi::SQLITE_LOCK_SHARED) {
                ffi::SQLITE_BUSY if Instant::now() < deadline => thread::sleep(BUSY_RETRY_INTERVAL),
                code => break check_code(code)?,
            }
        }
        check_code(read(file, (&raw mut read_version).cast(), 1, READ_VERSION_OFFSET))?;
    }
    Ok(read_version == WAL_READ_VERSION)
}

impl SqliteFile {
    pub fn open(path: &Path) -> Result<SqliteFile, String> {
        let path = path.canonicalize().map_err(format_io_error)?;
        let uri = url::Url::from_file_path(&path).expect("a canonical path is absolute");
        let open_connection = |options: &str| {
            Connection::open_with_flags(format!("{uri}?{options}"), OPEN_FLAGS)
                .map_err(format_error)
        };
        let has_sidecar_file = |suffix: &str| {
            let mut name = path.clone().into_os_string();
            name.push(suffix);
            Path::new(&name).try_exists().map_err(format_io_error)
        };
        let lock_holder = open_connection("")?;
        let is_wal_mode = lock_and_detect_wal_mode(&lock_holder).map_err(format_error)?;
        let modification_time = get_modification_time(&path)?;
        if is_wal_mode {
            // After this, any write to the main file gives it a different modification time.
            let age = modification_time.elapsed().unwrap_or_default();
            thread::sleep(MODIFICATION_TIME_RESOLUTION.saturating_sub(age));
        }
        let (connection, has_locks) = match has_sidecar_file("-wal")? {
            false if is_wal_mode => (open_connection("immutable=1")?, false),
            true if !has_sidecar_file("-shm")? => {
                // In exclusive mode SQLite indexes the WAL on the heap. `unix-none` makes the
                // exclusive lock a no-op.
                let connection = open_connection("vfs=unix-none")?;
                connection
                    .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
                    .and_then(|_| connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE"))
                    .map_err(format_error)?;
                (connection, false)
            }
            _ => (open_connection("")?, true),
        };
        let expected_modification_time = (!has_locks).then_some(modification_time);
        Ok(SqliteFile { connection, _lock_holder: lock_holder, path, expected_modification_time })
    }

    /// Fails if the pages that `connection` has read may be of different versions.
    pub fn check_unmodified(&self) -> Result<(), String> {
        match self.expected_modification_time {
            Some(expected) if get_modification_time(&self.path)? != expected => {
                Err("another process opened the database and checkpointed it during the read; \
                     try again"
                    .into())
            }
            _ => Ok(()),
        }
    }
}
