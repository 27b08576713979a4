//! The memory usage of mining, and the errors when a limit is exceeded.

use crate::fixtures::*;
use strongroom_protocol::model::TrainingError;
use strongroom_protocol::patterns::PatternKind;
use strongroom_protocol::types::{Type, Value};

/// Asserts the heap limits, and returns the training error and the pass count.
fn mine_within_memory(case: &MiningCase) -> (Option<TrainingError>, usize) {
    let mut source = case.to_source();
    let mut model = None;
    let heap = allocation_counter::measure(|| model = Some(case.mine_from(&mut source)));
    assert!(heap.bytes_max as usize <= case.memory, "{heap:?}");
    assert!(heap.bytes_current as usize <= case.memory / 3, "{heap:?}");
    (model.unwrap().get_error(), source.pass_count)
}

#[test]
fn mining_succeeds_or_fails_within_memory_limit() {
    let mut error_count = 0;
    for (seed, shape) in (0..30).flat_map(|seed| PATTERN_KINDS.map(|shape| (seed, shape))) {
        let mut rng = PatternRng::new(seed);
        let items = [6, 20, 100, 100_000][seed as usize % 4];
        let rows = generate_rows(&mut rng, 4000, items, 12);
        let thousandths = 1 << rng.next_below(5);
        let memory = TIGHT_MEMORY + rng.next_below(200_000) as usize;
        let (error, passes) =
            mine_within_memory(&MiningCase { memory, ..MiningCase::new(shape, thousandths, rows) });
        assert_eq!(passes, 6);
        error_count += usize::from(error.is_some());
    }
    assert!((10..50).contains(&error_count), "{error_count}");
}

#[test]
fn too_many_patterns_is_an_error_without_max_length() {
    for (shape, (lists, memory, passes)) in PATTERN_KINDS
        .into_iter()
        .flat_map(|shape| [(shape, (500, AMPLE_MEMORY, 2)), (shape, (3000, 1 << 20, 6))])
    {
        let lists = (0..lists).map(|_| (0..60).collect());
        let mut case = MiningCase { memory, ..MiningCase::from_lists(shape, 500, lists) };
        assert_eq!(mine_within_memory(&case), (Some(TrainingError::TooManyPatterns), passes));
        case.config.max_length = Some(2);
        assert_eq!(case.mine_patterns().len(), 60 + 60 * 59 / 2);
    }
}

#[test]
fn many_patterns_just_below_min_support_are_no_error() {
    for (shape, memory) in
        PATTERN_KINDS.into_iter().flat_map(|shape| [(shape, AMPLE_MEMORY), (shape, 1 << 20)])
    {
        let list = |index: u64| if index < 2999 { (0..25).collect() } else { vec![index % 25] };
        let case = MiningCase { memory, ..MiningCase::from_lists(shape, 500, (0..6000).map(list)) };
        assert_eq!(case.mine_patterns().len(), 25);
    }
}

#[test]
fn too_many_items_and_overlong_sequence_are_errors() {
    let distinct_items = (0..20_000).map(|index| vec![index / 2]);
    let mut case =
        MiningCase { memory: TIGHT_MEMORY, ..MiningCase::from_lists(BASKETS, 1, distinct_items) };
    case.config.min_support.0 /= 10;
    assert_eq!(mine_within_memory(&case), (Some(TrainingError::TooManyItems), 6));
    let long =
        MiningCase::from_lists(PatternKind::Sequences, 1000, [vec![1; 6000], vec![1]].into_iter());
    assert_eq!(long.mine_patterns().len(), 1);
    assert_eq!(
        mine_within_memory(&MiningCase { memory: TIGHT_MEMORY, ..long }),
        (Some(TrainingError::LongSequence), 6)
    );
}

#[test]
fn overlong_pattern_is_an_error_and_never_truncated() {
    let repeats =
        |count| MiningCase::from_lists(PatternKind::Sequences, 1000, [vec![1; count]].into_iter());
    let mut case = repeats(300);
    assert_eq!(mine_within_memory(&case).0, Some(TrainingError::LongPattern));
    case.config.max_length = Some(100);
    assert_eq!(case.mine_patterns().pop_last().unwrap().0, ["1"; 100].join(" -> "));

    let rows = ["a", "b", "c"].map(|item| [int(1), int(1), Value::Text(item.repeat(400))]);
    let mut case =
        MiningCase { item: Type::Text { chars: 400 }, ..MiningCase::new(BASKETS, 1000, rows) };
    assert_eq!(mine_within_memory(&case).0, Some(TrainingError::LongPattern));
    case.config.max_length = Some(3);
    assert_eq!(case.mine_patterns().keys().map(String::len).max(), Some(1202));
}
