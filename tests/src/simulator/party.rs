//! A party on a thread that runs in lockstep with the host, so that the schedule is deterministic.

use crate::party_session::{PartySession, SessionObservation};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Cursor, Read, Write};
use std::rc::Rc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use strongroom_party::receipt::ReceiptBundle;
use strongroom_protocol::link::BODY_BYTES;
use strongroom_wire::admission::read_record;

pub type FrameBody = Rc<[u8]>;

pub struct SimulatedParty {
    sender: Sender<Vec<u8>>,
    receiver: Receiver<Vec<u8>>,
    thread: JoinHandle<SessionObservation>,
    pub receipt: Arc<OnceLock<ReceiptBundle>>,
    /// Records on their way to the card.
    pub outbound: VecDeque<FrameBody>,
    /// Records on their way to the party.
    pub inbound: VecDeque<FrameBody>,
}

/// The party's end of the connection. It yields to the host when its read buffer is empty.
struct Pipe {
    sender: Sender<Vec<u8>>,
    receiver: Receiver<Vec<u8>>,
    write_buffer: RefCell<Vec<u8>>,
    read_buffer: RefCell<Cursor<Vec<u8>>>,
}

impl Pipe {
    fn yield_to_host(&self) {
        self.sender.send(self.write_buffer.take()).ok();
    }
}

impl Read for &Pipe {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut read_buffer = self.read_buffer.borrow_mut();
        if read_buffer.position() == read_buffer.get_ref().len() as u64 {
            self.yield_to_host();
            *read_buffer = Cursor::new(self.receiver.recv().unwrap_or_default());
        }
        read_buffer.read(bytes)
    }
}

impl Write for &Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_buffer.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SimulatedParty {
    pub fn spawn(session: PartySession) -> SimulatedParty {
        let (sender, from_host) = channel();
        let (to_host, receiver) = channel();
        let receipt = session.receipt.clone();
        let thread = thread::spawn(move || {
            let (write_buffer, read_buffer) = Default::default();
            let pipe = Pipe { sender: to_host, receiver: from_host, write_buffer, read_buffer };
            let observation = session.execute((&pipe, &pipe));
            pipe.yield_to_host();
            observation
        });
        let (outbound, inbound) = Default::default();
        let mut party = SimulatedParty { sender, receiver, thread, receipt, outbound, inbound };
        party.receive_records();
        party
    }

    /// Delivers `bytes`, and returns once the party blocks on its next read or exits.
    pub fn deliver(&mut self, bytes: Vec<u8>) {
        if !bytes.is_empty() && self.sender.send(bytes).is_ok() {
            self.receive_records();
        }
    }

    fn receive_records(&mut self) {
        let mut cursor = Cursor::new(self.receiver.recv().unwrap_or_default());
        let mut record = [0; BODY_BYTES];
        while let Ok(length) = read_record(&mut record, |bytes| cursor.read_exact(bytes)) {
            self.outbound.push_back(record[..length].into());
        }
    }

    pub fn finish(self) -> SessionObservation {
        drop(self.sender);
        self.thread.join().expect("no party panics")
    }
}
