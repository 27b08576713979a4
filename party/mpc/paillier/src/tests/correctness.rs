//! Compares every protocol with plaintext arithmetic.

use super::{ProductCase, create_side, get_entry_range, run_parties, sample_entry};
use crate::paillier_dot_product::SlotPacking;
use crate::{Circle, Error, Share};
use fastrand::Rng;
use num_bigint::{BigInt, BigUint};
use std::collections::BTreeSet;

/// Sums the raw shares, because many of these products overflow `Circle::sum`.
fn assert_products(parties: u16, cases: &[ProductCase]) {
    let all_shares = run_parties(parties, |session| {
        Vec::from_iter(cases.iter().map(|it| it.compute_shares(session).unwrap()))
    });
    for (number, case) in cases.iter().enumerate() {
        for (index, product) in case.products.iter().enumerate() {
            let row = |row| -> BigInt {
                let entries = product.iter().zip(&case.vectors);
                entries.map(|(&vector, vectors)| BigInt::from(vectors[vector][row])).product()
            };
            let share_bytes =
                |shares: &Vec<Vec<Share>>| shares[number][index].get_checked_value().to_le_bytes();
            let total: BigUint =
                all_shares.iter().map(|it| BigUint::from_bytes_le(&share_bytes(it))).sum();
            let error = BigInt::from(total) - (0..case.rows).map(row).sum::<BigInt>();
            assert!(
                error.trailing_zeros().is_none_or(|zeros| zeros >= 512),
                "case {number}, {} rows, {:?}, {product:?}",
                case.rows,
                case.sides
            );
        }
    }
}

#[test]
fn scalar_products_are_exact() {
    for parties in 1..=4 {
        let rng = &mut Rng::with_seed(parties.into());
        let case = |_| {
            let mut order = Vec::from_iter(0..parties);
            rng.shuffle(&mut order);
            order.truncate(rng.usize(..=order.len() + 1));
            let widths = [0, 1, 1, 1, 2, 7, 8, 20, 63, 64, 110];
            let side = |party| create_side(party, rng.usize(1..4), rng.choice(widths).unwrap());
            let sides = order.into_iter().map(side).collect();
            let rows = rng.choice([0, 1, 2, 3, 40, 127, 128, 129]).unwrap();
            let product_count = rng.usize(..8);
            ProductCase::random(rng, rows, sides, product_count)
        };
        assert_products(parties, &Vec::from_iter((0..40).map(case)));
    }
}

/// Each side has one vector of its minimum entry and one of its maximum.
fn create_extreme_case(rows: usize, widths: &[u32], products: Vec<Vec<usize>>) -> ProductCase {
    let sides = (0..).zip(widths).map(|(party, &bits)| create_side(party, 2, bits)).collect();
    let vectors = widths.iter().map(|&bits| get_entry_range(bits).map(|it| vec![it; rows]).into());
    ProductCase { rows, sides, vectors: vectors.collect(), products }
}

#[test]
fn extreme_products_fit_at_the_edge_of_every_word() {
    let corners = |sides: usize| {
        (0..1usize << sides).map(move |it| (0..sides).map(|index| it >> index & 1).collect())
    };
    let mut cases = vec![];
    for word in [16, 32, 64, 128, 256] {
        // Summing three rows needs two bits, and share extension two more.
        for bits in [word - 4, word - 3] {
            cases.push(create_extreme_case(3, &[bits / 2, bits - bits / 2], corners(2).collect()));
            cases.push(create_extreme_case(
                3,
                &[bits / 2, 1, bits - bits / 2],
                corners(3).collect(),
            ));
        }
    }
    cases.push(create_extreme_case(3, &[127; 3], corners(3).collect()));
    cases.extend(corners(2).map(|product| create_extreme_case(255, &[127; 2], vec![product])));
    assert_products(3, &cases);
}

#[test]
fn packed_products_are_exact_at_the_edges_of_slots_and_messages() {
    let bit = create_side(0, 1, 1);
    assert_eq!([99, 100, 2560].map(|rows| SlotPacking::new(rows, bit, bit).slot_count), [1, 2, 6]);
    let rng = &mut Rng::with_seed(1);
    let mut cases = vec![];
    for (rows, bits) in [(1, 1), (99, 9), (100, 1), (101, 1), (768, 1), (769, 30), (1600, 127)] {
        cases.push(ProductCase::random(
            rng,
            rows,
            vec![create_side(1, 1, bits), create_side(0, 1, bits)],
            1,
        ));
        cases.push(create_extreme_case(rows, &[1, bits], vec![vec![1, 1]]));
    }
    assert_products(2, &cases);
}

#[test]
fn products_span_chunks_and_batches() {
    let rng = &mut Rng::with_seed(2);
    let bits = (0..3).map(|party| create_side(party, 12, 1)).collect();
    let wide = vec![create_side(0, 30, 127), create_side(2, 30, 127)];
    assert_products(
        3,
        &[ProductCase::random(rng, 8124, bits, 300), ProductCase::random(rng, 3, wide, 600)],
    );
}

#[test]
fn frequency_is_revealed_only_to_recipients() {
    let rng = &mut Rng::with_seed(3);
    let bits = [(); 4].map(|()| Vec::from_iter((0..500).map(|_| rng.u8(..4) > 0)));
    let groups: [&[u16]; 5] = [&[2], &[3, 1], &[1, 2], &[0, 2, 3], &[0, 1, 2, 3]];
    let counts = run_parties(4, |session| {
        let local = &bits[usize::from(session.party())];
        groups.map(|participants| session.frequency(participants, 500, local, &[2, 0]).unwrap())
    });
    let is_set_for_all = |participants: &[u16], row: usize| {
        participants.iter().all(|&it| bits[usize::from(it)][row])
    };
    let expected = groups.map(|participants| {
        Some((0..500).filter(|&row| is_set_for_all(participants, row)).count() as u64)
    });
    assert_eq!(counts, [expected, [None; 5], expected, [None; 5]]);
}

#[test]
fn a_sum_is_exact_or_overflows() {
    const MAX: i128 = i128::MAX;
    let results = run_parties(3, |session| {
        let local_party = usize::from(session.party());
        let share = |values: [i128; 3]| Share::from(values[local_party]);
        let four = share([1, 1, 2]);
        [
            share([MAX, MAX, -MAX]),
            share([i128::MIN, 1, -1]),
            share([MAX; 3]) * MAX - share([MAX; 3]) * (MAX - 1) + share([-MAX, -MAX, -7]),
            four * -3,
            share([MAX, 1, 0]),
            share([i128::MIN, 0, -1]),
            // 2^512, which would wrap to 0 without the bound.
            four * 4 * i128::MIN * i128::MIN * i128::MIN * i128::MIN,
        ]
        .map(|share| match session.sum(&[share], &[1]) {
            Err(Error::Overflow) => Err(()),
            other => Ok(other.unwrap().map(|totals| totals[0])),
        })
    });
    assert_eq!(results[1][..4], [MAX, i128::MIN, MAX - 7, -12].map(|it| Ok(Some(it))));
    assert_eq!(results[1][4..], [Err(()); 3]);
    assert_eq!([results[0], results[2]], [[Ok(None); 7]; 2]);
}

/// Returns this party's shares of `numbers`. The shares are random, and wider than the numbers.
fn split_into_shares(session: &Circle, numbers: &[i128]) -> Vec<Share> {
    let rng = &mut Rng::with_seed(4);
    let share = |&number: &i128| {
        let mut all_shares =
            Vec::from_iter((1..session.parties()).map(|_| Share::from(rng.i128(..)) * 9));
        all_shares.push(Share::from(number) - all_shares.iter().copied().sum());
        all_shares[usize::from(session.party())]
    };
    numbers.iter().map(share).collect()
}

#[test]
fn compare_and_sort_match_plaintext() {
    for parties in 1..=4 {
        run_parties(parties, |session| {
            let rng = &mut Rng::with_seed(parties.into());
            for (bits, count) in [(0, 4), (2, 30), (3, 0), (4, 1), (7, 2), (33, 25), (127, 12)] {
                let mut numbers = Vec::from_iter((0..count).map(|_| sample_entry(rng, bits)));
                numbers.iter_mut().zip([0, -1]).for_each(|(number, edge)| *number = edge);
                let shares = split_into_shares(session, &numbers);
                let signs = Vec::from_iter(numbers.iter().map(|&number| number >= 0));
                assert_eq!(session.compare(&shares, bits).unwrap(), signs, "{numbers:?}");
                let mut order = Vec::from_iter(0..count);
                order.sort_by_key(|&index| numbers[index]);
                assert_eq!(session.sort(&shares, bits).unwrap(), order, "{numbers:?}");
            }
        });
    }
}

#[test]
fn a_small_difference_of_huge_numbers_is_compared_exactly() {
    run_parties(2, |session| {
        let huge = Share::from(5) * i128::MAX * i128::MAX * i128::MAX * i128::MAX;
        let numbers = Vec::from_iter(-20..20);
        let shares = Vec::from_iter(
            split_into_shares(session, &numbers).into_iter().map(|it| it + huge - huge),
        );
        let signs = Vec::from_iter(numbers.iter().map(|&number| number >= 0));
        assert_eq!(session.compare(&shares, 5).unwrap(), signs);
    });
}

#[test]
fn an_intersection_is_the_common_keys_in_one_order() {
    let cases: [(&[u16], usize); 6] = [
        (&[1], 9),
        (&[0, 1], 0),
        (&[3, 1], 1),
        (&[2, 0], 700),
        (&[1, 2, 3], 90),
        (&[0, 1, 2, 3], 60),
    ];
    for (seed, (participants, universe)) in (0..).zip(cases) {
        let rng = &mut Rng::with_seed(seed);
        // The first key is empty.
        let keys = [(); 4].map(|()| {
            let some = (0..universe).filter(|&key| key == 0 || rng.u8(..4) > 0);
            let mut keys = Vec::from_iter(some.map(|key| vec![7; key * 100]));
            rng.shuffle(&mut keys);
            keys
        });
        let keys_of = |party: u16| &keys[usize::from(party)];
        let results = run_parties(4, |session| {
            let local = keys_of(session.party());
            let (count, indexes) = session.intersect(participants, local).unwrap();
            (count, Vec::from_iter(indexes.iter().map(|&index| &local[index as usize])))
        });
        let sets = participants.iter().map(|&party| BTreeSet::from_iter(keys_of(party)));
        let common = sets.reduce(|common, set| &common & &set).unwrap();
        let order = &results[usize::from(participants[0])].1;
        assert!(order.len() == common.len() && common == order.iter().copied().collect());
        for (party, (count, keys)) in (0..).zip(&results) {
            assert_eq!(*count, common.len());
            assert!(if participants.contains(&party) { keys == order } else { keys.is_empty() });
        }
    }
}

#[test]
fn long_value_is_sent_only_to_its_recipients() {
    let value = "x".repeat(3 << 20);
    let received = run_parties(3, |session| {
        let local = (session.party() == 1).then(|| value.clone());
        session.send_value(1, &[2, 1], local).unwrap().map(|received| received == value)
    });
    assert_eq!(received, [None, Some(true), Some(true)]);
}
