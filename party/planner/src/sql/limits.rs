//! Limits that the binder checks as it proceeds, so that oversized SQL is rejected before a pass
//! whose time grows faster than its size. Plan validation enforces the card's exact limits.

use super::error::Result;
use super::expr_builder::count_nodes;
use strongroom_protocol::expr::{Expr, MAX_EXPR_DEPTH};
use strongroom_protocol::logical_plan::{LogicalPlan, MAX_PLAN_DEPTH, Operator};
use strongroom_protocol::validate::MAX_COLUMNS;

/// The maximum node count of one expression.
const MAX_EXPR_SIZE: usize = 20_000;

/// The maximum depth of a plan, including the filters, which the optimizer merges.
const MAX_UNOPTIMIZED_DEPTH: usize = 4 * MAX_PLAN_DEPTH;

/// The planner thread's stack size. `sqlparser` walks its AST recursively, and the depth of an AST
/// grows with the length of the SQL.
const STACK_BYTES: usize = 1 << 30;

/// Calls `task` on a thread whose stack suffices for any SQL within the length limit.
pub(crate) fn run_on_planner_thread<T: Send>(task: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, task);
        let thread = thread.map_err(|error| format!("cannot start the planner: {error}"))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

pub(super) fn check_expr_size(node_count: usize) -> std::result::Result<(), String> {
    if node_count > MAX_EXPR_SIZE {
        return Err(format!("this expression is too large; the limit is {MAX_EXPR_SIZE} terms"));
    }
    Ok(())
}

/// Checks the size of `copy_count` copies of `expr`, before they are made.
pub(super) fn check_copies(expr: &Expr, copy_count: usize) -> std::result::Result<(), String> {
    check_expr_size(count_nodes(expr) * copy_count)
}

pub(super) fn check_expr_depth(depth: usize) -> Result<()> {
    if depth > MAX_EXPR_DEPTH {
        return Err(format!("this is nested more than {MAX_EXPR_DEPTH} deep").into());
    }
    Ok(())
}

pub(super) fn measure_expr_depth(expr: &Expr) -> usize {
    1 + expr.args().iter().map(measure_expr_depth).max().unwrap_or(0)
}

pub(super) fn check_plan_depth(rel: &LogicalPlan) -> Result<()> {
    let (depth, unfiltered_depth) = measure_plan_depth(rel);
    if depth > MAX_UNOPTIMIZED_DEPTH || unfiltered_depth > MAX_PLAN_DEPTH {
        return Err(format!(
            "it has more than {MAX_PLAN_DEPTH} nested steps, counting each table of a join and \
             each grouping, subquery and set operation"
        )
        .into());
    }
    Ok(())
}

/// Returns the depth of `rel` with and without its filters.
fn measure_plan_depth(rel: &LogicalPlan) -> (usize, usize) {
    let mut depth = 0;
    let mut unfiltered_depth = 0;
    for (input_depth, input_unfiltered_depth) in rel.inputs.iter().map(measure_plan_depth) {
        depth = depth.max(input_depth);
        unfiltered_depth = unfiltered_depth.max(input_unfiltered_depth);
    }
    let is_filter = matches!(rel.operator, Operator::Filter(_));
    (depth + 1, unfiltered_depth + usize::from(!is_filter))
}

/// Checks the `item_count` of a clause in which each item is a column.
pub(super) fn check_column_count(clause_name: &str, item_count: usize) -> Result<()> {
    if item_count > MAX_COLUMNS {
        return Err(format!("{clause_name} has more than {MAX_COLUMNS} columns").into());
    }
    Ok(())
}
