//! Both sides of a session on one thread, so that the card can run them too.

use alloc::collections::VecDeque;

use strongroom_protocol::link::PAGE_BYTES;

use super::*;
use crate::identity::Identity;
use crate::tls::TlsServer;

type Queue = VecDeque<Vec<u8>>;

/// One end of an in-memory transport. `receive` fails instead of blocking.
struct QueueTransport<'a> {
    inbound: &'a mut Queue,
    outbound: &'a mut Queue,
}

impl RecordTransport for QueueTransport<'_> {
    type Error = ();

    fn send(&mut self, tls: &[u8]) -> Result<(), ()> {
        self.outbound.push_back(tls.into());
        Ok(())
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, ()> {
        let record = self.inbound.pop_front().ok_or(())?;
        buffer[..record.len()].copy_from_slice(&record);
        Ok(record.len())
    }
}

#[derive(Default)]
struct QueuePair {
    to_card: Queue,
    to_party: Queue,
}

impl QueuePair {
    fn card(&mut self) -> QueueTransport<'_> {
        QueueTransport { inbound: &mut self.to_card, outbound: &mut self.to_party }
    }

    fn party(&mut self) -> QueueTransport<'_> {
        QueueTransport { inbound: &mut self.to_party, outbound: &mut self.to_card }
    }
}

/// The card's transport, which steps the client's handshake whenever the card calls `receive`.
struct SynchronousPeer {
    client: UnbufferedClientConnection,
    queues: QueuePair,
}

impl RecordTransport for SynchronousPeer {
    type Error = ();

    fn send(&mut self, tls: &[u8]) -> Result<(), ()> {
        self.queues.card().send(tls)
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, ()> {
        let _finished_or_waiting =
            handshake::run_handshake(&mut self.client, &mut self.queues.party());
        self.queues.card().receive(buffer)
    }
}

fn make_party_key() -> PartyKey {
    PartyKey::from_seed(&[4; 32])
}

/// Returns the party's session and the card's. The party signs with `key`, and presents the
/// certificate of [`make_party_key`].
fn run_handshake(
    card: &Identity,
    key: &PartyKey,
) -> Result<(TlsSession, TlsSession), TlsSessionError<()>> {
    let server = TlsServer::new(card, &[3; 32]);
    let expected = card.attestation();
    let verifier = PeerVerifier::new(ExpectedPeer::Card(expected));
    let certificate = x509::issue_party_certificate(&make_party_key().0);
    let connection = start_connection(&key.0, &[&certificate], verifier).unwrap();
    let mut transport = SynchronousPeer { client: connection, queues: QueuePair::default() };
    let (session, accepted) = server.accept(&mut transport)?;
    assert_eq!(accepted, Some(make_party_key().public()));
    Ok((TlsSession::new(transport.client.dangerous_into_kernel_connection().unwrap().0), session))
}

fn make_card() -> Identity {
    Identity::derive(&[1; 32], &[2; 32])
}

#[test]
fn page_round_trips_and_session_closes() {
    let (mut party, mut card) = run_handshake(&make_card(), &make_party_key()).unwrap();
    let mut link = QueuePair::default();
    let page = core::array::from_fn(|index| (index % 251) as u8);
    party.write_page(&mut link.party(), &page).unwrap();
    assert_eq!(card.read_page(&mut link.card()), Ok(&page));
    card.write_page(&mut link.card(), &[7; PAGE_BYTES]).unwrap();
    card.close(&mut link.card()).unwrap();
    assert_eq!(party.read_page(&mut link.party()), Ok(&[7; PAGE_BYTES]));
    assert_eq!(party.expect_close(&mut link.party()), Ok(()));
}

#[test]
fn certificate_without_its_private_key_is_rejected() {
    let wrong_key = PartyKey::from_seed(&[5; 32]);
    assert_eq!(run_handshake(&make_card(), &wrong_key).err(), Some(TlsError::KeyNotProven.into()));
}

#[cfg(target_arch = "powerpc")]
#[test]
#[ignore = "prints instruction counts"]
fn print_instruction_counts() {
    use core::hint::black_box;

    use strongroom_protocol::link::SpillId;

    use crate::identity;
    use crate::seal::{PageKey, SEALED_BYTES};

    fn count<T>(name: &str, work: impl FnOnce() -> T) -> T {
        let before = test::get_active_nanoseconds();
        let result = black_box(work());
        test::print(format_args!("{:>10} {name}\n", test::get_active_nanoseconds() - before));
        result
    }

    assert!(count("boot's self-test", identity::self_test));
    let card = count("derive an identity", make_card);
    let (mut party, mut card) = run_handshake(&card, &make_party_key()).unwrap();
    let mut link = QueuePair::default();
    let page = vec![7; PAGE_BYTES];
    let page = page.first_chunk().unwrap();
    party.write_page(&mut link.party(), page).unwrap();
    let read = count("read a page, with the transport's copy", || card.read_page(&mut link.card()));
    assert_eq!(read, Ok(page));
    count("write a page, with the transport's copy", || card.write_page(&mut link.card(), page))
        .unwrap();

    let key = PageKey::new(&[1; 32]);
    let mut buffer = vec![0; SEALED_BYTES];
    let buffer = buffer.first_chunk_mut().unwrap();
    count("seal a page", || key.seal(SpillId(0), 0, buffer));
    count("open a page", || key.open(SpillId(0), 0, buffer)).unwrap();

    let key = crate::cipher::Gcm::new(&[1; 16]);
    count("seal a page with AES-GCM", || key.seal(&[0; 12], &[], buffer));
    assert!(count("open a page with AES-GCM", || key.open(&[0; 12], &[], buffer).is_some()));
}
