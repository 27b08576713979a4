//! Single trees, against known answers and a slow reference in floating point.

use crate::fixtures::*;
use std::collections::BTreeSet;
use strongroom_protocol::types::{Type, Value};

fn parse_weather_case(rows: &str) -> TrainingCase {
    let features = [
        ("outlook", TEXT),
        ("temperature", Type::Int),
        ("humidity", Type::Int),
        ("windy", Type::Boolean),
    ];
    TrainingCase::parse(Type::Boolean, &features, rows)
}

const WEATHER: &str = "no sunny 85 85 no, no sunny 80 90 yes, yes overcast 83 86 no,
    yes rainy 70 96 no, yes rainy 68 80 no, no rainy 65 70 yes, yes overcast 64 65 yes,
    no sunny 72 95 no, yes sunny 69 70 no, yes rainy 75 80 no, yes sunny 75 70 yes,
    yes overcast 72 90 yes, yes overcast 81 75 no, no rainy 71 91 yes";

#[test]
fn weather_data_yields_textbook_tree() {
    let mut rules: Vec<_> = parse_weather_case(WEATHER)
        .train_rules()
        .into_iter()
        .map(|r| (r.text, r.prediction, r.support))
        .collect();
    rules.sort();
    // 80 and 75 are rounder, but are humidities in the data.
    let expected = [
        ("outlook = 'overcast'", true, 4),
        ("outlook = 'rainy' AND windy = false", true, 3),
        ("outlook = 'rainy' AND windy = true", false, 2),
        ("outlook = 'sunny' AND humidity < 77", true, 2),
        ("outlook = 'sunny' AND humidity >= 77", false, 3),
    ];
    assert_eq!(rules, expected.map(|(text, play, rows)| (text.to_string(), int(play), rows)));
}

#[test]
fn null_follows_all_branches_and_unseen_category_follows_none() {
    let days = parse_weather_case("no ? 70 90 yes, no sunny 70 ? no, no foggy 70 90 yes");
    let predicted = days.predict_with(&parse_weather_case(WEATHER).train());
    let answers: Vec<_> = predicted.iter().map(|row| &row[..2]).collect();
    // Expected scores: the 4 overcast days of 14; 2 of 5 sunny days; 9 of 14 days.
    let expected = [[int(0), int(285_714)], [int(0), int(400_000)], [int(1), int(642_857)]];
    assert_eq!(answers, expected);
}

#[test]
fn reasons_are_ordered_by_attribution() {
    let predicted =
        parse_weather_case("no sunny 70 90 no").predict_with(&parse_weather_case(WEATHER).train());
    assert_eq!(predicted[0][2], text("humidity >= 77 and outlook = 'sunny'"));
}

#[test]
fn text_label_score_is_predicted_class_probability() {
    let rows =
        "ant 1, ant 2, ant 3, bee 11, bee 12, bee 12, cat 12, bee 13, cat 21, cat 22, cat 23";
    let case = TrainingCase::parse(TEXT, &[("x", Type::Int)], rows);
    let predicted = case.predict_with(&case.train());
    assert_eq!(predicted[0][..2], [text("ant"), int(1_000_000)]);
    assert_eq!(predicted[6][..2], [text("bee"), int(800_000)]);
    assert_eq!(predicted[10][..2], [text("cat"), int(1_000_000)]);
}

#[test]
fn random_tables_match_reference_tree() {
    let mut leaves = 0;
    for seed in 0..300 {
        let case = generate_random_case(seed);
        let rows: Vec<_> = case.rows.iter().map(|row| (&row[..], 1.0)).collect();
        let reference = ReferenceLearner {
            classes: rows.iter().map(|row| &row.0[0]).collect::<BTreeSet<_>>().len() as f64,
            min_leaf: case.min_leaf.into(),
        };
        let mut expected = Vec::new();
        reference.grow_tree(&rows).0.prune(&rows).collect_leaves(&rows, &mut expected);
        let mut actual: Vec<_> =
            case.train_rules().iter().map(|r| (r.support, r.confidence)).collect();
        assert_eq!(actual.len(), expected.len(), "seed {seed}");
        for (weight, correct) in expected {
            let is_close = |&(support, confidence): &(i128, i128)| {
                (support as f64 - weight).abs() < 0.51
                    && (confidence as f64 / 1e6 - correct / weight).abs() < 1e-3
            };
            let index = actual.iter().position(is_close);
            actual.swap_remove(
                index.unwrap_or_else(|| panic!("seed {seed}: no {correct} of {weight}")),
            );
            leaves += 1;
        }
    }
    assert!(leaves > 1500, "only {leaves} leaves were compared");
}

fn generate_random_case(seed: u64) -> TrainingCase {
    let mut rng = TestRng::new(seed);
    let classes = 2 + rng.next_below(3);
    let nulls = 10 * rng.next_below(2);
    let mut row = |_| {
        let a = rng.next_below(1000);
        let b = rng.next_below(12);
        let c = rng.next_below(4);
        let d = rng.next_below(300);
        let label =
            if rng.next_bool_percent(15) { rng.next_below(9) } else { a / 400 + b / 7 + c / 3 };
        let features = [int(a), int(b), text(c), int(d)];
        let features =
            features.map(|value| if rng.next_bool_percent(nulls) { Value::Null } else { value });
        [int(label % classes), int(1)].into_iter().chain(features).collect()
    };
    let features = [("a", Type::Int), ("b", Type::BigInt), ("c", TEXT), ("d", MONEY)];
    let rows = (0..40 + seed).map(&mut row).collect();
    TrainingCase { min_leaf: 1 + seed as u32 % 3, ..TrainingCase::new(Type::Int, &features, rows) }
}

type WeightedRow<'a> = (&'a [Value], f64);

/// A column index, and for numbers the maximum value of the left branch.
type ReferenceSplit = (usize, Option<i128>);

#[derive(Clone)]
enum ReferenceTree {
    Leaf,
    Split(ReferenceSplit, Vec<(Value, ReferenceTree)>),
}

fn sum_weights(rows: &[WeightedRow]) -> f64 {
    rows.iter().map(|row| row.1).sum()
}

fn group_rows<'a>(
    rows: &[WeightedRow<'a>],
    key: impl Fn(&[Value]) -> Value,
) -> Vec<(Value, Vec<WeightedRow<'a>>)> {
    let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|&row| groups.entry(key(row.0)).or_default().push(row));
    groups.into_iter().collect()
}

fn get_class_weights(rows: &[WeightedRow]) -> Vec<f64> {
    group_rows(rows, |row| row[0].clone()).iter().map(|(_, rows)| sum_weights(rows)).collect()
}

fn count_errors(rows: &[WeightedRow]) -> f64 {
    sum_weights(rows) - get_class_weights(rows).into_iter().fold(0.0, f64::max)
}

fn compute_information(weights: &[f64]) -> f64 {
    let total: f64 = weights.iter().sum();
    weights
        .iter()
        .filter(|&&weight| weight > 1e-9)
        .map(|weight| weight * (total / weight).log2())
        .sum()
}

fn estimate_errors(rows: &[WeightedRow]) -> f64 {
    let n = sum_weights(rows);
    let e = count_errors(rows);
    let z = 0.674_489_75;
    let limit = |e: f64| match (e + 0.5) / n {
        f if f >= 1.0 => n.max(e),
        f => {
            let deviation = (f * (1.0 - f) / n + z * z / (4.0 * n * n)).sqrt();
            n * (f + z * z / (2.0 * n) + z * deviation) / (1.0 + z * z / n)
        }
    };
    let zero_error_limit = n * (1.0 - 0.25f64.powf(1.0 / n));
    if e < 1.0 { zero_error_limit + e * (limit(1.0) - zero_error_limit) } else { limit(e) }
}

/// Groups the non-NULL rows by branch.
fn partition_non_null_rows<'a>(
    (column, cut): ReferenceSplit,
    rows: &[WeightedRow<'a>],
) -> Vec<(Value, Vec<WeightedRow<'a>>)> {
    let non_null: Vec<_> =
        rows.iter().copied().filter(|row| row.0[column] != Value::Null).collect();
    group_rows(&non_null, |row| cut.map_or(row[column].clone(), |cut| int(row[column] > int(cut))))
}

/// As [`partition_non_null_rows`], with a fraction of each NULL row added to every branch.
fn partition_rows<'a>(
    test: ReferenceSplit,
    rows: &[WeightedRow<'a>],
) -> Vec<(Value, Vec<WeightedRow<'a>>)> {
    let mut sides = partition_non_null_rows(test, rows);
    let non_null: f64 = sides.iter().map(|(_, side)| sum_weights(side)).sum();
    for (_, side) in &mut sides {
        let fraction = sum_weights(side) / non_null;
        let missing = rows.iter().filter(|row| row.0[test.0] == Value::Null);
        side.extend(missing.map(|row| (row.0, row.1 * fraction)));
    }
    sides
}

struct ReferenceLearner {
    classes: f64,
    min_leaf: f64,
}

impl ReferenceLearner {
    /// Returns a split's gain per row and its split information, if two branches reach
    /// `min_weight`.
    fn evaluate_split(
        test: ReferenceSplit,
        rows: &[WeightedRow],
        min_weight: f64,
    ) -> Option<(f64, f64)> {
        let sides: Vec<_> =
            partition_non_null_rows(test, rows).into_iter().map(|(_, side)| side).collect();
        let mut weights: Vec<_> = sides.iter().map(|side| sum_weights(side)).collect();
        weights.iter().filter(|&&weight| weight >= min_weight - 1e-3).nth(1)?;
        let non_null = sides.concat();
        let after: f64 =
            sides.iter().map(|side| compute_information(&get_class_weights(side))).sum();
        weights.push(sum_weights(rows) - sum_weights(&non_null));
        Some((
            (compute_information(&get_class_weights(&non_null)) - after) / sum_weights(rows),
            compute_information(&weights) / sum_weights(rows),
        ))
    }

    fn find_best_split(
        &self,
        column: usize,
        rows: &[WeightedRow],
    ) -> Option<(ReferenceSplit, f64, f64)> {
        let measure = |cut, min_weight| {
            Self::evaluate_split((column, cut), rows, min_weight)
                .map(|(gain, split)| ((column, cut), gain, split))
        };
        let values = partition_non_null_rows((column, None), rows);
        if let Value::Text(_) = values.first()?.0 {
            return measure(None, self.min_leaf);
        }
        let non_null: f64 = values.iter().map(|(_, rows)| sum_weights(rows)).sum();
        let min_weight = (0.1 * non_null / self.classes).clamp(self.min_leaf, 25.0);
        let cut = |pair: &[(Value, _)]| match (&pair[0].0, &pair[1].0) {
            (Value::Int(low), Value::Int(high)) => measure(Some((low + high) / 2), min_weight),
            _ => None,
        };
        let cuts: Vec<_> = values.windows(2).filter_map(cut).collect();
        let mdl_penalty = (cuts.len() as f64).log2() / sum_weights(rows);
        let best =
            cuts.into_iter().reduce(|best, cut| if cut.1 > best.1 + 1e-6 { cut } else { best })?;
        (best.1 - mdl_penalty > 1e-6).then_some((best.0, best.1 - mdl_penalty, best.2))
    }

    /// The collapsed tree, and the errors that it made before collapsing.
    fn grow_tree(&self, rows: &[WeightedRow]) -> (ReferenceTree, f64) {
        let tests: Vec<_> =
            (2..rows[0].0.len()).filter_map(|c| self.find_best_split(c, rows)).collect();
        let average = tests.iter().map(|test| test.1).sum::<f64>() / tests.len() as f64;
        let mut best = None;
        let mut best_ratio = 0.0;
        for (test, gain, split) in tests {
            if gain >= average - 1e-3 && gain / split > best_ratio + 1e-6 {
                best = Some(test);
                best_ratio = gain / split;
            }
        }
        let Some(test) = best else { return (ReferenceTree::Leaf, count_errors(rows)) };
        let mut subtree_errors = 0.0;
        let grow = |(branch, rows): (Value, Vec<_>)| {
            let (tree, errors) = self.grow_tree(&rows);
            subtree_errors += errors;
            (branch, tree)
        };
        let children = partition_rows(test, rows).into_iter().map(grow).collect();
        (
            if subtree_errors < count_errors(rows) - 1e-3 {
                ReferenceTree::Split(test, children)
            } else {
                ReferenceTree::Leaf
            },
            subtree_errors,
        )
    }
}

impl ReferenceTree {
    /// Each branch that the rows take, its subtree and its rows.
    fn get_branches<'a>(
        &self,
        rows: &[WeightedRow<'a>],
    ) -> Vec<(Value, &ReferenceTree, Vec<WeightedRow<'a>>)> {
        let ReferenceTree::Split(test, children) = self else { return Vec::new() };
        let child = |key: &Value| {
            children.iter().find(|c| c.0 == *key).map_or(&ReferenceTree::Leaf, |c| &c.1)
        };
        partition_rows(*test, rows)
            .into_iter()
            .map(|(key, rows)| (key.clone(), child(&key), rows))
            .collect()
    }

    fn estimate_subtree_errors(&self, rows: &[WeightedRow]) -> f64 {
        match self {
            ReferenceTree::Leaf => estimate_errors(rows),
            _ => self
                .get_branches(rows)
                .iter()
                .map(|(_, tree, rows)| tree.estimate_subtree_errors(rows))
                .sum(),
        }
    }

    fn prune(&self, rows: &[WeightedRow]) -> ReferenceTree {
        let ReferenceTree::Split(test, _) = self else { return ReferenceTree::Leaf };
        let children =
            self.get_branches(rows).into_iter().map(|(key, tree, rows)| (key, tree.prune(&rows)));
        let tree = ReferenceTree::Split(*test, children.collect());
        let branches = tree.get_branches(rows);
        let largest = branches
            .iter()
            .max_by(|a, b| sum_weights(&a.2).total_cmp(&sum_weights(&b.2)))
            .unwrap()
            .1;
        let subtree_errors = tree.estimate_subtree_errors(rows);
        let raised_errors = largest.estimate_subtree_errors(rows);
        if estimate_errors(rows) <= subtree_errors.min(raised_errors) + 0.1 {
            ReferenceTree::Leaf
        } else if raised_errors <= subtree_errors + 0.1 {
            largest.prune(rows)
        } else {
            tree.clone()
        }
    }

    /// Collects each leaf's total weight and correctly classified weight.
    fn collect_leaves(&self, rows: &[WeightedRow], out: &mut Vec<(f64, f64)>) {
        match self {
            ReferenceTree::Leaf => {
                out.push((sum_weights(rows), sum_weights(rows) - count_errors(rows)))
            }
            _ => self
                .get_branches(rows)
                .iter()
                .for_each(|(_, tree, rows)| tree.collect_leaves(rows, out)),
        }
    }
}
