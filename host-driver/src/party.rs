//! One party's connection, read and written as records.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::Socket;
use strongroom_wire::admission;

use crate::PartyError;

const READ_AHEAD_BYTES: usize = 128 << 10;

/// A connection to a party. One thread may read while others write or shut it down.
pub struct Party {
    socket: Arc<Socket>,
    reader: Mutex<BufReader<SocketReader>>,
    /// The first write error. A failed write may have sent a partial record, so later writes fail
    /// too.
    write_status: Mutex<Result<(), PartyError>>,
    /// The number of relay threads that are blocked on this connection.
    waiter_count: AtomicU8,
}

struct SocketReader(Arc<Socket>);

impl Read for SocketReader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(bytes)
    }
}

impl Party {
    /// Wraps a blocking `UnixStream` or `TcpStream`.
    pub fn new(stream: impl Into<Socket>) -> Arc<Self> {
        let socket = Arc::new(stream.into());
        // This fails on a Unix stream, which has no Nagle delay.
        socket.set_tcp_nodelay(true).ok();
        let reader =
            Mutex::new(BufReader::with_capacity(READ_AHEAD_BYTES, SocketReader(socket.clone())));
        Arc::new(Self {
            socket,
            reader,
            write_status: Mutex::new(Ok(())),
            waiter_count: AtomicU8::new(0),
        })
    }

    /// Sets the timeout for a read or a write that makes no progress.
    pub(crate) fn set_timeout(&self, timeout: Duration) -> Result<(), PartyError> {
        // Detects a peer that is unreachable. This fails on a Unix stream, which does not need it.
        self.socket.set_tcp_user_timeout(Some(timeout)).ok();
        self.socket.set_read_timeout(Some(timeout)).map_err(classify_error)?;
        self.socket.set_write_timeout(Some(timeout)).map_err(classify_error)
    }

    /// Returns the next byte without consuming it.
    pub(crate) fn peek_byte(&self) -> Result<u8, PartyError> {
        self.reader
            .lock()
            .fill_buf()
            .map_err(classify_error)?
            .first()
            .copied()
            .ok_or(PartyError::Disconnected)
    }

    /// Reads one complete record into the start of `body`, and returns its length.
    pub(crate) fn read_record(&self, body: &mut [u8]) -> Result<usize, PartyError> {
        let mut reader = self.reader.lock();
        let length = admission::read_record(body, |bytes| reader.read_exact(bytes))
            .map_err(classify_error)?;
        if length <= body.len() { Ok(length) } else { Err(PartyError::RecordTooLong) }
    }

    pub(crate) fn write(&self, record: &[u8]) -> Result<(), PartyError> {
        let mut write_status = self.write_status.lock();
        *write_status =
            write_status.and_then(|()| (&*self.socket).write_all(record).map_err(classify_error));
        *write_status
    }

    /// Waits for EOF, and fails if the party sends more data.
    pub(crate) fn expect_eof(&self) -> Result<(), PartyError> {
        match self.reader.lock().read_exact(&mut [0]) {
            Ok(()) => Err(PartyError::ExtraBytes),
            Err(error) => match classify_error(error) {
                // A party that closes with a status unread resets the connection.
                PartyError::Disconnected => Ok(()),
                party_error => Err(party_error),
            },
        }
    }

    /// Runs `operation` for the card. Until it returns, the watchdog does not treat an idle card as
    /// stalled.
    pub(crate) fn track_wait<T>(&self, operation: impl FnOnce(&Self) -> T) -> T {
        self.waiter_count.fetch_add(1, Relaxed);
        let result = operation(self);
        self.waiter_count.fetch_sub(1, Relaxed);
        result
    }

    pub(crate) fn has_waiters(&self) -> bool {
        self.waiter_count.load(Relaxed) > 0
    }

    /// Whether the party has closed its write side. Buffered data may remain.
    pub(crate) fn is_disconnected(&self) -> bool {
        let mut socket = [PollFd::new(&*self.socket, PollFlags::RDHUP)];
        poll(&mut socket, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// Also wakes a thread that is blocked in `direction`. Ignores the error for a closed socket.
    pub(crate) fn shutdown(&self, direction: Shutdown) {
        self.socket.shutdown(direction).ok();
    }
}

fn classify_error(error: io::Error) -> PartyError {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => PartyError::Stalled,
        _ => PartyError::Disconnected,
    }
}
