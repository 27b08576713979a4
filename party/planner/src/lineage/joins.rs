//! How joins and their conditions relate the columns and rows of different inputs.

use strongroom_protocol::expr::{ColumnId, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{JoinType, LogicalPlan, Operator};
use strongroom_protocol::types::Type;

/// Returns the inputs whose rows the root operator of `plan` can output.
pub(crate) fn get_row_inputs(plan: &LogicalPlan) -> &[LogicalPlan] {
    match plan.operator {
        Operator::BinaryJoin(JoinType::Semi | JoinType::Anti | JoinType::Mark(_), _) => {
            &plan.inputs[..1]
        }
        _ => &plan.inputs,
    }
}

/// Whether `operator` is an outer join that can output NULLs for the input at `input_index`.
pub(crate) fn is_null_extended(operator: &Operator, input_index: usize) -> bool {
    match operator {
        Operator::BinaryJoin(JoinType::Full, _) => true,
        Operator::BinaryJoin(JoinType::Left, _) => input_index == 1,
        _ => false,
    }
}

/// Returns the operands of each equality in `conditions`, in both orders.
pub(crate) fn iter_equalities(conditions: &[Expr]) -> impl Iterator<Item = [&Expr; 2]> {
    let pairs =
        conditions.iter().filter_map(|condition| match (condition.op(), condition.args()) {
            (Op::Compare(Comparison::Eq) | Op::NotDistinct, [left, right]) => {
                Some([[left, right], [right, left]])
            }
            _ => None,
        });
    pairs.flatten()
}

/// Returns the column that `operand` is, ignoring casts.
pub(crate) fn strip_casts(operand: &Expr) -> Option<ColumnId> {
    match (operand.op(), operand.args()) {
        (Op::Cast(_), [inner]) => strip_casts(inner),
        _ => operand.as_column(),
    }
}

/// As [`strip_casts`], but `None` if a cast can map two values to one. If `'1'` and `'01'` both
/// match one subject, their column does not identify subjects.
pub(crate) fn strip_injective_casts(operand: &Expr) -> Option<ColumnId> {
    let (Op::Cast(to), [inner]) = (operand.op(), operand.args()) else {
        return operand.as_column();
    };
    let from = inner.ty();
    let is_exact = from.get_precision_and_scale().and(to.get_precision_and_scale()).is_some()
        && from.scale() <= to.scale();
    let is_widening = (to.is_text() && from.chars() <= to.chars())
        || (from, *to) == (Type::Date, Type::Timestamp);
    strip_injective_casts(inner).filter(|_| is_exact || is_widening)
}
