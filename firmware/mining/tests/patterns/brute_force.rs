//! A miner that extends each frequent pattern in every way, and tests it against each sequence.

use crate::fixtures::{MiningCase, OutputRows, Row};
use std::collections::{BTreeMap, BTreeSet};
use strongroom_protocol::patterns::{DecimalFraction, PatternKind};
use strongroom_protocol::types::Value;

/// A sequence or a pattern.
pub type Elements<'a> = Vec<BTreeSet<&'a Value>>;

pub fn group_sequences<'a>(
    case: &MiningCase,
    rows: impl IntoIterator<Item = &'a Row>,
) -> Vec<Elements<'a>> {
    let mut all = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
    for [sequence, time, item] in rows.into_iter().filter(|row| row[0] != Value::Null) {
        let elements = all.entry(sequence).or_default();
        let time = case.is_sequential().then_some(time);
        if *item != Value::Null && time != Some(&Value::Null) {
            elements.entry(time).or_default().insert(item);
        }
    }
    all.into_values().map(|elements| elements.into_values().collect()).collect()
}

pub fn contains_pattern(sequence: &Elements, pattern: &Elements) -> bool {
    let mut rest = sequence.iter();
    pattern.iter().all(|subset| rest.any(|element| subset.is_subset(element)))
}

pub fn format_pattern(pattern: &Elements) -> String {
    let item = |item: &&Value| match item {
        Value::Int(int) => int.to_string(),
        Value::Text(text) => text.clone(),
        Value::Null => unreachable!(),
    };
    let element = |items: &BTreeSet<_>| Vec::from_iter(items.iter().map(item)).join(",");
    Vec::from_iter(pattern.iter().map(element)).join(" -> ")
}

/// Returns each subpattern with one item fewer, and the removed item.
pub fn list_subpatterns<'a>(pattern: &Elements<'a>) -> Vec<(Elements<'a>, &'a Value)> {
    let without = |index: usize, item| {
        let mut subpattern = pattern.clone();
        subpattern[index].remove(item);
        subpattern.retain(|element| !element.is_empty());
        (subpattern, item)
    };
    let all =
        (0..pattern.len()).flat_map(|index| pattern[index].iter().map(move |&item| (index, item)));
    all.map(|(index, item)| without(index, item)).collect()
}

/// The support of each frequent pattern, the empty one included.
pub fn mine_frequent(case: &MiningCase) -> BTreeMap<Elements<'_>, u64> {
    let all = group_sequences(case, &case.rows);
    let min_support = u128::from(case.config.min_support.0) * all.len() as u128;
    let mut supports = BTreeMap::new();
    let mut pending = vec![(Elements::new(), Vec::from_iter(&all))];
    while let Some((pattern, matches)) = pending.pop() {
        supports.insert(pattern.clone(), matches.len() as u64);
        if case.config.max_length == Some(pattern.iter().map(|e| e.len() as u16).sum()) {
            continue;
        }
        for &item in BTreeSet::from_iter(matches.iter().copied().flatten().flatten()) {
            let mut itemset_extension = pattern.clone();
            let mut sequence_extension = pattern.clone();
            sequence_extension.push([item].into());
            let last = itemset_extension.last_mut().filter(|last| last.last() < Some(&item));
            let itemset_extension =
                last.is_some_and(|last| last.insert(item)).then_some(itemset_extension);
            let sequence_extension =
                (pattern.is_empty() || case.is_sequential()).then_some(sequence_extension);
            for longer in itemset_extension.into_iter().chain(sequence_extension) {
                let matches = Vec::from_iter(
                    matches.iter().copied().filter(|s| contains_pattern(s, &longer)),
                );
                if matches.len() as u128 * u128::from(DecimalFraction::ONE.0) >= min_support {
                    pending.push((longer, matches));
                }
            }
        }
    }
    supports
}

pub fn list_patterns(frequent: &BTreeMap<Elements, u64>) -> OutputRows {
    frequent
        .iter()
        .skip(1)
        .map(|(pattern, &count)| (format_pattern(pattern), vec![Some(count)]))
        .collect()
}

pub fn list_rules(case: &MiningCase, frequent: &BTreeMap<Elements, u64>) -> OutputRows {
    let PatternKind::Baskets { min_confidence } = case.config.kind else { unreachable!() };
    let millionths = |numerator: u64, denominator: u64| {
        Some((2_000_000 * numerator + denominator) / (2 * denominator))
    };
    let mut rules = OutputRows::new();
    for (itemset, &support) in frequent {
        for (antecedent, item) in
            list_subpatterns(itemset).into_iter().filter(|(subpattern, _)| !subpattern.is_empty())
        {
            let consequent = vec![[item].into()];
            let [antecedent_support, consequent_support, basket_count] =
                [&antecedent, &consequent, &vec![]].map(|set| frequent[set]);
            if support * 1000
                >= antecedent_support * (min_confidence.0 / (DecimalFraction::ONE.0 / 1000))
            {
                let lift =
                    millionths(support * basket_count, antecedent_support * consequent_support);
                let rule =
                    format!("{} => {}", format_pattern(&antecedent), format_pattern(&consequent));
                rules.insert(
                    rule,
                    vec![Some(support), millionths(support, antecedent_support), lift],
                );
            }
        }
    }
    rules
}
