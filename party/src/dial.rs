//! The TCP client for a host. The party always initiates the connection, and opens no listening
//! port.

use crate::Signer;
use crate::session::SessionError;
use std::io::{self, BufReader, Cursor, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};
use strongroom_protocol::link::JobError;
use strongroom_wire::admission::{self, AbortReason, AdmissionRequest, Notice};
use strongroom_wire::relay_frame::MAX_RELAY_FRAME_BYTES;
use strongroom_wire::storage::StorageEstimate;

/// A host under load drops unauthenticated connections, so admission is retried.
const MAX_ADMISSION_ATTEMPTS: usize = 5;

const RECORD_QUEUE_CAPACITY: usize = 64;

/// A connection or session failure. The host's status messages are unauthenticated: they can
/// explain a failure, but never affect a result.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("cannot reach the host at {address}: {cause}")]
    Unreachable { address: String, cause: io::Error },
    #[error("the host has stalled: it sent nothing for {0:?}")]
    HostStalled(Duration),
    #[error("the host has gone: the connection to it broke")]
    HostLeft,
    #[error("the server is not a Strongroom host of this version")]
    NotAHost,
    #[error("{parties} did not connect within {wait:?}; to wait longer, give --wait")]
    Missing { parties: String, wait: Duration },
    #[error("{}", describe_abort_reason(*cause, parties))]
    Stopped { cause: AbortReason, parties: Vec<String> },
    #[error(transparent)]
    Session(#[from] SessionError),
}

/// The settings for connecting to a host.
pub struct Dial<'a> {
    /// The host's address, as `HOST:PORT`.
    pub address: &'a str,
    pub signer: &'a Signer,
    /// Whether the command (collect or revoke) runs without the other parties.
    pub alone: bool,
    /// The timeout for connecting, and for each read from the host.
    pub stall_limit: Duration,
    /// How long to wait for the other parties.
    pub wait: Duration,
}

/// Reads the card's TLS records, with the host's status messages filtered out.
pub struct CardRecordReader {
    records: mpsc::Receiver<Vec<u8>>,
    record: Cursor<Vec<u8>>,
}

impl Read for CardRecordReader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.record.position() == self.record.get_ref().len() as u64 {
            self.record = Cursor::new(self.records.recv().unwrap_or_default());
        }
        self.record.read(bytes)
    }
}

impl Dial<'_> {
    /// Connects, and calls `run_session` with the connection's read and write halves. `on_status`
    /// receives each status message from the host.
    pub fn call<T>(
        &self,
        on_status: &mut (dyn FnMut(&Notice) + Send),
        run_session: impl FnOnce((CardRecordReader, &TcpStream)) -> Result<T, SessionError>,
    ) -> Result<T, DialError> {
        self.call_with_estimate(None, on_status, run_session)
    }

    /// As [`Dial::call`]. With `estimate`, from [`crate::estimate_host_storage`], the host rejects
    /// a run that cannot fit on its disk before the card counts it.
    pub fn call_with_estimate<T>(
        &self,
        estimate: Option<&StorageEstimate>,
        on_status: &mut (dyn FnMut(&Notice) + Send),
        run_session: impl FnOnce((CardRecordReader, &TcpStream)) -> Result<T, SessionError>,
    ) -> Result<T, DialError> {
        let stream = &match self.connect_with_estimate(estimate) {
            // A host that predates estimates closes each connection that has one.
            Err(DialError::HostLeft) if estimate.is_some() => self.connect(),
            connected => connected,
        }?;
        let (record_sender, records) = mpsc::sync_channel(RECORD_QUEUE_CAPACITY);
        thread::scope(|scope| {
            let reader_thread = scope.spawn(move || {
                // Keep reading after the session drops its receiver: the host's final status may
                // explain a failure.
                let forward_record = move |record| {
                    record_sender.send(record).ok();
                    true
                };
                let close_reason =
                    self.make_status_reader().read_until_closed(stream, forward_record, on_status);
                // Unblock `run_session` if it is in a write.
                stream.shutdown(Shutdown::Both).ok();
                close_reason
            });
            let outcome =
                run_session((CardRecordReader { records, record: Cursor::default() }, stream));
            let prefer_host_error = matches!(
                outcome,
                Err(SessionError::Connection(_)
                    | SessionError::Refused(JobError::PartyDisconnected | JobError::Link))
            );
            if !prefer_host_error {
                stream.shutdown(Shutdown::Both).ok();
            }
            let close_reason = reader_thread.join().expect("the status reader does not panic");
            outcome.map_err(|error| if prefer_host_error { close_reason } else { error.into() })
        })
    }

    /// Returns a connection on which this party has answered the host's key challenge.
    pub fn connect(&self) -> Result<TcpStream, DialError> {
        self.connect_with_estimate(None)
    }

    fn connect_with_estimate(
        &self,
        estimate: Option<&StorageEstimate>,
    ) -> Result<TcpStream, DialError> {
        let mut attempts = (0..MAX_ADMISSION_ATTEMPTS).map(|_| self.request_admission(estimate));
        let stream = attempts.find(|attempt| !matches!(attempt, Err(DialError::HostLeft)));
        stream.unwrap_or(Err(DialError::HostLeft))
    }

    pub fn make_status_reader(&self) -> HostStatusReader<'_> {
        let parties = &self.signer.agreement.plan.parties;
        HostStatusReader { parties, idle_timeout: self.stall_limit, wait_timeout: self.wait }
    }

    fn request_admission(
        &self,
        estimate: Option<&StorageEstimate>,
    ) -> Result<TcpStream, DialError> {
        let status_reader = self.make_status_reader();
        let connect = || {
            let mut outcome = Err(ErrorKind::NotFound.into());
            for address in self.address.to_socket_addrs()? {
                outcome =
                    outcome.or_else(|_| TcpStream::connect_timeout(&address, self.stall_limit));
            }
            let stream = outcome?;
            stream.set_nodelay(true)?;
            stream.set_read_timeout(Some(self.stall_limit)).map(|()| stream)
        };
        let unreachable = |cause| DialError::Unreachable { address: self.address.into(), cause };
        let mut stream = connect().map_err(unreachable)?;
        let Signer { key, agreement, party, .. } = self.signer;
        let request = AdmissionRequest {
            contract: agreement.to_cover().id(),
            party: *party,
            is_single_party: self.alone,
        };
        let record = match estimate {
            Some(estimate) => admission::encode_record(&(request, estimate)),
            None => admission::encode_record(&request),
        };
        stream.write_all(&record).map_err(|error| status_reader.classify_error(error))?;
        let signature = match admission::decode_record(&status_reader.read_record(&mut stream)?) {
            Some(Notice::Challenge(challenge)) => {
                key.sign(&admission::compute_challenge_digest(&request, &challenge))
            }
            Some(Notice::Stopped(cause)) => return Err(status_reader.make_abort_error(cause)),
            _ => return Err(DialError::NotAHost),
        };
        stream
            .write_all(&admission::encode_record(&signature))
            .map_err(|error| status_reader.classify_error(error))?;
        Ok(stream)
    }
}

/// Separates the host's status messages from the other records on a connection.
#[derive(Clone, Copy)]
pub struct HostStatusReader<'a> {
    pub parties: &'a [String],
    /// The read timeout that is set on the socket. Used only in error messages.
    pub idle_timeout: Duration,
    /// How long to wait for the other parties.
    pub wait_timeout: Duration,
}

impl HostStatusReader<'_> {
    /// Reads `stream` until it closes or fails, and returns the reason. `forward_record` receives
    /// each record that is not a status message, and returns `false` if the record is invalid.
    pub fn read_until_closed(
        &self,
        stream: impl Read,
        mut forward_record: impl FnMut(Vec<u8>) -> bool,
        mut on_status: impl FnMut(&Notice),
    ) -> DialError {
        let mut stream = BufReader::with_capacity(128 << 10, stream);
        let started = Instant::now();
        loop {
            let record = match self.read_record(&mut stream) {
                Ok(record) => record,
                Err(error) => return error,
            };
            if !admission::is_admission_record(record[0]) {
                if !forward_record(record) {
                    return DialError::NotAHost;
                }
                continue;
            }
            match admission::decode_record(&record) {
                Some(Notice::Stopped(cause)) => return self.make_abort_error(cause),
                Some(Notice::Waiting(missing)) if started.elapsed() >= self.wait_timeout => {
                    let parties = format_parties(&missing, self.parties);
                    return DialError::Missing { parties, wait: self.wait_timeout };
                }
                Some(status) => on_status(&status),
                None => return DialError::NotAHost,
            }
        }
    }

    fn read_record(&self, stream: &mut impl Read) -> Result<Vec<u8>, DialError> {
        let mut record = vec![0; MAX_RELAY_FRAME_BYTES];
        let length = admission::read_record(&mut record, |bytes| stream.read_exact(bytes));
        let length = length.map_err(|error| self.classify_error(error))?;
        record.truncate(length);
        if record.len() == length { Ok(record) } else { Err(DialError::NotAHost) }
    }

    fn classify_error(&self, error: io::Error) -> DialError {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                DialError::HostStalled(self.idle_timeout)
            }
            _ => DialError::HostLeft,
        }
    }

    pub fn make_abort_error(&self, cause: AbortReason) -> DialError {
        DialError::Stopped { cause, parties: self.parties.into() }
    }
}

/// Formats the names of the `parties` at `party_indices`, such as "parties `a`, `b`".
pub fn format_parties(party_indices: &[u16], parties: &[String]) -> String {
    let names = parties.iter().zip(0..).filter(|(_, party)| party_indices.contains(party));
    let names: Vec<String> = names.map(|(name, _)| format!("`{name}`")).collect();
    format!("{} {}", if names.len() == 1 { "party" } else { "parties" }, names.join(", "))
}

fn describe_abort_reason(cause: AbortReason, parties: &[String]) -> String {
    let party = |party, event| format!("{} {event}", format_parties(&[party], parties));
    match cause {
        AbortReason::UnknownContract => {
            "the host does not serve this contract; its operator needs every party's signature file"
        }
        AbortReason::WrongKey => "the host did not accept this party's key",
        AbortReason::Replaced => "this party has connected again, and the host dropped this connection",
        AbortReason::PartyDisconnected(index) => return party(index, "disconnected before the job ended"),
        AbortReason::PartyStalled(index) => return party(index, "stalled"),
        AbortReason::PartyProtocolViolation(index) => return party(index, "broke the protocol"),
        AbortReason::CardUnavailable => "the card is not running, or does not answer its host",
        AbortReason::CardStopped => "the card stopped; the host's operator can see why",
        AbortReason::CardStalled => "the card stalled, and its power was cut",
        AbortReason::Storage => "the host's storage failed, or has too little space for this job; the host's output names the directory",
        AbortReason::Workers => "the contract's further cards failed, or could not be reached; the host's operator can see why",
        AbortReason::JobTimeout => {
            "the job took longer than the host allows; ask its operator for more time"
        }
        AbortReason::Rejected(error) => return SessionError::Refused(error).to_string(),
    }
    .into()
}
