//! The memory in which the engine evaluates a batch of subjects. It follows from the plan alone, so
//! no subject's rows can exhaust it.

use super::ContributionLimits;
use crate::block::{TextCapacity, get_value_bytes};
use crate::logical_plan::{JoinType, LogicalPlan, Operator};
use crate::types::Type;

/// A batch of subjects ends with the subject that brings it to this many rows.
pub const BATCH_ROWS: usize = 512;

pub const MAX_WORKSPACE_BYTES: u64 = 24 << 20;

/// The maximum number of operators above the subject partitions of one aggregate. Each is a stack
/// frame.
pub const MAX_PARTITIONED_OPERATORS: usize = 100;

/// A join examines at most this many pairs of one subject's rows for each row that it may pass on.
pub const CANDIDATES_PER_ROW: u32 = 100;

/// Upper bounds for the operators of a query at and above its subject partitions.
#[derive(Clone, Copy, Default)]
pub struct SubjectWorkspace {
    pub bytes: u64,
    pub operator_count: usize,
    /// Rows in one batch of the result.
    pub row_count: u64,
}

/// Bytes for a value with its NULL flag and its text offset, at four bytes a character.
fn measure_value(ty: Type) -> u64 {
    get_value_bytes(ty, TextCapacity::Full) as u64 + 5
}

impl SubjectWorkspace {
    /// All zeros for a query that has no subject partition.
    pub fn measure(node: &LogicalPlan, limits: ContributionLimits) -> SubjectWorkspace {
        let batch_rows = u64::from(limits.max_rows_per_subject) + BATCH_ROWS as u64;
        let mut total = SubjectWorkspace::default();
        let mut first_input_rows = None;
        for input in node.inputs.iter().map(|input| SubjectWorkspace::measure(input, limits)) {
            total.bytes += input.bytes;
            total.operator_count += input.operator_count;
            total.row_count += input.row_count;
            first_input_rows.get_or_insert(input.row_count);
        }
        total.row_count = match node.operator {
            Operator::PartitionBySubject(_) => batch_rows,
            _ if total.operator_count == 0 => return total,
            Operator::BinaryJoin(JoinType::Semi | JoinType::Anti | JoinType::Mark(_), _) => {
                first_input_rows.unwrap_or(0)
            }
            Operator::Join(_) | Operator::BinaryJoin(..) => batch_rows,
            _ => total.row_count,
        };
        let result_bytes = || {
            node.get_attributes().iter().map(|attribute| measure_value(attribute.ty)).sum::<u64>()
        };
        let row_bytes = match &node.operator {
            // A projection shares the columns that it passes on.
            Operator::Project(columns) => {
                let computed = columns.iter().filter(|(_, expr)| expr.as_column().is_none());
                computed.map(|(_, expr)| measure_value(expr.ty())).sum()
            }
            // These hold a sorted copy or a hash table as well as their result.
            Operator::Window(_) | Operator::Aggregate { .. } => 3 * result_bytes() + 32,
            _ => result_bytes() + 32,
        };
        total.bytes += total.row_count * row_bytes;
        total.operator_count += 1;
        total
    }
}
