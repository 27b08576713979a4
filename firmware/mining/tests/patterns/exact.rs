//! Mining matches the brute-force miner, for any memory limit and row order.

use crate::brute_force;
use crate::fixtures::*;
use strongroom_protocol::model_spec::ModelTableFunction;
use strongroom_protocol::patterns::PatternKind;
use strongroom_protocol::types::{Type, Value};

/// Returns the pattern count and the pass count.
fn compare_with_brute_force(case: &MiningCase) -> (usize, usize) {
    let mut source = case.to_source();
    let frequent = brute_force::mine_frequent(case);
    let model = case.mine_from(&mut source);
    assert_eq!(
        case.list_rows(&model, case.get_table_function(), None),
        brute_force::list_patterns(&frequent)
    );
    if !case.is_sequential() {
        assert_eq!(
            case.list_rows(&model, ModelTableFunction::Rules, None),
            brute_force::list_rules(case, &frequent)
        );
    }
    (frequent.len() - 1, source.pass_count)
}

#[test]
fn in_memory_mining_matches_brute_force() {
    let mut patterns = 0;
    for (seed, shape) in (0..150).flat_map(|seed| PATTERN_KINDS.map(|shape| (seed, shape))) {
        let mut rng = PatternRng::new(seed);
        let sequences = rng.next_below(60);
        let items = [3, 8, 70][seed as usize % 3];
        let rows = generate_rows(&mut rng, sequences, items, 9);
        let mut case = MiningCase::new(shape, 1 + rng.next_below(1500 / items), rows);
        case.batch_rows = 1 + rng.next_below(20) as usize;
        case.config.max_length = (rng.next_below(3) == 0).then(|| 1 + rng.next_below(4) as u16);
        let (actual, passes) = compare_with_brute_force(&case);
        assert_eq!(passes, 2);
        patterns += actual;
    }
    assert!(patterns > 20_000, "{patterns}");
}

#[test]
fn chunked_mining_matches_brute_force() {
    let mut patterns = 0;
    for (seed, shape) in (0..12).flat_map(|seed| PATTERN_KINDS.map(|shape| (seed, shape))) {
        let mut rng = PatternRng::new(seed);
        let (items, thousandths) = [(5, 50), (12, 25), (45, 15)][seed as usize % 3];
        let sequences = 1500 + rng.next_below(3000);
        let rows = generate_rows(&mut rng, sequences, items, 7);
        let mut case =
            MiningCase { memory: TIGHT_MEMORY, ..MiningCase::new(shape, thousandths, rows) };
        case.config.max_length = (seed % 4 == 0).then_some(2);
        let (actual, passes) = compare_with_brute_force(&case);
        assert_eq!(passes, 6);
        patterns += actual;
    }
    assert!(patterns > 1500, "{patterns}");
}

#[test]
fn patterns_that_the_sample_misses_are_found() {
    // Each set of four items is exactly at `min_support`, and is sampled only once or twice.
    let list = |index: u64| match index % 2000 {
        set @ ..12 => (0..4).map(|item| 10 + 4 * set + item).collect(),
        _ => vec![index % 2, 2 + index % 3],
    };
    for shape in PATTERN_KINDS {
        let mut case = MiningCase {
            memory: TIGHT_MEMORY,
            ..MiningCase::from_lists(shape, 1, (0..40_000).map(list))
        };
        case.config.min_support.0 /= 2;
        assert_eq!(compare_with_brute_force(&case), (12 * 15 + 11, 6));
    }
}

#[test]
fn locally_frequent_run_is_not_reported_as_frequent() {
    // The run fills entire chunks, in which its 2^25 subsets are frequent. Its items are globally
    // frequent.
    let list = |index: u64| if index < 400 { (0..25).collect() } else { vec![index % 25] };
    for shape in PATTERN_KINDS {
        let case = MiningCase {
            memory: TIGHT_MEMORY,
            ..MiningCase::from_lists(shape, 50, (0..12_400).map(list))
        };
        assert_eq!(compare_with_brute_force(&case), (25, 6));
    }
}

#[test]
fn frequent_items_survive_sketch_eviction() {
    // The first frequent item is evicted between its occurrences, and the others occur late.
    let list = |index: u64| {
        let early = index.is_multiple_of(1500).then_some(1);
        let late = [1, 2, 3].into_iter().filter(move |_| index >= 29_000);
        early.into_iter().chain(late).chain([100 + index]).collect()
    };
    for shape in PATTERN_KINDS {
        let mut case = MiningCase {
            memory: TIGHT_MEMORY,
            ..MiningCase::from_lists(shape, 20, (0..30_000).map(list))
        };
        let supports = |case: &MiningCase| {
            Vec::from_iter(case.mine_patterns().into_values().flatten().flatten())
        };
        assert_eq!(supports(&case), [1020, 1000, 1000, 1000, 1000, 1000, 1000]);
        case.rows.iter_mut().for_each(|row| row[2] = Value::Text(format!("{:?}", row[2])));
        case.item = Type::Text { chars: 10_000 };
        assert_eq!(supports(&case), [1020, 1000, 1000, 1000, 1000, 1000, 1000]);
    }
}

#[test]
fn fractional_min_support_is_exact() {
    let list =
        |index| [(1, 73), (2, 72), (3, 730)].into_iter().filter(move |&(_, count)| index < count);
    let lists = (0..730).map(|index| list(index).map(|(item, _)| item).collect());
    let actual = MiningCase::from_lists(BASKETS, 100, lists).mine_patterns();
    assert_eq!(Vec::from_iter(actual.keys()), ["1", "1,3", "3"]);
}

#[test]
fn items_are_sorted_and_quoted_when_ambiguous() {
    let longest = |shape, items: &[(u64, Value)]| {
        let rows = items.iter().map(|(time, item)| [int(1), int(*time), item.clone()]);
        MiningCase::new(shape, 1000, rows)
            .mine_patterns()
            .into_keys()
            .max_by_key(String::len)
            .unwrap()
    };
    let numbers = [10, 9, -1, i64::MIN].map(|item| (0, Value::Int(item.into())));
    assert_eq!(longest(BASKETS, &numbers), "-9223372036854775808,-1,9,10");
    let texts = [(2, "b"), (2, "a,b"), (1, "é"), (1, ""), (2, "Z"), (3, "7\" tin"), (3, "x->y")];
    let texts = texts.map(|(time, item)| (time, Value::Text(item.into())));
    assert_eq!(longest(BASKETS, &texts), r#""","7"" tin",Z,"a,b",b,"x->y",é"#);
    assert_eq!(longest(PatternKind::Sequences, &texts), r#""",é -> Z,"a,b",b -> "7"" tin","x->y""#);
}
