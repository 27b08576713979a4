use super::*;
use fastrand::Rng;

/// Three ordered features and a category, each from 0 to 5.
type Point = [u8; 4];
type Bounds = [(u8, u8); 4];

const NAMES: [&str; 4] = ["x", "\"a \"\"b\"\" AND c\"", "date", "kind"];

fn generate_leaves(rng: &mut Rng, bounds: Bounds, depth: u8, leaves: &mut Vec<Bounds>) {
    let feature = rng.usize(..4);
    let (low, high) = bounds[feature];
    if depth == 0 || high - low < 2 {
        return leaves.push(bounds);
    }
    let cuts =
        if feature == 3 { (0..=6).collect() } else { vec![low, rng.u8(low + 1..high), high] };
    for pair in cuts.windows(2) {
        let mut child_bounds = bounds;
        child_bounds[feature] = (pair[0], pair[1]);
        generate_leaves(rng, child_bounds, depth - 1, leaves);
    }
}

fn format_rule(bounds: &Bounds) -> String {
    let mut conditions = Vec::new();
    for (index, (&(low, high), name)) in bounds.iter().zip(NAMES).enumerate() {
        let literal = |value: u8| match index {
            2 => format!("DATE '2020-01-1{value}'"),
            _ => (i32::from(value) * 7 - 20).to_string(),
        };
        if index == 3 {
            conditions.extend((high - low == 1).then(|| format!("{name} = 'it''s AND {low}'")));
        } else {
            conditions.extend((low > 0).then(|| format!("{name} >= {}", literal(low))));
            conditions.extend((high < 6).then(|| format!("{name} < {}", literal(high))));
        }
    }
    if conditions.is_empty() { "true".into() } else { conditions.join(" AND ") }
}

fn evaluate_condition(condition: &RuleCondition, point: Point) -> bool {
    let index =
        ["x", "a \"b\" AND c", "date", "kind"].iter().position(|name| *name == condition.feature);
    let value = match &condition.value {
        RuleLiteral::Number(value, _) => ((value + 20.0) / 7.0) as u8,
        RuleLiteral::Time(text) | RuleLiteral::Category(text) => {
            text.bytes().rfind(u8::is_ascii_digit).unwrap() - b'0'
        }
    };
    match condition.operator {
        RuleOperator::Less => point[index.unwrap()] < value,
        RuleOperator::GreaterOrEqual => point[index.unwrap()] >= value,
        RuleOperator::Equal => point[index.unwrap()] == value,
    }
}

fn find_leaf(node: &RuleTreeNode, point: Point) -> Option<usize> {
    match node {
        RuleTreeNode::Leaf(rule_index) => Some(*rule_index),
        RuleTreeNode::Uncovered => None,
        RuleTreeNode::Split(branches) => find_leaf(
            &branches.iter().find(|(condition, _)| evaluate_condition(condition, point))?.1,
            point,
        ),
    }
}

#[test]
fn rebuilt_tree_routes_each_point_to_its_rule_for_any_subset_of_leaves() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut leaves = Vec::new();
        generate_leaves(&mut rng, [(0, 6); 4], 1 + seed as u8 % 6, &mut leaves);
        rng.shuffle(&mut leaves);
        if seed % 5 > 1 {
            leaves.truncate(rng.usize(1..=leaves.len()));
        }
        let rules: Vec<_> = leaves.iter().map(format_rule).collect();
        let tree =
            rebuild_tree(rules.iter().map(String::as_str)).unwrap_or_else(|| panic!("{rules:?}"));
        for number in 0..6u16.pow(4) {
            let point = [1, 6, 36, 216].map(|unit| (number / unit % 6) as u8);
            let contains_point = |leaf: &Bounds| {
                leaf.iter().zip(point).all(|(&(low, high), value)| (low..high).contains(&value))
            };
            assert_eq!(
                find_leaf(&tree, point),
                leaves.iter().position(contains_point),
                "{point:?} {rules:?}"
            );
        }
    }
}

#[test]
fn inconsistent_rules_build_no_tree() {
    for rules in [
        &["x < 5", "x < 7"][..],
        &["x < 5", "y >= 5"],
        &["x < 5", "x < 5"],
        &["true", "x < 5"],
        &["x < 5 AND ...", "x >= 5"],
        &["x < 5 OR y < 2"],
        &["x >= 7 AND x < 5"],
        &["x < 10000000000000000002", "x >= 10000000000000000001"],
        &[""],
    ] {
        assert!(rebuild_tree(rules.iter().copied()).is_none(), "{rules:?}");
    }
}
