//! Subject partitions for inputs whose declared sizes fit in memory.

use super::{SubjectBatchSink, SubjectInput, shuffle_prefix};
use crate::context::{ExecutionContext, Result};
use crate::memory::MemoryReservation;
use crate::sort::radix::{self, SortEntry};
use crate::{keys, row};
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Ordering;
use strongroom_noise::SecureRng;
use strongroom_protocol::column::{Batch, Column, ColumnData};
use strongroom_protocol::logical_plan::Attribute;
use strongroom_protocol::privacy::workspace::BATCH_ROWS;

/// Units of the spill reserve that the sort borrows. Nothing spills while it runs.
const BORROWED_UNITS: u64 = 3;

pub(in crate::privacy) struct MemoryPartitions {
    tables: Vec<SubjectTable>,
    /// The subject number at which each batch ends.
    batch_ends: Vec<u32>,
    _reservation: MemoryReservation,
}

struct SubjectTable {
    columns: Vec<Column>,
    /// The rows by subject. `word` is the subject's hash, until it is replaced by its number.
    order: Vec<SortEntry>,
}

impl SubjectTable {
    fn get_subjects(&self) -> &Column {
        self.columns.last().expect("the subject is a column")
    }

    /// Orders the subject of `entry` against that of `other_entry` in `other`.
    #[inline]
    fn compare(&self, entry: SortEntry, other: &SubjectTable, other_entry: SortEntry) -> Ordering {
        entry.word.cmp(&other_entry.word).then_with(|| match self.get_subjects().data() {
            // The hash of a 32-bit value is a permutation.
            ColumnData::I32(_) => Ordering::Equal,
            _ => self.get_subjects().compare(
                entry.row as usize,
                other.get_subjects(),
                other_entry.row as usize,
            ),
        })
    }

    /// Sorts by hash first, since that takes the same radix passes whatever the subjects are.
    fn sort(&mut self) {
        let subjects = [self.get_subjects()];
        let hashes = keys::iter_hashes(&subjects, subjects[0].len());
        let mut order = Vec::with_capacity(subjects[0].len());
        order.extend(hashes.zip(0..).map(|(word, row)| SortEntry { word, row }));
        radix::sort(&mut order, 1, &|_, _| ());
        if !matches!(subjects[0].data(), ColumnData::I32(_)) {
            for collisions in order.chunk_by_mut(|a, b| a.word == b.word) {
                collisions.sort_unstable_by(|&a, &b| self.compare(a, self, b));
            }
        }
        self.order = order;
    }
}

impl MemoryPartitions {
    /// Reserves memory for the inputs' maximum row counts, at four bytes for each character.
    pub fn reserve(
        context: &ExecutionContext,
        inputs: &[SubjectInput],
    ) -> Option<MemoryPartitions> {
        let entry_bytes = size_of::<SortEntry>() as u64;
        let mut table_bytes = 0u64;
        let mut sort_bytes = 0;
        for input in inputs {
            let row_bytes: usize =
                input.pipeline.attrs.iter().map(|attr| row::get_max_value_bytes(attr.ty)).sum();
            let bytes = input.max_row_count.saturating_mul(row_bytes as u64 + entry_bytes);
            table_bytes = table_bytes.saturating_add(bytes);
            sort_bytes = input.max_row_count.saturating_mul(entry_bytes).max(sort_bytes);
        }
        let available = context.memory.free_bytes() as u64 / 8 * 7;
        let borrowed = BORROWED_UNITS * context.memory.unit_bytes as u64;
        if table_bytes.saturating_add(sort_bytes.saturating_sub(borrowed)) > available {
            return None;
        }
        let reserve_table = |input: &SubjectInput| {
            let row_count = input.max_row_count as usize;
            let reserve_column = |attr: &Attribute| {
                let mut column = Column::empty(attr.ty);
                let text_bytes = 4 * row::get_max_chars(attr.ty) * row_count;
                column.reserve(row_count, text_bytes, attr.nullable).then_some(column)
            };
            let columns = input.pipeline.attrs.iter().map(reserve_column).collect::<Option<_>>()?;
            Some(SubjectTable { columns, order: Vec::new() })
        };
        Some(MemoryPartitions {
            tables: inputs.iter().map(reserve_table).collect::<Option<_>>()?,
            batch_ends: Vec::new(),
            _reservation: context.memory.reserve_fixed(table_bytes as usize),
        })
    }

    pub fn load(&mut self, context: &mut ExecutionContext, inputs: &[SubjectInput]) -> Result {
        for (table, input) in self.tables.iter_mut().zip(inputs) {
            input.pipeline.run(context, &mut |_, batch| {
                for (column, rows) in table.columns.iter_mut().zip(&batch.columns) {
                    column.extend(rows, 0..batch.rows);
                }
                Ok(())
            })?;
            table.sort();
        }
        Ok(())
    }

    /// Merges the tables' orders, and shuffles, truncates and numbers each subject's rows.
    pub fn number_subjects(&mut self, max_rows_per_subject: usize, rng: &mut SecureRng) {
        let table_count = self.tables.len();
        let mut read_indexes = vec![0; table_count];
        let mut write_indexes = vec![0; table_count];
        let mut subject_count = 0;
        let mut batch_row_count = 0;
        while let Some((first_index, first)) = self.find_next_subject(&read_indexes) {
            for index in 0..table_count {
                let table = &self.tables[index];
                let start = read_indexes[index];
                let is_same = |entry: &&SortEntry| {
                    table.compare(**entry, &self.tables[first_index], first).is_eq()
                };
                let row_count = table.order[start..].iter().take_while(is_same).count();
                let retained_count = row_count.min(max_rows_per_subject);
                let order = &mut self.tables[index].order;
                shuffle_prefix(&mut order[start..start + row_count], retained_count, rng);
                for offset in 0..retained_count {
                    let row = order[start + offset].row;
                    order[write_indexes[index] + offset] = SortEntry { word: subject_count, row };
                }
                read_indexes[index] += row_count;
                write_indexes[index] += retained_count;
                batch_row_count += retained_count;
            }
            subject_count += 1;
            if batch_row_count >= BATCH_ROWS {
                self.batch_ends.push(subject_count);
                batch_row_count = 0;
            }
        }
        self.batch_ends.push(subject_count);
        for (table, length) in self.tables.iter_mut().zip(write_indexes) {
            table.order.truncate(length);
        }
    }

    /// The smallest of the entries at `indexes`, and its table's index.
    fn find_next_subject(&self, indexes: &[usize]) -> Option<(usize, SortEntry)> {
        let heads = self.tables.iter().zip(indexes).enumerate();
        let heads =
            heads.filter_map(|(index, (table, &head))| Some((index, *table.order.get(head)?)));
        heads.min_by(|&(a, a_entry), &(b, b_entry)| {
            self.tables[a].compare(a_entry, &self.tables[b], b_entry)
        })
    }

    pub fn scan(&self, context: &mut ExecutionContext, visit: &mut SubjectBatchSink) -> Result {
        let mut remaining: Vec<&[SortEntry]> =
            self.tables.iter().map(|table| &table.order[..]).collect();
        let mut start = 0;
        for &end in &self.batch_ends {
            let gather = |(table, remaining): (&SubjectTable, &mut &[SortEntry])| {
                let entries;
                (entries, *remaining) =
                    remaining.split_at(remaining.partition_point(|entry| entry.word < end));
                let rows: Vec<u32> = entries.iter().map(|entry| entry.row).collect();
                let numbers = ColumnData::I32(
                    entries.iter().map(|entry| (entry.word - start) as i32).collect(),
                );
                let columns = &table.columns[..table.columns.len() - 1];
                Batch::new(
                    rows.len(),
                    columns.iter().map(|column| column.gather(&rows)).chain([numbers.into()]),
                )
            };
            let batches: Vec<Batch> = self.tables.iter().zip(&mut remaining).map(gather).collect();
            visit(context, end - start, &batches)?;
            start = end;
        }
        Ok(())
    }
}
