//! The card's side of TLS.

use crate::input::UnstructuredExt;
use crate::{FuzzTarget, run_with_heap_limit};
use arbitrary::Unstructured;
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, Sender, channel};
use strongroom_crypto::identity::Identity;
use strongroom_crypto::keys::PartyKey;
use strongroom_crypto::tls::{self, RecordTransport, TlsServer, TlsSession};
use strongroom_protocol::link::{BODY_BYTES, PAGE_BYTES};

pub static CARD: LazyLock<Identity> = LazyLock::new(|| Identity::derive(&[1; 32], &[2; 32]));
pub static PARTY: LazyLock<PartyKey> = LazyLock::new(|| PartyKey::from_seed(&[3; 32]));
static SERVER: LazyLock<TlsServer> = LazyLock::new(|| TlsServer::new(&CARD, &[4; 32]));

const PAGE_COUNT: u8 = 3;

/// A transport that receives records from its first closure, and sends them to its second.
pub struct ClosureTransport<R, S>(pub R, pub S);

impl<R: FnMut() -> Option<Vec<u8>>, S: FnMut(&[u8])> RecordTransport for ClosureTransport<R, S> {
    type Error = ();

    fn send(&mut self, tls: &[u8]) -> Result<(), ()> {
        assert!(tls.len() <= BODY_BYTES);
        self.1(tls);
        Ok(())
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, ()> {
        let record = self.0().ok_or(())?;
        let length = record.len().min(BODY_BYTES);
        buffer[..length].copy_from_slice(&record[..length]);
        Ok(length)
    }
}

/// A correct client, which connects, sends [`PAGE_COUNT`] numbered pages and closes.
fn run_client(
    from_card: Receiver<Vec<u8>>,
    to_card: Sender<Vec<u8>>,
) -> Result<(), tls::TlsSessionError<()>> {
    let transport =
        &mut ClosureTransport(|| from_card.recv().ok(), |tls: &[u8]| _ = to_card.send(tls.into()));
    let mut session = tls::connect(transport, &PARTY, &CARD.attestation(), &[5; 32])?;
    (0..PAGE_COUNT).try_for_each(|page| session.write_page(transport, &[page; PAGE_BYTES]))?;
    session.close(transport)
}

fn read_to_close(mut session: TlsSession, transport: &mut impl RecordTransport) -> Option<()> {
    for page in 0..PAGE_COUNT {
        let Ok(read) = session.read_page(transport) else {
            assert!(session.read_page(transport).is_err(), "a session continued after an error");
            return None;
        };
        assert!(*read == [page; PAGE_BYTES], "the card read a page that was not sent");
    }
    session.expect_close(transport).ok()
}

/// Passes each of the client's records through `corrupt`, and returns whether the card read the
/// session to its close.
fn run_session(mut corrupt: impl FnMut(&mut Vec<u8>)) -> bool {
    let (to_card, from_party) = channel();
    let (to_party, from_card) = channel();
    std::thread::scope(|scope| {
        scope.spawn(|| run_client(from_card, to_card));
        let to_party = std::cell::RefCell::new(Some(to_party));
        let mut received = 0;
        let receive = || {
            // The card has replied to the ClientHello by now. Closing the channel stops the client
            // from waiting for more.
            to_party.borrow_mut().take_if(|_| received > 0);
            received += 1;
            let mut record = from_party.recv().ok()?;
            corrupt(&mut record);
            Some(record)
        };
        let send = |tls: &[u8]| _ = to_party.borrow().as_ref().map(|to| to.send(tls.into()));
        let transport = &mut ClosureTransport(receive, send);
        let Ok((session, key)) = SERVER.accept(transport) else { return false };
        assert_eq!(key, Some(PARTY.public()));
        read_to_close(session, transport).is_some()
    })
}

/// The input is a client's length-prefixed records. It counts as accepted if the card replies.
pub const HANDSHAKE: FuzzTarget = FuzzTarget {
    name: "handshake",
    run: |input| {
        let mut input = Unstructured::new(input);
        let mut received = 0;
        let mut has_server_replied = false;
        let receive = || {
            received += 1;
            let length = input.read_index(1 << 16);
            Some(input.read_up_to(length).to_vec())
        };
        let transport =
            &mut ClosureTransport(receive, |tls: &[u8]| has_server_replied |= tls[0] == 22);
        let server = &*SERVER;
        assert!(
            run_with_heap_limit(256 << 10, || server.accept(transport).is_err()),
            "a replay was accepted"
        );
        assert!(received <= 8);
        has_server_replied
    },
    seeds: |_| {
        let mut records = Vec::new();
        run_session(|record| {
            records.push([&(record.len() as u16).to_be_bytes(), &**record].concat())
        });
        records.truncate(records.len() - usize::from(PAGE_COUNT) - 1);
        vec![records.concat(), [&records[..2], &records].concat().concat()]
    },
};

/// The input selects how the host corrupts each record of a correct client.
pub const SESSION: FuzzTarget = FuzzTarget {
    name: "session",
    run: |input| {
        let mut input = Unstructured::new(input);
        let mut altered = false;
        let mut previous_records = Vec::<Vec<u8>>::new();
        let succeeded = run_session(|record| {
            previous_records.push(record.clone());
            let change = input.read_index(8);
            let offset = input.read_index(1 << 16);
            let length = input.read_index(32);
            let offset = offset % record.len();
            let bytes = input.read_up_to(length);
            match change {
                1 => record[offset..].iter_mut().zip(bytes).for_each(|(byte, bits)| *byte ^= bits),
                2 => drop(record.splice(offset..offset, bytes.iter().copied())),
                3 => drop(record.splice(offset.., bytes.iter().copied())),
                4 => *record = previous_records[offset % previous_records.len()].clone(),
                _ => {}
            }
            altered |= previous_records.last() != Some(record);
        });
        assert_eq!(succeeded, !altered, "a session must succeed exactly if nothing was altered");
        succeeded
    },
    seeds: |_| {
        let change = |record: usize| [vec![0; 4 * record], vec![1, 0, 9, 1, 1]].concat();
        (0..8).map(change).collect()
    },
};
