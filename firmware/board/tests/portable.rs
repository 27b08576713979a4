//! Compares the assembly memory routines with bytewise loops, at every small length, alignment and
//! overlap.

#![no_std]

extern crate alloc;

use alloc::vec;
use core::array;
use core::cmp::Ordering;
use core::hint::black_box;

const MAX_LENGTH: usize = 100;

#[repr(align(4))]
struct Bytes([u8; MAX_LENGTH + 44]);

fn make_sequence(first: u8) -> Bytes {
    Bytes(array::from_fn(|index| first.wrapping_add(index as u8)))
}

/// Every length with every pair of offsets, hidden from the optimiser so that the routine is called.
fn iter_cases(offsets: usize) -> impl Iterator<Item = (usize, usize, usize)> {
    (0..=MAX_LENGTH).flat_map(move |length| {
        (0..offsets * offsets).map(move |pair| black_box((length, pair / offsets, pair % offsets)))
    })
}

fn assert_bytes(
    Bytes(bytes): &Bytes,
    expected: impl Fn(usize) -> usize,
    case: (usize, usize, usize),
) {
    for (index, &byte) in bytes.iter().enumerate() {
        assert_eq!(byte, expected(index) as u8, "byte {index} in {case:?}");
    }
}

#[test]
fn copy_writes_only_its_range() {
    let source = make_sequence(150);
    for case @ (length, from, to) in iter_cases(8) {
        let mut target = make_sequence(0);
        target.0[to..to + length].copy_from_slice(&source.0[from..from + length]);
        let copied = to..to + length;
        assert_bytes(
            &target,
            |index| if copied.contains(&index) { 150 + from + index - to } else { index },
            case,
        );
    }
}

#[test]
fn a_move_may_overlap_in_either_direction() {
    for case @ (length, from, to) in iter_cases(40) {
        let mut bytes = make_sequence(0);
        bytes.0.copy_within(from..from + length, to);
        let moved = to..to + length;
        assert_bytes(
            &bytes,
            |index| if moved.contains(&index) { from + index - to } else { index },
            case,
        );
    }
}

#[test]
fn fill_writes_only_its_range() {
    for case @ (length, value, to) in iter_cases(8) {
        let mut bytes = make_sequence(0);
        bytes.0[to..to + length].fill(200 + value as u8);
        let filled = to..to + length;
        assert_bytes(
            &bytes,
            |index| if filled.contains(&index) { 200 + value } else { index },
            case,
        );
    }
}

#[test]
fn comparison_depends_on_first_differing_byte() {
    for case @ (length, first, second) in iter_cases(4) {
        let low = make_sequence(20 - first as u8);
        let mut high = make_sequence(20 - second as u8);
        high.0[second + length] = 0;
        let low = &low.0[first..first + length];
        let high = &mut high.0[second..second + length];
        assert!(low == high && low.cmp(high) == Ordering::Equal, "{case:?}");
        // From the end, so that each byte in turn is higher and the bytes after it are lower.
        for index in (0..length).rev() {
            high[index] = 255;
            assert!(low != high && low < high && *high > *low, "byte {index} in {case:?}");
            high[index] = 0;
        }
    }
}

#[test]
fn heap_allocates_sixty_contiguous_megabytes() {
    let block = black_box(vec![7_u8; 60 << 20]);
    assert_eq!(block.last(), Some(&7));
}

#[test]
#[should_panic = "out of bounds"]
fn a_test_may_expect_a_panic() {
    black_box([0; 1][black_box(1)]);
}

/// The figures in docs/internals/card.md, each with the loop and the call around it.
#[cfg(target_arch = "powerpc")]
#[test]
#[ignore = "a measurement"]
fn instructions_for_a_call() {
    let source = vec![1_u8; 9000];
    let mut target = vec![1_u8; 9000];
    for (length, from, to) in [(8, 0, 0), (8, 1, 2), (40, 1, 2), (8192, 0, 0), (8192, 0, 3)] {
        let source = &source[from..][..length];
        let target = &mut target[to..][..length];
        let mut cost = |routine: fn(&[u8], &mut [u8])| {
            let started = test::get_active_nanoseconds();
            (0..1000).for_each(|_| black_box(routine)(source, target));
            (test::get_active_nanoseconds() - started) / 1000
        };
        let copy = cost(|source, target| target.copy_from_slice(source));
        let fill = cost(|_, target| target.fill(1));
        let compare = cost(|source, target| _ = black_box(source.cmp(target)));
        test::print(format_args!(
            "{length} bytes, {from} to {to}: copy {copy}, fill {fill}, compare {compare}\n"
        ));
    }
}
