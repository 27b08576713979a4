//! Handles the card's messages on the enclosure's UART.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, SystemTime};

use strongroom_protocol::wire::enclosure::{
    EnclosureMessage, KEY_MEMORY_BYTES, MAX_LEDGER_BYTES, MAX_MESSAGE_BYTES,
};
use zeroize::Zeroizing;

use crate::{EnclosureError, EnclosureEvent, JobStats, StateDirectory};

/// Boot sends its first message in under a second. The margin is for heavily loaded machines.
const START_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Supervisor {
    pub uart: BufReader<UnixStream>,
    /// `None` once the latch is closed. Only a new supervisor, which is a reset, restores it.
    pub key_memory: Option<Zeroizing<[u8; KEY_MEMORY_BYTES]>>,
    /// The firmware's region of key memory, which the latch does not lock.
    pub ledger: Vec<u8>,
    /// Where key memory is persisted. `None` for an ephemeral card.
    pub directory: Option<Arc<StateDirectory>>,
    pub count_instructions: bool,
    pub successor: Option<[u8; 32]>,
    pub events: Sender<EnclosureEvent>,
}

impl Supervisor {
    /// Waits for the card's first byte. Returns `false` if QEMU exits first.
    pub fn wait_for_start(&mut self) -> Result<bool, EnclosureError> {
        self.uart.get_ref().set_read_timeout(Some(START_TIMEOUT))?;
        let started = loop {
            match self.uart.fill_buf().map_err(|error| error.kind()) {
                Ok(bytes) => break !bytes.is_empty(),
                Err(ErrorKind::Interrupted) => {}
                Err(ErrorKind::WouldBlock) => return Err(EnclosureError::Unresponsive),
                Err(_) => break false,
            }
        };
        self.uart.get_ref().set_read_timeout(None)?;
        Ok(started)
    }

    /// Serves the card until the UART closes, or with an error until the card stops.
    pub fn serve(&mut self) -> Result<(), EnclosureError> {
        let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_MESSAGE_BYTES));
        loop {
            bytes.clear();
            let read = (&mut self.uart).take(MAX_MESSAGE_BYTES as u64).read_until(0, &mut bytes);
            if read.is_err() || (bytes.last() != Some(&0) && bytes.len() < MAX_MESSAGE_BYTES) {
                return Ok(());
            }
            self.handle_message(
                EnclosureMessage::decode(&mut bytes).ok_or(EnclosureError::Unresponsive)?,
            )?;
        }
    }

    fn handle_message(&mut self, message: EnclosureMessage) -> Result<(), EnclosureError> {
        match message {
            EnclosureMessage::ReadKeyMemory => {
                self.reply(self.key_memory.as_deref().unwrap_or(&[0; _]))
            }
            EnclosureMessage::WriteKeyMemory(bytes) => {
                let is_written = self.write_key_memory(bytes)?;
                self.reply(&[is_written.into()]);
            }
            EnclosureMessage::DeviceKey(key) => {
                if self.key_memory.is_some() {
                    self.send_event(EnclosureEvent::DeviceKey(key));
                }
            }
            EnclosureMessage::CloseLatch { certificate } => {
                if self.key_memory.is_some() {
                    self.key_memory = None;
                    self.send_event(EnclosureEvent::Booted { certificate: certificate.into() });
                }
                self.reply(&[1]);
            }
            EnclosureMessage::GetSuccessor => self.reply(&self.successor.unwrap_or_default()),
            EnclosureMessage::Successor { certificate } => {
                self.send_event(EnclosureEvent::Successor { certificate: certificate.into() });
            }
            EnclosureMessage::GetEntropy => {
                let mut entropy = Zeroizing::new([0; 32]);
                getrandom::fill(&mut *entropy)
                    .map_err(|error| io::Error::other(error.to_string()))?;
                self.reply(&*entropy);
            }
            EnclosureMessage::GetTime => {
                let now = SystemTime::UNIX_EPOCH.elapsed().map_err(io::Error::other)?;
                self.reply(&now.as_secs().to_be_bytes());
            }
            EnclosureMessage::ReadLedger => {
                self.reply(&(self.ledger.len() as u32).to_be_bytes());
                self.reply(&self.ledger);
            }
            EnclosureMessage::WriteLedger { bytes } => self.write_ledger(bytes as usize)?,
            EnclosureMessage::Job(stats) => self.send_event(EnclosureEvent::Job(JobStats {
                peak_bytes: stats.peak_bytes.into(),
                instructions: self.count_instructions.then_some(stats.active_nanoseconds),
            })),
            EnclosureMessage::Print(text) => self.send_event(EnclosureEvent::Print(text.into())),
            EnclosureMessage::Test { name, ignored, should_panic } => {
                self.send_event(EnclosureEvent::Test { name: name.into(), ignored, should_panic });
            }
            EnclosureMessage::Halted(halt_reason) => {
                return Err(EnclosureError::Halted(halt_reason.map(String::from)));
            }
            EnclosureMessage::Exit => return Err(EnclosureError::Exited),
        }
        Ok(())
    }

    /// `false` if the latch is closed.
    fn write_key_memory(&mut self, bytes: &[u8]) -> Result<bool, EnclosureError> {
        let Some(key_memory) = &mut self.key_memory else { return Ok(false) };
        **key_memory = bytes.try_into().map_err(|_| EnclosureError::Unresponsive)?;
        if let Some(directory) = &self.directory {
            directory.write_key_memory(key_memory)?;
        }
        Ok(true)
    }

    /// If QEMU exits before sending the last byte, nothing is persisted.
    fn write_ledger(&mut self, bytes: usize) -> Result<(), EnclosureError> {
        if bytes > MAX_LEDGER_BYTES {
            return Err(EnclosureError::Unresponsive);
        }
        self.ledger.resize(bytes, 0);
        if self.uart.read_exact(&mut self.ledger).is_ok() {
            self.directory.iter().try_for_each(|directory| directory.write_ledger(&self.ledger))?;
            self.reply(&[1]);
        }
        Ok(())
    }

    /// A write error means that QEMU has exited, which the next read detects.
    fn reply(&self, bytes: &[u8]) {
        self.uart.get_ref().write_all(bytes).ok();
    }

    /// If this fails the enclosure is being dropped.
    fn send_event(&self, event: EnclosureEvent) {
        self.events.send(event).ok();
    }
}
