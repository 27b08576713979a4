//! Comparisons, three-valued logic and conditional expressions.

use super::{Evaluator, Operand, OperatorCall};
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Ordering;
use strongroom_protocol::column::{Column, ColumnData, ColumnInteger};
use strongroom_protocol::expr::{Comparison, Expr, Op};
use strongroom_protocol::match_data;
use strongroom_protocol::message::DataError;
use strongroom_protocol::types::{Repr, Type, Value};

/// Evaluates AND if `short_circuit_value` is false, and OR if it is true.
pub(super) fn evaluate_connective(
    evaluator: &mut Evaluator,
    args: &[Expr],
    short_circuit_value: bool,
) -> Column {
    let rows = evaluator.batch.rows;
    let mut undecided = evaluator.get_active_rows();
    let mut unknown = None;
    for arg in args {
        let arg = evaluator.evaluate_masked(arg, &undecided);
        let truths = arg.to_integers::<i32>(rows);
        let pairs = undecided.iter_mut().zip(truths.iter());
        if arg.column.nulls().is_none() {
            pairs.for_each(|(undecided, &truth)| *undecided &= (truth != 0) != short_circuit_value);
            continue;
        }
        let unknown = unknown.get_or_insert_with(|| vec![false; rows]);
        for (row, (undecided, &truth)) in pairs.enumerate() {
            unknown[row] |= arg.is_null(row);
            *undecided &= arg.is_null(row) || (truth != 0) != short_circuit_value;
        }
    }
    unknown
        .iter_mut()
        .flatten()
        .zip(&undecided)
        .for_each(|(unknown, undecided)| *unknown &= undecided);
    Column::new(
        ColumnData::I32(
            undecided
                .iter()
                .map(|&undecided| i32::from(undecided != short_circuit_value))
                .collect(),
        ),
        unknown,
    )
}

pub(super) fn evaluate_case(evaluator: &mut Evaluator, args: &[Expr], ty: Type) -> Column {
    let rows = evaluator.batch.rows;
    let (branches, otherwise) = args.as_chunks();
    let mut undecided = evaluator.get_active_rows();
    let mut choice = vec![branches.len() as u32; rows];
    let mut results = Vec::new();
    for [condition, result] in branches {
        let condition = evaluator.evaluate_masked(condition, &undecided);
        let truths = condition.to_integers::<i32>(rows);
        let selected: Vec<bool> = undecided
            .iter()
            .zip(truths.iter())
            .map(|(&is_undecided, &truth)| is_undecided & (truth != 0))
            .collect();
        for ((undecided, choice), _) in undecided
            .iter_mut()
            .zip(&mut choice)
            .zip(&selected)
            .filter(|(_, is_selected)| **is_selected)
        {
            *undecided = false;
            *choice = results.len() as u32;
        }
        results.push(evaluator.evaluate_masked(result, &selected));
    }
    results.push(evaluator.evaluate_masked(&otherwise[0], &undecided));
    select_by_row(&results, &choice, ty)
}

pub(super) fn evaluate_coalesce(evaluator: &mut Evaluator, args: &[Expr], ty: Type) -> Column {
    let mut undecided = evaluator.get_active_rows();
    let mut choice = vec![args.len() as u32 - 1; evaluator.batch.rows];
    let mut results = Vec::new();
    for arg in args {
        let arg = evaluator.evaluate_masked(arg, &undecided);
        for (row, (undecided, choice)) in undecided.iter_mut().zip(&mut choice).enumerate() {
            if *undecided && !arg.is_null(row) {
                *undecided = false;
                *choice = results.len() as u32;
            }
        }
        results.push(arg);
    }
    select_by_row(&results, &choice, ty)
}

/// Returns the column whose value in each row is from `results[choice[row]]`.
fn select_by_row(results: &[Operand], choice: &[u32], ty: Type) -> Column {
    fn gather_integers<'a, T: ColumnInteger>(
        selections: impl Iterator<Item = (usize, &'a Operand)>,
    ) -> Vec<T> {
        selections.map(|(row, arg)| T::as_slice(arg.column.data())[row & arg.row_mask]).collect()
    }
    let selections = || choice.iter().map(|&choice| &results[choice as usize]).enumerate();
    let mut data = ColumnData::with_capacity(ty.repr(), 0);
    match_data!(&mut data,
        values => *values = gather_integers(selections()),
        texts => *texts = selections().map(|(row, arg)| arg.get_text(row)).collect(),
    );
    let nullable = results.iter().any(|arg| arg.column.nulls().is_some());
    Column::new(data, nullable.then(|| selections().map(|(row, arg)| arg.is_null(row)).collect()))
}

fn compare_row(a: &Operand, b: &Operand, row: usize) -> Ordering {
    a.column.compare(row & a.row_mask, &b.column, row & b.row_mask)
}

pub(super) fn apply(mut call: OperatorCall, op: &Op, args: &[Operand]) -> Column {
    let rows = 0..call.row_count;
    let first = &args[0];
    match op {
        Op::Not => call
            .collect_booleans(first.to_integers::<i32>(rows.end).iter().map(|&truth| truth == 0)),
        Op::Compare(comparison) => {
            match first.ty.repr() {
                Repr::I32 => evaluate_comparison::<i32>(call, *comparison, args),
                Repr::I64 => evaluate_comparison::<i64>(call, *comparison, args),
                Repr::I128 => evaluate_comparison::<i128>(call, *comparison, args),
                Repr::Text => call.collect_booleans(rows.map(|r| {
                    comparison.is_satisfied_by(first.get_text(r).cmp(args[1].get_text(r)))
                })),
            }
        }
        Op::In(list) => evaluate_in_list(call, first, list),
        Op::IsNull => {
            call.nulls = None;
            call.collect_booleans(rows.map(|row| first.is_null(row)))
        }
        Op::NotDistinct => {
            call.nulls = None;
            call.collect_booleans(rows.map(|row| compare_row(first, &args[1], row).is_eq()))
        }
        Op::NullIf => {
            let nulls = rows.map(|r| first.is_null(r) || compare_row(first, &args[1], r).is_eq());
            let retained = select_by_row(&args[..1], &vec![0; call.row_count], call.ty);
            Column::new(retained.data().clone(), Some(nulls.collect()))
        }
        Op::Single | Op::Once => {
            let data_error =
                if *op == Op::Once { DataError::RepeatedKey } else { DataError::MultipleRows };
            call.nulls = None;
            rows.filter(|&row| args[1].get_integer(row) > 1)
                .for_each(|row| call.record_error(row, data_error));
            let value = select_by_row(&args[..1], &vec![0; call.row_count], call.ty);
            let Some(mut nulls) = call.nulls else { return value };
            nulls.iter_mut().enumerate().for_each(|(row, null)| *null |= value.is_null(row));
            Column::new(value.data().clone(), Some(nulls))
        }
        Op::Greatest | Op::Least => {
            let extremum = |row| {
                let non_null = (0..args.len()).filter(|&index| !args[index].is_null(row));
                let by_value = |&a: &usize, &b: &usize| compare_row(&args[a], &args[b], row);
                let extremum = if *op == Op::Least {
                    non_null.min_by(by_value)
                } else {
                    non_null.max_by(by_value)
                };
                extremum.unwrap_or(0) as u32
            };
            select_by_row(args, &rows.map(extremum).collect::<Vec<_>>(), call.ty)
        }
        _ => unreachable!("every other operator has its own module"),
    }
}

fn evaluate_comparison<T: ColumnInteger>(
    call: OperatorCall,
    comparison: Comparison,
    args: &[Operand],
) -> Column {
    let a = args[0].to_integers::<T>(call.row_count);
    let b = args[1].to_integers::<T>(call.row_count);
    // Swapping the operands and negating the result reduce the six comparisons to `==` and `<`.
    let (a, b) =
        if matches!(comparison, Comparison::Gt | Comparison::Le) { (b, a) } else { (a, b) };
    let expected = matches!(comparison, Comparison::Eq | Comparison::Lt | Comparison::Gt);
    let pairs = a.iter().zip(b.iter());
    match comparison {
        Comparison::Eq | Comparison::Ne => {
            call.collect_booleans(pairs.map(|(a, b)| (a == b) == expected))
        }
        _ => call.collect_booleans(pairs.map(|(a, b)| (a < b) == expected)),
    }
}

fn evaluate_in_list(call: OperatorCall, arg: &Operand, list: &[Value]) -> Column {
    let rows = 0..call.row_count;
    call.collect_booleans(rows.map(|row| {
        let search_result = list.binary_search_by(|element| match element {
            Value::Int(element) => element.cmp(&arg.get_integer(row)),
            Value::Text(element) => element.as_str().cmp(arg.get_text(row)),
            Value::Null => Ordering::Greater,
        });
        search_result.is_ok()
    }))
}
