//! Malformed messages and invalid arguments return errors.

use super::{ProductCase, create_side, run_parties, run_parties_with_transcripts};
use crate::cryptosystem::PaillierPublicKey;
use crate::{Circle, Error, Share};
use crypto_bigint::U2048;
use num_bigint::BigInt;

/// Applies `alter` to the message at index `message` of those that `receiver` gets, and returns
/// that party's error.
fn run_with_altered_message(
    receiver: u16,
    message: usize,
    alter: impl Fn(&mut Vec<u8>) + Sync,
    protocol: impl Fn(&mut Circle) -> Result<(), Error> + Sync,
) -> Option<Error> {
    let alter = |party, transcript: &mut super::Transcript| {
        if party == receiver && transcript.len() == message + 1 {
            alter(&mut transcript[message].1);
        }
    };
    run_parties_with_transcripts(2, alter, protocol).swap_remove(receiver.into()).0.err()
}

fn run_frequency(session: &mut Circle) -> Result<(), Error> {
    session.frequency(&[0, 1], 2, &[true; 2], &[0]).map(drop)
}

fn run_intersect(session: &mut Circle) -> Result<(), Error> {
    session.intersect(&[0, 1], &[vec![1], vec![2]]).map(drop)
}

#[test]
fn keys_and_ciphertexts_are_checked() {
    type Alteration = fn(&mut Vec<u8>);
    let cases: [(&str, u16, usize, Alteration); 8] = [
        ("a key of 1024 bits", 1, 0, |key| key.truncate(128)),
        ("a key of 2047 bits", 1, 0, |key| key[255] = 0x7f),
        ("an even key", 1, 0, |key| key[0] &= !1),
        ("a block of 0", 1, 1, |blocks| blocks[512..].fill(0)),
        ("a block above N²", 1, 1, |blocks| blocks[..512].fill(0xff)),
        ("a reply of 0", 0, 0, |reply| reply.fill(0)),
        ("a reply above N²", 0, 0, |reply| reply.fill(0xff)),
        ("a reply that overflows its slots", 0, 0, |reply| reply[9] ^= 1),
    ];
    for (description, receiver, message, alter) in cases {
        let error = run_with_altered_message(receiver, message, alter, run_frequency);
        assert!(
            matches!(error, Some(Error::Protocol(it)) if it != receiver),
            "{description}: {error:?}"
        );
    }
}

#[test]
fn weak_modulus_is_rejected() {
    // Each factor below is prime.
    let near = |power: u32, gap: i32| (BigInt::from(1) << power) + gap;
    let accepted = |modulus: BigInt| {
        let modulus = U2048::from_str_radix_vartime(&modulus.to_string(), 10).unwrap();
        PaillierPublicKey::new(modulus).is_some()
    };
    assert!(accepted(near(1024, -105) * near(1023, 1155)));
    assert!(!accepted(near(1024, -105) * near(1023, -361)), "2047 bits");
    assert!(!accepted(near(1024, -105) * near(1024, -105)), "a square");
    assert!(!accepted(near(2048, -1557)), "a prime");
    assert!(!accepted(near(16, -15) * near(2032, 225)), "a small factor");
}

#[test]
fn a_block_with_a_factor_of_the_modulus_gets_no_reply() {
    let alter = |party, transcript: &mut super::Transcript| {
        if let (1, [(_, modulus), (_, blocks)]) = (party, &mut transcript[..]) {
            blocks[512..].fill(0);
            blocks[512..768].copy_from_slice(modulus);
        }
    };
    let results = run_parties_with_transcripts(2, alter, run_frequency);
    assert!(matches!(results[1].0, Err(Error::Protocol(0))) && results[0].1.is_empty());
}

#[test]
fn points_and_common_keys_are_checked() {
    for (receiver, message) in [(1, 2), (0, 0)] {
        for fill in [0, 0xff] {
            let error = run_with_altered_message(
                receiver,
                message,
                |points| points[..32].fill(fill),
                run_intersect,
            );
            assert!(matches!(error, Some(Error::Protocol(_))), "{error:?}");
        }
    }
    let unknown = run_with_altered_message(1, 4, |common| common[20] ^= 1, run_intersect);
    let repeated =
        run_with_altered_message(1, 4, |common| common.copy_within(1..33, 33), run_intersect);
    let miscounted = run_with_altered_message(1, 6, |count| count[0] += 1, run_intersect);
    for error in [unknown, repeated, miscounted] {
        assert!(matches!(error, Some(Error::Protocol(0))), "{error:?}");
    }
}

#[test]
fn message_of_wrong_length_is_rejected() {
    let sides = vec![create_side(0, 2, 1), create_side(1, 2, 1)];
    let products = ProductCase::random(&mut fastrand::Rng::with_seed(1), 5, sides, 2);
    let protocol = |session: &mut Circle| {
        run_intersect(session)?;
        let shares = products.compute_shares(session)?;
        session.sum(&shares, &[0, 1]).map(drop)
    };
    for (receiver, (_, transcript)) in
        (0..).zip(run_parties_with_transcripts(2, |_, _| {}, protocol))
    {
        for message in 0..transcript.len() {
            let alter = |bytes: &mut Vec<u8>| bytes.resize(bytes.len() + message % 2 * 2 - 1, 0);
            let error = run_with_altered_message(receiver, message, alter, protocol);
            assert!(matches!(error, Some(Error::Protocol(_))), "{receiver}, {message}: {error:?}");
        }
    }
}

#[test]
fn oversized_length_prefix_allocates_nothing() {
    let error = run_with_altered_message(1, 0, |length| length.fill(0xff), run_intersect);
    assert!(matches!(error, Some(Error::Protocol(0))), "{error:?}");
}

#[test]
fn peer_disconnect_is_a_transport_error() {
    let results =
        run_parties(
            2,
            |session| if session.party() == 0 { Ok(()) } else { run_frequency(session) },
        );
    assert!(matches!(results[1], Err(Error::Line(_))));
}

#[test]
fn invalid_arguments_are_rejected() {
    run_parties(4, |session| {
        let local_party = session.party();
        let mut product = |sides: &[_], vector_indexes: &[usize], entries: &[i128]| {
            session.scalar_products(1, sides, &[vector_indexes.into()], &|_| entries.into()).err()
        };
        for (bits, entry) in [(1, 2), (1, -1), (8, 256), (8, -257), (126, i128::MIN)] {
            assert!(matches!(
                product(&[create_side(local_party, 1, bits)], &[0], &[entry]),
                Some(Error::Overflow)
            ));
        }
        let widest = [0, 1, 2, 3].map(|party| create_side(party, 1, 127));
        assert!(matches!(product(&widest, &[0; 4], &[0]), Some(Error::Overflow)));
        for error in [
            product(&[create_side(local_party, 1, 1)], &[0], &[0, 0]),
            product(&[create_side(local_party, 1, 1)], &[1], &[0]),
            product(&[create_side(local_party, 1, 1)], &[0, 0], &[0]),
            product(&[create_side(local_party, 1, 128)], &[0], &[0]),
            product(&[create_side(4, 1, 1)], &[0], &[0]),
            product(&[create_side(local_party, 1, 1); 2], &[0, 0], &[0]),
            session.send_value::<u8>(local_party, &[], None).err(),
            session.compare(&[Share::default()], 481).err(),
            session.intersect(&[], &[]).err(),
            session.intersect(&[local_party], &[vec![1], vec![1]]).err(),
        ] {
            assert!(matches!(error, Some(Error::Call(_))), "{error:?}");
        }
    });
}
