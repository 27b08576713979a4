//! Checks that the messages that parties receive reveal nothing.

use super::{ProductCase, Transcript, create_side, run_parties, run_parties_with_transcripts};
use crate::paillier_dot_product::{STATISTICAL_SECURITY_BITS, SlotPacking};
use crate::{Circle, Share, ring};
use crypto_bigint::{U2048, U4096};
use fastrand::Rng;
use std::collections::BTreeSet;

const ROWS: usize = 900;

/// Returns what Alice can recover: the plaintexts of Bob's replies, their randomizers, and the
/// randomizers of her own blocks.
fn decrypt_replies(bob: &[bool]) -> (Vec<U2048>, Vec<U2048>, Vec<U2048>) {
    let count = |session: &mut Circle| {
        let local = if session.party() == 0 { &[true; ROWS] } else { bob };
        session.frequency(&[0, 1], ROWS, local, &[0]).unwrap();
        session.keys.secret_key.clone()
    };
    let results = run_parties_with_transcripts(2, |_, _| {}, count);
    let [(Some(key), to_alice), (None, to_bob)] = &results[..] else {
        panic!("only Alice has a key")
    };
    let [replies, blocks] = [&to_alice[0], &to_bob[1]].map(|it| ring::from_bytes::<U4096>(&it.1));
    // Modulo N, a ciphertext equals its randomizer.
    let noise =
        |values: &[U4096]| values.iter().map(|it| it.rem(key.public.modulus.as_nz_ref())).collect();
    (replies.iter().map(|it| key.decrypt(it).unwrap()).collect(), noise(&replies), noise(&blocks))
}

#[test]
fn every_slot_is_masked_and_rerandomized() {
    let packing = SlotPacking::new(ROWS, create_side(0, 1, 1), create_side(1, 1, 1));
    let sum_bits = crate::bit_length(ROWS / packing.slot_count);
    assert_eq!(packing.slot_count, 4);
    // Unmasked, these replies would be 1, and some of her own blocks.
    for bob_ones in [0, 4] {
        let (plaintexts, noises, blocks) =
            decrypt_replies(&Vec::from_iter((0..ROWS).map(|row| row < bob_ones)));
        let slots = plaintexts
            .iter()
            .flat_map(|plaintext| (0..4).map(|slot| packing.extract_slot(plaintext, slot)));
        let slots = BTreeSet::from_iter(slots);
        assert_eq!(slots.len(), 16);
        assert!(slots.first().unwrap().bit_width() > sum_bits + 32);
        assert!(slots.last().unwrap().bit_width() >= sum_bits + STATISTICAL_SECURITY_BITS);
        let values = BTreeSet::from_iter(noises.iter().chain(&blocks).chain([&U2048::ONE]));
        assert_eq!(values.len(), noises.len() + blocks.len() + 1);
    }
}

#[test]
fn key_is_generated_lazily_and_once() {
    let moduli = run_parties(3, |session| {
        [1, 2, 1].map(|bob| {
            session.frequency(&[0, bob], 1, &[true], &[0]).unwrap();
            session.keys.secret_key.as_ref().map(|key| key.public.modulus)
        })
    });
    assert!(moduli[0][0].is_some());
    assert_eq!(moduli, [[moduli[0][0]; 3], [None; 3], [None; 3]]);
}

#[test]
fn sizes_of_messages_depend_only_on_public_arguments() {
    let sizes = |seed| {
        let rng = &mut Rng::with_seed(seed);
        let sides = [create_side(0, 3, 1), create_side(1, 2, 20), create_side(2, 2, 1)];
        let mut cases = [(&sides[..], 4), (&sides[..2], 1)].map(|(sides, product_count)| {
            ProductCase::random(&mut Rng::with_seed(0), 120, sides.into(), product_count)
        });
        let entries = cases.iter_mut().flat_map(|case| &mut case.vectors).flatten().flatten();
        entries.for_each(|entry| *entry *= i128::from(rng.u64(..2) * seed));
        let protocol = |session: &mut Circle| {
            for case in &cases {
                let shares = case.compute_shares(session).unwrap();
                session.compare(&shares, 30).unwrap();
                session.sum(&shares, &[1]).unwrap();
            }
            // 97 or 104 keys, which both pad to 104. One key is common.
            let key = |key| vec![key, if key == 0 { 0 } else { session.party() as u8 }];
            session
                .intersect(&[0, 1, 2], &Vec::from_iter((0..97 + 7 * seed as u8).map(key)))
                .unwrap();
        };
        let sizes = |transcript: Transcript| {
            Vec::from_iter(transcript.into_iter().map(|it| (it.0, it.1.len())))
        };
        Vec::from_iter(
            run_parties_with_transcripts(3, |_, _| {}, protocol).into_iter().map(|it| sizes(it.1)),
        )
    };
    assert_eq!(sizes(0), sizes(1));
}

/// With all-zero inputs, a missing mask would show as a bias toward zero bits.
#[test]
fn messages_about_zeros_look_random() {
    let protocol = |session: &mut Circle| {
        let sides = [create_side(0, 2, 1), create_side(1, 2, 1), create_side(2, 2, 1)];
        let products = vec![vec![0; 3], vec![1; 3]];
        let mut shares =
            session.scalar_products(999, &sides, &products, &|_| vec![0; 999]).unwrap();
        assert!(shares.iter().all(|share| share.get_checked_value().bit_width() > 450));
        shares.resize(64, Share::default());
        session.compare(&shares, 20).unwrap();
        session.sum(&shares, &[0]).unwrap();
    };
    for (_, transcript) in run_parties_with_transcripts(3, |_, _| {}, protocol) {
        for (_, message) in transcript.iter().filter(|(_, message)| message.len() >= 64) {
            // A circuit's wires are the lowest bits.
            for mask in [0xff, 1u8] {
                let bits = (message.len() as u32 * mask.count_ones()) as f64;
                let ones: u32 = message.iter().map(|byte| (byte & mask).count_ones()).sum();
                assert!(
                    (f64::from(ones) - bits / 2.0).abs() < 3.5 * bits.sqrt(),
                    "{ones} of {bits}"
                );
            }
        }
    }
}
