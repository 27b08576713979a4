//! Enforces a fixed number of scans: one if the rows are copied, and otherwise exactly
//! `TrainingBudget::pass_count`, even after a training error. The host observes every scan.

use super::ClassifierTask;
use super::budget::{TrainingBudget, get_max_text_bytes};
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::types::Type;

/// [`super::TrainingRowSource::scan`], with any error stored by the caller.
pub type ScanCallback<'a> = dyn FnMut(&mut dyn FnMut(&Batch)) + 'a;

pub enum FixedPassSource<'a> {
    Copied { rows: Batch, has_overflowed: bool },
    Scanned { scan: &'a mut ScanCallback<'a>, remaining_passes: u16 },
}

impl<'a> FixedPassSource<'a> {
    pub fn new(
        task: &ClassifierTask,
        budget: &TrainingBudget,
        scan: &'a mut ScanCallback<'a>,
    ) -> FixedPassSource<'a> {
        if !budget.copies_rows {
            return FixedPassSource::Scanned { scan, remaining_passes: budget.pass_count };
        }
        let max_rows = task.max_rows as usize;
        let used: Vec<usize> = task.iter_used_columns(budget.fits_in_memory).collect();
        let unused = Rc::new(Column::empty(Type::Boolean));
        let mut rows = Batch { rows: 0, columns: vec![unused; task.fields.len()] };
        for &index in &used {
            let field = &task.fields[index];
            let mut column = Column::empty(field.ty);
            column.reserve(
                max_rows,
                max_rows * get_max_text_bytes(field.ty) as usize,
                field.nullable,
            );
            rows.columns[index] = Rc::new(column);
        }
        let mut has_overflowed = false;
        scan(&mut |batch| {
            has_overflowed |= batch.rows > max_rows - rows.rows;
            if !has_overflowed {
                for &index in &used {
                    let column = Rc::make_mut(&mut rows.columns[index]);
                    column.extend(&batch.columns[index], 0..batch.rows);
                }
                rows.rows += batch.rows;
            }
        });
        FixedPassSource::Copied { rows, has_overflowed }
    }

    /// Whether rows were dropped because there were more than `max_rows`.
    pub fn has_overflowed(&self) -> bool {
        matches!(self, FixedPassSource::Copied { has_overflowed: true, .. })
    }

    pub fn run_pass(&mut self, visit: &mut dyn FnMut(&Batch)) {
        match self {
            FixedPassSource::Copied { rows, .. } => visit(rows),
            FixedPassSource::Scanned { scan, remaining_passes } => {
                *remaining_passes =
                    remaining_passes.checked_sub(1).expect("`pass_count` includes every pass");
                scan(visit);
            }
        }
    }

    /// Runs the remaining passes as dummy scans.
    pub fn finish(self) {
        if let FixedPassSource::Scanned { scan, remaining_passes } = self {
            (0..remaining_passes).for_each(|_| scan(&mut |_| {}));
        }
    }
}
