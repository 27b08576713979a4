//! Accumulators: the running state of one aggregate function, for each group.

use crate::row;
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Ordering;
use strongroom_protocol::column::{Batch, Column, ColumnData, ColumnInteger};
use strongroom_protocol::logical_plan::{Aggregate, AggregateFunction, Attribute};
use strongroom_protocol::match_data;
use strongroom_protocol::message::DataError;
use strongroom_protocol::types::{Repr, Type, double_to_key, key_to_double};

#[derive(Clone)]
enum AccumulatorState {
    /// Counts, and sums of 32-bit values.
    I64(Vec<i64>),
    I128(Vec<i128>),
    Double(Vec<f64>),
    /// Count, mean and sum of squared deviations, updated by Welford's method to avoid
    /// cancellation.
    SquaredDeviations(Vec<[f64; 3]>),
    Extremum(ColumnData),
    TextExtremum(Vec<String>),
}

#[derive(Clone)]
pub(crate) struct Accumulator {
    pub attr: Attribute,
    function: AggregateFunction,
    /// The argument's column index in an input batch.
    arg_index: Option<usize>,
    state: AccumulatorState,
    /// Whether each group has had a non-NULL value. `None` if the result does not depend on that.
    has_value: Option<Vec<bool>>,
}

/// Evaluates `$body` with `$values` bound to the state's vector, of any element type.
macro_rules! with_values {
    ($state:expr, $values:ident => $body:expr) => {
        match $state {
            AccumulatorState::I64($values) => $body,
            AccumulatorState::I128($values) => $body,
            AccumulatorState::Double($values) => $body,
            AccumulatorState::SquaredDeviations($values) => $body,
            AccumulatorState::TextExtremum($values) => $body,
            AccumulatorState::Extremum(data) => {
                match_data!(data, $values => $body, _ => unreachable!())
            }
        }
    };
}

impl Accumulator {
    /// `has_no_empty_group` is true if every group has at least one row.
    pub fn new(
        aggregate: &Aggregate,
        input: &[Attribute],
        has_no_empty_group: bool,
    ) -> Accumulator {
        let attr = aggregate
            .get_attribute(input, has_no_empty_group)
            .expect("a validated plan has well-typed aggregates");
        let function = aggregate.function;
        let arg = aggregate.arg.map(|id| row::find_column_index(input, id));
        let state = match (function, arg.map_or(Type::Int, |arg| input[arg].ty)) {
            (AggregateFunction::Count, _) => AccumulatorState::I64(Vec::new()),
            (AggregateFunction::Spread, _) => AccumulatorState::SquaredDeviations(Vec::new()),
            (AggregateFunction::Sum, Type::Double) => AccumulatorState::Double(Vec::new()),
            (AggregateFunction::Sum, ty) if ty.repr() == Repr::I32 => {
                AccumulatorState::I64(Vec::new())
            }
            (AggregateFunction::Sum, _) => AccumulatorState::I128(Vec::new()),
            (_, Type::Text { .. }) => AccumulatorState::TextExtremum(Vec::new()),
            (_, ty) => AccumulatorState::Extremum(ColumnData::with_capacity(ty.repr(), 0)),
        };
        let has_value = (attr.nullable
            || matches!(function, AggregateFunction::Min | AggregateFunction::Max))
        .then(Vec::new);
        Accumulator { attr, function, arg_index: arg, state, has_value }
    }

    /// The maximum bytes for one group, including its result.
    pub fn bytes_per_group(&self) -> usize {
        let result_bytes = row::get_max_value_bytes(self.attr.ty);
        match self.state {
            AccumulatorState::TextExtremum(_) => 2 * result_bytes + 32,
            AccumulatorState::SquaredDeviations(_) => result_bytes + 24,
            _ => result_bytes + 4,
        }
    }

    /// Reserves capacity for `group_count` groups. Returns false if allocation fails.
    pub fn reserve(&mut self, group_count: usize) -> bool {
        fn reserve<T>(values: &mut Vec<T>, group_count: usize) -> bool {
            values.try_reserve_exact(group_count.saturating_sub(values.len())).is_ok()
        }
        with_values!(&mut self.state, values => reserve(values, group_count))
            && self.has_value.as_mut().is_none_or(|has_value| reserve(has_value, group_count))
    }

    /// Adds empty groups until there are `group_count`.
    pub fn resize(&mut self, group_count: usize) {
        with_values!(&mut self.state, values => values.resize(group_count, Default::default()));
        self.has_value.iter_mut().for_each(|has_value| has_value.resize(group_count, false));
    }

    /// Accumulates each row of `batch` into the group `groups[row]`.
    pub fn update(&mut self, batch: &Batch, groups: &[u32], data_error: &mut Option<DataError>) {
        let arg = self.arg_index.map(|index| &*batch.columns[index]);
        let (non_null_groups, compacted);
        let (groups, arg) = match arg.and_then(|arg| Some((arg, arg.nulls()?))) {
            Some((arg, nulls)) => {
                let rows = row::find_rows_with_flag(nulls, false);
                non_null_groups = rows.iter().map(|&row| groups[row as usize]).collect::<Vec<_>>();
                compacted = (self.function != AggregateFunction::Count).then(|| arg.gather(&rows));
                (&non_null_groups[..], compacted.as_ref())
            }
            None => (groups, arg),
        };
        let groups = groups.iter().map(|&group| group as usize);
        let preferred_order = if self.function == AggregateFunction::Min {
            Ordering::Less
        } else {
            Ordering::Greater
        };
        let has_value = self.has_value.as_deref_mut().unwrap_or(&mut []);
        let mut has_overflowed = false;
        match (
            &mut self.state,
            arg.filter(|_| self.function != AggregateFunction::Count).map(Column::data),
        ) {
            (AccumulatorState::I64(counts), None) => {
                groups.clone().for_each(|group| counts[group] += 1)
            }
            (AccumulatorState::I64(sums), Some(ColumnData::I32(values))) => {
                has_overflowed =
                    accumulate(sums, groups.clone(), values, |sum, v| sum.checked_add(v.into()));
            }
            (AccumulatorState::I128(sums), Some(ColumnData::I64(values))) => {
                accumulate(sums, groups.clone(), values, |sum, v| Some(sum.wrapping_add(v.into())));
            }
            (AccumulatorState::I128(sums), Some(ColumnData::I128(values))) => {
                has_overflowed = accumulate(sums, groups.clone(), values, i128::checked_add);
            }
            (AccumulatorState::Double(sums), Some(ColumnData::I64(values))) => {
                accumulate(sums, groups.clone(), values, |sum, key| Some(sum + key_to_double(key)));
            }
            (AccumulatorState::SquaredDeviations(states), Some(ColumnData::I64(values))) => {
                accumulate(
                    states,
                    groups.clone(),
                    values,
                    |[count, mean, squared_deviations], key| {
                        let value = key_to_double(key);
                        let count = count + 1.0;
                        let new_mean = mean + (value - mean) / count;
                        Some([
                            count,
                            new_mean,
                            squared_deviations + (value - mean) * (value - new_mean),
                        ])
                    },
                );
            }
            (AccumulatorState::Extremum(extrema), Some(values)) => match_data!(extrema,
                extrema => for (group, value) in groups.clone().zip(ColumnInteger::as_slice(values)) {
                    let is_first = !core::mem::replace(&mut has_value[group], true);
                    if is_first || Ord::cmp(value, &extrema[group]) == preferred_order {
                        extrema[group] = *value;
                    }
                },
                _ => unreachable!("text uses `TextExtremum`"),
            ),
            (AccumulatorState::TextExtremum(extrema), Some(values)) => {
                for (group, value) in groups.clone().zip(values.as_strings().iter()) {
                    let is_first = !core::mem::replace(&mut has_value[group], true);
                    if is_first || value.cmp(&extrema[group]) == preferred_order {
                        extrema[group] = value.into();
                    }
                }
            }
            _ => unreachable!("the state was chosen for the argument's type"),
        }
        if matches!(self.function, AggregateFunction::Sum | AggregateFunction::Spread)
            && !has_value.is_empty()
        {
            groups.for_each(|group| has_value[group] = true);
        }
        if has_overflowed {
            data_error.get_or_insert(DataError::Overflow);
        }
    }

    /// Removes the first `group_count` groups, and returns their results.
    pub fn finish(&mut self, group_count: usize, data_error: &mut Option<DataError>) -> Column {
        fn drain_front<T>(values: &mut Vec<T>, count: usize) -> Vec<T> {
            let rest = values.split_off(count);
            core::mem::replace(values, rest)
        }
        let (min, max) = self.attr.ty.range();
        let check_range = |sum: i128| {
            if (min..=max).contains(&sum) {
                return sum;
            }
            data_error.get_or_insert(DataError::Overflow);
            0
        };
        let data = match &mut self.state {
            AccumulatorState::I64(sums) if self.attr.ty == Type::BigInt => {
                ColumnData::I64(drain_front(sums, group_count))
            }
            AccumulatorState::I64(sums) => {
                to_exact_column(self.attr.ty, drain_front(sums, group_count), check_range)
            }
            AccumulatorState::I128(sums) => {
                to_exact_column(self.attr.ty, drain_front(sums, group_count), check_range)
            }
            AccumulatorState::Double(sums) => {
                to_double_column(drain_front(sums, group_count).into_iter(), check_range)
            }
            AccumulatorState::SquaredDeviations(states) => to_double_column(
                drain_front(states, group_count)
                    .into_iter()
                    .map(|[_, _, squared_deviations]| squared_deviations),
                check_range,
            ),
            AccumulatorState::Extremum(extrema) => {
                match_data!(extrema,
                    extrema => ColumnInteger::into_data(drain_front(extrema, group_count)),
                    _ => unreachable!("text uses `TextExtremum`"),
                )
            }
            AccumulatorState::TextExtremum(extrema) => ColumnData::Text(
                drain_front(extrema, group_count).iter().map(String::as_str).collect(),
            ),
        };
        let nulls = self.has_value.as_mut().map(|has_value| {
            drain_front(has_value, group_count).into_iter().map(|has_value| !has_value)
        });
        Column::new(data, nulls.map(Iterator::collect))
    }
}

/// Combines each of `values` into its group's element of `sums`. Returns whether any overflowed.
#[inline]
fn accumulate<S: Copy, T: Copy>(
    sums: &mut [S],
    groups: impl Iterator<Item = usize>,
    values: &[T],
    combine: impl Fn(S, T) -> Option<S>,
) -> bool {
    let mut has_overflowed = false;
    for (group, &value) in groups.zip(values) {
        match combine(sums[group], value) {
            Some(sum) => sums[group] = sum,
            None => has_overflowed = true,
        }
    }
    has_overflowed
}

fn to_exact_column<T: ColumnInteger>(
    ty: Type,
    sums: Vec<T>,
    mut check_range: impl FnMut(i128) -> i128,
) -> ColumnData {
    let sums = sums.into_iter().map(|sum| check_range(sum.widen()));
    match ty.repr() {
        Repr::I128 => ColumnData::I128(sums.collect()),
        _ => ColumnData::I64(sums.map(|sum| sum as i64).collect()),
    }
}

fn to_double_column(
    sums: impl Iterator<Item = f64>,
    mut check_range: impl FnMut(i128) -> i128,
) -> ColumnData {
    ColumnData::I64(sums.map(|sum| check_range(double_to_key(sum).into()) as i64).collect())
}
