//! Formats one rule per leaf.

use super::condition::FeatureCondition;
use super::support_counters::RuleStatistic;
use super::{CategoryNames, DecisionTree, Forest};
use crate::SupportedRuleMask;
use crate::c45::ROW_WEIGHT;
use crate::fixed::to_millionths;
use alloc::string::String;
use alloc::vec::Vec;
use strongroom_protocol::text;
use strongroom_protocol::types::Field;

/// Ends a truncated rule. It is invalid SQL, so a truncated rule cannot be run as a complete one.
const TRUNCATION_MARKER: &str = "...";

const AND: &str = " AND ";

pub struct LeafRule<'a> {
    pub tree: usize,
    pub text: &'a str,
    pub class: u8,
    pub support: u32,
    /// In millionths. `None` if `min_group` suppresses it.
    pub confidence: Option<i32>,
}

/// A condition on the path to a node.
#[derive(Clone, Copy)]
struct PathCondition {
    feature: usize,
    condition: FeatureCondition,
    /// For a threshold, the node on its other side.
    sibling: Option<usize>,
}

impl Forest {
    /// Calls `visit` with each rule, formatted in at most `max_chars` characters. With a
    /// `rule_mask`, suppresses the rules and confidences that too few distinct subjects support.
    pub(crate) fn for_each_rule(
        &self,
        features: &[Field],
        max_chars: u16,
        rule_mask: Option<&SupportedRuleMask>,
        visit: &mut dyn FnMut(LeafRule),
    ) {
        let mut text = String::new();
        for (tree_index, (node_offset, tree)) in self.iter_trees_with_offsets().enumerate() {
            let is_supported = |statistic: RuleStatistic, node| {
                rule_mask
                    .is_none_or(|mask| mask.is_supported(statistic.to_index(node_offset + node)))
            };
            visit_leaves(tree, 0, &mut Vec::new(), &mut |leaf, path| {
                let class = tree.get_class(leaf);
                let weight = tree.get_weight(leaf);
                let conditions = simplify_path(path);
                let correct_weight = tree.get_class_weight(leaf, class);
                let support = (weight + ROW_WEIGHT / 2) / ROW_WEIGHT;
                // A threshold is near the first value on its other side, so it also discloses
                // information about the sibling's rows. Those need enough subjects too.
                let mut siblings = conditions.iter().filter_map(|condition| condition.sibling);
                let is_released = is_supported(RuleStatistic::Correct, leaf)
                    && siblings.all(|node| is_supported(RuleStatistic::Reached, node))
                    && rule_mask.is_none_or(|rule_mask| support >= rule_mask.min_subject_count);
                if is_released {
                    // `support * (1 - confidence)` discloses the number of misclassified rows, so
                    // those must be none, or have enough subjects.
                    let confidence = (correct_weight == weight
                        || is_supported(RuleStatistic::Misclassified, leaf))
                    .then(|| to_millionths(correct_weight, weight));
                    write_rule(&conditions, features, &self.names, max_chars, &mut text);
                    visit(LeafRule { tree: tree_index, text: &text, class, support, confidence });
                }
            });
        }
    }
}

fn visit_leaves(
    tree: &DecisionTree,
    node: usize,
    path: &mut Vec<PathCondition>,
    visit: &mut dyn FnMut(usize, &[PathCondition]),
) {
    if tree.get_child_range(node).is_empty() {
        visit(node, path);
    }
    for child in tree.get_child_range(node) {
        let condition = tree.get_condition(node, child);
        let sibling = match condition {
            FeatureCondition::Below(_) => Some(child + 1),
            FeatureCondition::AtLeast(_) => Some(child - 1),
            FeatureCondition::Equals(_) => None,
        };
        path.push(PathCondition { feature: tree.get_feature(node), condition, sibling });
        visit_leaves(tree, child, path, visit);
        path.pop();
    }
}

/// Returns the conditions of `path` that no other implies, sorted by feature so that equal rules
/// have equal text.
fn simplify_path(path: &[PathCondition]) -> Vec<PathCondition> {
    let bound_key =
        |step: &PathCondition| (step.feature, matches!(step.condition, FeatureCondition::Below(_)));
    let mut conditions = path.to_vec();
    conditions.sort_by_key(|step| (bound_key(step), get_looseness(step.condition)));
    conditions.dedup_by_key(|step| bound_key(step));
    conditions
}

fn write_rule(
    conditions: &[PathCondition],
    features: &[Field],
    names: &CategoryNames,
    max_chars: u16,
    out: &mut String,
) {
    out.clear();
    // The end of the last condition after which `TRUNCATION_MARKER` still fits.
    let mut safe_end = 0;
    for &PathCondition { feature, condition, .. } in conditions {
        if !out.is_empty() {
            out.push_str(AND);
            if text::fits_varchar(out, max_chars - TRUNCATION_MARKER.len() as u16) {
                safe_end = out.len();
            }
        }
        condition.write_sql(&features[feature], names, out);
    }
    if out.is_empty() {
        out.push_str("true");
    } else if !text::fits_varchar(out, max_chars) {
        out.truncate(safe_end);
        out.push_str(TRUNCATION_MARKER);
    }
}

/// Of two bounds on the same side of a feature, the one with the lower result implies the other.
fn get_looseness(condition: FeatureCondition) -> i128 {
    match condition {
        FeatureCondition::AtLeast(bound) => -bound.cut,
        FeatureCondition::Below(bound) => bound.cut,
        FeatureCondition::Equals(_) => 0,
    }
}
