//! Scalar expressions. One can be built or decoded only if it is well typed.

use crate::legacy::KeyedCall;
use crate::postorder::{PostorderTree, impl_postorder_serde};
use crate::types::{Type, Value};
use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Ordering;
use serde::{Deserialize, Serialize};

/// The maximum depth of an expression tree.
pub const MAX_EXPR_DEPTH: usize = 200;

/// Identifies a column within one query of a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ColumnId(pub u32);

impl ColumnId {
    /// This id and all higher ids are reserved for the engine's internal columns.
    pub const RESERVED: ColumnId = ColumnId(1 << 31);
}

pub type ColumnSet = BTreeSet<ColumnId>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    Column(ColumnId, Type),
    Literal(Value, Type),
    /// A placeholder that [`Plan::with_values`](crate::plan::Plan::with_values) replaces with a
    /// literal.
    Parameter(String, Type),
    Cast(Type),
    Not,
    And,
    Or,
    IsNull,
    Compare(Comparison),
    /// Equality under which NULL equals NULL.
    NotDistinct,
    /// Membership in a sorted list without NULLs.
    In(Vec<Value>),
    /// The arguments are pairs of a condition and a result, followed by the `ELSE` result.
    Case,
    Coalesce,
    NullIf,
    Greatest,
    Least,
    /// The arguments are a scalar subquery's value and its row count. Returns the value, or a data
    /// error if the count exceeds 1.
    Single,
    /// As `Single`, where the count is the number of `min_group` groups that one row belongs to.
    Once,
    Arithmetic(ArithmeticOp),
    Abs,
    /// Rounds to the given number of decimal places.
    Round(Rounding, i8),
    Math(MathFunction),
    Text(TextFunction),
    Time(TimeFunction),
    /// A call that needs a legacy key, so only the card can evaluate it.
    Keyed(KeyedCall),
    /// Evaluates its argument with every data error replaced by NULL.
    Try,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Comparison {
    #[inline]
    pub fn is_satisfied_by(self, order: Ordering) -> bool {
        match self {
            Comparison::Eq => order.is_eq(),
            Comparison::Ne => order.is_ne(),
            Comparison::Lt => order.is_lt(),
            Comparison::Le => order.is_le(),
            Comparison::Gt => order.is_gt(),
            Comparison::Ge => order.is_ge(),
        }
    }

    /// Returns the comparison that is true exactly where this one is false.
    pub fn negate(self) -> Comparison {
        match self {
            Comparison::Eq => Comparison::Ne,
            Comparison::Ne => Comparison::Eq,
            Comparison::Lt => Comparison::Ge,
            Comparison::Le => Comparison::Gt,
            Comparison::Gt => Comparison::Le,
            Comparison::Ge => Comparison::Lt,
        }
    }

    /// Returns the equivalent comparison for swapped operands: `Lt` becomes `Gt`.
    pub fn swap_operands(self) -> Comparison {
        match self {
            Comparison::Lt => Comparison::Gt,
            Comparison::Le => Comparison::Ge,
            Comparison::Gt => Comparison::Lt,
            Comparison::Ge => Comparison::Le,
            symmetric => symmetric,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ArithmeticOp {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rounding {
    /// Rounds a tie away from zero, except that it rounds a double to an even integer.
    Nearest,
    TowardZero,
    Down,
    Up,
    /// Rounds every tie away from zero.
    HalfAwayFromZero,
}

/// Functions of numbers, whose result is a double.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MathFunction {
    Sqrt,
    Exp,
    Ln,
    Log10,
    Power,
    /// The logarithm of the second argument to the base of the first.
    Log,
}

/// String functions, named and defined as in PostgreSQL. The hash functions return hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TextFunction {
    Concat,
    Length,
    Upper,
    Lower,
    Initcap,
    Reverse,
    Repeat,
    Translate,
    Trim {
        start: bool,
        end: bool,
    },
    Substring,
    Left,
    Right,
    Position,
    Replace,
    SplitPart,
    Pad {
        start: bool,
        chars: u16,
    },
    Like {
        escape: Option<char>,
    },
    Md5,
    Sha1,
    Sha256,
    /// Parses the first argument as a date. In the second, `Y`, `M` and `D` each stand for a field,
    /// `-` for an optional separator, and `?` for any one character.
    ToDate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimeFunction {
    AddMonths,
    /// Adds days to a date, or microseconds to a timestamp.
    Add,
    /// The first argument minus the second: days for dates, or microseconds for timestamps.
    Difference,
    Extract(TimePart),
    Truncate(TimePart),
    MakeDate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimePart {
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
    /// 0 (Sunday) to 6.
    DayOfWeek,
    /// 1 (Monday) to 7.
    IsoDayOfWeek,
    DayOfYear,
    Epoch,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expr {
    op: Op,
    args: Vec<Expr>,
    ty: Type,
}

impl Expr {
    /// Returns `None` if the types of `args` are invalid for `op`.
    pub fn new(op: Op, args: Vec<Expr>) -> Option<Expr> {
        let ty = crate::typing::infer_result_type(&op, &args)?;
        Some(Expr { op, args, ty })
    }

    pub fn column(id: ColumnId, ty: Type) -> Expr {
        Expr { op: Op::Column(id, ty), args: Vec::new(), ty }
    }

    pub fn boolean(value: bool) -> Expr {
        let op = Op::Literal(Value::Int(value.into()), Type::Boolean);
        Expr { op, args: Vec::new(), ty: Type::Boolean }
    }

    /// The conjunction of boolean expressions.
    pub fn conjunction(mut args: Vec<Expr>) -> Expr {
        debug_assert!(args.iter().all(|arg| arg.ty == Type::Boolean));
        match args.len() {
            0 => Expr::boolean(true),
            1 => args.remove(0),
            _ => Expr { op: Op::And, args, ty: Type::Boolean },
        }
    }

    pub fn op(&self) -> &Op {
        &self.op
    }

    pub fn args(&self) -> &[Expr] {
        &self.args
    }

    pub fn ty(&self) -> Type {
        self.ty
    }

    pub fn as_column(&self) -> Option<ColumnId> {
        if let Op::Column(id, _) = self.op { Some(id) } else { None }
    }

    /// Matches a column reference, optionally under one injective cast from an integer to an exact
    /// numeric type.
    pub fn as_widened_column(&self) -> Option<ColumnId> {
        match (&self.op, &self.args[..]) {
            (Op::Cast(to), [from])
                if from.ty.is_integer() && to.get_precision_and_scale().is_some() =>
            {
                from.as_column()
            }
            _ => self.as_column(),
        }
    }

    /// Matches a column reference under any number of casts that are injective and cannot fail.
    pub fn as_lossless_column(&self) -> Option<ColumnId> {
        match (&self.op, &self.args[..]) {
            (Op::Cast(to), [from]) if from.ty.fits_within(*to) => from.as_lossless_column(),
            _ => self.as_column(),
        }
    }

    pub fn as_literal(&self) -> Option<&Value> {
        if let Op::Literal(value, _) = &self.op { Some(value) } else { None }
    }

    /// Calls `visit` on this expression and on every subexpression, in preorder.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        visit(self);
        self.args.iter().for_each(|arg| arg.walk(visit));
    }

    pub(crate) fn visit_keyed_calls_mut(&mut self, visit: &mut impl FnMut(&mut KeyedCall)) {
        if let Op::Keyed(call) = &mut self.op {
            visit(call);
        }
        self.args.iter_mut().for_each(|arg| arg.visit_keyed_calls_mut(visit));
    }

    pub fn collect_columns(&self) -> ColumnSet {
        let mut columns = ColumnSet::new();
        self.walk(&mut |expr| columns.extend(expr.as_column()));
        columns
    }

    /// Replaces each outermost subexpression for which `get_replacement` returns `Some`. A
    /// replacement must have the type of the original.
    pub fn replace(&self, get_replacement: &mut impl FnMut(&Expr) -> Option<Expr>) -> Expr {
        if let Some(replacement) = get_replacement(self) {
            debug_assert_eq!(replacement.ty, self.ty);
            return replacement;
        }
        let args = self.args.iter().map(|arg| arg.replace(get_replacement)).collect();
        Expr { op: self.op.clone(), args, ty: self.ty }
    }

    pub fn rename_columns(&self, get_new_id: &impl Fn(ColumnId) -> ColumnId) -> Expr {
        self.replace(&mut |expr| expr.as_column().map(|id| Expr::column(get_new_id(id), expr.ty)))
    }

    /// Flattens nested `AND`s into a list, omitting literal `TRUE`.
    pub fn into_conjuncts(self) -> Vec<Expr> {
        match self.op {
            Op::And => self.args.into_iter().flat_map(Expr::into_conjuncts).collect(),
            Op::Literal(Value::Int(1), _) => Vec::new(),
            _ => alloc::vec![self],
        }
    }

    /// Whether the result can be NULL, given which columns can.
    pub fn is_nullable(&self, is_column_nullable: &impl Fn(ColumnId) -> bool) -> bool {
        let mut args = self.args.iter().map(|arg| arg.is_nullable(is_column_nullable));
        match &self.op {
            Op::Column(id, _) => is_column_nullable(*id),
            Op::Literal(value, _) => *value == Value::Null,
            Op::IsNull | Op::NotDistinct => false,
            Op::NullIf | Op::Try => true,
            Op::Coalesce | Op::Greatest | Op::Least => args.all(|nullable| nullable),
            Op::Case => {
                let last = self.args.len() - 1;
                args.enumerate()
                    .any(|(index, nullable)| nullable && (index % 2 == 1 || index == last))
            }
            _ => args.any(|nullable| nullable),
        }
    }
}

impl PostorderTree for Expr {
    type Label = Op;
    const MAX_DEPTH: usize = MAX_EXPR_DEPTH;

    fn as_label_and_children(&self) -> (&Op, &[Expr]) {
        (&self.op, &self.args)
    }

    fn build(op: Op, args: Vec<Expr>) -> Option<Expr> {
        Expr::new(op, args)
    }
}
impl_postorder_serde!(Expr);
