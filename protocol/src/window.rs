//! Window functions.

use crate::expr::ColumnId;
use crate::logical_plan::{AggregateFunction, Attribute, SortKey, find_attribute};
use crate::types::Type;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// Window functions that share a `PARTITION BY` and an `ORDER BY`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSpec {
    pub partition: Vec<ColumnId>,
    pub order: Vec<SortKey>,
    /// Columns that order peer rows, so that every reference to a view numbers its rows
    /// identically.
    pub tie_breakers: Vec<ColumnId>,
    pub calls: Vec<(ColumnId, WindowFunction)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WindowFunction {
    RowNumber,
    Rank,
    DenseRank,
    /// The argument is `None` only for `COUNT(*)`.
    Framed(FrameAggregate, Option<ColumnId>, WindowFrame),
}

/// The function that is applied to a frame's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FrameAggregate {
    Fold(AggregateFunction),
    First,
    Last,
}

/// The start and end bounds of a frame. `None` is `UNBOUNDED`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WindowFrame {
    /// Signed offsets from the current row, in rows.
    Rows([Option<i64>; 2]),
    /// Signed offsets from the current row, in peer groups.
    Groups([Option<i64>; 2]),
    /// Columns that contain the bounds, as values of the single `ORDER BY` column.
    Range([Option<ColumnId>; 2]),
}

impl WindowFunction {
    /// Whether the order among peers can change the result.
    pub fn depends_on_peer_order(self) -> bool {
        match self {
            WindowFunction::Rank | WindowFunction::DenseRank => false,
            WindowFunction::Framed(FrameAggregate::Fold(_), _, frame) => {
                matches!(frame, WindowFrame::Rows(bounds) if bounds != [None; 2])
            }
            WindowFunction::RowNumber | WindowFunction::Framed(..) => true,
        }
    }
}

impl WindowSpec {
    pub fn new(partition: Vec<ColumnId>, order: Vec<SortKey>) -> WindowSpec {
        WindowSpec { partition, order, tie_breakers: Vec::new(), calls: Vec::new() }
    }

    pub fn get_referenced_columns(&self) -> impl Iterator<Item = ColumnId> {
        let calls = self.calls.iter().flat_map(|(_, function)| match *function {
            WindowFunction::Framed(_, arg, WindowFrame::Range([start, end])) => [arg, start, end],
            WindowFunction::Framed(_, arg, _) => [arg, None, None],
            _ => [None; 3],
        });
        let order = self.order.iter().map(|key| key.column);
        self.partition
            .iter()
            .copied()
            .chain(order)
            .chain(self.tie_breakers.clone())
            .chain(calls.flatten())
    }

    /// Returns the result columns, or `None` if the calls are invalid for the schema `input`.
    pub fn get_attributes(&self, input: &[Attribute]) -> Option<Vec<Attribute>> {
        let attribute = |&(id, function): &(ColumnId, WindowFunction)| {
            let count = Attribute { id, ty: Type::BigInt, nullable: false };
            let WindowFunction::Framed(aggregate, arg, frame) = function else {
                return Some(count);
            };
            if let WindowFrame::Range(bounds) = frame {
                let [key] = self.order[..] else { return None };
                let ty = find_attribute(input, key.column).filter(|key| !key.ty.is_text())?.ty;
                let has_key_type = |&bound: &ColumnId| {
                    find_attribute(input, bound).is_some_and(|bound| bound.ty == ty)
                };
                if !bounds.iter().flatten().all(has_key_type) {
                    return None;
                }
            }
            let ty = match aggregate {
                FrameAggregate::Fold(AggregateFunction::Count) => return Some(count),
                FrameAggregate::Fold(AggregateFunction::Spread) => return None,
                FrameAggregate::Fold(aggregate_function) => {
                    aggregate_function.get_result_type(find_attribute(input, arg?)?.ty)?
                }
                FrameAggregate::First | FrameAggregate::Last => find_attribute(input, arg?)?.ty,
            };
            Some(Attribute { id, ty, nullable: true })
        };
        self.calls.iter().map(attribute).collect()
    }
}
