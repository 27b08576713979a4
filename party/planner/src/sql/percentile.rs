//! Lowers percentiles to a window that ranks each group's values, and aggregates that select by
//! rank.

use super::error::{LocateError, Result};
use super::expr::ExpressionBinder;
use super::expr_builder;
use super::scalar::bind_scalar;
use super::scope::OrderByItem;
use super::window::WindowCall;
use crate::privacy::StatisticFunction;
use sqlparser::ast;
use strongroom_protocol::expr::ArithmeticOp::{Add, Multiply, Remainder, Subtract};
use strongroom_protocol::expr::{Comparison, Expr};
use strongroom_protocol::logical_plan::AggregateFunction;
use strongroom_protocol::privacy::FRACTION_UNIT;
use strongroom_protocol::types::{Type, Value, pow10};
use strongroom_protocol::window::{FrameAggregate, WindowFrame, WindowFunction};

pub(super) const FUNCTION_NAMES: [&str; 3] = ["median", "percentile_cont", "percentile_disc"];

impl ExpressionBinder<'_, '_> {
    pub(super) fn bind_percentile(
        &mut self,
        name: &str,
        call: &ast::Function,
        args: &[&ast::Expr],
    ) -> Result<Expr> {
        let (fraction, mut order) = match (name == "median", args, &call.within_group[..]) {
            (true, [value], []) => {
                let expr = self.bind_expr(value)?;
                let span = ast::Spanned::span(*value);
                (
                    expr_builder::number("0.5")?,
                    OrderByItem { expr, descending: false, nulls_first: false, span },
                )
            }
            (false, [fraction], order @ [_]) => (
                self.bind_fraction(fraction).located_at(*fraction)?,
                self.bind_order_by(order, &[])?.remove(0),
            ),
            (true, ..) => return Err("write median(value)".into()),
            _ => return Err(format!("write {name}(fraction) WITHIN GROUP (ORDER BY value)").into()),
        };
        self.apply_filter_clause(call, std::slice::from_mut(&mut order.expr))?;
        let Some(&Value::Int(numerator)) = fraction.as_literal() else {
            unreachable!("the fraction is a constant")
        };
        let ascending = numerator as f64 / pow10(fraction.ty().scale()) as f64;
        let ascending = if order.descending { 1.0 - ascending } else { ascending };
        let function =
            StatisticFunction::Quantile((ascending * f64::from(FRACTION_UNIT)).round() as u32);
        let value = order.expr.clone();
        let exact = self.lower_percentile(name, fraction, order)?;
        Ok(self.defer_call(call, Some(function), Some(value), exact))
    }

    fn lower_percentile(
        &mut self,
        name: &str,
        fraction: Expr,
        mut order: OrderByItem,
    ) -> Result<Expr> {
        order.nulls_first = false;
        let value = order.expr.clone();
        let count = WindowFunction::Framed(
            FrameAggregate::Fold(AggregateFunction::Count),
            None,
            WindowFrame::Rows([None; 2]),
        );
        let [rank, count] = [(WindowFunction::RowNumber, None), (count, Some(value.clone()))].map(
            |(function, arg)| {
                let id = self.binder.ids.allocate();
                self.extracted.ranks.push(WindowCall::new(id, vec![order.clone()], function, arg));
                Expr::column(id, Type::BigInt)
            },
        );
        // The value with the smallest rank that is at least `position`.
        let mut value_at_rank = |position: Expr| {
            let reached = expr_builder::compare(Comparison::Ge, rank.clone(), position)?;
            let function =
                if order.descending { AggregateFunction::Max } else { AggregateFunction::Min };
            self.register_aggregate(
                function,
                Some(expr_builder::case([(reached, value.clone())], expr_builder::null())?),
                false,
            )
        };
        if name == "percentile_disc" {
            return Ok(value_at_rank(expr_builder::arithmetic(Multiply, fraction, count)?)?);
        }
        let position = |count| {
            let gaps = expr_builder::arithmetic(Subtract, count, expr_builder::int(1))?;
            expr_builder::arithmetic(
                Add,
                expr_builder::arithmetic(Multiply, fraction.clone(), gaps)?,
                expr_builder::int(1),
            )
        };
        let to_double = |expr| expr_builder::coerce(expr, Type::Double);
        let low = to_double(value_at_rank(bind_scalar("floor", vec![position(count.clone())?])?)?)?;
        let gap = expr_builder::arithmetic(
            Subtract,
            to_double(value_at_rank(position(count)?)?)?,
            low.clone(),
        )?;
        let position =
            position(self.register_aggregate(AggregateFunction::Count, Some(value), false)?)?;
        let weight = expr_builder::arithmetic(Remainder, position, expr_builder::int(1))?;
        Ok(expr_builder::arithmetic(Add, low, expr_builder::arithmetic(Multiply, gap, weight)?)?)
    }

    fn bind_fraction(&mut self, sql: &ast::Expr) -> Result<Expr> {
        let fraction =
            expr_builder::cast_to_decimal(expr_builder::coerce_to_number(self.bind_expr(sql)?)?)?;
        match fraction.as_literal() {
            Some(Value::Int(value)) if (0..=pow10(fraction.ty().scale())).contains(value) => {
                Ok(fraction)
            }
            _ => Err("this must be a constant from 0 to 1".into()),
        }
    }
}
