//! Page transfer, and detection of modified records.

use strongroom_crypto::tls::{
    PAGE_RECORD_BYTES, RecordTransport, TlsError, TlsSession, TlsSessionError,
};
use strongroom_protocol::link::PAGE_BYTES;

use crate::pipe::{Disconnected, PipeEndpoint, RecordBytes, establish_sessions};

fn make_page(number: usize) -> [u8; PAGE_BYTES] {
    std::array::from_fn(|index| (index * number) as u8)
}

/// The party sends three pages and closes, and `host` modifies those four records. Returns the
/// card's side.
fn deliver_modified_records(
    host: impl FnOnce(&mut Vec<RecordBytes>),
) -> (TlsSession, PipeEndpoint) {
    let [(mut party, mut transport), card] = establish_sessions();
    let passthrough = std::mem::replace(&mut transport.intercept, Box::new(|_, _| Vec::new()));
    transport.sent.clear();
    (0..3).for_each(|number| party.write_page(&mut transport, &make_page(number)).unwrap());
    party.close(&mut transport).unwrap();
    let mut records = std::mem::take(&mut transport.sent);
    host(&mut records);
    transport.intercept = passthrough;
    records.iter().for_each(|record| transport.send(record).unwrap());
    card
}

/// How many of the three pages the card reads before it fails, and why it fails.
fn read_until_failure(
    host: impl FnOnce(&mut Vec<RecordBytes>),
) -> (usize, TlsSessionError<Disconnected>) {
    let (mut card, mut transport) = deliver_modified_records(host);
    for number in 0..3 {
        match card.read_page(&mut transport) {
            Ok(read) => assert_eq!(*read, make_page(number)),
            Err(error) => return (number, error),
        }
    }
    (3, card.expect_close(&mut transport).unwrap_err())
}

#[test]
fn pages_go_both_ways_in_one_record_each() {
    let [(mut party, mut party_transport), (mut card, mut card_transport)] = establish_sessions();
    party_transport.sent.clear();
    card_transport.received = 0;
    for number in 0..300 {
        party.write_page(&mut party_transport, &make_page(number)).unwrap();
        let read = card.read_page(&mut card_transport).unwrap();
        assert_eq!(*read, make_page(number));
        assert_eq!(read.as_ptr().addr() % 32, 0);
        card.write_page(&mut card_transport, &make_page(number + 1)).unwrap();
        assert_eq!(*party.read_page(&mut party_transport).unwrap(), make_page(number + 1));
    }
    assert_eq!((party_transport.sent.len(), card_transport.received), (300, 300));
    assert!(party_transport.sent.iter().all(|record| record.len() == PAGE_RECORD_BYTES));
}

#[test]
fn directions_close_independently() {
    let [(mut party, mut party_transport), (mut card, mut card_transport)] = establish_sessions();
    party.close(&mut party_transport).unwrap();
    card.expect_close(&mut card_transport).unwrap();
    assert_eq!(party.write_page(&mut party_transport, &make_page(1)), Err(TlsError::Ended.into()));
    card.write_page(&mut card_transport, &make_page(1)).unwrap();
    card.close(&mut card_transport).unwrap();
    assert_eq!(*party.read_page(&mut party_transport).unwrap(), make_page(1));
    party.expect_close(&mut party_transport).unwrap();
}

#[test]
fn close_and_page_records_are_distinguished() {
    let (mut card, mut transport) = deliver_modified_records(|_| ());
    assert_eq!(card.expect_close(&mut transport), Err(TlsError::NotClosed.into()));
    let (mut card, mut transport) = deliver_modified_records(|_| ());
    (0..3).for_each(|_| assert!(card.read_page(&mut transport).is_ok()));
    assert_eq!(card.read_page(&mut transport), Err(TlsError::ClosedEarly.into()));
}

#[test]
fn corrupt_record_is_detected() {
    let header = (0..5 * 8).map(|bit| (bit / 8, bit % 8));
    let payload = (5..PAGE_RECORD_BYTES).filter(|index| index % 61 == 5 || *index > PAGE_BYTES);
    for (position, bit) in header.chain(payload.map(|index| (index, index % 8))) {
        let actual = read_until_failure(|records| records[1][position] ^= 1 << bit);
        assert_eq!(actual, (1, TlsError::Altered.into()), "byte {position}");
    }
    for position in 0..24 {
        let actual = read_until_failure(|records| records[3][position] ^= 1);
        assert_eq!(actual, (3, TlsError::Altered.into()), "byte {position} of the close");
    }
}

#[test]
fn dropped_repeated_swapped_and_resized_records_are_detected() {
    let altered_at = |number| (number, TlsSessionError::from(TlsError::Altered));
    assert_eq!(read_until_failure(|records| drop(records.remove(1))), altered_at(1));
    assert_eq!(read_until_failure(|records| drop(records.remove(2))), altered_at(2));
    assert_eq!(read_until_failure(|records| records.insert(1, records[0].clone())), altered_at(1));
    assert_eq!(read_until_failure(|records| records.swap(0, 1)), altered_at(0));
    assert_eq!(
        read_until_failure(|records| records[1].truncate(PAGE_RECORD_BYTES - 1)),
        altered_at(1)
    );
    assert_eq!(read_until_failure(|records| records[1].push(0)), altered_at(1));
    assert_eq!(read_until_failure(|records| records[1].clear()), altered_at(1));
    assert_eq!(
        read_until_failure(|records| records[3] = vec![21, 3, 3, 0, 2, 1, 0]),
        altered_at(3)
    );
    assert_eq!(
        read_until_failure(|records| records.truncate(3)),
        (3, TlsSessionError::Transport(Disconnected))
    );
}

#[test]
fn record_from_another_session_or_direction_is_detected() {
    let mut foreign = Vec::new();
    deliver_modified_records(|records| foreign = records[0].clone());
    assert_eq!(read_until_failure(|records| records[0] = foreign), (0, TlsError::Altered.into()));

    let [(_, mut host), (mut card, mut transport)] = establish_sessions();
    card.write_page(&mut transport, &make_page(1)).unwrap();
    host.send(transport.sent.last().unwrap()).unwrap();
    assert_eq!(card.read_page(&mut transport), Err(TlsError::Altered.into()));
}

#[test]
fn session_stays_failed_after_an_error() {
    let (mut card, mut transport) =
        deliver_modified_records(|records| records.insert(0, records[1].clone()));
    assert_eq!(card.read_page(&mut transport), Err(TlsError::Altered.into()));
    assert_eq!(card.read_page(&mut transport), Err(TlsError::Ended.into()));
}
