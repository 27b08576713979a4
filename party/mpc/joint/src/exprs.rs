//! Builds and rewrites the expressions and operators of a plan that is already typed.

use std::collections::BTreeSet;
use strongroom_protocol::expr::{ColumnId, Expr, Op};
use strongroom_protocol::logical_plan::{Attribute, LogicalPlan, Operator, ScanSource};
use strongroom_protocol::plan::Plan;
use strongroom_protocol::types::{Type, Value};
use strongroom_query::eval::evaluate_constant;

/// The error is the reason why the construct needs a card.
pub(crate) type CompileResult<T> = Result<T, String>;

/// The output columns of a projection.
pub(crate) type ColumnDefinitions = Vec<(ColumnId, Expr)>;

/// The maximum size of an expression after inlining views.
const MAX_EXPR_NODES: usize = 10_000;

/// Returns a column id outside the planner's range. Each `kind` has its own subrange.
pub(crate) fn make_column_id(kind: SyntheticColumnKind, index: usize) -> ColumnId {
    ColumnId((1 << 30) + ((kind as u32) << 24) + index as u32)
}

#[derive(Clone, Copy)]
pub(crate) enum SyntheticColumnKind {
    Result,
    Key,
}

pub(crate) fn make_call(op: Op, args: impl Into<Vec<Expr>>) -> Expr {
    Expr::new(op, args.into()).expect("rewrites preserve argument types")
}

pub(crate) fn make_literal(value: Value, ty: Type) -> Expr {
    make_call(Op::Literal(value, ty), [])
}

pub(crate) fn make_cast(expr: Expr, to: Type) -> Expr {
    if expr.ty() == to { expr } else { fold_constant(make_call(Op::Cast(to), [expr])) }
}

pub(crate) fn make_not(expr: Expr) -> Expr {
    if *expr.op() == Op::Not { expr.args()[0].clone() } else { make_call(Op::Not, [expr]) }
}

pub(crate) fn make_is_not_null(expr: Expr) -> Expr {
    make_not(make_call(Op::IsNull, [expr]))
}

/// Replaces `expr` by a literal if it references no column and evaluates without error.
pub(crate) fn fold_constant(expr: Expr) -> Expr {
    let value = expr.collect_columns().is_empty().then(|| evaluate_constant(&expr).ok()).flatten();
    value.map_or(expr.clone(), |value| make_literal(value, expr.ty()))
}

/// Folds constants in `expr`, and removes unreachable CASE branches.
pub(crate) fn simplify_expr(expr: &Expr) -> Expr {
    if expr.args().is_empty() {
        return expr.clone();
    }
    let mut args = Vec::from_iter(expr.args().iter().map(simplify_expr));
    if *expr.op() == Op::Case {
        let (branches, otherwise) = args.as_chunks::<2>();
        let taken_branch = branches.iter().position(|[when, _]| *when == Expr::boolean(true));
        let otherwise = taken_branch.map_or(&otherwise[0], |index| &branches[index][1]);
        let undecided_branches = branches[..taken_branch.unwrap_or(branches.len())].iter();
        let undecided_branches = undecided_branches.filter(|[when, _]| when.as_literal().is_none());
        args = undecided_branches.flatten().chain([otherwise]).cloned().collect();
        let reduced = if args.len() == 1 { args.remove(0) } else { make_call(Op::Case, args) };
        return make_cast(reduced, expr.ty());
    }
    let is_constant = args.iter().all(|arg| arg.as_literal().is_some());
    // A length argument that became a literal can narrow a text type, so cast back.
    let rebuilt = make_cast(make_call(expr.op().clone(), args), expr.ty());
    if is_constant { fold_constant(rebuilt) } else { rebuilt }
}

pub(crate) fn make_identity_projection(attributes: &[Attribute]) -> ColumnDefinitions {
    attributes.iter().map(|attribute| (attribute.id, attribute.to_expr())).collect()
}

pub(crate) fn find_definition(definitions: &[(ColumnId, Expr)], id: ColumnId) -> Option<&Expr> {
    definitions.iter().find(|(defined_id, _)| *defined_id == id).map(|(_, expr)| expr)
}

/// Substitutes `definitions` for the columns of `expr`, and simplifies the result.
pub(crate) fn inline_columns(expr: &Expr, definitions: &[(ColumnId, Expr)]) -> CompileResult<Expr> {
    let mut node_count = 0;
    let inlined = expr.replace(&mut |subexpr| {
        let definition = find_definition(definitions, subexpr.as_column()?)
            .filter(|_| node_count <= MAX_EXPR_NODES)?;
        definition.walk(&mut |_| node_count += 1);
        Some(definition.clone())
    });
    if node_count > MAX_EXPR_NODES {
        return Err(format!(
            "an expression has more than {MAX_EXPR_NODES} parts, counting its views"
        ));
    }
    Ok(simplify_expr(&inlined))
}

pub(crate) fn inline_columns_in_all(
    exprs: &[Expr],
    definitions: &[(ColumnId, Expr)],
) -> CompileResult<Vec<Expr>> {
    exprs.iter().map(|expr| inline_columns(expr, definitions)).collect()
}

/// Returns `columns` in terms of the inputs of `definitions`.
pub(crate) fn compose_projections(
    columns: &ColumnDefinitions,
    definitions: &ColumnDefinitions,
) -> CompileResult<ColumnDefinitions> {
    columns.iter().map(|(id, expr)| Ok((*id, inline_columns(expr, definitions)?))).collect()
}

/// Returns the index of `item` in `list`, appending it if it is absent.
pub(crate) fn find_or_push<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|existing| *existing == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

/// Returns the parties whose inputs `operator` scans, in ascending order.
pub(crate) fn list_table_owners(plan: &Plan, operator: &LogicalPlan) -> Vec<u16> {
    let mut owners = BTreeSet::new();
    operator.walk(&mut |operator| {
        if let Operator::Scan { source: ScanSource::Input(input), .. } = operator.operator {
            owners.insert(plan.inputs[usize::from(input)].party);
        }
    });
    owners.into_iter().collect()
}
