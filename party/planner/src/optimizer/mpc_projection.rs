//! Input pruning for the MPC backend: an input keeps all its rows, and only the referenced columns.

use std::collections::BTreeSet;
use strongroom_protocol::expr::ColumnSet;
use strongroom_protocol::logical_plan::{LogicalPlan, Operator, ScanSource};
use strongroom_protocol::plan::Plan;

pub(super) fn prune_input_columns(plan: &mut Plan) {
    let mut indices = vec![BTreeSet::new(); plan.inputs.len()];
    for query in plan.queries() {
        let mut referenced = ColumnSet::new();
        // The walk is pre-order, so a scan is visited after all operators that read it.
        query.root.walk(&mut |rel| {
            referenced.extend(rel.operator.get_referenced_columns());
            if let Operator::Scan { source: ScanSource::Input(input), columns } = &rel.operator {
                let referenced_indices =
                    (0..columns.len()).filter(|&index| referenced.contains(&columns[index].id));
                indices[usize::from(*input)].extend(referenced_indices);
            }
        });
    }
    for (input, indices) in plan.inputs.iter_mut().zip(&indices) {
        retain_indices(&mut input.columns, indices);
    }
    plan.queries_mut().for_each(|query| prune_scan_columns(&mut query.root, &indices));
}

fn prune_scan_columns(rel: &mut LogicalPlan, indices: &[BTreeSet<usize>]) {
    if let Operator::Scan { source: ScanSource::Input(input), columns } = &mut rel.operator {
        retain_indices(columns, &indices[usize::from(*input)]);
    }
    rel.inputs.iter_mut().for_each(|input| prune_scan_columns(input, indices));
}

fn retain_indices<T: Clone>(columns: &mut Vec<T>, indices: &BTreeSet<usize>) {
    *columns = indices.iter().map(|&index| columns[index].clone()).collect();
}
