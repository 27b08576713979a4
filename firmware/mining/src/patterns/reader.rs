//! Converts sorted rows to sequences of [`SequenceWord`]s.

use super::budget::PatternBudget;
use super::items::ItemDictionary;
use super::trie::PatternStep;
use alloc::vec::Vec;
use core::ops::Range;
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::match_data;
use strongroom_protocol::model::TrainingError;

/// One item of a sequence: its [`PatternStep`], and a low bit that marks the last item. The words
/// of an element are sorted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SequenceWord(u32);

impl SequenceWord {
    #[inline]
    pub fn to_step(self) -> PatternStep {
        PatternStep(self.0 >> 1)
    }

    #[inline]
    pub fn is_last(self) -> bool {
        self.0 & 1 == 1
    }
}

/// Splits a sorted column into runs of equal values, across batch boundaries.
#[derive(Default)]
pub struct RunSplitter {
    last_value: Option<Column>,
}

impl RunSplitter {
    /// Calls `visit` with each run in `rows`, and false if it continues the previous call's last
    /// run.
    pub fn split_runs(
        &mut self,
        column: &Column,
        rows: Range<usize>,
        visit: &mut dyn FnMut(Range<usize>, bool),
    ) {
        let Range { mut start, end } = rows;
        let mut last_value = self.last_value.take_if(|_| start < end);
        while start < end {
            let run_end = find_run_end(column, start..end);
            let is_new =
                last_value.take().is_none_or(|previous| previous.compare(0, column, start).is_ne());
            visit(start..run_end, is_new);
            if run_end == end {
                self.last_value = Some(column.slice(start..start + 1));
            }
            start = run_end;
        }
    }
}

/// Returns the end of the run that begins at `start`.
fn find_run_end(column: &Column, Range { start, end }: Range<usize>) -> usize {
    let equal_count = match_data!(column.data(),
        values => values[start..end].iter().take_while(|&value| *value == values[start]).count(),
        texts => (start..end)
            .take_while(|&row| texts.get_bytes(row) == texts.get_bytes(start))
            .count(),
    );
    // A NULL row stores 0 or the empty text, so the null mask must be compared too.
    let nulls = column.nulls().map(|nulls| &nulls[start..start + equal_count]);
    start
        + nulls
            .map_or(equal_count, |nulls| nulls.iter().take_while(|&null| *null == nulls[0]).count())
}

/// Yields the `rows` whose item, and if `is_sequential` whose time, is not NULL.
#[inline]
pub fn iter_valid_rows(
    batch: &Batch,
    is_sequential: bool,
    rows: Range<usize>,
) -> impl Iterator<Item = usize> {
    let [second, item] =
        [1, 1 + usize::from(is_sequential)].map(|index| batch.columns[index].nulls());
    rows.filter(move |&row| second.is_none_or(|n| !n[row]) && item.is_none_or(|n| !n[row]))
}

/// Passes each completed sequence that contains a candidate item to a sink.
pub struct SequenceReader<'a> {
    items: &'a ItemDictionary,
    is_sequential: bool,
    sequences: RunSplitter,
    /// The last time value of the previous batch.
    last_time: Option<Column>,
    words: Vec<SequenceWord>,
    /// The index in `words` at which the current element starts.
    element_start: usize,
    error: Option<TrainingError>,
}

pub type SequenceSink<'a> = dyn FnMut(&[SequenceWord]) + 'a;

impl<'a> SequenceReader<'a> {
    pub fn new(items: &'a ItemDictionary, budget: &PatternBudget) -> SequenceReader<'a> {
        SequenceReader {
            items,
            is_sequential: budget.is_sequential,
            sequences: RunSplitter::default(),
            last_time: None,
            words: Vec::with_capacity(budget.sequence_words.min(budget.max_rows)),
            element_start: 0,
            error: None,
        }
    }

    pub fn read_rows(&mut self, batch: &Batch, rows: Range<usize>, sink: &mut SequenceSink) {
        let mut sequences = core::mem::take(&mut self.sequences);
        sequences.split_runs(&batch.columns[0], rows, &mut |rows, is_new| {
            if is_new {
                self.end_sequence(sink);
            }
            if !batch.columns[0].is_null(rows.start) {
                self.extend_sequence(batch, rows);
            }
        });
        self.sequences = sequences;
        if self.is_sequential && batch.rows > 0 {
            self.last_time = Some(batch.columns[1].slice(batch.rows - 1..batch.rows));
        }
    }

    fn extend_sequence(&mut self, batch: &Batch, rows: Range<usize>) {
        if !self.is_sequential {
            return self.extend_element(batch, rows);
        }
        let times = &*batch.columns[1];
        let Range { mut start, end } = rows;
        while start < end {
            let continues_element = |time: &Column| start == 0 && time.compare(0, times, 0).is_eq();
            if !self.last_time.as_ref().is_some_and(continues_element) {
                self.end_element();
            }
            let run_end = find_run_end(times, start..end);
            self.extend_element(batch, start..run_end);
            start = run_end;
        }
    }

    fn extend_element(&mut self, batch: &Batch, rows: Range<usize>) {
        let column = &*batch.columns[1 + usize::from(self.is_sequential)];
        for row in iter_valid_rows(batch, self.is_sequential, rows) {
            let Some(code) = self.items.find_code(column, row) else { continue };
            let word = SequenceWord(PatternStep::itemset_extension(code).0 << 1);
            // The rows are sorted, so an item's repeats are adjacent.
            if self.words.len() > self.element_start && self.words.last() == Some(&word) {
                continue;
            }
            if self.words.len() == self.words.capacity() {
                self.error = Some(TrainingError::LongSequence);
                return;
            }
            self.words.push(word);
        }
    }

    fn end_element(&mut self) {
        let element = &mut self.words[self.element_start..];
        element.sort_unstable();
        if let Some(first) = element.first_mut() {
            *first =
                SequenceWord(PatternStep::sequence_extension(first.to_step().get_code()).0 << 1);
        }
        self.element_start = self.words.len();
    }

    /// Completes the current sequence, if there is one.
    pub fn end_sequence(&mut self, sink: &mut SequenceSink) {
        self.end_element();
        if let Some(last) = self.words.last_mut() {
            last.0 |= 1;
            sink(&self.words);
        }
        self.words.clear();
        self.element_start = 0;
    }

    pub fn finish(mut self, sink: &mut SequenceSink) -> Result<(), TrainingError> {
        self.end_sequence(sink);
        match self.error {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }
}
