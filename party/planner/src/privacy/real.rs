//! Expressions of doubles, with arithmetic operators, for writing estimators as formulas.

use crate::sql::expr_builder;
use std::ops::{Add, Div, Mul, Sub};
use strongroom_protocol::expr::{ArithmeticOp, Comparison, Expr, MathFunction, Op, Rounding};
use strongroom_protocol::types::{Type, Value, double_to_key, key_to_double};

#[derive(Clone)]
pub(super) struct Real(pub Expr);

impl From<f64> for Real {
    fn from(value: f64) -> Real {
        Real(expr_builder::literal(Value::Int(double_to_key(value).into()), Type::Double))
    }
}

impl Real {
    /// `number` has any numeric type.
    pub fn from_number(number: &Expr) -> Real {
        Real(expr_builder::cast(number.clone(), Type::Double).expect("a number casts to a double"))
    }

    fn call(op: Op, args: impl IntoIterator<Item = Real>) -> Real {
        let args: Vec<Expr> = args.into_iter().map(|arg| arg.0).collect();
        Real(expr_builder::call(op, args).expect("the operator takes doubles"))
    }

    pub fn as_constant(&self) -> Option<f64> {
        if let Some(&Value::Int(key)) = self.0.as_literal() {
            Some(key_to_double(key as i64))
        } else {
            None
        }
    }

    pub fn sum(terms: impl IntoIterator<Item = Real>) -> Real {
        terms.into_iter().reduce(Add::add).unwrap_or(0.0.into())
    }

    /// The Euclidean norm.
    pub fn norm(terms: impl IntoIterator<Item = Real>) -> Real {
        Real::sum(
            terms
                .into_iter()
                .map(|term| Real::call(Op::Math(MathFunction::Power), [term, 2.0.into()])),
        )
        .sqrt()
    }

    pub fn sqrt(self) -> Real {
        Real::call(Op::Math(MathFunction::Sqrt), [self])
    }

    pub fn abs(self) -> Real {
        Real::call(Op::Abs, [self])
    }

    pub fn floor(self) -> Real {
        Real::call(Op::Round(Rounding::Down, 0), [self])
    }

    /// As in SQL, `max` and `min` skip a NULL.
    pub fn max(self, other: impl Into<Real>) -> Real {
        Real::call(Op::Greatest, [self, other.into()])
    }

    pub fn min(self, other: impl Into<Real>) -> Real {
        Real::call(Op::Least, [self, other.into()])
    }

    /// This, or NULL unless `guard` is at least `min`.
    pub fn require_at_least(self, guard: Real, min: f64) -> Real {
        let condition = Real::call(Op::Compare(Comparison::Ge), [guard, min.into()]);
        Real(
            expr_builder::case([(condition.0, self.0)], expr_builder::null())
                .expect("the condition is boolean"),
        )
    }
}

macro_rules! impl_operator {
    ($trait:ident, $method:ident, $arithmetic:ident, $identity:literal) => {
        impl<T: Into<Real>> $trait<T> for Real {
            type Output = Real;

            fn $method(self, other: T) -> Real {
                let other = other.into();
                if other.as_constant() == Some($identity) {
                    return self;
                }
                Real::call(Op::Arithmetic(ArithmeticOp::$arithmetic), [self, other])
            }
        }
    };
}
impl_operator!(Add, add, Add, 0.0);
impl_operator!(Sub, sub, Subtract, 0.0);
impl_operator!(Mul, mul, Multiply, 1.0);
impl_operator!(Div, div, Divide, 1.0);

impl From<&Real> for Real {
    fn from(real: &Real) -> Real {
        real.clone()
    }
}
