//! Window functions.

use super::aggregate;
use super::binder::Binder;
use super::error::{LocateError, Result, reject_unsupported};
use super::expr::ExpressionBinder;
use super::expr_builder::{self, BuildResult};
use super::interval::{self, BoundTerm};
use super::plan_builder::{self, ProjectionBuilder};
use super::scalar::get_integer_constant;
use super::scope::{OrderByItem, identifier_matches};
use sqlparser::ast::{self, NamedWindowExpr, WindowFrameBound, WindowFrameUnits, WindowType};
use strongroom_protocol::expr::ArithmeticOp::{Add, Divide, Multiply, Remainder, Subtract};
use strongroom_protocol::expr::{ColumnId, Comparison, Expr};
use strongroom_protocol::logical_plan::{AggregateFunction, LogicalPlan, Operator};
use strongroom_protocol::types::{Type, Value};
use strongroom_protocol::window::{FrameAggregate, WindowFrame, WindowFunction, WindowSpec};

pub(super) const FUNCTION_NAMES: [&str; 11] = [
    "cume_dist",
    "dense_rank",
    "first_value",
    "lag",
    "last_value",
    "lead",
    "nth_value",
    "ntile",
    "percent_rank",
    "rank",
    "row_number",
];

/// The maximum offset of a ROWS or GROUPS frame.
const MAX_OFFSET: i64 = 10_000;

const ENTIRE_PARTITION: WindowFrame = WindowFrame::Rows([None, None]);
const UP_TO_PEERS: WindowFrame = WindowFrame::Groups([None, Some(0)]);

/// A window function whose operands are still expressions.
#[derive(Clone)]
pub(super) struct WindowCall {
    pub id: ColumnId,
    pub partition: Vec<Expr>,
    order: Vec<OrderByItem>,
    /// Its argument and RANGE bounds are set later, from `arg` and `range_bounds`.
    function: WindowFunction,
    arg: Option<Expr>,
    range_bounds: [Option<Expr>; 2],
}

impl WindowCall {
    pub fn new(
        id: ColumnId,
        order: Vec<OrderByItem>,
        function: WindowFunction,
        arg: Option<Expr>,
    ) -> Self {
        WindowCall { id, partition: Vec::new(), order, function, arg, range_bounds: [None, None] }
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let order = self.order.iter_mut().map(|item| &mut item.expr);
        self.partition
            .iter_mut()
            .chain(order)
            .chain(&mut self.arg)
            .chain(self.range_bounds.iter_mut().flatten())
    }
}

impl ExpressionBinder<'_, '_> {
    /// Resolves the named windows that `over` inherits from.
    fn resolve_window_spec(&self, over: &WindowType) -> Result<ast::WindowSpec> {
        let reference_to = |name: &ast::Ident| ast::WindowSpec {
            window_name: Some(name.clone()),
            partition_by: Vec::new(),
            order_by: Vec::new(),
            window_frame: None,
        };
        let mut spec = match over {
            WindowType::WindowSpec(spec) => spec.clone(),
            WindowType::NamedWindow(name) => reference_to(name),
        };
        let mut definitions = self.named_windows;
        while let Some(name) = spec.window_name.take() {
            let index =
                definitions.iter().position(|window| identifier_matches(&name, &window.0.value));
            let index = index.ok_or_else(|| format!("there is no window `{name}`"))?;
            let base = match &definitions[index].1 {
                NamedWindowExpr::WindowSpec(base) => base.clone(),
                NamedWindowExpr::NamedWindow(name) => reference_to(name),
            };
            let has_conflict = !spec.partition_by.is_empty()
                || !(spec.order_by.is_empty() || base.order_by.is_empty());
            reject_unsupported([(
                has_conflict,
                "changing a named window's PARTITION BY or ORDER BY",
            )])?;
            let order_by = [base.order_by, spec.order_by].concat();
            let window_frame = spec.window_frame.or(base.window_frame);
            spec = ast::WindowSpec { order_by, window_frame, ..base };
            definitions = &definitions[..index];
        }
        Ok(spec)
    }

    /// Checks the WINDOW clause, whether or not it is used.
    pub(super) fn check_named_windows(&mut self) -> Result<()> {
        let definitions = self.named_windows;
        let extracted = std::mem::take(self.extracted);
        for (index, window) in definitions.iter().enumerate() {
            let name = &window.0;
            if definitions[..index]
                .iter()
                .any(|previous| identifier_matches(name, &previous.0.value))
            {
                return Err(format!("WINDOW defines `{name}` twice")).located_at(window);
            }
            self.bind_window_function("rank", &[], &WindowType::NamedWindow(name.clone()))
                .located_at(window)?;
        }
        *self.extracted = extracted;
        Ok(())
    }

    pub(super) fn bind_window_function(
        &mut self,
        name: &str,
        args: &[Expr],
        over: &WindowType,
    ) -> Result<Expr> {
        let spec = self.resolve_window_spec(over)?;
        let partition = self.bind_exprs(&spec.partition_by)?;
        let mut order = self.bind_order_by(&spec.order_by, &[])?;
        let (frame, range_bounds) = match &spec.window_frame {
            Some(frame) => self.bind_frame(frame, &mut order)?,
            None => (if order.is_empty() { ENTIRE_PARTITION } else { UP_TO_PEERS }, [None, None]),
        };
        let mut add = |function: WindowFunction, arg: Option<Expr>| -> BuildResult {
            let ty = match (function, &arg) {
                (
                    WindowFunction::Framed(FrameAggregate::Fold(AggregateFunction::Spread), ..),
                    _,
                ) => {
                    return Err("over a window this needs exact numbers; cast to a decimal".into());
                }
                (WindowFunction::Framed(FrameAggregate::Fold(aggregate), ..), Some(arg)) => {
                    aggregate.get_result_type(arg.ty()).ok_or("this cannot be summed")?
                }
                (_, arg) => arg.as_ref().map_or(Type::BigInt, Expr::ty),
            };
            // Equal calls share a column, so that ORDER BY can repeat a selected call.
            let is_equal = |call: &&WindowCall| {
                (call.function, &call.arg, &call.partition) == (function, &arg, &partition)
                    && (&call.order, &call.range_bounds) == (&order, &range_bounds)
            };
            if let Some(call) = self.extracted.windows.iter().find(is_equal) {
                return Ok(Expr::column(call.id, ty));
            }
            let id = self.binder.ids.allocate();
            let partition = partition.clone();
            let order = order.clone();
            self.binder.normalization.record_selected_value(&Expr::column(id, ty), arg.as_ref());
            self.extracted.windows.push(WindowCall {
                id,
                partition,
                order,
                function,
                arg,
                range_bounds: range_bounds.clone(),
            });
            Ok(Expr::column(id, ty))
        };
        Ok(lower_window_function(name, args, frame, &mut add)?)
    }

    /// Binds a frame. For RANGE with an offset, also returns the bound expressions, and casts the
    /// sort key in `order` to their type.
    fn bind_frame(
        &mut self,
        frame: &ast::WindowFrame,
        order: &mut [OrderByItem],
    ) -> Result<(WindowFrame, [Option<Expr>; 2])> {
        let bounds =
            [&frame.start_bound, frame.end_bound.as_ref().unwrap_or(&WindowFrameBound::CurrentRow)];
        let get_bound_rank = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::Preceding(offset) => offset.iter().count(),
            WindowFrameBound::CurrentRow => 2,
            WindowFrameBound::Following(offset) => 4 - offset.iter().count(),
        };
        let bound_ranks = bounds.map(get_bound_rank);
        if bound_ranks[0] > bound_ranks[1] || bound_ranks[0] == 4 || bound_ranks[1] == 0 {
            return Err("this frame ends before it starts".into());
        }
        // For each bound: `None` if UNBOUNDED, `Some(None)` for CURRENT ROW, and otherwise the
        // offset and whether it is FOLLOWING.
        let offsets = bounds.map(|bound| match bound {
            WindowFrameBound::CurrentRow => Some(None),
            WindowFrameBound::Preceding(offset) => {
                offset.as_deref().map(|offset| Some((offset, false)))
            }
            WindowFrameBound::Following(offset) => {
                offset.as_deref().map(|offset| Some((offset, true)))
            }
        });
        if frame.units != WindowFrameUnits::Range || offsets.iter().flatten().all(Option::is_none) {
            let [start, end] = offsets.map(|frame_bound| {
                let count = |(sql, is_following)| {
                    Ok(get_integer_constant(&self.bind_expr(sql)?, 0..=MAX_OFFSET)
                        .located_at(sql)?
                        * if is_following { 1 } else { -1 })
                };
                frame_bound.map(|offset| offset.map_or(Result::Ok(0), count)).transpose()
            });
            let create_frame = if frame.units == WindowFrameUnits::Rows {
                WindowFrame::Rows
            } else {
                WindowFrame::Groups
            };
            return Ok((create_frame([start?, end?]), [None, None]));
        }
        let [key] = order else {
            return Err("RANGE with an offset needs exactly one ORDER BY column".into());
        };
        let mut values = vec![key.expr.clone()];
        for offset in offsets.iter().flatten() {
            values.push(offset.map_or(Ok(key.expr.clone()), |(sql, is_following)| {
                let offset = self.bind_term(sql, false)?;
                if !offset
                    .exprs()
                    .all(|component| matches!(component.as_literal(), Some(Value::Int(0..))))
                {
                    return Err("an offset must be a constant, 0 or more").located_at(sql);
                }
                let op = if is_following != key.descending { Add } else { Subtract };
                // Widen an integer key, so that adding the offset cannot overflow.
                let from = if key.expr.ty().is_integer() {
                    expr_builder::cast_to_decimal(key.expr.clone())?
                } else {
                    key.expr.clone()
                };
                interval::arithmetic(op, from.into(), offset)
                    .and_then(BoundTerm::into_scalar)
                    .located_at(sql)
            })?);
        }
        let mut values = expr_builder::unify_types(values)?.into_iter();
        key.expr = values.next().expect("the sort key is the first value");
        Ok((
            WindowFrame::Range([None, None]),
            offsets.map(|frame_bound| frame_bound.and_then(|_| values.next())),
        ))
    }
}

fn lower_window_function(
    name: &str,
    args: &[Expr],
    frame: WindowFrame,
    add: &mut dyn FnMut(WindowFunction, Option<Expr>) -> BuildResult,
) -> BuildResult {
    let count =
        |frame| WindowFunction::Framed(FrameAggregate::Fold(AggregateFunction::Count), None, frame);
    let decrement = |expr| expr_builder::arithmetic(Subtract, expr, expr_builder::int(1));
    let build_ratio = |numerator, denominator| {
        expr_builder::ratio(expr_builder::cast(numerator, Type::Double)?, denominator)
    };
    match (name, args) {
        ("row_number", []) => add(WindowFunction::RowNumber, None),
        ("rank", []) => add(WindowFunction::Rank, None),
        ("dense_rank", []) => add(WindowFunction::DenseRank, None),
        ("cume_dist", []) => {
            build_ratio(add(count(UP_TO_PEERS), None)?, add(count(ENTIRE_PARTITION), None)?)
        }
        ("percent_rank", []) => {
            let below = decrement(add(WindowFunction::Rank, None)?)?;
            let others = decrement(add(count(ENTIRE_PARTITION), None)?)?;
            expr_builder::coalesce([build_ratio(below, others)?, expr_builder::int(0)])
        }
        ("ntile", [tiles]) => {
            get_integer_constant(tiles, 1..=i32::MAX.into())?;
            // The first tiles have one row more than the others.
            let preceding_rows = decrement(add(WindowFunction::RowNumber, None)?)?;
            let rows = add(count(ENTIRE_PARTITION), None)?;
            let [small_tile_rows, large_tile_count] = [Divide, Remainder]
                .map(|op| expr_builder::arithmetic(op, rows.clone(), tiles.clone()));
            let small_tile_rows = small_tile_rows?;
            let large_tile_count = large_tile_count?;
            let large_tile_rows =
                expr_builder::arithmetic(Add, small_tile_rows.clone(), expr_builder::int(1))?;
            let is_in_large_tile = expr_builder::compare(
                Comparison::Lt,
                preceding_rows.clone(),
                expr_builder::arithmetic(
                    Multiply,
                    large_tile_count.clone(),
                    large_tile_rows.clone(),
                )?,
            )?;
            let small_tile_index = expr_builder::arithmetic(
                Divide,
                expr_builder::arithmetic(Subtract, preceding_rows.clone(), large_tile_count)?,
                small_tile_rows,
            )?;
            expr_builder::arithmetic(
                Add,
                expr_builder::case(
                    [(
                        is_in_large_tile,
                        expr_builder::arithmetic(Divide, preceding_rows, large_tile_rows)?,
                    )],
                    small_tile_index,
                )?,
                expr_builder::int(1),
            )
        }
        ("first_value", [x]) => {
            add(WindowFunction::Framed(FrameAggregate::First, None, frame), Some(x.clone()))
        }
        ("last_value", [x]) => {
            add(WindowFunction::Framed(FrameAggregate::Last, None, frame), Some(x.clone()))
        }
        ("nth_value", [x, position]) => {
            let ahead =
                WindowFrame::Rows([Some(get_integer_constant(position, 1..=MAX_OFFSET)? - 1); 2]);
            let ahead =
                add(WindowFunction::Framed(FrameAggregate::First, None, ahead), Some(x.clone()))?;
            let value =
                add(WindowFunction::Framed(FrameAggregate::First, None, frame), Some(ahead))?;
            let present =
                expr_builder::compare(Comparison::Ge, add(count(frame), None)?, position.clone())?;
            expr_builder::case([(present, value)], expr_builder::null())
        }
        ("lag" | "lead", [x, rest @ ..]) if rest.len() <= 2 => {
            let offset = rest
                .first()
                .map_or(Ok(1), |offset| get_integer_constant(offset, -MAX_OFFSET..=MAX_OFFSET))?;
            let frame = WindowFrame::Rows([Some(if name == "lag" { -offset } else { offset }); 2]);
            let value =
                add(WindowFunction::Framed(FrameAggregate::First, None, frame), Some(x.clone()))?;
            let Some(otherwise) = rest.get(1) else { return Ok(value) };
            let missing = expr_builder::compare(
                Comparison::Eq,
                add(count(frame), None)?,
                expr_builder::int(0),
            )?;
            expr_builder::case([(missing, otherwise.clone())], value)
        }
        _ => aggregate::lower_aggregate(name, args, &mut |aggregate, arg| {
            add(WindowFunction::Framed(FrameAggregate::Fold(aggregate), None, frame), arg)
        }),
    }
}

impl Binder<'_> {
    /// Adds window operators for `calls`. The `ties` columns break ties between peer rows.
    pub(super) fn add_windows(
        &mut self,
        rel: LogicalPlan,
        calls: Vec<WindowCall>,
        ties: &[ColumnId],
    ) -> LogicalPlan {
        let results: Vec<ColumnId> = calls.iter().map(|call| call.id).collect();
        let mut computed = ProjectionBuilder::new(&rel);
        let mut windows = Vec::<WindowSpec>::new();
        for mut call in calls {
            let order = self.build_sort_keys(&mut computed, &call.order);
            let result = |expr: &Expr| expr.as_column().filter(|id| results.contains(id));
            let mut id = |expr: &Expr| {
                result(expr).unwrap_or_else(|| computed.get_or_add_column(&mut self.ids, expr))
            };
            let partition = plan_builder::deduplicate(call.partition.iter().map(&mut id));
            if let WindowFunction::Framed(_, arg, frame) = &mut call.function {
                *arg = call.arg.as_ref().map(&mut id);
                if let WindowFrame::Range(range_bounds) = frame {
                    *range_bounds = call
                        .range_bounds
                        .each_ref()
                        .map(|frame_bound| frame_bound.as_ref().map(&mut id));
                }
            }
            let new =
                WindowSpec { tie_breakers: ties.to_vec(), ..WindowSpec::new(partition, order) };
            let has_same_ordering = |window: &WindowSpec| {
                (&window.partition, &window.order) == (&new.partition, &new.order)
            };
            let index = windows.iter().position(has_same_ordering).unwrap_or(windows.len());
            if index == windows.len() {
                windows.push(new.clone());
            }
            let calls = vec![(call.id, call.function)];
            if call.arg.as_ref().and_then(result).is_none() {
                windows[index].calls.extend(calls);
                continue;
            }
            // A call that reads another call's result needs a second window, with the same row
            // order.
            let row_number = self.ids.allocate();
            windows[index].calls.push((row_number, WindowFunction::RowNumber));
            windows.push(WindowSpec { tie_breakers: vec![row_number], calls, ..new });
        }
        windows
            .into_iter()
            .fold(computed.add_to(rel), |rel, window| Operator::Window(window).with_inputs([rel]))
    }
}
