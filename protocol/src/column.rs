//! The in-memory columnar representation of rows.

use crate::types::{Repr, Type, Value};
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Ordering;
use core::ops::Range;
use serde::{Deserialize, Serialize};

/// Strings in one contiguous buffer, with an array of offsets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StringArray {
    text: String,
    /// Value `row` is `text[offsets[row]..offsets[row + 1]]`.
    offsets: Vec<u32>,
}

impl StringArray {
    pub fn with_capacity(rows: usize, bytes: usize) -> StringArray {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        StringArray { text: String::with_capacity(bytes), offsets }
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Splits `text` into values of `lengths` bytes. Returns `None` unless each ends on a character
    /// boundary.
    pub fn from_lengths(text: &str, lengths: impl Iterator<Item = u32>) -> Option<StringArray> {
        let mut texts = StringArray::with_capacity(lengths.size_hint().0, 0);
        let mut end = 0;
        texts.offsets.extend(lengths.map(|length| {
            end += length;
            end
        }));
        texts.text = text.get(..end as usize)?.into();
        texts.offsets.iter().all(|&offset| text.is_char_boundary(offset as usize)).then_some(texts)
    }

    /// Returns the concatenation of all values.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    #[inline]
    pub fn get(&self, row: usize) -> &str {
        &self.text[self.offsets[row] as usize..self.offsets[row + 1] as usize]
    }

    /// As [`StringArray::get`], without its checks for character boundaries.
    #[inline]
    pub fn get_bytes(&self, row: usize) -> &[u8] {
        &self.text.as_bytes()[self.offsets[row] as usize..self.offsets[row + 1] as usize]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.len()).map(|row| self.get(row))
    }

    #[inline]
    pub fn push(&mut self, value: &str) {
        self.push_with(|text| text.push_str(value));
    }

    /// Adds the value that `write` appends, and returns it.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut String)) -> &str {
        let start = self.text.len();
        write(&mut self.text);
        self.offsets.push(self.text.len() as u32);
        &self.text[start..]
    }

    fn extend(&mut self, source: &StringArray, rows: Range<usize>) {
        let start = source.offsets[rows.start];
        let end = source.offsets[rows.end];
        let base = self.text.len() as u32;
        self.text.push_str(&source.text[start as usize..end as usize]);
        self.offsets.extend(
            source.offsets[rows.start + 1..=rows.end].iter().map(|offset| offset - start + base),
        );
    }
}

impl<'a> FromIterator<&'a str> for StringArray {
    fn from_iter<I: IntoIterator<Item = &'a str>>(values: I) -> StringArray {
        let values = values.into_iter();
        let mut texts = StringArray::with_capacity(values.size_hint().0, 0);
        values.for_each(|value| texts.push(value));
        texts
    }
}

/// A column's values, in the [`Repr`] of its type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ColumnData {
    I32(Vec<i32>),
    I64(Vec<i64>),
    I128(Vec<i128>),
    Text(StringArray),
}

/// Matches [`ColumnData`], with one arm for all three integer widths and one for text.
#[macro_export]
macro_rules! match_data {
    ($data:expr, $values:pat => $ints:expr, $texts:pat => $text:expr $(,)?) => {
        match $data {
            $crate::column::ColumnData::I32($values) => $ints,
            $crate::column::ColumnData::I64($values) => $ints,
            $crate::column::ColumnData::I128($values) => $ints,
            $crate::column::ColumnData::Text($texts) => $text,
        }
    };
}

/// An integer type that stores column values.
pub trait ColumnInteger: Copy + Default + Ord + Into<i128> + TryFrom<i128> + 'static {
    const REPR: Repr;

    fn into_data(values: Vec<Self>) -> ColumnData;

    /// Returns the values of `data`. Panics if `data` has another representation.
    fn as_slice(data: &ColumnData) -> &[Self];

    /// Truncates `value` to this type.
    fn narrow(value: i128) -> Self;

    #[inline]
    fn widen(self) -> i128 {
        self.into()
    }
}

macro_rules! impl_column_integer {
    ($($int:ty => $variant:ident),*) => {$(
        impl ColumnInteger for $int {
            const REPR: Repr = Repr::$variant;

            fn into_data(values: Vec<$int>) -> ColumnData {
                ColumnData::$variant(values)
            }

            #[inline]
            fn as_slice(data: &ColumnData) -> &[$int] {
                match data {
                    ColumnData::$variant(values) => values,
                    _ => unreachable!("plan validation fixes the integer width of each column"),
                }
            }

            #[inline]
            fn narrow(value: i128) -> $int {
                value as $int
            }
        }
    )*};
}
impl_column_integer!(i32 => I32, i64 => I64, i128 => I128);

impl ColumnData {
    pub fn with_capacity(repr: Repr, rows: usize) -> ColumnData {
        match repr {
            Repr::I32 => ColumnData::I32(Vec::with_capacity(rows)),
            Repr::I64 => ColumnData::I64(Vec::with_capacity(rows)),
            Repr::I128 => ColumnData::I128(Vec::with_capacity(rows)),
            Repr::Text => ColumnData::Text(StringArray::with_capacity(rows, 0)),
        }
    }

    /// Returns the values of a text column. Panics for any other column.
    pub fn as_strings(&self) -> &StringArray {
        match self {
            ColumnData::Text(texts) => texts,
            _ => unreachable!("plan validation ensures that text operators get text columns"),
        }
    }
}

/// The sentinel index that selects NULL in [`Column::gather_or_null`].
pub const NO_ROW: u32 = u32::MAX;

/// Values of one type, with an optional NULL mask.
///
/// Invariant: a NULL row stores 0 or the empty string, so encoding or hashing it cannot leak the
/// value that it replaced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    data: ColumnData,
    nulls: Option<Vec<bool>>,
}

impl From<ColumnData> for Column {
    fn from(data: ColumnData) -> Column {
        Column { data, nulls: None }
    }
}

impl Column {
    /// Zeroes the value of each row for which `nulls` is true.
    pub fn new(mut data: ColumnData, nulls: Option<Vec<bool>>) -> Column {
        let nulls = nulls.filter(|nulls| nulls.iter().any(|&null| null));
        if let Some(nulls) = &nulls {
            match_data!(&mut data,
                values => {
                    values.iter_mut().zip(nulls).filter(|(_, null)| **null).for_each(|(value, _)| *value = 0);
                },
                texts => if (0..nulls.len()).any(|row| nulls[row] && !texts.get_bytes(row).is_empty()) {
                    *texts = texts.iter().zip(nulls).map(|(text, &null)| if null { "" } else { text }).collect();
                },
            );
        }
        Column { data, nulls }
    }

    pub fn empty(ty: Type) -> Column {
        ColumnData::with_capacity(ty.repr(), 0).into()
    }

    /// Returns a column with `rows` copies of `value`.
    pub fn repeat(value: &Value, ty: Type, rows: usize) -> Column {
        let (int, text) = match value {
            Value::Int(int) => (*int, ""),
            Value::Text(text) => (0, text.as_str()),
            Value::Null => (0, ""),
        };
        let mut data = ColumnData::with_capacity(ty.repr(), 0);
        match_data!(&mut data,
            values => *values = vec![ColumnInteger::narrow(int); rows],
            texts => *texts = core::iter::repeat_n(text, rows).collect(),
        );
        Column { data, nulls: (*value == Value::Null).then(|| vec![true; rows]) }
    }

    pub fn len(&self) -> usize {
        match_data!(&self.data, values => values.len(), texts => texts.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn data(&self) -> &ColumnData {
        &self.data
    }

    /// Returns the NULL mask. `None` means that no row is NULL.
    #[inline]
    pub fn nulls(&self) -> Option<&[bool]> {
        self.nulls.as_deref()
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls[row])
    }

    /// Returns the integer representation of a row. It is 0 for text.
    #[inline]
    pub fn int(&self, row: usize) -> i128 {
        match_data!(&self.data, values => values[row].widen(), _ => 0)
    }

    pub fn value(&self, row: usize) -> Value {
        match &self.data {
            _ if self.is_null(row) => Value::Null,
            ColumnData::Text(texts) => Value::Text(texts.get(row).into()),
            _ => Value::Int(self.int(row)),
        }
    }

    /// Compares `row` with `other_row` of `other`, which must have the same type. NULL sorts last.
    #[inline]
    pub fn compare(&self, row: usize, other: &Column, other_row: usize) -> Ordering {
        self.is_null(row).cmp(&other.is_null(other_row)).then_with(|| {
            match_data!(&self.data,
                values => values[row].cmp(&ColumnInteger::as_slice(&other.data)[other_row]),
                texts => texts.get_bytes(row).cmp(other.data.as_strings().get_bytes(other_row)),
            )
        })
    }

    #[inline]
    pub fn push_int(&mut self, value: i128) {
        match_data!(&mut self.data, values => values.push(ColumnInteger::narrow(value)), texts => texts.push(""));
        self.nulls.iter_mut().for_each(|nulls| nulls.push(false));
    }

    #[inline]
    pub fn push_text(&mut self, value: &str) {
        match_data!(&mut self.data, values => values.push(0), texts => texts.push(value));
        self.nulls.iter_mut().for_each(|nulls| nulls.push(false));
    }

    pub fn push_null(&mut self) {
        let rows = self.len();
        match_data!(&mut self.data, values => values.push(0), texts => texts.push(""));
        self.nulls.get_or_insert_with(|| vec![false; rows]).push(true);
    }

    pub fn push(&mut self, value: &Value) {
        match value {
            Value::Int(int) => self.push_int(*int),
            Value::Text(text) => self.push_text(text),
            Value::Null => self.push_null(),
        }
    }

    /// Appends `row` of `source`, which must have the same type.
    #[inline]
    pub fn push_from(&mut self, source: &Column, row: usize) {
        if source.is_null(row) {
            return self.push_null();
        }
        match_data!(&mut self.data,
            values => values.push(ColumnInteger::as_slice(&source.data)[row]),
            texts => texts.push(source.data.as_strings().get(row)),
        );
        self.nulls.iter_mut().for_each(|nulls| nulls.push(false));
    }

    /// Appends `rows` of `source`, which must have the same type.
    pub fn extend(&mut self, source: &Column, rows: Range<usize>) {
        let old_len = self.len();
        if let Some(nulls) = &source.nulls {
            self.nulls.get_or_insert_with(|| vec![false; old_len]).extend(&nulls[rows.clone()]);
        } else if let Some(nulls) = &mut self.nulls {
            nulls.resize(old_len + rows.len(), false);
        }
        match_data!(&mut self.data,
            values => values.extend_from_slice(&ColumnInteger::as_slice(&source.data)[rows]),
            texts => texts.extend(source.data.as_strings(), rows),
        );
    }

    /// Returns the total length in bytes of the text in `rows`.
    pub fn text_bytes(&self, rows: Range<usize>) -> usize {
        match &self.data {
            ColumnData::Text(texts) => {
                (texts.offsets[rows.end] - texts.offsets[rows.start]) as usize
            }
            _ => 0,
        }
    }

    /// Reserves capacity for a total of `rows` rows and `text_bytes` bytes of text, so that growing
    /// to that size never reallocates. Returns `false` if allocation fails.
    pub fn reserve(&mut self, rows: usize, text_bytes: usize, nullable: bool) -> bool {
        let len = self.len();
        let additional_rows = rows.saturating_sub(self.len());
        let values = match_data!(&mut self.data,
            values => values.try_reserve_exact(additional_rows),
            texts => texts.offsets.try_reserve_exact(additional_rows).and_then(|()| {
                texts.text.try_reserve_exact(text_bytes.saturating_sub(texts.text.len()))
            }),
        );
        let nulls = nullable.then(|| self.nulls.get_or_insert_with(|| vec![false; len]));
        values.is_ok() && nulls.is_none_or(|nulls| nulls.try_reserve_exact(additional_rows).is_ok())
    }

    /// Drops the NULL mask if no row is NULL, which enables the fast paths.
    pub fn drop_empty_null_mask(&mut self) {
        self.nulls.take_if(|nulls| !nulls.contains(&true));
    }

    pub fn slice(&self, rows: Range<usize>) -> Column {
        let data = match_data!(&self.data,
            values => ColumnInteger::into_data(values[rows.clone()].to_vec()),
            texts => {
                let mut sliced = StringArray::with_capacity(rows.len(), 0);
                sliced.extend(texts, rows.clone());
                ColumnData::Text(sliced)
            },
        );
        Column { data, nulls: self.nulls.as_ref().map(|nulls| nulls[rows].to_vec()) }
    }

    /// Returns the values at the indices `rows`, in that order.
    pub fn gather(&self, rows: &[u32]) -> Column {
        fn gather_values<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
            rows.iter().map(|&row| values[row as usize]).collect()
        }
        let data = match_data!(&self.data,
            values => ColumnInteger::into_data(gather_values(values, rows)),
            texts => ColumnData::Text(rows.iter().map(|&row| texts.get(row as usize)).collect()),
        );
        Column { data, nulls: self.nulls.as_ref().map(|nulls| gather_values(nulls, rows)) }
    }

    /// As [`Column::gather`], with NULL for [`NO_ROW`].
    pub fn gather_or_null(&self, rows: &[u32]) -> Column {
        let data = match_data!(&self.data,
            values => ColumnInteger::into_data(rows.iter().map(|&row| values.get(row as usize).copied().unwrap_or(0)).collect()),
            texts => ColumnData::Text(rows.iter().map(|&row| if row == NO_ROW { "" } else { texts.get(row as usize) }).collect()),
        );
        let nulls = rows.iter().map(|&row| row == NO_ROW || self.is_null(row as usize)).collect();
        Column { data, nulls: Some(nulls) }
    }
}

/// Rows in columnar form. Every column has length `rows`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub rows: usize,
    pub columns: Vec<Rc<Column>>,
}

impl Batch {
    pub fn new(rows: usize, columns: impl IntoIterator<Item = Column>) -> Batch {
        Batch { rows, columns: columns.into_iter().map(Rc::new).collect() }
    }

    pub fn empty(types: impl IntoIterator<Item = Type>) -> Batch {
        Batch::new(0, types.into_iter().map(Column::empty))
    }

    /// Appends the rows of `other`, which must have the same column types.
    pub fn append(&mut self, other: &Batch) {
        for (destination, source) in self.columns.iter_mut().zip(&other.columns) {
            Rc::make_mut(destination).extend(source, 0..other.rows);
        }
        self.rows += other.rows;
    }

    pub fn slice(&self, rows: Range<usize>) -> Batch {
        if rows.len() == self.rows {
            return self.clone();
        }
        Batch::new(rows.len(), self.columns.iter().map(|column| column.slice(rows.clone())))
    }

    pub fn gather(&self, rows: &[u32]) -> Batch {
        Batch::new(rows.len(), self.columns.iter().map(|column| column.gather(rows)))
    }

    /// Returns the columns at `indices`, without copying them.
    pub fn select(&self, indices: &[usize]) -> Batch {
        Batch {
            rows: self.rows,
            columns: indices.iter().map(|&index| self.columns[index].clone()).collect(),
        }
    }

    /// Splits the batch into consecutive batches of at most `max_rows` rows.
    pub fn chunks(&self, max_rows: usize) -> impl Iterator<Item = Batch> {
        (0..self.rows)
            .step_by(max_rows)
            .map(move |start| self.slice(start..self.rows.min(start + max_rows)))
    }
}
