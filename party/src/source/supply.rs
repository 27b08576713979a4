//! Reads a party's table as batches, applying its filter, normalisation and randomized response.

use super::{CellReader, Scan, Settings, Sought, Source, SourceBatchBuilder, SourceError};
use crate::randomized_response::{self, ResponseRandomizer};
use strongroom_planner::{normalization, sql};
use strongroom_protocol::column::Batch;
use strongroom_protocol::expr::{ColumnId, ColumnSet, Expr};
use strongroom_protocol::plan::Table;
use strongroom_query::eval::ExprProgram;

type BatchVisitor<'a> = dyn FnMut(Batch) -> Result<(), SourceError> + 'a;

/// A table reader: a [`Source`] and the party's settings for it.
pub struct Supply {
    pub source: Box<dyn Source>,
    pub settings: Settings,
}

impl Supply {
    /// Passes each row to `visit` once, but may omit rows that fail `filter`. Batches have all
    /// columns of `table`; those not in `projected` may be empty.
    ///
    /// Invariant: the true values of a randomized column never reach `visit`, and never affect
    /// which rows do.
    pub fn read(
        &self,
        table: &Table,
        projected: &ColumnSet,
        filter: &[Expr],
        visit: &mut BatchVisitor,
    ) -> Result<(), SourceError> {
        let Some(owner_filter) = &self.settings.filter else {
            return self.scan(table, projected, filter.into(), visit);
        };
        let owner_filter = sql::bind_row_filter(table, owner_filter)?;
        if let Some(id) = find_randomized_column(table, &owner_filter) {
            let problem = format!(
                "its `filter` reads `{}`, and choosing rows by a disguised answer would give it away \
                 or bias its estimates; filter by other columns",
                table.fields[id.0 as usize].name
            );
            return Err(SourceError::Settings { table: table.name.clone(), problem });
        }
        let program = ExprProgram::new([&owner_filter], &table.get_attributes());
        let projected = projected | &owner_filter.collect_columns();
        self.scan(
            table,
            &projected,
            [filter, &owner_filter.into_conjuncts()].concat(),
            &mut |batch| {
                let mut data_error = None;
                let rows = program.find_matching_rows(&batch, &mut data_error);
                if let Some(fault) = data_error {
                    return Err(SourceError::Computing { table: table.name.clone(), fault });
                }
                let columns = batch.columns.iter().map(|column| {
                    if column.is_empty() { (**column).clone() } else { column.gather(&rows) }
                });
                visit(Batch::new(rows.len(), columns))
            },
        )
    }

    fn scan(
        &self,
        table: &Table,
        projected: &ColumnSet,
        mut filter: Vec<Expr>,
        visit: &mut BatchVisitor,
    ) -> Result<(), SourceError> {
        // A pushed-down predicate would be evaluated on the true values of a randomized column.
        filter.retain(|condition| find_randomized_column(table, condition).is_none());
        // The contract's column order must not decide which question a randomized column answers.
        if !table.randomized_responses.is_empty()
            && table.fields.iter().any(|field| self.settings.is_located_by_contract(&field.name))
        {
            let problem = "it has disguised answers and `header = false`, so give every column's \
                           position under `columns` in the sources file";
            return Err(SourceError::Settings {
                table: table.name.clone(),
                problem: problem.into(),
            });
        }
        let randomizers = ResponseRandomizer::for_table(table, &self.settings, projected)?;
        let subjects = randomizers.iter().flat_map(|randomizer| &randomizer.subject);
        let projected: ColumnSet = projected.iter().chain(subjects).copied().collect();
        let mut readers = Vec::new();
        let mut columns = Vec::new();
        for (field, id) in table.fields.iter().zip(0..) {
            let is_projected = projected.contains(&ColumnId(id));
            let reader = CellReader::new(field, &self.settings);
            let reader =
                reader.with_normal_form(normalization::get_column_steps(table, ColumnId(id)));
            if let Some(problem) = reader.find_missing_setting().filter(|_| is_projected) {
                return Err(SourceError::Settings { table: table.name.clone(), problem });
            }
            let name = self.settings.get_source_name(&field.name);
            columns.push(Sought {
                name,
                field,
                wanted: is_projected,
                verbatim: reader.is_verbatim(),
            });
            readers.push(reader);
        }
        self.source.gather(
            &Scan { columns, filter },
            SourceBatchBuilder::new(readers),
            &mut |rows| {
                let mut batch = rows.into_batch();
                if batch.rows == 0 {
                    return Ok(());
                }
                randomizers
                    .iter()
                    .try_for_each(|randomizer| randomizer.randomize_column(&mut batch))?;
                visit(batch)
            },
        )
    }
}

fn find_randomized_column(table: &Table, condition: &Expr) -> Option<ColumnId> {
    condition
        .collect_columns()
        .into_iter()
        .find(|&id| randomized_response::find_config(table, id).is_some())
}
