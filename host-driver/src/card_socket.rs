//! The Unix socket between `card serve` and `host serve`.
//!
//! One connection is one power cycle of the card. `card serve` first passes the link's file
//! descriptors. The host then polls with one byte, and receives one line: the card's heartbeat, or
//! the reason that the card stopped. The card powers off when the connection closes or times out.
//! If the card's disk is full, `card serve` sends one line with that error instead of the link.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use socket2::{Domain, SockAddr, Socket, Type};
use strongroom_protocol::wire::enclosure::{KEY_MEMORY_BYTES, MAX_LEDGER_BYTES};

use crate::{Link, link};

/// The protocol version, which is sent with the file descriptors.
const VERSION: u8 = 1;

/// Sent in place of `VERSION`, and followed by the error's message.
const STORAGE_FAILED: u8 = u8::MAX;

const MAX_LINE_BYTES: u64 = 8192;
const DESCRIPTOR_SPACE: usize = rustix::cmsg_space!(ScmRights(2));

/// The listener of `card serve`. Only the socket's owner and group may connect.
pub struct CardListener {
    listener: UnixListener,
    timeout: Duration,
}

impl CardListener {
    /// Binds `path`, replacing a stale socket. `timeout` limits each accept, read and write.
    pub fn bind(path: &Path, timeout: Duration) -> io::Result<CardListener> {
        let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
        let is_refused = |error: io::Error| error.kind() == ErrorKind::ConnectionRefused;
        if is_socket && UnixStream::connect(path).is_err_and(is_refused) {
            fs::remove_file(path)?;
        }
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.bind(&SockAddr::unix(path)?)?;
        fs::set_permissions(path, Permissions::from_mode(0o660))?;
        socket.listen(8)?;
        socket.set_read_timeout(Some(timeout))?;
        Ok(CardListener { listener: socket.into(), timeout })
    }

    /// Returns `None` if no host connects within the timeout.
    pub fn accept(&self) -> io::Result<Option<UnixStream>> {
        let host = match self.listener.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            accepted => accepted?.0,
        };
        host.set_read_timeout(Some(self.timeout))?;
        host.set_write_timeout(Some(self.timeout)).map(|()| Some(host))
    }
}

/// Fails, and sends `host` the error, unless `card_directory` has space for the copy of key memory
/// with which the card replaces it. Without that, the card could count a run and fail to seal it.
pub fn check_card_storage(mut host: &UnixStream, card_directory: &Path) -> io::Result<()> {
    let byte_count = (KEY_MEMORY_BYTES + MAX_LEDGER_BYTES) as u64;
    strongroom_disk::require_free_space(card_directory, byte_count).inspect_err(|error| {
        let line = format!("`card serve` cannot write in {}: {error}\n", card_directory.display());
        // The host may have disconnected.
        host.write_all(&[&[STORAGE_FAILED], line.as_bytes()].concat()).ok();
    })
}

/// Passes the link's file descriptors to `host`.
pub fn send_link_descriptors(
    host: &UnixStream,
    uart: &UnixStream,
    window: Option<&File>,
) -> io::Result<()> {
    let descriptors: Vec<_> = [uart.as_fd()].into_iter().chain(window.map(File::as_fd)).collect();
    let mut space = [MaybeUninit::uninit(); DESCRIPTOR_SPACE];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(host, &[IoSlice::new(&[VERSION])], &mut ancillary, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Waits for the next poll from `host`, and replies with the result of `heartbeat`.
pub fn answer_heartbeat(
    mut host: &UnixStream,
    heartbeat: impl FnOnce() -> Result<u64, String>,
) -> io::Result<()> {
    host.read_exact(&mut [0])?;
    let line = heartbeat()
        .map_or_else(|reason| reason.replace('\n', " "), |heartbeat| heartbeat.to_string());
    host.write_all((line + "\n").as_bytes())
}

/// The connection of `host serve` or `host work`.
pub(crate) struct CardConnection(BufReader<UnixStream>);

impl CardConnection {
    /// Connects, which powers the card on. `timeout` applies to this and every later read.
    pub fn connect(path: &Path, timeout: Duration) -> io::Result<(CardConnection, Box<dyn Link>)> {
        let card = UnixStream::connect(path)?;
        card.set_read_timeout(Some(timeout))?;
        let mut version = [0];
        let mut space = [MaybeUninit::uninit(); DESCRIPTOR_SPACE];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        rustix::io::retry_on_intr(|| {
            let version = &mut [IoSliceMut::new(&mut version)];
            rustix::net::recvmsg(&card, version, &mut ancillary, RecvFlags::CMSG_CLOEXEC)
        })?;
        if version == [STORAGE_FAILED] {
            let mut line = String::new();
            BufReader::new(&card).take(MAX_LINE_BYTES).read_line(&mut line)?;
            return Err(io::Error::new(ErrorKind::StorageFull, line.trim_end()));
        }
        let (Some(RecvAncillaryMessage::ScmRights(mut descriptors)), [VERSION]) =
            (ancillary.drain().next(), version)
        else {
            return Err(io::Error::other(
                "it closed the connection, or runs another version of Strongroom",
            ));
        };
        let uart = descriptors.next().ok_or(ErrorKind::InvalidData)?;
        let link = link::open(uart.into(), descriptors.next().map(File::from))?;
        Ok((CardConnection(BufReader::new(card)), link))
    }

    /// Returns a counter that increases while the card executes instructions. Polling keeps the
    /// card powered.
    pub fn get_heartbeat(&mut self) -> io::Result<u64> {
        let mut line = String::new();
        self.0.get_ref().write_all(&[1])?;
        if (&mut self.0).take(MAX_LINE_BYTES).read_line(&mut line)? == 0 {
            return Err(io::Error::other("`card serve` has ended, or has powered the card off"));
        }
        line.trim_end().parse().map_err(|_| io::Error::other(line.trim_end()))
    }
}
