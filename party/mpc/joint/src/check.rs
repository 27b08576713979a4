//! A contract's checks, which must hold before anything is released.

use crate::JointError;
use crate::aggregate::SecureAggregate;
use crate::align::encode_key;
use crate::exprs::{
    CompileResult, inline_columns, list_table_owners, make_is_not_null, make_literal,
};
use crate::join_expansion::expand_join_terms;
use crate::join_term::{JoinTerm, list_local_operators, list_term_parties};
use crate::output::JointOutput;
use crate::run::RunContext;
use std::collections::BTreeSet;
use strongroom_protocol::expr::{Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{
    Aggregate, AggregateFunction, Attribute, LogicalPlan, Operator, find_attribute,
};
use strongroom_protocol::message::DataError;
use strongroom_protocol::plan::{self, Output, Plan, Query};
use strongroom_protocol::types::{Type, Value};
use strongroom_protocol::window::{WindowFunction, WindowSpec};

pub(crate) enum JointCheck {
    /// Compares aggregates with constants, so only the outcome is revealed.
    SecureComparison(SecureAggregate),
    /// No two rows of a pooled table have the same values in these columns.
    Unique(Vec<JoinTerm>, Vec<Attribute>),
    /// The check's rows are revealed to one party, like an output.
    Revealed(JointOutput),
}

impl JointCheck {
    pub fn new(
        plan: &Plan,
        plan::CheckQuery { name, query }: &plan::CheckQuery,
    ) -> CompileResult<JointCheck> {
        if let Some(check) = match_unique_check(plan, query)
            .or(match_secure_comparison(plan, query).map(JointCheck::SecureComparison))
        {
            return Ok(check);
        }
        let output = Output {
            name: name.clone(),
            to: vec![list_table_owners(plan, &query.root).first().copied().unwrap_or(0)],
            routing: None,
            release: Default::default(),
            query: query.clone(),
            sort_columns: Vec::new(),
            order: Vec::new(),
            max_rows: None,
        };
        JointOutput::new(plan, &output).map(JointCheck::Revealed)
    }

    /// Returns each (party, subplan) that is evaluated locally.
    pub fn list_local_operators(&self) -> Vec<(u16, &LogicalPlan)> {
        match self {
            JointCheck::SecureComparison(aggregate) => {
                list_local_operators(&aggregate.join_terms).collect()
            }
            JointCheck::Unique(..) => Vec::new(),
            JointCheck::Revealed(output_plan) => output_plan.list_local_operators().collect(),
        }
    }

    pub fn run(&self, run: &mut RunContext) -> Result<(), JointError> {
        let is_satisfied = match self {
            JointCheck::SecureComparison(aggregate) => {
                !aggregate.compute_shares(run)?.passing_cells.is_empty()
            }
            JointCheck::Unique(join_terms, key) => verify_unique_key(run, join_terms, key)?,
            JointCheck::Revealed(output_plan) => {
                let pending = output_plan.prepare(run)?;
                run.synchronize_errors()?;
                output_plan.reveal(run, pending)?.is_none_or(|rows| {
                    rows.rows > 0 && (0..rows.rows).all(|row| rows.columns[0].int(row) != 0)
                })
            }
        };
        run.record_error((!is_satisfied).then_some(DataError::CheckFailed));
        run.synchronize_errors()
    }
}

/// Compiles a single-row check as an aggregate whose HAVING clause is the check's predicate.
fn match_secure_comparison(plan: &Plan, query: &Query) -> Option<SecureAggregate> {
    let (predicate, operator) =
        inline_projections(query.get_attributes()[0].to_expr(), &query.root)?;
    let is_one_row =
        matches!(&operator.operator, Operator::Aggregate { keys, .. } if keys.is_empty());
    if !is_one_row || list_table_owners(plan, operator).len() <= 1 {
        return None;
    }
    let mut aggregate = SecureAggregate::new(plan, operator).ok()?;
    for condition in predicate.into_conjuncts() {
        aggregate.add_having_condition(&condition).ok()?;
    }
    Some(aggregate)
}

/// Matches the check that the planner generates for a pooled table's `unique`: no row has
/// `row_number() > 1` within a non-NULL key.
fn match_unique_check(plan: &Plan, query: &Query) -> Option<JointCheck> {
    let (predicate, operator) =
        inline_projections(query.get_attributes()[0].to_expr(), &query.root)?;
    let Operator::Aggregate { keys, aggregates } = &operator.operator else { return None };
    let ([], &[Aggregate { function: AggregateFunction::Max, arg: Some(arg), id }]) =
        (&keys[..], &aggregates[..])
    else {
        return None;
    };
    if find_attribute(&operator.get_attributes(), id)?.ty != Type::Boolean {
        return None;
    }
    for (has_duplicate, expected) in
        [(Value::Int(1), false), (Value::Int(0), true), (Value::Null, true)]
    {
        let inlined =
            inline_columns(&predicate, &[(id, make_literal(has_duplicate, Type::Boolean))]).ok()?;
        if inlined != Expr::boolean(expected) {
            return None;
        }
    }

    let (is_duplicate, operator) =
        inline_projections(Expr::column(arg, Type::Boolean), &operator.inputs[0])?;
    let Operator::Window(WindowSpec { partition, calls, .. }) = &operator.operator else {
        return None;
    };
    let &[(row_number, WindowFunction::RowNumber)] = &calls[..] else { return None };
    let key = Vec::from_iter(
        partition.iter().filter_map(|&id| find_attribute(&operator.get_attributes(), id)),
    );
    let is_second_row = [
        find_attribute(&operator.get_attributes(), row_number)?.to_expr(),
        make_literal(Value::Int(1), Type::BigInt),
    ];
    let is_second_row = Expr::new(Op::Compare(Comparison::Gt), is_second_row.into())?;
    let expected = [is_second_row]
        .into_iter()
        .chain(key.iter().map(|attribute| make_is_not_null(attribute.to_expr())));
    let join_terms = expand_join_terms(plan, &operator.inputs[0]).ok()?;
    let is_pooled = list_term_parties(&join_terms).len() > 1
        && join_terms.iter().all(JoinTerm::is_single_party);
    (is_pooled && expected.eq(is_duplicate.into_conjuncts()))
        .then_some(JointCheck::Unique(join_terms, key))
}

/// Returns `expr` with all leading projections inlined, and the first operator below them.
fn inline_projections(mut expr: Expr, mut operator: &LogicalPlan) -> Option<(Expr, &LogicalPlan)> {
    while let Operator::Project(definitions) = &operator.operator {
        expr = inline_columns(&expr, definitions).ok()?;
        operator = &operator.inputs[0];
    }
    Some((expr, operator))
}

/// Whether this party's keys are distinct, and no two owners share a key.
fn verify_unique_key(
    run: &mut RunContext,
    join_terms: &[JoinTerm],
    key: &[Attribute],
) -> Result<bool, JointError> {
    let rows = run.evaluate_local_terms(join_terms, key)?;
    let all_keys = Vec::from_iter((0..rows.rows).filter_map(|row| encode_key(&rows, row)));
    let key_count = all_keys.len();
    let keys = Vec::from_iter(BTreeSet::from_iter(all_keys));
    let owners = list_term_parties(join_terms);
    for (index, &owner) in owners.iter().enumerate() {
        for &earlier in &owners[..index] {
            if run.session.intersect(&[earlier, owner], &keys)?.0 > 0 {
                return Ok(false);
            }
        }
    }
    Ok(keys.len() == key_count)
}
