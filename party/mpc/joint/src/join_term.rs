//! One term of a join expansion: an inner join, on one key, of one operand per party.

use crate::exprs::{
    ColumnDefinitions, CompileResult, find_definition, find_or_push, list_table_owners, make_call,
    make_cast,
};
use crate::join_expansion::SignedJoin;
use crate::origin::{KeyMultiplicity, KeyOrigin, infer_multiplicity, trace_origins};
use std::collections::{BTreeMap, BTreeSet};
use strongroom_protocol::expr::{ColumnId, ColumnSet, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{
    Attribute, LogicalPlan, Operator, collect_ids, find_attribute,
};
use strongroom_protocol::plan::Plan;
use strongroom_protocol::types::Type;
use strongroom_protocol::typing::make_decimal_type;

pub(crate) struct JoinTerm {
    /// Whether this term's rows are subtracted from the other terms' rows.
    pub is_negative: bool,
    /// Sorted by party.
    pub operands: Vec<PartyOperand>,
    /// The conditions, other than key equalities, that reference several operands.
    pub cross_party_conditions: Vec<Expr>,
    /// The query's columns, in terms of the operands' columns.
    pub columns: ColumnDefinitions,
}

/// One party's input to a join term.
pub(crate) struct PartyOperand {
    pub party: u16,
    /// The party's rows, filtered by its local conditions.
    pub operator: LogicalPlan,
    pub attributes: Vec<Attribute>,
    pub key: Vec<Expr>,
    /// The source of the key values before any filter.
    pub origins: Vec<KeyOrigin>,
    pub multiplicity: KeyMultiplicity,
}

/// Returns both sides of an equality that can serve as a join key. Boolean equalities are excluded:
/// compiling them as predicates reveals less than intersecting their values.
pub(crate) fn match_equality(condition: &Expr) -> Option<[&Expr; 2]> {
    match (condition.op(), condition.args()) {
        (Op::Compare(Comparison::Eq), [a, b]) if a.ty() != Type::Boolean => Some([a, b]),
        _ => None,
    }
}

/// Returns `a = b`, widening integers of different types.
pub(crate) fn make_key_equality(a: &Expr, b: &Expr) -> Expr {
    let widen = |key: &Expr| make_cast(key.clone(), make_decimal_type(38, 0));
    let op = Op::Compare(Comparison::Eq);
    Expr::new(op.clone(), vec![a.clone(), b.clone()])
        .unwrap_or_else(|| make_call(op, [widen(a), widen(b)]))
}

/// Removes integer-widening casts from `key`, which can differ between equalities on the same
/// column.
pub(crate) fn strip_widening_casts(key: &Expr) -> &Expr {
    let is_integer = |ty: Type| ty.get_precision_and_scale().is_some_and(|(_, scale)| scale == 0);
    match (key.op(), key.args()) {
        (Op::Cast(to), [from])
            if is_integer(*to) && is_integer(from.ty()) && to.range().1 >= from.ty().range().1 =>
        {
            strip_widening_casts(from)
        }
        _ => key,
    }
}

/// Returns the index of the first set in `columns` that contains every column that `expr`
/// references.
fn find_covering_set(columns: &[ColumnSet], expr: &Expr) -> Option<usize> {
    let referenced = expr.collect_columns();
    columns.iter().position(|available| referenced.is_subset(available))
}

/// Returns the parties that have an operand in any of `join_terms`, in ascending order.
pub(crate) fn list_term_parties(join_terms: &[JoinTerm]) -> Vec<u16> {
    Vec::from_iter(BTreeSet::from_iter(join_terms.iter().flat_map(JoinTerm::list_parties)))
}

/// Returns each (party, subplan) that is evaluated locally.
pub(crate) fn list_local_operators(
    join_terms: &[JoinTerm],
) -> impl Iterator<Item = (u16, &LogicalPlan)> {
    join_terms
        .iter()
        .flat_map(|join_term| &join_term.operands)
        .map(|operand| (operand.party, &operand.operator))
}

impl JoinTerm {
    pub fn new(plan: &Plan, join: SignedJoin) -> CompileResult<JoinTerm> {
        let SignedJoin { is_negative, leaves, conditions, columns } = join;
        let (parties, leaves) = group_leaves_by_party(plan, leaves, &conditions);
        let operand_columns = |leaves: &Vec<LogicalPlan>| {
            leaves.iter().flat_map(|leaf| collect_ids(&leaf.get_attributes())).collect()
        };
        let operand_columns: Vec<ColumnSet> = leaves.iter().map(operand_columns).collect();

        let mut local_conditions = vec![Vec::new(); parties.len()];
        let mut cross_party_conditions = Vec::new();
        // Equivalence classes of key expressions.
        let mut classes: Vec<Vec<Expr>> = Vec::new();
        for condition in conditions {
            let key = match_equality(&condition).filter(|pair| {
                pair.iter().all(|key| find_covering_set(&operand_columns, key).is_some())
            });
            match (find_covering_set(&operand_columns, &condition), key) {
                (Some(operand), _) => local_conditions[operand].push(condition),
                (None, Some(pair)) => merge_classes(&mut classes, pair.map(strip_widening_casts)),
                (None, None) => cross_party_conditions.push(condition),
            }
        }

        let mut operands = Vec::new();
        for (index, (mut leaves, mut local_conditions)) in
            leaves.into_iter().zip(local_conditions).enumerate()
        {
            let mut key = Vec::new();
            for class in &classes {
                let mut members = class
                    .iter()
                    .filter(|key| find_covering_set(&operand_columns, key) == Some(index));
                let first = members
                    .next()
                    .ok_or("it joins three or more parties' tables, and not all on the same key")?;
                local_conditions.extend(members.map(|other| make_key_equality(first, other)));
                key.push(first.clone());
            }
            let operator = match leaves.len() {
                1 => Operator::Filter(local_conditions).with_inputs([leaves.remove(0)]),
                _ => Operator::Join(local_conditions).with_inputs(leaves),
            };
            let origins =
                if key.is_empty() { Some(Vec::new()) } else { trace_origins(&operator, &key) };
            let origins = origins.ok_or(
                "the key of a join between parties must come from one row of a table, since \
                otherwise it would show which rows pass a filter",
            )?;
            let multiplicity = if key.is_empty() {
                KeyMultiplicity::Unknown
            } else {
                infer_multiplicity(&operator, &key)
            };
            operands.push(PartyOperand {
                party: parties[index],
                attributes: operator.get_attributes(),
                operator,
                key,
                origins,
                multiplicity,
            });
        }
        Ok(JoinTerm { is_negative, operands, cross_party_conditions, columns })
    }

    pub fn list_parties(&self) -> Vec<u16> {
        self.operands.iter().map(|operand| operand.party).collect()
    }

    /// Whether this term is positive and has a single operand, so that one party holds its rows.
    pub fn is_single_party(&self) -> bool {
        self.operands.len() == 1 && !self.is_negative
    }

    /// Returns the expression for the query's column `id`.
    pub fn get_column(&self, id: ColumnId) -> &Expr {
        find_definition(&self.columns, id).expect("the join term defines the column")
    }

    /// Returns the index of the operand that can evaluate `expr` locally. Constants belong to
    /// operand 0.
    pub fn find_operand(&self, expr: &Expr) -> Option<usize> {
        let referenced = expr.collect_columns();
        self.operands.iter().position(|operand| {
            referenced.iter().all(|&id| find_attribute(&operand.attributes, id).is_some())
        })
    }

    pub fn is_nullable(&self, expr: &Expr) -> bool {
        let attribute =
            |id| self.operands.iter().find_map(|operand| find_attribute(&operand.attributes, id));
        expr.is_nullable(&|id| attribute(id).is_none_or(|attribute| attribute.nullable))
    }
}

/// Returns the parties and each one's leaves. A leaf that reads no table is assigned to a party
/// that it joins with.
fn group_leaves_by_party(
    plan: &Plan,
    leaves: Vec<LogicalPlan>,
    conditions: &[Expr],
) -> (Vec<u16>, Vec<Vec<LogicalPlan>>) {
    let owner: Vec<Option<u16>> =
        leaves.iter().map(|leaf| list_table_owners(plan, leaf).pop()).collect();
    let reads = |condition: &Expr, index: usize| {
        !condition.collect_columns().is_disjoint(&collect_ids(&leaves[index].get_attributes()))
    };
    let neighbour = |index: usize| {
        let is_linked = |&other: &usize| {
            conditions.iter().any(|condition| reads(condition, index) && reads(condition, other))
        };
        (0..leaves.len()).filter(is_linked).chain(0..leaves.len()).find_map(|other| owner[other])
    };
    let assigned: Vec<u16> = (0..leaves.len())
        .map(|index| owner[index].or_else(|| neighbour(index)).unwrap_or(0))
        .collect();
    let mut operands = BTreeMap::<u16, Vec<LogicalPlan>>::new();
    for (party, leaf) in assigned.into_iter().zip(leaves) {
        operands.entry(party).or_default().push(leaf);
    }
    operands.into_iter().unzip()
}

fn merge_classes(classes: &mut Vec<Vec<Expr>>, pair: [&Expr; 2]) {
    let overlapping = classes.extract_if(.., |class| pair.iter().any(|key| class.contains(key)));
    let mut class: Vec<Expr> = overlapping.flatten().collect();
    for key in pair {
        find_or_push(&mut class, key.clone());
    }
    classes.push(class);
}
