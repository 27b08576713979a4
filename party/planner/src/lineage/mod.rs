//! Column lineage: follows each column of a logical plan to the columns that it is computed from.
//!
//! [`list_definitions`] decodes the columns that an operator defines. An analysis chooses a value
//! to track for each column, and supplies a transfer function over [`ColumnDefinition`]:
//!
//! | analysis | value of a column |
//! |---|---|
//! | `sql::min_group` | the table references and subjects that it derives from |
//! | `sql::normalization_check` | the normalized columns and constants that it can equal |
//! | `sql::estimate` | whether it depends on a randomized answer |
//! | `privacy` | its numeric range, and whether it is computed from unprotected rows alone |
//! | `explain::lineage` | the source data that it discloses, and in which form |
//!
//! The card's privacy checker in `strongroom_protocol` shares no code with this module, so that it
//! verifies a plan independently of the planner.

mod definition;
mod joins;

pub(crate) use definition::{
    ColumnDefinition, PredictionColumn, derive_columns, find_defining_exprs, list_definitions,
};
pub(crate) use joins::{
    get_row_inputs, is_null_extended, iter_equalities, strip_casts, strip_injective_casts,
};

use std::collections::BTreeMap;
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::logical_plan::LogicalPlan;

pub(crate) type ColumnMap<T> = BTreeMap<ColumnId, T>;

/// A bottom-up data-flow analysis that assigns a value to each column id.
///
/// A projection can redefine an id, so the map holds each id's latest definition in post-order.
/// Entries are never removed: a column that an operator drops keeps its value.
pub(crate) trait LineageAnalysis {
    type Value;

    fn get_columns_mut(&mut self) -> &mut ColumnMap<Self::Value>;

    /// The transfer function. Returns the value of column `id`, which the root operator of `plan`
    /// defines, or `None` to leave its entry unchanged. It sees only the inputs' values, since all
    /// columns of one operator are derived before any is stored.
    fn derive_column(
        &self,
        plan: &LogicalPlan,
        id: ColumnId,
        definition: ColumnDefinition,
    ) -> Option<Self::Value>;

    /// Applies the effects of the root operator of `plan` on rows, such as a filter's or a limit's.
    /// It is called after the inputs are traced, and before the operator's own columns are.
    fn visit_operator(&mut self, _plan: &LogicalPlan) {}

    /// Traces the root operator of `plan`, whose inputs must be traced already.
    fn trace_operator(&mut self, plan: &LogicalPlan) {
        self.visit_operator(plan);
        let columns = derive_columns(&plan.operator, |id, definition| {
            self.derive_column(plan, id, definition)
        });
        self.get_columns_mut().extend(columns);
    }

    /// Traces every operator of `plan` in post-order.
    fn trace_plan(&mut self, plan: &LogicalPlan) {
        for input in &plan.inputs {
            self.trace_plan(input);
        }
        self.trace_operator(plan);
    }
}
