//! A proxy between one party and the relay, which captures relay frames and can rewrite them.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};
use strongroom_wire::admission;
use strongroom_wire::relay_frame::{MAX_RELAY_FRAME_BYTES, RelayFrame};

/// The TLS records addressed to the party, indexed by sender.
pub type CapturedRecords = [Vec<Vec<u8>>; 3];

/// The index of a sender's hello, which follows its TLS handshake and precedes its confirmation.
pub const HELLO_INDEX: usize = 3;

/// The index of a sender's first record of the MPC protocol.
pub const FIRST_JOB_RECORD_INDEX: usize = HELLO_INDEX + 2;

pub struct RecordingProxy {
    pub address: String,
    thread: JoinHandle<CapturedRecords>,
}

pub fn read_next_record(mut stream: impl Read) -> Option<Vec<u8>> {
    let mut record = vec![0; MAX_RELAY_FRAME_BYTES];
    let length = admission::read_record(&mut record, |bytes| stream.read_exact(bytes)).ok()?;
    record.truncate(length);
    Some(record)
}

impl RecordingProxy {
    /// `rewrite` takes the sender and the records so far. It returns the records to deliver instead
    /// of that sender's latest, or `None` to deliver it unchanged.
    pub fn new(
        host: &str,
        rewrite: impl Fn(usize, &CapturedRecords) -> Option<Vec<Vec<u8>>> + Send + 'static,
    ) -> RecordingProxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = host.to_string();
        let address = listener.local_addr().unwrap().to_string();
        let thread = thread::spawn(move || {
            let party = listener.accept().unwrap().0;
            let host = TcpStream::connect(host).unwrap();
            let mut party = &party;
            let mut host = &host;
            let mut captured = CapturedRecords::default();
            thread::scope(|scope| {
                scope.spawn(move || {
                    io::copy(&mut party, &mut host).ok();
                    host.shutdown(Shutdown::Write).ok();
                });
                while let Some(mut bytes) = read_next_record(host) {
                    if let Some(RelayFrame::Record(from, record)) = RelayFrame::parse(&bytes) {
                        captured[usize::from(from)].push(record.into());
                        if let Some(records) = rewrite(from.into(), &captured) {
                            let encode_frame =
                                |record: &Vec<u8>| RelayFrame::Record(from, record).encode();
                            bytes = records.iter().flat_map(encode_frame).collect();
                        }
                    }
                    party.write_all(&bytes).ok();
                }
                party.shutdown(Shutdown::Write).ok();
            });
            captured
        });
        RecordingProxy { address, thread }
    }

    pub fn into_records(self) -> CapturedRecords {
        self.thread.join().unwrap()
    }
}
