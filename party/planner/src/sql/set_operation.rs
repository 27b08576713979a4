//! Binds UNION, INTERSECT and EXCEPT.

use super::binder::Binder;
use super::error::{LocateError, Result, reject_unsupported};
use super::plan_builder::{self, ProjectionBuilder};
use super::scope::{BoundRelation, ColumnBinding, Scope};
use super::{expr_builder, limits};
use sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};
use strongroom_protocol::expr::{ColumnId, Expr};
use strongroom_protocol::logical_plan::{JoinType, Operator};
use strongroom_protocol::types::{Type, Value};
use strongroom_protocol::typing::find_common_type;
use strongroom_protocol::window::{WindowFunction, WindowSpec};

/// One operation of a left-associative chain. Its left operand is the result of those before it.
struct SetOperation<'a> {
    operator: SetOperator,
    is_all: bool,
    right: &'a SetExpr,
}

impl Binder<'_> {
    /// Binds a chain of set operations. Consecutive unions become one operator, so the plan's depth
    /// does not grow with their number.
    pub(super) fn bind_set_operations(
        &mut self,
        body: &SetExpr,
        outer: Option<&Scope>,
    ) -> Result<BoundRelation> {
        let mut operations = Vec::new();
        let mut first = body;
        // A UNION removes the duplicates of all the consecutive unions on its left.
        let mut is_deduplicated_later = false;
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = first {
            let is_all = *set_quantifier == SetQuantifier::All;
            let is_distinct =
                matches!(set_quantifier, SetQuantifier::None | SetQuantifier::Distinct);
            reject_unsupported([(!is_all && !is_distinct, "BY NAME")])?;
            is_deduplicated_later =
                *op == SetOperator::Union && (is_deduplicated_later || is_distinct);
            let is_all = is_all && !is_deduplicated_later;
            operations.push(SetOperation { operator: *op, is_all, right });
            first = left;
        }
        operations.reverse();
        self.count_operators(operations.len())?;

        let mut result = self.bind_query_body(first, outer)?;
        let is_same_union = |a: &SetOperation, b: &SetOperation| {
            [a.operator, b.operator] == [SetOperator::Union; 2] && a.is_all == b.is_all
        };
        for group in operations.chunk_by(is_same_union) {
            let SetOperation { operator, is_all, right } = group[0];
            let mut branches = vec![result];
            for operation in group {
                branches.push(self.bind_query_body(operation.right, outer)?);
            }
            let combined = match operator {
                SetOperator::Union => self.build_union(branches),
                SetOperator::Intersect => {
                    self.build_intersect_or_except(branches, JoinType::Semi, is_all)
                }
                SetOperator::Except | SetOperator::Minus => {
                    self.build_intersect_or_except(branches, JoinType::Anti, is_all)
                }
            };
            result = combined.located_at(if group.len() == 1 { right } else { body })?;
            if !is_all {
                let ids = result.column_ids();
                result.rel = plan_builder::distinct(result.rel, ids);
            }
            limits::check_plan_depth(&result.rel).located_at(right)?;
        }
        Ok(result)
    }

    /// Casts the corresponding columns of a set operation's `branches` to their common type.
    fn unify_column_types(&mut self, branches: Vec<BoundRelation>) -> Result<Vec<BoundRelation>> {
        let width = branches[0].columns.len();
        if let Some(other) = branches.iter().find(|branch| branch.columns.len() != width) {
            return Err(format!(
                "one branch has {width} columns and another {}",
                other.columns.len()
            )
            .into());
        }
        branches.iter().for_each(|branch| self.normalization.trace_plan(&branch.rel));
        for index in 0..width {
            let ids = branches.iter().map(|branch| branch.columns[index].id);
            self.normalization.check_branches(ids)?;
        }
        // A string literal takes its type from the other branches.
        let source = |branch: &BoundRelation, index: usize| {
            let column = branch.columns[index].to_expr();
            let Operator::Project(defined) = &branch.rel.operator else { return column };
            let source = plan_builder::inline_columns(&column, defined);
            if matches!(source.as_literal(), Some(Value::Text(_))) { source } else { column }
        };
        let column = |index| {
            expr_builder::unify_types(
                branches.iter().map(|branch| source(branch, index)).collect::<Vec<_>>(),
            )
        };
        let columns = (0..width).map(column).collect::<std::result::Result<Vec<_>, _>>()?;
        let aligned = branches.into_iter().enumerate().map(|(index, branch)| {
            let mut computed = ProjectionBuilder::new(&branch.rel);
            let create_binding = |(old, cast): (ColumnBinding, &Vec<Expr>)| {
                ColumnBinding::new(
                    old.name,
                    computed.get_or_add_column(&mut self.ids, &cast[index]),
                    cast[index].ty(),
                )
            };
            let columns = branch.columns.into_iter().zip(&columns).map(create_binding).collect();
            BoundRelation::new(computed.add_to(branch.rel), columns)
        });
        Ok(aligned.collect())
    }

    pub(super) fn build_union(&mut self, branches: Vec<BoundRelation>) -> Result<BoundRelation> {
        let branches = self.unify_column_types(branches)?;
        let mut sources = Vec::new();
        let mut columns = Vec::new();
        for (index, first) in branches[0].columns.iter().enumerate() {
            let ty = find_common_type(branches.iter().map(|branch| branch.columns[index].ty))
                .expect("the column types were unified");
            let id = self.ids.allocate();
            sources.push((id, branches.iter().map(|branch| branch.columns[index].id).collect()));
            columns.push(ColumnBinding::new(&first.name, id, ty));
        }
        let inputs: Vec<_> = branches.into_iter().map(|branch| branch.rel).collect();
        let rel = Operator::Union(sources).with_inputs(inputs);
        self.normalization.trace_plan(&rel);
        Ok(BoundRelation::new(rel, columns))
    }

    /// INTERSECT or EXCEPT. With ALL, the nth copy of a row matches only the other side's nth.
    fn build_intersect_or_except(
        &mut self,
        sides: Vec<BoundRelation>,
        kind: JoinType,
        is_all: bool,
    ) -> Result<BoundRelation> {
        let mut inputs = Vec::new();
        let mut keys = Vec::new();
        let mut columns = None;
        for side in self.unify_column_types(sides)? {
            let mut key: Vec<Expr> = side.columns.iter().map(ColumnBinding::to_expr).collect();
            let partition: Vec<ColumnId> = plan_builder::deduplicate(side.column_ids());
            let mut rel = side.rel;
            if is_all {
                let copy = self.ids.allocate();
                let calls = vec![(copy, WindowFunction::RowNumber)];
                rel = Operator::Window(WindowSpec {
                    calls,
                    ..WindowSpec::new(partition, Vec::new())
                })
                .with_inputs([rel]);
                key.push(Expr::column(copy, Type::BigInt));
            }
            columns.get_or_insert(side.columns);
            inputs.push(rel);
            keys.push(key);
        }
        let equalities = keys[0]
            .iter()
            .zip(&keys[1])
            .map(|(a, b)| self.normalization.build_not_distinct(a.clone(), b.clone()));
        let conditions = equalities.collect::<std::result::Result<_, _>>()?;
        Ok(BoundRelation::new(
            Operator::BinaryJoin(kind, conditions).with_inputs(inputs),
            columns.unwrap_or_default(),
        ))
    }
}
