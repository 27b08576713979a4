//! Implements `only_rows_of`: each recipient receives only the rows that name it, with rankings and
//! limits computed over those rows alone.
//!
//! The query runs once. Below its first ranking, each row is replicated for each recipient that it
//! names, and the recipient becomes an extra key of every operator above.

use super::binder::Binder;
use super::error::Result;
use super::expr_builder;
use super::plan_builder;
use super::scope::identifier_matches;
use crate::diagnostics::suggest_name;
use sqlparser::ast::Ident;
use strongroom_protocol::expr::{ColumnId, ColumnSet, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{
    AggregateFunction, JoinType, LogicalPlan, Operator, collect_ids,
};
use strongroom_protocol::plan::{Query, RowRouting};
use strongroom_protocol::window::{FrameAggregate, WindowFrame, WindowFunction, WindowSpec};

impl Binder<'_> {
    /// Rewrites `query` to produce rows per recipient, keeping the rows in which one of the columns
    /// `names` equals the recipient's name. Returns `None` if the result does not depend on the
    /// recipient.
    pub(super) fn route_to_recipients(
        &mut self,
        query: &mut Query,
        names: &[String],
        (recipients, name): &(LogicalPlan, Expr),
    ) -> Result<Option<RowRouting>> {
        let columns =
            names.iter().map(|name| find_party_column(query, name)).collect::<Result<Vec<_>>>()?;
        let recipient = name.as_column().ok_or("the recipients have no names")?;
        if !columns.is_empty() {
            self.normalization.trace_plan(&query.root);
            let comparisons = columns.iter().map(|column| {
                self.normalization.build_comparison(Comparison::Eq, column.clone(), name.clone())
            });
            let recipient_filter = expr_builder::combine_conditions(
                Op::Or,
                comparisons.collect::<std::result::Result<Vec<_>, _>>()?,
            )?;
            query.root = add_recipient_filter(query.root.clone(), &recipient_filter, recipient)?;
        }
        if !plan_builder::find_free_columns(&query.root).contains(&recipient) {
            return Ok(None);
        }
        let copy;
        (query.root, copy) = self.join_dependent(recipients, query.root.clone())?;
        Ok(Some(RowRouting {
            columns: columns.iter().filter_map(Expr::as_column).collect(),
            recipient: copy[0],
        }))
    }
}

fn find_party_column(query: &Query, name: &str) -> Result<Expr> {
    let mut matches = query
        .fields
        .iter()
        .zip(query.get_attributes())
        .filter(|(field, _)| identifier_matches(&Ident::new(name), &field.name));
    let message = match (matches.next(), matches.next()) {
        (Some((_, attr)), None) if attr.ty.is_text() => return Ok(attr.to_expr()),
        (Some((_, attr)), None) => format!("is {}, and cannot hold a party's name", attr.ty),
        (Some(_), Some(_)) => "the output has twice".into(),
        (None, _) => format!(
            "the output lacks{}",
            suggest_name(name, query.fields.iter().map(|field| &field.name[..]))
        ),
    };
    Err(format!("`only_rows_of` names `{name}`, which {message}").into())
}

/// Whether a window function reveals a row's position among other rows, as a running count does.
fn is_ranking((_, function): &(ColumnId, WindowFunction)) -> bool {
    match function {
        WindowFunction::Framed(
            FrameAggregate::Fold(AggregateFunction::Count),
            None,
            WindowFrame::Rows([None, Some(_)]) | WindowFrame::Groups([None, Some(_)]),
        ) => true,
        WindowFunction::Framed(..) => false,
        _ => true,
    }
}

/// Applies `recipient_filter` below the rankings of `rel`, or to its result if it has none.
fn add_recipient_filter(
    rel: LogicalPlan,
    recipient_filter: &Expr,
    recipient: ColumnId,
) -> Result<LogicalPlan> {
    Ok(push_below_ranking(&rel, recipient_filter, recipient)?
        .unwrap_or_else(|| plan_builder::filter(rel, vec![recipient_filter.clone()])))
}

/// Pushes `recipient_filter` below the rankings of `rel`, so that no rank or LIMIT depends on
/// another recipient's rows. Returns `None` if no ranking's input has the filter's columns.
fn push_below_ranking(
    rel: &LogicalPlan,
    recipient_filter: &Expr,
    recipient: ColumnId,
) -> Result<Option<LogicalPlan>> {
    let mut referenced = recipient_filter.collect_columns();
    referenced.remove(&recipient);
    let is_covered_by = |columns: &[ColumnId]| {
        referenced.is_subset(&columns.iter().copied().collect::<ColumnSet>())
    };
    let source_input = rel
        .inputs
        .iter()
        .position(|input| referenced.is_subset(&collect_ids(&input.get_attributes())));
    let mut result = rel.clone();
    let (index, recipient_filter) = match (&rel.operator, source_input) {
        (Operator::Project(defined), _) => {
            (0, plan_builder::inline_columns(recipient_filter, defined))
        }
        (Operator::Union(sources), _) => {
            let mut is_pushed = false;
            for (index, input) in result.inputs.iter_mut().enumerate() {
                let recipient_filter =
                    plan_builder::rewrite_for_union_input(recipient_filter, sources, index, input);
                let rewritten = push_below_ranking(input, &recipient_filter, recipient)?;
                is_pushed |= rewritten.is_some();
                *input = rewritten
                    .unwrap_or_else(|| plan_builder::filter(input.clone(), vec![recipient_filter]));
            }
            return Ok(is_pushed.then_some(result));
        }
        (Operator::SortLimit { .. }, Some(0)) => {
            result.inputs[0] =
                add_recipient_filter(rel.inputs[0].clone(), recipient_filter, recipient)?;
            return Ok(Some(result));
        }
        (Operator::Window(window), Some(0)) if window.calls.iter().any(is_ranking) => {
            // Non-ranking aggregates move to a window below the filter, so their results do not
            // depend on sharing a window with a ranking. The partition's row count stays, as
            // rankings such as `cume_dist` use it.
            let size = WindowFunction::Framed(
                FrameAggregate::Fold(AggregateFunction::Count),
                None,
                WindowFrame::Rows([None; 2]),
            );
            let (calls, totals): (_, Vec<_>) =
                window.calls.iter().partition(|call| is_ranking(call) || call.1 == size);
            let mut input = result.inputs.remove(0);
            if !totals.is_empty() {
                input = Operator::Window(WindowSpec { calls: totals, ..window.clone() })
                    .with_inputs([input]);
            }
            let ranking = Operator::Window(WindowSpec { calls, ..window.clone() });
            return Ok(Some(ranking.with_inputs([add_recipient_filter(
                input,
                recipient_filter,
                recipient,
            )?])));
        }
        // NULL-extended rows of an outer join must also be filtered, above the join.
        (Operator::BinaryJoin(JoinType::Left, _), Some(index @ 1))
        | (Operator::BinaryJoin(JoinType::Full, _), Some(index)) => {
            let Some(rewritten) =
                push_below_ranking(&rel.inputs[index], recipient_filter, recipient)?
            else {
                return Ok(None);
            };
            result.inputs[index] = rewritten;
            return Ok(Some(plan_builder::filter(result, vec![recipient_filter.clone()])));
        }
        (Operator::Aggregate { keys, .. }, _) if !is_covered_by(keys) => return Ok(None),
        (Operator::Join(_), Some(index)) | (_, Some(index @ 0)) => {
            (index, recipient_filter.clone())
        }
        _ => return Ok(None),
    };
    let Some(rewritten) = push_below_ranking(&rel.inputs[index], &recipient_filter, recipient)?
    else {
        return Ok(None);
    };
    if matches!(&rel.operator, Operator::Window(window) if !is_covered_by(&window.partition)) {
        return Err(
            "with `only_rows_of`, a ranking or LIMIT sees only the recipient's rows, and so would \
            the other window function that comes after it; compute that one first, in a subquery"
                .into(),
        );
    }
    result.inputs[index] = rewritten;
    Ok(Some(result))
}
