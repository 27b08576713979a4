//! Bounds on the stack and heap that a query needs regardless of its row count.

use crate::expr::Expr;
use crate::logical_plan::{LogicalPlan, Operator, ScanSource};
use crate::types::Type;

#[derive(Clone, Copy, Default)]
pub(crate) struct PlanComplexity {
    pub operator_count: usize,
    /// The length of the longest operator chain. Each operator is a nested call on the stack.
    pub depth: usize,
    /// The total declared text width of all expressions and aggregates. One value of each can be
    /// live at the same time.
    pub char_count: usize,
}

impl PlanComplexity {
    /// `models` has the complexity of each model's training query, which cross-validation executes
    /// again. `node` must be well formed.
    pub fn measure(node: &LogicalPlan, models: &[PlanComplexity]) -> PlanComplexity {
        let mut complexity = match node.operator {
            Operator::Scan { source: ScanSource::CrossValidate { model, .. }, .. } => {
                models[usize::from(model)]
            }
            _ => PlanComplexity::default(),
        };
        for input in node.inputs.iter().map(|input| PlanComplexity::measure(input, models)) {
            complexity.operator_count =
                complexity.operator_count.saturating_add(input.operator_count);
            complexity.depth = complexity.depth.max(input.depth);
            complexity.char_count = complexity.char_count.saturating_add(input.char_count);
        }
        complexity.operator_count = complexity.operator_count.saturating_add(1);
        complexity.depth += match node.operator {
            Operator::Join(_) => node.inputs.len() - 1,
            _ => 1,
        };
        let accumulator_chars = match &node.operator {
            Operator::Aggregate { keys, .. } if keys.is_empty() => {
                node.get_attributes().iter().map(|attribute| get_text_chars(attribute.ty)).sum()
            }
            _ => 0,
        };
        let computed_chars = count_computed_chars(node.operator.exprs());
        complexity.char_count =
            complexity.char_count.saturating_add(accumulator_chars).saturating_add(computed_chars);
        complexity
    }
}

pub(crate) fn get_text_chars(ty: Type) -> usize {
    if ty.is_text() { ty.chars().into() } else { 0 }
}

/// Returns the total declared text width of the subexpressions of `exprs`, except column
/// references.
pub(crate) fn count_computed_chars<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> usize {
    let mut total = 0usize;
    for expr in exprs {
        expr.walk(&mut |subexpression| {
            if subexpression.as_column().is_none() {
                total = total.saturating_add(get_text_chars(subexpression.ty()));
            }
        });
    }
    total
}

/// Returns the maximum text width of the sort key of a join on `conditions`.
pub(crate) fn count_key_chars(conditions: &[Expr]) -> usize {
    let key = |condition: &Expr| match condition.args() {
        [left, right]
            if !left.collect_columns().is_empty() && !right.collect_columns().is_empty() =>
        {
            get_text_chars(left.ty()).max(get_text_chars(right.ty()))
        }
        _ => 0,
    };
    conditions.iter().map(key).sum()
}
