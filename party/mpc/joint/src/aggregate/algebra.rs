//! Compiles an expression over a join into a polynomial, in which each monomial has one factor per
//! operand. Summed over the join, each monomial is a scalar product.

use crate::exprs::{
    CompileResult, find_or_push, make_call, make_cast, make_is_not_null, make_literal, make_not,
    simplify_expr,
};
use crate::join_term::JoinTerm;
use std::iter::zip;
use strongroom_protocol::expr::{ArithmeticOp, Expr, Op};
use strongroom_protocol::types::{Type, Value, pow10};

/// The maximum number of monomials in a polynomial, and of cases in an expression.
const MAX_TERMS: usize = 256;

const CROSS_PARTY_COMPARISON_REASON: &str = "it compares the values of several parties other than \
    by a key equality; give each party's columns a separate condition";

const CROSS_PARTY_EXPRESSION_REASON: &str = "it combines the columns of several parties other than \
    by +, -, *, CASE and COALESCE on exact numbers";

/// One operand's factor in a monomial: the product of `values` for a row that satisfies
/// `predicates`, and otherwise 0.
#[derive(Clone, Default, PartialEq)]
pub struct Factor {
    /// Evaluated in order. Each guards the later predicates and `values` against data errors.
    pub predicates: Vec<Expr>,
    /// A NULL counts as 0.
    pub values: Vec<Expr>,
    /// If present, the rows of one join key that are equal in these expressions count once.
    pub distinct: Option<Vec<Expr>>,
}

#[derive(Clone, PartialEq)]
pub struct Monomial {
    pub weight: i128,
    /// Indexed by operand.
    pub factors: Vec<Factor>,
}

/// A sum of monomials, with a value for each row of a join. An indicator is a polynomial whose
/// value is always 0 or 1.
pub type Polynomial = Vec<Monomial>;

/// One case of an expression: the indicator of the case, and the expression's value in it.
pub type GuardedExpr = (Polynomial, Expr);

pub fn add_polynomials(mut sum: Polynomial, other: Polynomial) -> CompileResult<Polynomial> {
    for term in other {
        match sum.iter_mut().find(|existing| existing.factors == term.factors) {
            Some(existing) => {
                existing.weight = check_weight(existing.weight.checked_add(term.weight))?
            }
            None => sum.push(term),
        }
    }
    sum.retain(|term| term.weight != 0);
    check_term_count(sum.len())?;
    Ok(sum)
}

pub fn multiply_polynomials(left: &Polynomial, right: &Polynomial) -> CompileResult<Polynomial> {
    let mut products = Vec::new();
    for (a, b) in left.iter().flat_map(|a| right.iter().map(move |b| (a, b))) {
        let mut factors = a.factors.clone();
        for (factor, other) in zip(&mut factors, &b.factors) {
            for predicate in &other.predicates {
                find_or_push(&mut factor.predicates, predicate.clone());
            }
            factor.values.extend_from_slice(&other.values);
        }
        let product = Monomial { weight: check_weight(a.weight.checked_mul(b.weight))?, factors };
        products = add_polynomials(products, vec![product])?;
    }
    Ok(products)
}

fn check_weight(checked: Option<i128>) -> CompileResult<i128> {
    checked.ok_or_else(|| "its constants multiply to more than 38 digits".into())
}

fn check_term_count(term_count: usize) -> CompileResult<()> {
    if term_count > MAX_TERMS {
        return Err(format!(
            "an expression that mixes several parties' columns makes more than {MAX_TERMS} \
            products; keep each party's conditions together"
        ));
    }
    Ok(())
}

impl JoinTerm {
    pub fn make_constant(&self, weight: i128) -> Polynomial {
        let term = Monomial { weight, factors: vec![Factor::default(); self.operands.len()] };
        Vec::from_iter((weight != 0).then_some(term))
    }

    fn make_factor(&self, operand_index: usize, factor: Factor) -> Polynomial {
        let mut terms = self.make_constant(1);
        terms[0].factors[operand_index] = factor;
        terms
    }

    /// Returns the indicator of `condition`, or `None` if it references several operands.
    fn compile_local_predicate(&self, condition: Expr) -> Option<Polynomial> {
        let condition = simplify_expr(&condition);
        Some(match condition.as_literal() {
            Some(value) => self.make_constant((*value == Value::Int(1)).into()),
            None => {
                let operand_index = self.find_operand(&condition)?;
                self.make_factor(
                    operand_index,
                    Factor { predicates: vec![condition], ..Factor::default() },
                )
            }
        })
    }

    /// Returns `1 - condition`. A single operand's predicate remains a predicate, so that it still
    /// guards later factors.
    fn negate_indicator(&self, condition: &Polynomial) -> CompileResult<Polynomial> {
        if let [Monomial { weight: 1, factors }] = &condition[..]
            && let [local] =
                Vec::from_iter(factors.iter().filter(|factor| !factor.predicates.is_empty()))[..]
        {
            let is_true = make_call(
                Op::Coalesce,
                [Expr::conjunction(local.predicates.clone()), Expr::boolean(false)],
            );
            return Ok(self
                .compile_local_predicate(make_not(is_true))
                .expect("the predicates reference one operand"));
        }
        add_polynomials(
            self.make_constant(1),
            multiply_polynomials(&self.make_constant(-1), condition)?,
        )
    }

    fn conjoin_indicators(
        &self,
        conditions: impl Iterator<Item = CompileResult<Polynomial>>,
    ) -> CompileResult<Polynomial> {
        conditions.into_iter().try_fold(self.make_constant(1), |product, other| {
            multiply_polynomials(&product, &other?)
        })
    }

    /// Returns the indicator that the boolean `expr` equals `expected`, which is 0 for NULL.
    pub fn compile_indicator(&self, expr: &Expr, expected: bool) -> CompileResult<Polynomial> {
        let predicate = |expr: &Expr| {
            self.compile_local_predicate(if expected {
                expr.clone()
            } else {
                make_not(expr.clone())
            })
        };
        if let Some(predicate) = predicate(expr) {
            return Ok(predicate);
        }
        match (expr.op(), expected) {
            (Op::Not, _) => self.compile_indicator(&expr.args()[0], !expected),
            (Op::IsNull, false) => self.compile_not_null(&expr.args()[0]),
            (Op::IsNull, true) => self.negate_indicator(&self.compile_not_null(&expr.args()[0])?),
            (Op::And, true) | (Op::Or, false) => self.conjoin_indicators(
                self.merge_local_operands(expr)
                    .iter()
                    .map(|arg| self.compile_indicator(arg, expected)),
            ),
            (Op::And | Op::Or, _) => {
                let mut any = Polynomial::new();
                let mut none = self.make_constant(1);
                for arg in self.merge_local_operands(expr) {
                    let indicator = self.compile_indicator(&arg, expected)?;
                    any = add_polynomials(any, multiply_polynomials(&none, &indicator)?)?;
                    none = multiply_polynomials(&none, &self.negate_indicator(&indicator)?)?;
                }
                Ok(any)
            }
            _ => self.sum_over_cases(expr, |case| {
                predicate(case).ok_or_else(|| CROSS_PARTY_COMPARISON_REASON.into())
            }),
        }
    }

    /// Returns the arguments of the AND or OR `expr`, merging those that reference the same
    /// operand.
    fn merge_local_operands(&self, expr: &Expr) -> Vec<Expr> {
        let mut operands: Vec<Expr> = Vec::new();
        for arg in expr.args() {
            let operand_index = self.find_operand(arg);
            match operands.iter_mut().find(|existing| {
                operand_index.is_some() && self.find_operand(existing) == operand_index
            }) {
                Some(existing) => {
                    *existing = make_call(expr.op().clone(), [existing.clone(), arg.clone()])
                }
                None => operands.push(arg.clone()),
            }
        }
        operands
    }

    /// Returns the indicator of `expr IS NOT NULL`.
    pub fn compile_not_null(&self, expr: &Expr) -> CompileResult<Polynomial> {
        if !self.is_nullable(expr) {
            return Ok(self.make_constant(1));
        }
        self.sum_over_cases(expr, |case| {
            match (self.compile_local_predicate(make_is_not_null(case.clone())), case.op()) {
                _ if !self.is_nullable(case) => Ok(self.make_constant(1)),
                (Some(predicate), _) => Ok(predicate),
                (None, Op::Arithmetic(_) | Op::Cast(_)) => self
                    .conjoin_indicators(case.args().iter().map(|arg| self.compile_not_null(arg))),
                (None, Op::Compare(_)) => Err(CROSS_PARTY_COMPARISON_REASON.into()),
                (None, _) => Err(CROSS_PARTY_EXPRESSION_REASON.into()),
            }
        })
    }

    /// Compiles the exact number `expr` to its unscaled integer value, with 0 for NULL.
    pub fn compile_number(&self, expr: &Expr) -> CompileResult<Polynomial> {
        self.sum_over_cases(expr, |case| match self.find_operand(case) {
            Some(_) => self.compile_arithmetic(case),
            None => {
                multiply_polynomials(&self.compile_not_null(case)?, &self.compile_arithmetic(case)?)
            }
        })
    }

    /// Like [`JoinTerm::compile_number`] for a single case, but valid only where `expr` is not
    /// NULL.
    fn compile_arithmetic(&self, expr: &Expr) -> CompileResult<Polynomial> {
        let (_, scale) =
            expr.ty().get_precision_and_scale().ok_or(CROSS_PARTY_EXPRESSION_REASON)?;
        let scales = expr.args().iter().map(|arg| arg.ty().scale()).sum::<u8>();
        let arg = |index: usize| self.compile_arithmetic(&expr.args()[index]);
        match (expr.op(), self.find_operand(expr)) {
            (Op::Literal(Value::Int(value), _), _) => Ok(self.make_constant(*value)),
            (Op::Literal(..), _) => Ok(Polynomial::new()),
            (_, Some(operand_index)) => Ok(self.make_factor(
                operand_index,
                Factor { values: vec![expr.clone()], ..Factor::default() },
            )),
            (Op::Arithmetic(ArithmeticOp::Add), _) => add_polynomials(arg(0)?, arg(1)?),
            (Op::Arithmetic(ArithmeticOp::Subtract), _) => {
                add_polynomials(arg(0)?, multiply_polynomials(&self.make_constant(-1), &arg(1)?)?)
            }
            (Op::Arithmetic(ArithmeticOp::Multiply), _) if scale == scales => {
                multiply_polynomials(&arg(0)?, &arg(1)?)
            }
            (Op::Cast(_), _) if scale >= scales => {
                multiply_polynomials(&self.make_constant(pow10(scale - scales)), &arg(0)?)
            }
            _ => Err(CROSS_PARTY_EXPRESSION_REASON.into()),
        }
    }

    fn sum_over_cases(
        &self,
        expr: &Expr,
        compile_case: impl Fn(&Expr) -> CompileResult<Polynomial>,
    ) -> CompileResult<Polynomial> {
        let add = |sum, (when, case): &GuardedExpr| {
            add_polynomials(sum, multiply_polynomials(when, &compile_case(case)?)?)
        };
        self.split_cases(expr)?.iter().try_fold(Polynomial::new(), add)
    }

    /// Splits `expr` into cases, of which exactly one applies to each row. No case contains a
    /// conditional that references several operands.
    pub fn split_cases(&self, expr: &Expr) -> CompileResult<Vec<GuardedExpr>> {
        if self.find_operand(expr).is_some() {
            return Ok(vec![(self.make_constant(1), expr.clone())]);
        }
        let cases = match expr.op() {
            Op::And | Op::Or | Op::Not | Op::IsNull => self.split_truth_values(expr)?,
            Op::Case => {
                let (branches, otherwise) = expr.args().as_chunks();
                let branch = |[when, then]: &[Expr; 2]| {
                    Ok((self.compile_indicator(when, true)?, then.clone()))
                };
                self.split_branches(branches.iter().map(branch), &otherwise[0])?
            }
            Op::Coalesce => {
                let (last, leading) = expr.args().split_last().expect("there is an argument");
                self.split_branches(
                    leading.iter().map(|arg| Ok((self.compile_not_null(arg)?, arg.clone()))),
                    last,
                )?
            }
            op => {
                let choices = expr.args().iter().map(|arg| match arg.ty() {
                    Type::Boolean => self.split_truth_values(arg),
                    _ => self.split_cases(arg),
                });
                let apply = |(when, args)| (when, simplify_expr(&make_call(op.clone(), args)));
                self.combine_cases(choices)?.into_iter().map(apply).collect()
            }
        };
        let possible = cases.into_iter().filter(|(when, _)| !when.is_empty());
        Ok(possible.map(|(when, case)| (when, make_cast(case, expr.ty()))).collect())
    }

    /// Returns the Cartesian product of `lists`, with each combination's indicator.
    pub fn combine_cases(
        &self,
        lists: impl Iterator<Item = CompileResult<Vec<GuardedExpr>>>,
    ) -> CompileResult<Vec<(Polynomial, Vec<Expr>)>> {
        let mut combinations = vec![(self.make_constant(1), Vec::new())];
        for cases in lists {
            let cases = cases?;
            let prefixes = std::mem::take(&mut combinations);
            for (prefix_condition, exprs) in &prefixes {
                for (when, case) in &cases {
                    let when = multiply_polynomials(prefix_condition, when)?;
                    let exprs = exprs.iter().chain([case]).cloned().collect();
                    combinations.extend((!when.is_empty()).then_some((when, exprs)));
                    check_term_count(combinations.len())?;
                }
            }
        }
        Ok(combinations)
    }

    fn split_truth_values(&self, expr: &Expr) -> CompileResult<Vec<GuardedExpr>> {
        let is_true = self.compile_indicator(expr, true)?;
        let is_false = self.compile_indicator(expr, false)?;
        let is_null = match self.is_nullable(expr) {
            true => self.negate_indicator(&add_polynomials(is_true.clone(), is_false.clone())?)?,
            false => Polynomial::new(),
        };
        let null = make_literal(Value::Null, Type::Boolean);
        Ok(vec![(is_true, Expr::boolean(true)), (is_false, Expr::boolean(false)), (is_null, null)])
    }

    /// Splits a CASE or COALESCE: a branch applies only if no earlier one does.
    fn split_branches(
        &self,
        branches: impl Iterator<Item = CompileResult<GuardedExpr>>,
        otherwise: &Expr,
    ) -> CompileResult<Vec<GuardedExpr>> {
        let mut cases = Vec::new();
        let mut remaining = self.make_constant(1);
        for branch in branches.chain([Ok((self.make_constant(1), otherwise.clone()))]) {
            let (when, then) = branch?;
            let taken = multiply_polynomials(&remaining, &when)?;
            for (inner_condition, case) in self.split_cases(&then)? {
                cases.push((multiply_polynomials(&taken, &inner_condition)?, case));
            }
            check_term_count(cases.len())?;
            remaining = multiply_polynomials(&remaining, &self.negate_indicator(&when)?)?;
        }
        Ok(cases)
    }
}
