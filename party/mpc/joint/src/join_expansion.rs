//! Expands a relation over several parties' data into a signed sum of inner joins, whose leaves
//! each read one party's data.
//!
//! A pooled table is the sum of its owners' rows. An anti join is the left input minus the semi
//! join.

use crate::exprs::{
    ColumnDefinitions, CompileResult, SyntheticColumnKind, compose_projections,
    inline_columns_in_all, list_table_owners, make_call, make_column_id, make_identity_projection,
    make_literal,
};
use crate::join_term::{JoinTerm, make_key_equality, match_equality};
use crate::origin::{find_constant, project_union_input};
use strongroom_protocol::expr::{ColumnId, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{Attribute, JoinType, LogicalPlan, Operator, collect_ids};
use strongroom_protocol::plan::Plan;
use strongroom_protocol::types::Value;

/// The maximum number of terms in one expansion.
pub const MAX_JOIN_TERMS: usize = 256;

/// An inner join of `leaves`, each of which reads at most one party's tables.
#[derive(Clone)]
pub(crate) struct SignedJoin {
    pub is_negative: bool,
    pub leaves: Vec<LogicalPlan>,
    pub conditions: Vec<Expr>,
    /// The output columns. They and `conditions` reference the leaves' columns.
    pub columns: ColumnDefinitions,
}

/// Returns the join terms whose signed sum is the rows of `operator`.
pub(crate) fn expand_join_terms(
    plan: &Plan,
    operator: &LogicalPlan,
) -> CompileResult<Vec<JoinTerm>> {
    let joins = JoinExpander { plan, synthetic_column_count: 0 }.expand(operator)?;
    joins.into_iter().map(|join| JoinTerm::new(plan, join)).collect()
}

struct JoinExpander<'a> {
    plan: &'a Plan,
    /// The number of column ids that `define_column` has allocated.
    synthetic_column_count: usize,
}

impl JoinExpander<'_> {
    fn expand(&mut self, operator: &LogicalPlan) -> CompileResult<Vec<SignedJoin>> {
        if list_table_owners(self.plan, operator).len() <= 1 {
            return Ok(vec![make_leaf(operator.clone())]);
        }
        let mut joins = Vec::new();
        match &operator.operator {
            Operator::Filter(conditions) => {
                joins = apply_filter(self.expand(&operator.inputs[0])?, conditions)?
            }
            Operator::Project(columns) => {
                joins = apply_projection(self.expand(&operator.inputs[0])?, columns)?
            }
            Operator::Union(_) => {
                for (index, input) in operator.inputs.iter().enumerate() {
                    joins.extend(apply_projection(
                        self.expand(input)?,
                        &project_union_input(operator, index),
                    )?);
                    check_term_count(joins.len())?;
                }
            }
            Operator::Join(conditions) => {
                joins = self.expand_operand(&operator.inputs[0], conditions)?;
                for input in &operator.inputs[1..] {
                    joins = cross_join(&joins, &self.expand_operand(input, conditions)?)?;
                }
                joins = apply_filter(joins, conditions)?;
            }
            Operator::BinaryJoin(kind, on) => {
                joins = self.expand_binary_join(*kind, on, &operator.inputs)?
            }
            Operator::Aggregate { keys, aggregates } if aggregates.is_empty() => {
                joins = vec![self.expand_distinct(&operator.inputs[0], keys)?];
            }
            Operator::Aggregate { .. } => return Err(NESTED_AGGREGATE_REASON.into()),
            Operator::Predict { .. } => {
                for join in self.expand(&operator.inputs[0])? {
                    let JoinTerm { is_negative, operands, columns, .. } =
                        JoinTerm::new(self.plan, join)?;
                    let [operand] = &operands[..] else {
                        return Err(SPLIT_PREDICTION_REASON.into());
                    };
                    let rows = Operator::Project(columns).with_inputs([operand.operator.clone()]);
                    joins.push(SignedJoin {
                        is_negative,
                        ..make_leaf(operator.operator.clone().with_inputs([rows]))
                    });
                }
            }
            _ => return Err("it ranks or limits the rows of several parties".into()),
        }
        check_term_count(joins.len())?;
        Ok(joins)
    }

    /// Expands one input of an inner join. For ROLLUP and DISTINCT, the planner replicates rows by
    /// a cross join with a list of numbers; each number becomes a constant in a separate term.
    fn expand_operand(
        &mut self,
        operator: &LogicalPlan,
        conditions: &[Expr],
    ) -> CompileResult<Vec<SignedJoin>> {
        let columns = collect_ids(&operator.get_attributes());
        let is_unconstrained =
            conditions.iter().all(|condition| condition.collect_columns().is_disjoint(&columns));
        let copies = (is_unconstrained && list_table_owners(self.plan, operator).is_empty())
            .then(|| expand_values_list(operator));
        copies.unwrap_or_else(|| self.expand(operator))
    }

    fn expand_binary_join(
        &mut self,
        kind: JoinType,
        on: &[Expr],
        inputs: &[LogicalPlan],
    ) -> CompileResult<Vec<SignedJoin>> {
        let left = &inputs[0];
        let right = &inputs[1];
        let nulls = |operator: &LogicalPlan| -> ColumnDefinitions {
            operator
                .get_attributes()
                .iter()
                .map(|attribute| (attribute.id, make_literal(Value::Null, attribute.ty)))
                .collect()
        };
        let inner_join = |expander: &mut Self| {
            apply_filter(cross_join(&expander.expand(left)?, &expander.expand(right)?)?, on)
        };
        Ok(match kind {
            JoinType::Semi => self.expand_semi_join(left, right, on)?,
            JoinType::Anti => self.expand_anti_join(left, right, on)?,
            JoinType::Mark(id) => {
                let mark = |value| vec![(id, Expr::boolean(value))];
                let matched = append_columns(self.expand_semi_join(left, right, on)?, &mark(true));
                [matched, append_columns(self.expand_anti_join(left, right, on)?, &mark(false))]
                    .concat()
            }
            JoinType::Left => [
                inner_join(self)?,
                append_columns(self.expand_anti_join(left, right, on)?, &nulls(right)),
            ]
            .concat(),
            JoinType::Full => [
                inner_join(self)?,
                append_columns(self.expand_anti_join(left, right, on)?, &nulls(right)),
                append_columns(self.expand_anti_join(right, left, on)?, &nulls(left)),
            ]
            .concat(),
        })
    }

    /// Expands a semi join as the inner join of `left` with the distinct keys of `right`.
    fn expand_semi_join(
        &mut self,
        left: &LogicalPlan,
        right: &LogicalPlan,
        on: &[Expr],
    ) -> CompileResult<Vec<SignedJoin>> {
        if list_table_owners(self.plan, right).len() > 1 {
            return Err("an outer join, IN or EXISTS searches the rows of several parties".into());
        }
        let right_columns = collect_ids(&right.get_attributes());
        let is_right = |expr: &Expr| expr.collect_columns().is_subset(&right_columns);
        let is_left = |expr: &Expr| expr.collect_columns().is_disjoint(&right_columns);
        let mut keys = ColumnDefinitions::new();
        let mut right_conditions = Vec::new();
        let mut conditions = Vec::new();
        for condition in on {
            let mut orders =
                match_equality(condition).into_iter().flat_map(|[a, b]| [[a, b], [b, a]]);
            if is_left(condition) {
                conditions.push(condition.clone());
            } else if is_right(condition) {
                right_conditions.push(condition.clone());
            } else if let Some([left_key, key]) = orders.find(|[a, b]| is_left(a) && is_right(b)) {
                let column = self.define_column(key, &mut keys);
                conditions.push(make_call(Op::Compare(Comparison::Eq), [left_key.clone(), column]));
            } else {
                return Err("an outer join, IN or EXISTS matches rows by more than equal keys; \
                    for NOT IN, write NOT EXISTS"
                    .into());
            }
        }
        let keys =
            make_distinct(Operator::Filter(right_conditions).with_inputs([right.clone()]), keys)?;
        let joins =
            apply_filter(cross_join(&self.expand(left)?, &[make_leaf(keys)])?, &conditions)?;
        apply_projection(joins, &make_identity_projection(&left.get_attributes()))
    }

    fn expand_anti_join(
        &mut self,
        left: &LogicalPlan,
        right: &LogicalPlan,
        on: &[Expr],
    ) -> CompileResult<Vec<SignedJoin>> {
        let mut matched = self.expand_semi_join(left, right, on)?;
        matched.iter_mut().for_each(|join| join.is_negative ^= true);
        Ok([self.expand(left)?, matched].concat())
    }

    /// If the distinct `columns` include the join key, DISTINCT of a join equals the join of each
    /// operand's distinct rows.
    fn expand_distinct(
        &mut self,
        operator: &LogicalPlan,
        columns: &[ColumnId],
    ) -> CompileResult<SignedJoin> {
        let Ok([join]) = <[SignedJoin; 1]>::try_from(self.expand(operator)?) else {
            return Err(NESTED_AGGREGATE_REASON.into());
        };
        let join_term = JoinTerm::new(self.plan, join)?;
        let projected: ColumnDefinitions = join_term
            .columns
            .iter()
            .filter(|column| columns.contains(&column.0))
            .cloned()
            .collect();
        let is_projected = |expr: &Expr| projected.iter().any(|(_, projected)| projected == expr);
        let key_width = join_term.operands[0].key.len();
        let includes_key = (0..key_width).all(|index| {
            join_term.operands.iter().any(|operand| is_projected(&operand.key[index]))
        });
        let is_separable = projected.iter().all(|(_, expr)| join_term.find_operand(expr).is_some());
        if !(includes_key && is_separable && join_term.cross_party_conditions.is_empty()) {
            return Err(NESTED_AGGREGATE_REASON.into());
        }
        let mut join =
            SignedJoin { is_negative: false, leaves: vec![], conditions: vec![], columns: vec![] };
        let mut first_key = Vec::new();
        for (index, operand) in join_term.operands.iter().enumerate() {
            let mut definitions = ColumnDefinitions::new();
            let key: Vec<Expr> =
                operand.key.iter().map(|key| self.define_column(key, &mut definitions)).collect();
            for (id, expr) in
                projected.iter().filter(|(_, expr)| join_term.find_operand(expr) == Some(index))
            {
                join.columns.push((*id, self.define_column(expr, &mut definitions)));
            }
            join.leaves.push(make_distinct(operand.operator.clone(), definitions)?);
            join.conditions
                .extend(first_key.iter().zip(&key).map(|(a, b)| make_key_equality(a, b)));
            if index == 0 {
                first_key = key;
            }
        }
        Ok(join)
    }

    /// Returns a reference to the column for `expr` in `definitions`, adding one if needed.
    fn define_column(&mut self, expr: &Expr, definitions: &mut ColumnDefinitions) -> Expr {
        let existing = definitions.iter().find(|(_, existing)| existing == expr).map(|(id, _)| *id);
        let id = existing.unwrap_or_else(|| {
            self.synthetic_column_count += 1;
            let id = make_column_id(SyntheticColumnKind::Key, self.synthetic_column_count);
            definitions.push((id, expr.clone()));
            id
        });
        Expr::column(id, expr.ty())
    }
}

pub const SPLIT_PREDICTION_REASON: &str = "it predicts from rows that span several parties";

const NESTED_AGGREGATE_REASON: &str = "it aggregates or joins the groups of a multi-party \
    aggregate; DISTINCT is supported only by itself, on the key of a join";

fn check_term_count(term_count: usize) -> CompileResult<()> {
    if term_count > MAX_JOIN_TERMS {
        return Err(format!(
            "its pooled tables and outer joins make more than {MAX_JOIN_TERMS} joins"
        ));
    }
    Ok(())
}

fn make_leaf(operator: LogicalPlan) -> SignedJoin {
    let column = |attribute: &Attribute| {
        (
            attribute.id,
            find_constant(&operator, attribute.id).cloned().unwrap_or(attribute.to_expr()),
        )
    };
    let columns = operator.get_attributes().iter().map(column).collect();
    SignedJoin { is_negative: false, leaves: vec![operator], conditions: Vec::new(), columns }
}

/// Returns one term for each row of a VALUES list.
fn expand_values_list(operator: &LogicalPlan) -> CompileResult<Vec<SignedJoin>> {
    match &operator.operator {
        Operator::Project(columns) => {
            apply_projection(expand_values_list(&operator.inputs[0])?, columns)
        }
        Operator::Union(_) => {
            let expand_input = |(index, input)| {
                apply_projection(expand_values_list(input)?, &project_union_input(operator, index))
            };
            Ok(operator
                .inputs
                .iter()
                .enumerate()
                .map(expand_input)
                .collect::<CompileResult<Vec<_>>>()?
                .concat())
        }
        _ => Ok(vec![make_leaf(operator.clone())]),
    }
}

fn make_distinct(operator: LogicalPlan, columns: ColumnDefinitions) -> CompileResult<LogicalPlan> {
    let keys: Vec<ColumnId> = columns.iter().map(|(id, _)| *id).collect();
    if keys.is_empty() {
        return Err(
            "it matches the rows of two parties on no key; for NOT IN, write NOT EXISTS".into()
        );
    }
    Ok(Operator::Aggregate { keys, aggregates: Vec::new() }
        .with_inputs([Operator::Project(columns).with_inputs([operator])]))
}

fn apply_filter(mut joins: Vec<SignedJoin>, conditions: &[Expr]) -> CompileResult<Vec<SignedJoin>> {
    for join in &mut joins {
        let inlined = inline_columns_in_all(conditions, &join.columns)?;
        join.conditions.extend(inlined.into_iter().flat_map(Expr::into_conjuncts));
    }
    // A remaining literal conjunct is false or NULL, so its term has no rows.
    joins.retain(|join| join.conditions.iter().all(|condition| condition.as_literal().is_none()));
    Ok(joins)
}

fn apply_projection(
    mut joins: Vec<SignedJoin>,
    columns: &ColumnDefinitions,
) -> CompileResult<Vec<SignedJoin>> {
    for join in &mut joins {
        join.columns = compose_projections(columns, &join.columns)?;
    }
    Ok(joins)
}

fn append_columns(mut joins: Vec<SignedJoin>, columns: &ColumnDefinitions) -> Vec<SignedJoin> {
    joins.iter_mut().for_each(|join| join.columns.extend_from_slice(columns));
    joins
}

fn cross_join(left: &[SignedJoin], right: &[SignedJoin]) -> CompileResult<Vec<SignedJoin>> {
    check_term_count(left.len() * right.len())?;
    let pair = |a: &SignedJoin, b: &SignedJoin| SignedJoin {
        is_negative: a.is_negative != b.is_negative,
        leaves: [&a.leaves[..], &b.leaves].concat(),
        conditions: [&a.conditions[..], &b.conditions].concat(),
        columns: [&a.columns[..], &b.columns].concat(),
    };
    Ok(left.iter().flat_map(|a| right.iter().map(move |b| pair(a, b))).collect())
}
