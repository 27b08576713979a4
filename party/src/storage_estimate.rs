//! Computes a party's terms of the lower bound on the host's disk space for a run.
//!
//! Only sizes that follow from the plan and from declared sizes count. The size of a filtered,
//! joined or grouped result depends on the data, and counts as 0.

use std::collections::BTreeSet;
use strongroom_protocol::agreement::Agreement;
use strongroom_protocol::block::{BlockLayout, TextCapacity, get_value_bytes};
use strongroom_protocol::expr::{ColumnSet, Expr};
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_protocol::logical_plan::{Attribute, LogicalPlan, Operator, ScanSource};
use strongroom_protocol::message::InputSize;
use strongroom_protocol::model_persistence::PERSISTED_MODEL_BYTES;
use strongroom_protocol::plan::{Plan, Query};
use strongroom_protocol::size_class::round_to_size_class;
use strongroom_protocol::types::Value;
use strongroom_protocol::wire::FRAME_BYTES;
use strongroom_wire::storage::{MAX_SORTS, SortInputSize, StorageEstimate};

/// The minimum bytes that a hash index or an in-memory sort adds to each row.
const INDEX_BYTES_PER_ROW: usize = 8;

/// The bytes of a spilled row for each declared character of text.
const SPILL_BYTES_PER_CHAR: usize = 3;

/// The pages of a sealed model's body.
const MODEL_PAGES: u64 = (PERSISTED_MODEL_BYTES * 3 / 2 / PAGE_BYTES) as u64;

/// `sizes` are [`crate::Inputs::sizes`] of `party`. Only their page counts are used.
pub fn estimate_host_storage(
    agreement: &Agreement,
    parameters: &[Value],
    party: u16,
    sizes: &[InputSize],
) -> StorageEstimate {
    let Some(plan) = &agreement.plan.clone().with_values(parameters) else {
        return StorageEstimate::default();
    };
    let mut row_counts = vec![0; plan.inputs.len()];
    for (index, size) in plan.inputs_of(party).zip(sizes) {
        row_counts[index] = plan.get_input_layout(&plan.inputs[index]).get_max_rows(size.pages);
    }
    let mut finder = SortFinder { row_counts, sorts: Vec::new() };
    // In a cluster, each card sorts one partition, which may fit in its memory.
    if agreement.terms.workers.is_empty() {
        finder.visit_plan(plan, party);
    }
    finder.sorts.truncate(MAX_SORTS);
    let retained_bytes = count_retained_pages(plan).saturating_mul(FRAME_BYTES as u64);
    StorageEstimate { retained_bytes, sorts: finder.sorts }
}

/// Counts the pages of the parties' manifests, the sealed models and the outputs' padding.
fn count_retained_pages(plan: &Plan) -> u64 {
    let sealed_models = plan.models.iter().filter(|model| model.persistence.seal_for.is_some());
    let mut page_count = plan.parties.len() as u64 + sealed_models.count() as u64 * MODEL_PAGES;
    for output in &plan.outputs {
        let layout = BlockLayout::new(&output.get_released_attributes(), TextCapacity::Full);
        let padded_pages = round_to_size_class(layout.count_pages(output.max_rows.unwrap_or(0)));
        let copy_count = if output.routing.is_some() { output.to.len() as u64 } else { 1 };
        page_count = page_count.saturating_add(padded_pages.saturating_mul(copy_count));
    }
    page_count
}

/// The indexes of the models that the card trains, because they are sealed or a query uses them.
fn list_trained_models(plan: &Plan) -> BTreeSet<u16> {
    let mut model_indexes: BTreeSet<u16> = (0..plan.models.len() as u16).collect();
    let get_persistence = |index: u16| &plan.models[usize::from(index)].persistence;
    model_indexes.retain(|&index| get_persistence(index).seal_for.is_some());
    for query in plan.queries() {
        query.root.walk(&mut |node| {
            if let Operator::Predict { model, .. }
            | Operator::Scan {
                source:
                    ScanSource::ModelTable { model, .. } | ScanSource::CrossValidate { model, .. },
                ..
            } = node.operator
            {
                model_indexes.insert(model);
            }
        });
    }
    model_indexes.retain(|&index| get_persistence(index).stored_model.is_none());
    model_indexes
}

/// Finds the sorts, windows and two-way joins whose inputs have a declared row count.
struct SortFinder {
    /// The row capacity of each of the plan's inputs, or 0 if another party supplies it.
    row_counts: Vec<u64>,
    sorts: Vec<Vec<SortInputSize>>,
}

impl SortFinder {
    fn visit_plan(&mut self, plan: &Plan, party: u16) {
        for index in list_trained_models(plan) {
            let query = &plan.models[usize::from(index)].training;
            self.visit_query(query, self.count_rows(&query.root));
        }
        for check in &plan.checks {
            self.visit_query(&check.query, None);
        }
        for output in &plan.outputs {
            // A padded output belongs to no party, so it counts as the first party's share.
            let padded_rows = output.max_rows.map(|max_rows| if party == 0 { max_rows } else { 0 });
            self.visit_query(&output.query, padded_rows.or(self.count_rows(&output.query.root)));
        }
    }

    /// `sorted_row_count` is the number of the query's result rows that the card sorts, if known.
    fn visit_query(&mut self, query: &Query, sorted_row_count: Option<u64>) {
        if let Some(row_count) = sorted_row_count {
            self.sorts.push(vec![measure_rows(&query.get_attributes(), row_count)]);
        }
        self.visit_node(&query.root, &query.columns.iter().copied().collect());
    }

    /// `needed` has the columns that the parent of `node` reads. The card drops all others.
    fn visit_node(&mut self, node: &LogicalPlan, needed: &ColumnSet) {
        let mut read_columns = node.operator.get_referenced_columns();
        if !matches!(node.operator, Operator::Project(_) | Operator::Aggregate { .. }) {
            read_columns.extend(needed);
        }
        match &node.operator {
            Operator::Window(_) => self.add_sort(&node.inputs, &read_columns),
            Operator::Join(conditions) | Operator::BinaryJoin(_, conditions)
                if node.inputs.len() == 2 =>
            {
                // A computed key replaces its columns, and may be narrower than they are.
                let operands = conditions.iter().flat_map(Expr::args);
                let keys = operands.filter_map(Expr::as_widened_column);
                self.add_sort(&node.inputs, &keys.chain(needed.iter().copied()).collect());
            }
            _ => {}
        }
        for input in &node.inputs {
            self.visit_node(input, &read_columns);
        }
    }

    /// Records a sort of `columns` of `inputs`, unless a row count depends on the data.
    fn add_sort(&mut self, inputs: &[LogicalPlan], columns: &ColumnSet) {
        let measure_input = |input: &LogicalPlan| {
            let mut attributes = input.get_attributes();
            attributes.retain(|attribute| columns.contains(&attribute.id));
            Some(measure_rows(&attributes, self.count_rows(input)?))
        };
        let sizes: Option<Vec<_>> = inputs.iter().map(measure_input).collect();
        self.sorts.extend(sizes);
    }

    /// Returns this party's share of the rows of `node`, or `None` if it depends on the data.
    fn count_rows(&self, node: &LogicalPlan) -> Option<u64> {
        match node.operator {
            Operator::Scan { source: ScanSource::Input(index), .. } => {
                Some(self.row_counts[usize::from(index)])
            }
            Operator::Project(_) | Operator::Union(_) => {
                node.inputs.iter().map(|input| self.count_rows(input)).sum()
            }
            _ => None,
        }
    }
}

fn measure_rows(attributes: &[Attribute], row_count: u64) -> SortInputSize {
    let mut memory_row_bytes = INDEX_BYTES_PER_ROW;
    // A spilled row has a tag byte.
    let mut spill_row_bytes = 1;
    for Attribute { ty, .. } in attributes {
        // A value is no wider in a block than in memory or in a spill.
        let block_bytes = get_value_bytes(*ty, TextCapacity::Pooled);
        memory_row_bytes += block_bytes;
        spill_row_bytes +=
            if ty.is_text() { SPILL_BYTES_PER_CHAR * usize::from(ty.chars()) } else { block_bytes };
    }
    SortInputSize {
        memory_bytes: row_count.saturating_mul(memory_row_bytes as u64),
        spill_bytes: row_count.saturating_mul(spill_row_bytes as u64),
    }
}
