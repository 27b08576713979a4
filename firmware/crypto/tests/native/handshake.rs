//! Peer authentication, and the handshake as the host observes it.

use strongroom_crypto::authority::ManufacturerKey;
use strongroom_crypto::identity::Identity;
use strongroom_crypto::tls::{RecordTransport, TlsError, TlsServer, TlsSessionError};

use crate::pipe::{
    HandshakeOutcome, PipeEndpoint, RecordInterceptor, make_card, make_party, make_pipe,
    run_handshake,
};

/// Offsets in the handoff encoding of an identity.
const SEED: usize = 1;
const LEAF: usize = 137;
const DEVICE: usize = LEAF + 514;

/// Returns the test card's identity, with the byte range `field` copied from `other`.
fn splice_identity(other: &Identity, field: std::ops::Range<usize>) -> Identity {
    let mut bytes = make_card().to_bytes();
    bytes[field.clone()].copy_from_slice(&other.to_bytes()[field]);
    Identity::from_bytes(&bytes).unwrap()
}

/// Returns the error with which a party that expects the test card rejects `impostor`.
fn get_rejection(impostor: &Identity) -> TlsError {
    let mut ends = make_pipe();
    let outcome = run_handshake(&mut ends, impostor, &make_card().attestation());
    assert!(
        matches!(outcome.card, Err(TlsSessionError::Tls(TlsError::Rejected(_)))),
        "{:?}",
        outcome.card
    );
    let after_hello: Vec<_> = ends.0.sent[1..].iter().map(Vec::len).collect();
    assert_eq!(after_hello, [6, 24], "the party sends only a change of cipher and an alert");
    match outcome.party {
        Err(TlsSessionError::Tls(error)) => error,
        other => panic!("{other:?}"),
    }
}

fn run_with_fault(in_cards_records: bool, inject_fault: RecordInterceptor) -> HandshakeOutcome {
    let mut ends = make_pipe();
    if in_cards_records { &mut ends.1 } else { &mut ends.0 }.intercept = inject_fault;
    run_handshake(&mut ends, &make_card(), &make_card().attestation())
}

#[test]
fn card_receives_party_key() {
    let outcome = run_handshake(&mut make_pipe(), &make_card(), &make_card().attestation());
    assert_eq!(outcome.card.unwrap().1, Some(make_party().public()));
}

#[test]
fn handshakes_have_equal_record_sizes_and_distinct_keys() {
    let runs = [1, 1, 2, 3].map(|n| {
        let mut ends = make_pipe();
        let card = Identity::derive(&[n; 32], &[n; 32]);
        run_handshake(&mut ends, &card, &card.attestation()).card.unwrap();
        ends
    });
    let shape =
        |end: &PipeEndpoint| (end.sent.iter().map(Vec::len).collect::<Vec<_>>(), end.received);
    for (party, card) in &runs {
        assert_eq!([party.sent.len(), party.received, card.sent.len(), card.received], [3; 4]);
        assert_eq!([shape(party), shape(card)], [shape(&runs[0].0), shape(&runs[0].1)]);
    }
    assert_ne!(runs[0].0.sent[0], runs[1].0.sent[0], "even though the entropy was the same");
    assert_ne!(runs[0].1.sent[0], runs[1].1.sent[0]);
}

#[test]
fn wrong_card_is_rejected() {
    let other = Identity::derive(&[9; 32], &make_card().attestation().firmware);
    let expected = make_card().attestation().device_key;
    let actual = other.attestation().device_key;
    assert_eq!(get_rejection(&other), TlsError::WrongCard { expected, actual });
}

#[test]
fn wrong_factory_is_rejected() {
    let expected = make_card().attestation();
    let other = ManufacturerKey::from_seed(&[9; 32]);
    let certificate = other.certify_device(&expected.device_key);
    let impostor =
        Identity::new(&[1; 32], &expected.factory_key, certificate, &expected.firmware, 1);
    assert_eq!(get_rejection(&impostor), TlsError::WrongFactory { expected: expected.factory_key });
}

#[test]
fn wrong_firmware_error_has_both_measurements() {
    assert_eq!(
        get_rejection(&Identity::derive(&[1; 32], &[0xab; 32])).to_string(),
        format!(
            "wrong firmware: the contract names {}, but the card booted {}",
            "02".repeat(32),
            "ab".repeat(32)
        )
    );
}

#[test]
fn leaf_from_another_card_is_rejected() {
    let other = Identity::derive(&[9; 32], &make_card().attestation().firmware);
    assert_eq!(get_rejection(&splice_identity(&other, SEED..DEVICE)), TlsError::NotAttested);
}

#[test]
fn chain_without_its_private_key_is_rejected() {
    let other = Identity::derive(&[1; 32], &[9; 32]);
    assert_eq!(get_rejection(&splice_identity(&other, SEED..SEED + 32)), TlsError::KeyNotProven);
}

#[test]
fn corruption_of_any_leaf_byte_is_rejected() {
    for position in 0..make_card().chain()[0].len() {
        let mut bytes = make_card().to_bytes();
        bytes[LEAF + 2 + position] ^= 1 << (position % 8);
        let error = get_rejection(&Identity::from_bytes(&bytes).unwrap());
        assert_eq!(error, TlsError::NotAttested, "byte {position}");
    }
}

#[test]
fn corruption_of_any_handshake_byte_fails_the_handshake() {
    let mut ends = make_pipe();
    run_handshake(&mut ends, &make_card(), &make_card().attestation()).card.unwrap();
    for (by_card, records) in [(false, ends.0.sent), (true, ends.1.sent)] {
        for (target, record) in records.iter().enumerate() {
            // One tag covers all bytes of an encrypted record, so a sample of them suffices.
            for position in
                (0..record.len()).filter(|index| target < 2 || *index < 5 || index % 16 == 0)
            {
                let flip: RecordInterceptor = Box::new(move |number, mut record| {
                    if number == target {
                        record[position] ^= 1 << (position % 8);
                    }
                    vec![record]
                });
                let outcome = run_with_fault(by_card, flip);
                assert!(outcome.card.is_err(), "card: {by_card}, record {target}, byte {position}");
            }
        }
    }
}

#[test]
fn dropped_or_repeated_change_cipher_spec_is_detected() {
    for (by_card, copies) in [(false, 0), (false, 2), (true, 0), (true, 2)] {
        let inject_fault = move |number, record| vec![record; if number == 1 { copies } else { 1 }];
        let outcome = run_with_fault(by_card, Box::new(inject_fault));
        let error = if by_card { outcome.party.err() } else { outcome.card.err() };
        assert_eq!(error, Some(TlsError::Altered.into()));
    }
}

#[test]
fn a_recorded_handshake_cannot_be_replayed() {
    let mut recorded = make_pipe();
    run_handshake(&mut recorded, &make_card(), &make_card().attestation()).card.unwrap();
    let (mut host, mut card_end) = make_pipe();
    recorded.0.sent.iter().for_each(|record| host.send(record).unwrap());
    let error = TlsServer::new(&make_card(), &[4; 32]).accept(&mut card_end).unwrap_err();
    assert_eq!(error, TlsError::Altered.into());
}

#[test]
fn non_tls_input_is_rejected_immediately() {
    for junk in [&b""[..], b"\x16\x03", b"\x16\x03\x01\xff\xff", b"GET / HTTP/1.1\r\n\r\n"] {
        let (mut host, mut card_end) = make_pipe();
        host.send(junk).unwrap();
        let error = TlsServer::new(&make_card(), &[4; 32]).accept(&mut card_end).unwrap_err();
        assert_eq!(error, TlsError::Altered.into());
    }
}
