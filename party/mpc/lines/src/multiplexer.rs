//! Multiplexes a record stream for each peer over one connection to the relay.
//!
//! A party reads the connection continuously, whichever peer it is waiting for. To bound its
//! queues, a sender may have at most [`WINDOW_RECORDS`] unacknowledged records.

use parking_lot::Mutex;
use socket2::Socket;
use std::io::Write;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use strongroom_crypto::tls::RecordTransport;
use strongroom_wire::relay_frame::RelayFrame;

/// 8 MB for each peer.
const WINDOW_RECORDS: usize = 1024;

/// The send credit that one [`RelayFrame::WindowUpdate`] grants.
const RECORDS_PER_WINDOW_UPDATE: usize = WINDOW_RECORDS / 4;

/// Why a peer's stream ended.
pub enum DisconnectReason {
    /// The connection to the relay ended. The thread that reads it has the cause.
    Relay,
    PartyDone,
}

pub struct RelayWriter {
    pub socket: Socket,
    /// Prevents frames from interleaving.
    write_lock: Mutex<()>,
}

impl RelayWriter {
    pub fn new(socket: Socket) -> Arc<RelayWriter> {
        Arc::new(RelayWriter { socket, write_lock: Mutex::new(()) })
    }

    pub fn write_frame(&self, frame: RelayFrame) -> Result<(), DisconnectReason> {
        let _guard = self.write_lock.lock();
        (&self.socket).write_all(&frame.encode()).map_err(|_| DisconnectReason::Relay)
    }
}

/// `None` means that the peer has finished.
type QueueItem<T> = Option<T>;

struct PeerQueues {
    records: SyncSender<QueueItem<Vec<u8>>>,
    window_updates: SyncSender<QueueItem<()>>,
}

/// Routes each incoming frame to its sender's transport. Dropping it disconnects them all.
pub struct Demultiplexer(Vec<PeerQueues>);

impl Demultiplexer {
    /// Returns false if the frame is malformed, names an unknown party, or overflows the window.
    pub fn dispatch_frame(&self, bytes: &[u8]) -> bool {
        let queues = |party| self.0.get(usize::from(party));
        match RelayFrame::parse(bytes) {
            Some(RelayFrame::Record(from, record)) => {
                queues(from).is_some_and(|queues| try_enqueue(&queues.records, Some(record.into())))
            }
            Some(RelayFrame::WindowUpdate(from)) => {
                queues(from).is_some_and(|queues| try_enqueue(&queues.window_updates, Some(())))
            }
            Some(RelayFrame::Done(from)) => queues(from).is_some_and(|queues| {
                try_enqueue(&queues.records, None) && try_enqueue(&queues.window_updates, None)
            }),
            Some(RelayFrame::Heartbeat) | None => false,
        }
    }
}

/// Returns false only if `queue` is full. An item for a dropped transport is discarded.
fn try_enqueue<T>(queue: &SyncSender<T>, item: T) -> bool {
    !matches!(queue.try_send(item), Err(std::sync::mpsc::TrySendError::Full(_)))
}

pub struct PeerTransport {
    party: u16,
    writer: Arc<RelayWriter>,
    records: Receiver<QueueItem<Vec<u8>>>,
    window_updates: Receiver<QueueItem<()>>,
    send_credit: usize,
    received_count: usize,
}

/// Returns a transport for each party index. The one at this party's index is unused.
pub fn create_transports(
    writer: &Arc<RelayWriter>,
    party_count: u16,
) -> (Demultiplexer, Vec<PeerTransport>) {
    let transport = |party| {
        let (record_sender, records) = sync_channel(WINDOW_RECORDS + 1);
        let (window_update_sender, window_updates) =
            sync_channel(WINDOW_RECORDS / RECORDS_PER_WINDOW_UPDATE + 1);
        let writer = writer.clone();
        let transport = PeerTransport {
            party,
            writer,
            records,
            window_updates,
            send_credit: WINDOW_RECORDS,
            received_count: 0,
        };
        (PeerQueues { records: record_sender, window_updates: window_update_sender }, transport)
    };
    let (peer_queues, transports) = (0..party_count).map(transport).unzip();
    (Demultiplexer(peer_queues), transports)
}

fn dequeue<T>(queue: &Receiver<QueueItem<T>>) -> Result<T, DisconnectReason> {
    queue.recv().map_err(|_| DisconnectReason::Relay)?.ok_or(DisconnectReason::PartyDone)
}

impl RecordTransport for PeerTransport {
    type Error = DisconnectReason;

    fn send(&mut self, tls: &[u8]) -> Result<(), DisconnectReason> {
        if self.send_credit == 0 {
            dequeue(&self.window_updates)?;
            self.send_credit = RECORDS_PER_WINDOW_UPDATE;
        }
        self.send_credit -= 1;
        self.writer.write_frame(RelayFrame::Record(self.party, tls))
    }

    fn receive(&mut self, record: &mut [u8]) -> Result<usize, DisconnectReason> {
        let received = dequeue(&self.records)?;
        record[..received.len()].copy_from_slice(&received);
        self.received_count += 1;
        if self.received_count.is_multiple_of(RECORDS_PER_WINDOW_UPDATE) {
            self.writer.write_frame(RelayFrame::WindowUpdate(self.party))?;
        }
        Ok(received.len())
    }
}
