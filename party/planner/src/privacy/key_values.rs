//! Lists the values of a group key that the query's own constants determine.

use crate::sql::expr_builder;
use crate::sql::plan_builder::{self, ColumnIdAllocator};
use strongroom_protocol::expr::{Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{Attribute, LogicalPlan, Operator};
use strongroom_protocol::types::{Type, Value};

/// Each value adds two operators to the plan. A key with more values uses threshold selection.
const MAX_VALUE_COUNT: usize = 100;

/// The corresponding limit on the cross product of several keys' values.
const MAX_COMBINATION_COUNT: usize = 10_000;

/// Every value that a column can have.
pub(super) struct KeyValues {
    pub attr: Attribute,
    values: Vec<Value>,
}

impl KeyValues {
    fn new(attr: Attribute, values: Vec<Value>) -> Option<KeyValues> {
        (1..=MAX_VALUE_COUNT).contains(&values.len()).then_some(KeyValues { attr, values })
    }

    /// Each row of `rows` with every combination of the `listed` values.
    pub fn cross_join(
        rows: LogicalPlan,
        listed: Vec<KeyValues>,
        ids: &mut ColumnIdAllocator,
    ) -> Option<LogicalPlan> {
        if listed.is_empty() {
            return Some(rows);
        }
        let combination_count =
            listed.iter().fold(1usize, |count, key| count.saturating_mul(key.values.len()));
        let tables = listed.into_iter().map(|key| key.into_plan(ids));
        (combination_count <= MAX_COMBINATION_COUNT).then(|| {
            Operator::Join(Vec::new())
                .with_inputs([rows].into_iter().chain(tables).collect::<Vec<_>>())
        })
    }

    fn into_plan(self, ids: &mut ColumnIdAllocator) -> LogicalPlan {
        let create_row = |value| {
            let id = ids.allocate();
            (
                id,
                plan_builder::add_columns(
                    plan_builder::unit(),
                    vec![(id, expr_builder::literal(value, self.attr.ty))],
                ),
            )
        };
        let (sources, rows): (Vec<_>, Vec<_>) = self.values.into_iter().map(create_row).unzip();
        Operator::Union(vec![(self.attr.id, sources)]).with_inputs(rows)
    }
}

/// The values of `expr`, which defines `attr`, if it is a boolean or a choice among constants.
pub(super) fn list_result_values(attr: Attribute, expr: &Expr) -> Option<KeyValues> {
    let mut values = list_constants(expr)?;
    values.extend(attr.nullable.then_some(Value::Null));
    KeyValues::new(attr, values)
}

fn list_constants(expr: &Expr) -> Option<Vec<Value>> {
    match (expr.op(), expr.args()) {
        (Op::Literal(value, _), _) => Some(vec![value.clone()]),
        (Op::Try, [inner]) => list_constants(inner),
        _ if expr.ty() == Type::Boolean => Some(vec![Value::Int(0), Value::Int(1)]),
        (Op::Case, args) => {
            let results = args.chunks(2).filter_map(<[Expr]>::last);
            Some(results.map(list_constants).collect::<Option<Vec<_>>>()?.concat())
        }
        _ => None,
    }
}

/// The values of `attr` that pass `conditions`, if one of them is an IN list or an equality.
pub(super) fn list_allowed_values(attr: Attribute, conditions: &[Expr]) -> Option<KeyValues> {
    conditions.iter().find_map(|condition| {
        let (operand, values) = match (condition.op(), condition.args()) {
            (Op::In(values), [operand]) => (operand, values.clone()),
            (Op::Compare(Comparison::Eq), [a, b]) => match (a.as_literal(), b.as_literal()) {
                (_, Some(value)) => (a, vec![value.clone()]),
                (value, None) => (b, vec![value?.clone()]),
            },
            _ => return None,
        };
        operand.as_lossless_column().filter(|&id| id == attr.id)?;
        // The caller applies `conditions` to the list, which removes any value that the cast has changed.
        let convert = |value: Value| match value {
            Value::Text(_) => Some(value).filter(|text| text.fits(attr.ty)),
            _ => expr_builder::cast(expr_builder::literal(value, operand.ty()), attr.ty)
                .ok()?
                .as_literal()
                .cloned(),
        };
        KeyValues::new(attr, values.into_iter().filter_map(convert).collect())
    })
}
