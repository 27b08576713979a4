//! The distinct subjects of each pattern, against a brute-force count per subject.

use crate::brute_force::{self, Elements};
use crate::fixtures::*;
use strongroom_mining::SubjectCounter;
use strongroom_protocol::column::{Column, ColumnData};
use strongroom_protocol::model_spec::ModelTableFunction;
use strongroom_protocol::types::Value;

const MIN_SUBJECT_COUNT: usize = 4;

#[test]
fn patterns_and_supports_below_min_subject_count_are_suppressed() {
    let [mut suppressed, mut support_suppressed, mut fully_released] = [0; 3];
    for (seed, shape) in (0..40).flat_map(|seed| PATTERN_KINDS.map(|shape| (seed, shape))) {
        let mut rng = PatternRng::new(seed);
        let case = MiningCase::new(shape, 40, generate_rows(&mut rng, 70, 5, 7));
        // Subjects have one sequence each, or several, and may share them.
        let span = [1, 1, 3, 9][seed as usize % 4];
        let sharers = if seed % 5 == 0 { 2 } else { 1 };
        let subject = |row: &Row| match row[0] {
            Value::Int(sequence) => sequence as i32 / span,
            _ => 0,
        };
        let mut owned: Vec<_> = case
            .rows
            .iter()
            .map(|row| (subject(row) + rng.next_below(sharers) as i32, row))
            .collect();
        owned.sort_by_key(|(subject, row)| (*subject, case.project_row(row)));

        let model = case.mine();
        let mut count = SubjectCounter::new(&model);
        for rows in owned.chunks(1 + rng.next_below(30) as usize) {
            let subjects = Column::from(ColumnData::I32(rows.iter().map(|row| row.0).collect()));
            let rows = Vec::from_iter(rows.iter().map(|row| case.project_row(row.1)));
            count.add_batch(&case.to_batch(&rows), &subjects);
        }
        let rule_mask = count.finish(MIN_SUBJECT_COUNT as u32);
        let released = case.list_rows(&model, case.get_table_function(), Some(&rule_mask));

        let subject_sequences =
            |rows: &[(i32, _)]| brute_force::group_sequences(&case, rows.iter().map(|row| row.1));
        let subjects = Vec::from_iter(owned.chunk_by(|a, b| a.0 == b.0).map(subject_sequences));
        let count_subjects = |test: &dyn Fn(&Elements) -> bool| {
            subjects.iter().filter(|sequences| sequences.iter().any(test)).count()
        };
        let frequent = brute_force::mine_frequent(&case);
        for (pattern, &support) in frequent.iter().skip(1) {
            let subject_count =
                count_subjects(&|sequence| brute_force::contains_pattern(sequence, pattern));
            let numbers = released.get(&brute_force::format_pattern(pattern));
            assert_eq!(
                numbers.is_some(),
                subject_count.min(support as usize) >= MIN_SUBJECT_COUNT,
                "{pattern:?}"
            );
            let is_safe = brute_force::list_subpatterns(pattern).iter().all(|(subpattern, _)| {
                let is_exception = |s: &Elements| {
                    brute_force::contains_pattern(s, subpattern)
                        && !brute_force::contains_pattern(s, pattern)
                };
                frequent[subpattern] == support
                    || count_subjects(&is_exception) >= MIN_SUBJECT_COUNT
            });
            match numbers.map(|numbers| numbers[0]) {
                None => suppressed += 1,
                Some(None) => {
                    assert!(!is_safe || span > 1 || sharers > 1, "{pattern:?}");
                    support_suppressed += 1;
                }
                Some(Some(released_support)) => {
                    assert!(is_safe && released_support == support, "{pattern:?}");
                    fully_released += 1;
                }
            }
        }
        if case.is_sequential() {
            continue;
        }
        // A rule discloses no more than the itemsets that it is computed from.
        let mut expected = OutputRows::new();
        let all = brute_force::list_rules(&case, &frequent);
        for itemset in
            frequent.keys().filter(|set| released.contains_key(&brute_force::format_pattern(set)))
        {
            for (antecedent, item) in brute_force::list_subpatterns(itemset) {
                let sets =
                    [itemset, &antecedent, &vec![[item].into()]].map(brute_force::format_pattern);
                let rule = format!("{} => {}", sets[1], sets[2]);
                let Some(mut numbers) = all.get(&rule).cloned() else { continue };
                numbers[sets.iter().take_while(|&set| released[set][0].is_some()).count()..]
                    .fill(None);
                expected.insert(rule, numbers);
            }
        }
        assert_eq!(case.list_rows(&model, ModelTableFunction::Rules, Some(&rule_mask)), expected);
    }
    assert!(
        suppressed.min(support_suppressed).min(fully_released) > 300,
        "{suppressed} {support_suppressed} {fully_released}"
    );
}
