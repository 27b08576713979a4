//! Evaluates expressions a column at a time.
//!
//! Invariant: evaluation never stops early. A row that fails evaluates to 0 or the empty string,
//! and the first data error is recorded for the end of the job. So the page accesses do not reveal
//! whether or where an error occurred.

mod case;
mod cast;
mod hex;
mod legacy_crypto;
mod like;
mod logic;
mod math;
mod number;
mod text;
mod time;

pub(crate) use number::encode_finite;

use crate::row::get_max_value_bytes;
use alloc::borrow::Cow;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use strongroom_protocol::column::{Batch, Column, ColumnData, ColumnInteger, StringArray};
use strongroom_protocol::expr::{ColumnId, Expr, Op};
use strongroom_protocol::logical_plan::Attribute;
use strongroom_protocol::match_data;
use strongroom_protocol::message::DataError;
use strongroom_protocol::types::{Repr, Type, Value, key_to_double};

/// The maximum bytes of intermediate columns in one evaluation.
const WORKING_BYTES: usize = 1 << 20;

/// Expressions whose column references are resolved to indexes in a batch.
pub struct ExprProgram {
    exprs: Vec<Expr>,
    /// The maximum batch size that stays within `WORKING_BYTES`.
    pub max_batch_rows: usize,
}

impl ExprProgram {
    pub fn new<'a>(exprs: impl IntoIterator<Item = &'a Expr>, attrs: &[Attribute]) -> ExprProgram {
        let to_index = |id| ColumnId(crate::row::find_column_index(attrs, id) as u32);
        let exprs: Vec<Expr> =
            exprs.into_iter().map(|expr| expr.rename_columns(&to_index)).collect();
        let mut width = 1;
        for expr in &exprs {
            expr.walk(&mut |subexpr| {
                width += subexpr.as_column().map_or(get_max_value_bytes(subexpr.ty()), |_| 0)
            });
        }
        ExprProgram { exprs, max_batch_rows: (WORKING_BYTES / width).max(1) }
    }

    /// Returns a batch with one column for each expression.
    pub fn project(&self, batch: &Batch, data_error: &mut Option<DataError>) -> Batch {
        let mut evaluator =
            Evaluator { batch, active_rows: None, data_error, returns_null_on_error: false };
        let columns = self
            .exprs
            .iter()
            .map(|expr| evaluator.evaluate(expr).into_column(batch.rows))
            .collect();
        Batch { rows: batch.rows, columns }
    }

    /// Returns the indexes of the rows for which every expression is true.
    pub fn find_matching_rows(
        &self,
        batch: &Batch,
        data_error: &mut Option<DataError>,
    ) -> Vec<u32> {
        let mut active_rows = vec![true; batch.rows];
        for expr in &self.exprs {
            let result = Evaluator {
                batch,
                active_rows: Some(&active_rows),
                data_error,
                returns_null_on_error: false,
            }
            .evaluate(expr);
            let truths = result.to_integers::<i32>(batch.rows);
            active_rows
                .iter_mut()
                .zip(truths.iter())
                .for_each(|(active_rows, &truth)| *active_rows &= truth != 0);
        }
        crate::row::find_rows_with_flag(&active_rows, true)
    }

    pub fn filter(&self, batch: Batch, data_error: &mut Option<DataError>) -> Batch {
        if self.exprs.is_empty() {
            return batch;
        }
        let rows = self.find_matching_rows(&batch, data_error);
        if rows.len() == batch.rows { batch } else { batch.gather(&rows) }
    }
}

/// The value of an expression without columns.
pub fn evaluate_constant(expr: &Expr) -> Result<Value, DataError> {
    let mut data_error = None;
    let result = ExprProgram::new([expr], &[]).project(&Batch::new(1, []), &mut data_error);
    data_error.map_or(Ok(result.columns[0].value(0)), Err)
}

/// An evaluated expression: a column, or a scalar that applies to every row.
struct Operand {
    column: Rc<Column>,
    ty: Type,
    /// ANDed with a row index: `usize::MAX` for a column, and 0 for a scalar.
    row_mask: usize,
}

impl Operand {
    fn is_constant(&self) -> bool {
        self.row_mask == 0
    }

    #[inline]
    fn is_null(&self, row: usize) -> bool {
        self.column.is_null(row & self.row_mask)
    }

    #[inline]
    fn get_integer(&self, row: usize) -> i128 {
        self.column.int(row & self.row_mask)
    }

    fn get_double(&self, row: usize) -> f64 {
        key_to_double(self.get_integer(row) as i64)
    }

    #[inline]
    fn get_text(&self, row: usize) -> &str {
        self.column.data().as_strings().get(row & self.row_mask)
    }

    /// Every row's value in width `T`, which is at least the column's.
    fn to_integers<T: ColumnInteger>(&self, rows: usize) -> Cow<'_, [T]> {
        match self.column.data() {
            _ if self.is_constant() => vec![T::narrow(self.get_integer(0)); rows].into(),
            data if self.ty.repr() == T::REPR => T::as_slice(data).into(),
            data => match_data!(data,
                values => values.iter().map(|value| T::narrow(value.widen())).collect(),
                _ => unreachable!("numeric operators have numeric operands"),
            ),
        }
    }

    fn into_column(self, rows: usize) -> Rc<Column> {
        if self.is_constant() {
            Rc::new(Column::repeat(&self.column.value(0), self.ty, rows))
        } else {
            self.column
        }
    }
}

/// A batch and a mask of its active rows. Errors in inactive rows are ignored, which gives CASE,
/// COALESCE, AND and OR their short-circuit semantics.
struct Evaluator<'a> {
    batch: &'a Batch,
    active_rows: Option<&'a [bool]>,
    data_error: &'a mut Option<DataError>,
    /// Set within an [`Op::Try`].
    returns_null_on_error: bool,
}

impl Evaluator<'_> {
    fn evaluate(&mut self, expr: &Expr) -> Operand {
        let ty = expr.ty();
        let row_mask = usize::MAX;
        let column = match expr.op() {
            Op::Column(id, _) => {
                return Operand { column: self.batch.columns[id.0 as usize].clone(), ty, row_mask };
            }
            Op::Literal(value, _) => {
                return Operand { column: Rc::new(Column::repeat(value, ty, 1)), ty, row_mask: 0 };
            }
            Op::Try => {
                let mut evaluator =
                    Evaluator { data_error: self.data_error, returns_null_on_error: true, ..*self };
                return evaluator.evaluate(&expr.args()[0]);
            }
            Op::And => logic::evaluate_connective(self, expr.args(), false),
            Op::Or => logic::evaluate_connective(self, expr.args(), true),
            Op::Case => logic::evaluate_case(self, expr.args(), ty),
            Op::Coalesce => logic::evaluate_coalesce(self, expr.args(), ty),
            op => {
                let args: Vec<Operand> = expr.args().iter().map(|arg| self.evaluate(arg)).collect();
                self.apply(op, &args, ty)
            }
        };
        Operand { column: Rc::new(column), ty, row_mask }
    }

    fn evaluate_masked(&mut self, expr: &Expr, active_rows: &[bool]) -> Operand {
        Evaluator { active_rows: Some(active_rows), data_error: self.data_error, ..*self }
            .evaluate(expr)
    }

    fn get_active_rows(&self) -> Vec<bool> {
        self.active_rows.map_or_else(|| vec![true; self.batch.rows], <[bool]>::to_vec)
    }

    /// Not inlined into `evaluate`, whose frame is on the stack once for each level of nesting.
    #[inline(never)]
    fn apply(&mut self, op: &Op, args: &[Operand], ty: Type) -> Column {
        let rows = self.batch.rows;
        let mut nulls: Option<Vec<bool>> = None;
        for arg in args {
            match (arg.column.nulls(), &mut nulls) {
                (None, _) => {}
                (Some(_), _) if arg.is_constant() => nulls = Some(vec![arg.is_null(0); rows]),
                (Some(arg_nulls), None) => nulls = Some(arg_nulls.to_vec()),
                (Some(arg_nulls), Some(nulls)) => {
                    nulls.iter_mut().zip(arg_nulls).for_each(|(a, b)| *a |= b)
                }
            }
        }
        let data_error = (!self.returns_null_on_error).then_some(&mut *self.data_error);
        let call =
            OperatorCall { row_count: rows, ty, nulls, active_rows: self.active_rows, data_error };
        match op {
            Op::Cast(_) => cast::cast(call, &args[0]),
            Op::Arithmetic(op) => number::evaluate_arithmetic(call, *op, &args[0], &args[1]),
            Op::Abs => call.map_rows(&mut |row| {
                args[0].get_integer(row).checked_abs().ok_or(DataError::Overflow)
            }),
            Op::Round(rounding, digits) => number::round(call, *rounding, *digits, &args[0]),
            Op::Math(function) => math::apply(call, *function, args),
            Op::Text(function) => text::apply(call, *function, args),
            Op::Time(function) => time::apply(call, *function, args),
            Op::Keyed(keyed) => legacy_crypto::apply(call, keyed, args),
            _ => logic::apply(call, op, args),
        }
    }
}

/// One application of an operator, whose result is by default NULL wherever an argument is.
struct OperatorCall<'a> {
    row_count: usize,
    ty: Type,
    nulls: Option<Vec<bool>>,
    active_rows: Option<&'a [bool]>,
    /// `None` if a row that fails evaluates to NULL.
    data_error: Option<&'a mut Option<DataError>>,
}

impl OperatorCall<'_> {
    #[inline]
    fn is_active(&self, row: usize) -> bool {
        self.active_rows.is_none_or(|active_rows| active_rows[row])
            && self.nulls.as_ref().is_none_or(|n| !n[row])
    }

    #[cold]
    fn record_error(&mut self, row: usize, data_error: DataError) {
        if !self.is_active(row) {
            return;
        }
        match &mut self.data_error {
            Some(first_error) => _ = first_error.get_or_insert(data_error),
            None => self.nulls.get_or_insert_with(|| vec![false; self.row_count])[row] = true,
        }
    }

    fn collect_booleans(self, truths: impl Iterator<Item = bool>) -> Column {
        Column::new(ColumnData::I32(truths.map(i32::from).collect()), self.nulls)
    }

    /// The fast path: `results` already have the result's width, with `None` for an overflow.
    fn collect_integers<T: ColumnInteger>(
        mut self,
        results: impl Iterator<Item = Option<T>>,
    ) -> Column {
        let values = results.enumerate().map(|(row, result)| {
            result.unwrap_or_else(|| {
                self.record_error(row, DataError::Overflow);
                T::default()
            })
        });
        Column::new(T::into_data(values.collect()), self.nulls)
    }

    /// The general path: calls `result` for each active row, and checks the range of the result's
    /// type.
    fn map_rows(self, result: &mut dyn FnMut(usize) -> Result<i128, DataError>) -> Column {
        match self.ty.repr() {
            Repr::I32 => self.map_rows_as::<i32>(result),
            Repr::I64 => self.map_rows_as::<i64>(result),
            _ => self.map_rows_as::<i128>(result),
        }
    }

    fn map_rows_as<T: ColumnInteger>(
        mut self,
        result: &mut dyn FnMut(usize) -> Result<i128, DataError>,
    ) -> Column {
        let (min, max) = self.ty.range();
        let range_error =
            if self.ty.is_time() { DataError::InvalidDate } else { DataError::Overflow };
        let mut values = vec![T::default(); self.row_count];
        for (row, value) in values.iter_mut().enumerate() {
            if self.is_active(row) {
                match result(row) {
                    Ok(result) if (min..=max).contains(&result) => *value = T::narrow(result),
                    failed => self.record_error(row, failed.err().unwrap_or(range_error)),
                }
            }
        }
        Column::new(T::into_data(values), self.nulls)
    }

    fn map_rows_to_text(
        mut self,
        write: &mut dyn FnMut(usize, &mut String) -> Result<(), DataError>,
    ) -> Column {
        let mut texts = StringArray::with_capacity(self.row_count, 0);
        let mut text = String::new();
        let chars = usize::from(self.ty.chars());
        for row in 0..self.row_count {
            text.clear();
            let result = if self.is_active(row) { write(row, &mut text) } else { Ok(()) };
            if result.is_err() || (text.len() > chars && text.chars().count() > chars) {
                self.record_error(row, result.err().unwrap_or(DataError::TextTooLong));
                text.clear();
            }
            texts.push(&text);
        }
        Column::new(ColumnData::Text(texts), self.nulls)
    }
}
