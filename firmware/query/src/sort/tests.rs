//! The external sort, against the standard library's.

use super::external::ObliviousSorter;
use super::layout::SortLayout;
use super::sorted::SlotCursor;
use crate::context::ExecutionContext;
use crate::memory_store::{InMemoryPageStore, PageAccess};
use alloc::rc::Rc;
use alloc::vec::Vec;

/// A slot is a two-byte key, a tag and padding. Swaps the tags 0 and 1 of odd keys.
fn swap_tag(slot: &mut [u8]) {
    if slot[1] % 2 == 1 && slot[2] < 2 {
        slot[2] ^= 1;
    }
}

fn sort_slots(slots: &[Vec<u8>], width: usize, memory: usize) -> (Vec<Vec<u8>>, Vec<PageAccess>) {
    let mut store = InMemoryPageStore::default();
    let mut sorted = Vec::new();
    let context = &mut ExecutionContext::new(&mut store, 0);
    let mut sorter =
        ObliviousSorter::new(context, SortLayout::new(width, 3, memory), slots.len() as u64)
            .unwrap();
    sorter
        .push(context, slots.len(), &mut |range, to| to.copy_from_slice(&slots[range].concat()))
        .unwrap();
    let spilled = sorter.finish(context, Some(&swap_tag)).unwrap().spill_to_host(context).unwrap();
    let mut cursor = SlotCursor::new(Rc::new(spilled));
    while let Some(slots) = cursor.read_slots(context, 100).unwrap() {
        sorted.extend(
            slots.order.iter().map(|entry| slots.bytes[entry.row as usize..][..width].to_vec()),
        );
    }
    sorted.truncate(slots.len());
    (sorted, store.accesses)
}

#[test]
fn sort_is_correct_and_page_accesses_are_data_independent() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let width = [3, 9, 13, 40, 461, 3000, 9000][rng.usize(..7)];
        let count = rng.usize(..(600_000 / width).min(40_000));
        let memory = rng.usize(..600_000);
        let mut expected_accesses = None;
        for pattern in 0..4 {
            let slot = |index: usize| {
                let key = [index, count - index, rng.usize(..3), rng.usize(..)][pattern] as u16;
                let head = key.to_be_bytes().into_iter().chain([u8::from(index < count / 3)]);
                head.chain(core::iter::repeat(rng.u8(..))).take(width).collect()
            };
            let mut slots: Vec<Vec<u8>> = (0..count).map(slot).collect();
            let (mut sorted, accesses) = sort_slots(&slots, width, memory);
            assert!(sorted.is_sorted_by(|a, b| a[..3] <= b[..3]), "{count} of {width} in {memory}");
            slots.iter_mut().for_each(|slot| swap_tag(slot));
            slots.sort();
            sorted.sort();
            assert!(sorted == slots, "{count} of {width} in {memory}");
            assert!(*expected_accesses.get_or_insert(accesses.clone()) == accesses);
        }
    }
}
