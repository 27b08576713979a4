//! Evaluates HAVING by secure comparison with constants, before any aggregate is revealed.

use super::{AggregateResult, SecureAggregate};
use crate::JointError;
use crate::exprs::CompileResult;
use crate::run::RunContext;
use std::iter::zip;
use strongroom_paillier::Share;
use strongroom_protocol::expr::{ColumnId, Comparison, Expr, Op};
use strongroom_protocol::types::{Value, pow10};

/// Enough for a sum of 38 digits a row, scaled to a constant with 38 more.
const MARGIN_BITS: u32 = 320;

/// The condition that `measure * scale - bound` is at least 0.
pub struct Threshold {
    measure: usize,
    scale: i128,
    bound: Share,
}

/// Matches a column under widening casts, and returns it with the factor by which they multiply its
/// unscaled value.
fn match_scaled_column(expr: &Expr) -> Option<(ColumnId, i128)> {
    match (expr.op(), expr.args()) {
        (Op::Column(id, _), _) => Some((*id, 1)),
        (Op::Cast(to), [from]) => {
            let (id, scale) = match_scaled_column(from)?;
            let (_, to_scale) = to.get_precision_and_scale()?;
            let (_, from_scale) = from.ty().get_precision_and_scale()?;
            Some((id, scale * pow10(to_scale.checked_sub(from_scale)?)))
        }
        _ => None,
    }
}

impl SecureAggregate {
    /// Adds a HAVING conjunct. Fails unless `condition` compares a count or sum with a constant.
    pub fn add_having_condition(&mut self, condition: &Expr) -> CompileResult<()> {
        let thresholds = self.compile_thresholds(condition).ok_or(
            "HAVING can only compare a count or a sum with a constant, by <, <=, > or >=, since \
            the recipient would otherwise see the groups that it drops",
        )?;
        self.thresholds.extend(thresholds);
        self.having_conditions.push(condition.clone());
        Ok(())
    }

    fn compile_thresholds(&self, condition: &Expr) -> Option<Vec<Threshold>> {
        let (Op::Compare(comparison), [a, b]) = (condition.op(), condition.args()) else {
            return None;
        };
        let (comparison, aggregate_expr, bound) = match (a.as_literal(), b.as_literal()) {
            (_, Some(Value::Int(bound))) => (*comparison, a, *bound),
            (Some(Value::Int(bound)), _) => (comparison.swap_operands(), b, *bound),
            _ => return None,
        };
        let (sign, is_strict) = match comparison {
            Comparison::Ge | Comparison::Gt => (1, comparison == Comparison::Gt),
            Comparison::Le | Comparison::Lt => (-1, comparison == Comparison::Lt),
            Comparison::Eq | Comparison::Ne => return None,
        };
        let (id, scale) = match_scaled_column(aggregate_expr)?;
        let &AggregateResult { measure, non_null_measure, .. } =
            self.results.iter().find(|result| result.attribute.id == id)?;
        let threshold = Threshold {
            measure,
            scale: sign * scale,
            bound: Share::from(sign * bound + i128::from(is_strict)),
        };
        // An empty sum is NULL and fails every comparison, but its shares add up to 0. If 0 would
        // pass, also require a non-NULL row.
        let non_null_measure =
            non_null_measure.filter(|_| comparison.is_satisfied_by(0.cmp(&bound)));
        let non_null_measure =
            non_null_measure.map(|measure| Threshold { measure, scale: 1, bound: Share::from(1) });
        Some([threshold].into_iter().chain(non_null_measure).collect())
    }

    /// Returns the cells that satisfy every threshold. All parties learn them. `shares` is indexed
    /// by measure, then by cell.
    pub(super) fn filter_cells(
        &self,
        run: &mut RunContext,
        shares: &[Vec<Share>],
        cell_count: usize,
    ) -> Result<Vec<usize>, JointError> {
        let mut passing = Vec::from_iter(0..cell_count);
        for &Threshold { measure, scale, bound } in &self.thresholds {
            let bound = if run.party() == 0 { bound } else { Share::default() };
            let margins = passing.iter().map(|&cell| shares[measure][cell] * scale - bound);
            let passes = run.session.compare(&Vec::from_iter(margins), MARGIN_BITS)?;
            passing =
                zip(passing, passes).filter_map(|(cell, passes)| passes.then_some(cell)).collect();
        }
        Ok(passing)
    }
}
