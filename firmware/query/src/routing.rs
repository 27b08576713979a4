//! Splits an output's rows by recipient.

use crate::context::{ExecutionContext, Result};
use crate::pipeline::Pipeline;
use crate::row;
use crate::sort::SortedRows;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use strongroom_protocol::block::{BlockLayout, TextCapacity};
use strongroom_protocol::column::Batch;
use strongroom_protocol::plan::{Output, Plan};
use strongroom_protocol::size_class::round_to_size_class;

pub(crate) struct RecipientOutput {
    pub recipients: Vec<u16>,
    pub rows: Pipeline,
    /// The row count that the output is padded to.
    pub max_rows: Option<u64>,
}

/// Returns one output for all recipients or, with routing, one for each recipient. Invariant: those
/// are all padded to the same row count, so their sizes do not reveal who receives more rows.
pub(crate) fn split_by_recipient(
    context: &mut ExecutionContext,
    plan: &Plan,
    output: &Output,
    rows: Pipeline,
) -> Result<Vec<RecipientOutput>> {
    let Some(routing) = &output.routing else {
        return Ok(vec![RecipientOutput {
            recipients: output.to.clone(),
            rows,
            max_rows: output.max_rows,
        }]);
    };
    let recipient = row::find_column_index(&rows.attrs, routing.recipient);
    let columns = row::find_column_indexes(&rows.attrs, routing.columns.iter().copied());
    // Enforced here, whatever the query computes: a row reaches only a party that its routing
    // columns name.
    let select_rows = move |batch: &Batch, name: &str| -> Vec<u32> {
        let has_name = |index: usize, row: u32| {
            let column = &batch.columns[index];
            !column.is_null(row as usize) && column.data().as_strings().get(row as usize) == name
        };
        (0..batch.rows as u32)
            .filter(|&row| {
                has_name(recipient, row)
                    && (columns.is_empty() || columns.iter().any(|&index| has_name(index, row)))
            })
            .collect()
    };
    let names: Vec<&String> =
        output.to.iter().map(|&party| &plan.parties[usize::from(party)]).collect();

    // Each recipient has at most `max_rows` rows, which bounds the total.
    let rows = match output.max_rows {
        Some(max_rows) => rows.pad_to(max_rows * names.len() as u64),
        None => rows,
    };
    let rows = SortedRows::new(context, rows, &[])?.into_pipeline(0..u64::MAX);
    let max_rows = match output.max_rows {
        Some(declared) => declared,
        None => {
            let mut counts = vec![0; names.len()];
            rows.run(context, &mut |_, batch| {
                counts
                    .iter_mut()
                    .zip(&names)
                    .for_each(|(count, name)| *count += select_rows(&batch, name).len() as u64);
                Ok(())
            })?;
            let layout = BlockLayout::new(&output.get_released_attributes(), TextCapacity::Full);
            let pages =
                round_to_size_class(layout.count_pages(counts.into_iter().max().unwrap_or(0)));
            pages / layout.pages_per_block as u64 * layout.rows_per_block as u64
        }
    };
    let create_output = |(&party, name): (&u16, &String)| {
        let select_rows = select_rows.clone();
        let name = name.clone();
        let rows = rows
            .clone()
            .map_to_subset(usize::MAX, move |_, batch| batch.gather(&select_rows(&batch, &name)));
        RecipientOutput {
            recipients: vec![party],
            rows: rows.select(output.get_released_attributes().iter().map(|attr| attr.id)),
            max_rows: Some(max_rows),
        }
    };
    Ok(output.to.iter().zip(names).map(create_output).collect())
}
