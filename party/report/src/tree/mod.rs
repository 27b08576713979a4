//! Rebuilds a tree from some or all of its leaves.
//!
//! A rule has the bounds of its leaf, but not the order of the splits. For any subset of one tree's
//! leaves, some split has each leaf entirely on one side, and the same holds recursively.

mod condition;

use condition::{RuleCondition, RuleLiteral, RuleOperator};

/// Exceeds the number of conditions in any rule that the card outputs.
const MAX_CONDITIONS: usize = 100;

/// A larger tree would be unreadable.
const MAX_LEAVES: usize = 500;

pub enum RuleTreeNode {
    /// The index of a rule.
    Leaf(usize),
    /// Rows that no rule covers.
    Uncovered,
    Split(Vec<(RuleCondition, RuleTreeNode)>),
}

#[derive(Clone)]
struct Rule {
    index: usize,
    /// The conditions that the path from the root has not yet tested.
    conditions: Vec<RuleCondition>,
}

type Branches = Vec<(RuleCondition, Vec<Rule>)>;

impl RuleTreeNode {
    pub fn get_depth(&self) -> usize {
        let RuleTreeNode::Split(branches) = self else { return 0 };
        1 + branches.iter().map(|(_, node)| node.get_depth()).max().unwrap_or(0)
    }
}

/// Returns a tree whose path to each leaf is equivalent to that leaf's rule, if one exists.
pub fn rebuild_tree<'a>(rules: impl Iterator<Item = &'a str>) -> Option<RuleTreeNode> {
    let rule = |(rule_index, text)| {
        let conditions = condition::parse_rule(text)?;
        let fits = rule_index < MAX_LEAVES && conditions.len() <= MAX_CONDITIONS;
        (fits && is_canonical(&conditions)).then_some(Rule { index: rule_index, conditions })
    };
    build_subtree(rules.enumerate().map(rule).collect::<Option<_>>()?)
}

/// Whether each feature has one condition, or a lower bound followed by a greater upper bound. A
/// split on a condition then always removes it, so `build_subtree` terminates.
fn is_canonical(conditions: &[RuleCondition]) -> bool {
    conditions.iter().enumerate().all(|(index, first)| {
        let mut later =
            conditions[index + 1..].iter().filter(|second| second.feature == first.feature);
        later.all(|second| {
            (first.operator, second.operator) == (RuleOperator::GreaterOrEqual, RuleOperator::Less)
                && first.value < second.value
        })
    })
}

fn build_subtree(rules: Vec<Rule>) -> Option<RuleTreeNode> {
    match &rules[..] {
        [] => return Some(RuleTreeNode::Uncovered),
        [Rule { index: rule_index, conditions }] if conditions.is_empty() => {
            return Some(RuleTreeNode::Leaf(*rule_index));
        }
        _ => {}
    }
    let candidates = rules.iter().flat_map(|rule| &rule.conditions);
    let candidates =
        candidates.filter_map(|split| Some((compute_imbalance(&rules, split)?, split)));
    let (imbalance, split) = candidates.min_by_key(|&(imbalance, _)| imbalance)?;
    if rules.len() > 1 && imbalance == rules.len() {
        return None;
    }
    let branches = partition_rules(&rules, split)
        .into_iter()
        .map(|(condition, rules)| Some((condition, build_subtree(rules)?)));
    let mut branches: Vec<_> = branches.collect::<Option<_>>()?;
    // Shallow branches come first, so that sibling branches are rendered close together.
    branches.sort_by_cached_key(|(_, node)| node.get_depth());
    Some(RuleTreeNode::Split(branches))
}

/// Returns the branch of `split` that contains all of `rule`, or `None` if there is none.
fn find_branch<'a>(
    rule: &'a Rule,
    split: &'a RuleCondition,
) -> Option<(RuleOperator, &'a RuleLiteral)> {
    let mut conditions =
        rule.conditions.iter().filter(|condition| condition.feature == split.feature);
    conditions.find_map(|condition| match (split.operator, condition.operator) {
        (RuleOperator::Equal, RuleOperator::Equal) => Some((RuleOperator::Equal, &condition.value)),
        (RuleOperator::Equal, _) | (_, RuleOperator::Equal) => None,
        (_, RuleOperator::Less) => {
            (condition.value <= split.value).then_some((RuleOperator::Less, &split.value))
        }
        (_, RuleOperator::GreaterOrEqual) => {
            (condition.value >= split.value).then_some((RuleOperator::GreaterOrEqual, &split.value))
        }
    })
}

/// Returns the rule count on the larger side of `split`, or `None` if a rule spans both sides.
fn compute_imbalance(rules: &[Rule], split: &RuleCondition) -> Option<usize> {
    let mut match_count = 0;
    for rule in rules {
        match_count += usize::from(find_branch(rule, split)? == (split.operator, &split.value));
    }
    Some(match_count.max(rules.len() - match_count))
}

fn partition_rules(rules: &[Rule], split: &RuleCondition) -> Branches {
    let sides = [RuleOperator::Less, RuleOperator::GreaterOrEqual]
        .into_iter()
        .filter(|_| split.operator != RuleOperator::Equal);
    let mut branches: Branches =
        sides.map(|operator| (RuleCondition { operator, ..split.clone() }, Vec::new())).collect();
    for rule in rules {
        let (operator, value) =
            find_branch(rule, split).expect("each rule is within one branch of `split`");
        let branch_condition =
            RuleCondition { feature: split.feature.clone(), operator, value: value.clone() };
        let mut rule = rule.clone();
        rule.conditions.retain(|condition| *condition != branch_condition);
        match branches.iter_mut().find(|(existing, _)| *existing == branch_condition) {
            Some((_, rules)) => rules.push(rule),
            None => branches.push((branch_condition, vec![rule])),
        }
    }
    branches
}

#[cfg(test)]
mod tests;
