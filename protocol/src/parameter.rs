//! Parameters: values that the parties agree on for each run, within bounds that they signed.

use crate::expr::{Expr, Op};
use crate::logical_plan::LogicalPlan;
use crate::plan::Plan;
use crate::types::{Type, Value};
use alloc::string::String;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// The maximum total width of all references to text parameters. Substitution copies the value for
/// each reference.
pub const MAX_PARAMETER_CHARS: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    pub ty: Type,
    pub bounds: ParameterBounds,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ParameterBounds {
    /// An inclusive range.
    Between(Value, Value),
    Among(Vec<Value>),
}

impl Parameter {
    pub fn accepts_value(&self, value: &Value) -> bool {
        let is_within_bounds = match &self.bounds {
            ParameterBounds::Between(min, max) => (min..=max).contains(&value),
            ParameterBounds::Among(values) => values.contains(value),
        };
        is_within_bounds && *value != Value::Null && value.fits(self.ty)
    }
}

impl Plan {
    /// Substitutes `values` for the parameters. Returns `None` unless there is exactly one value
    /// for each parameter, within its bounds.
    pub fn with_values(mut self, values: &[Value]) -> Option<Plan> {
        fn visit_expressions(node: &mut LogicalPlan, substitute: &mut impl FnMut(&mut Expr)) {
            node.operator.exprs_mut().into_iter().for_each(&mut *substitute);
            node.inputs.iter_mut().for_each(|input| visit_expressions(input, substitute));
        }
        let parameters = core::mem::take(&mut self.parameters);
        let is_accepted = |(parameter, value): (&Parameter, _)| {
            parameter.ty.is_valid() && parameter.accepts_value(value)
        };
        if parameters.len() != values.len() || !parameters.iter().zip(values).all(is_accepted) {
            return None;
        }
        // A reference that is undeclared, has the wrong type or exceeds `MAX_PARAMETER_CHARS` is
        // left in the plan, which then fails validation.
        let mut remaining_chars = MAX_PARAMETER_CHARS;
        let mut substitute = |expr: &mut Expr| {
            *expr = expr.replace(&mut |subexpression| match *subexpression.op() {
                Op::Parameter(ref name, ty) => {
                    let index = parameters
                        .iter()
                        .position(|parameter| parameter.name == *name && parameter.ty == ty)?;
                    remaining_chars =
                        remaining_chars.checked_sub(crate::complexity::get_text_chars(ty))?;
                    Expr::new(Op::Literal(values[index].clone(), ty), Vec::new())
                }
                _ => None,
            });
        };
        self.inputs
            .iter_mut()
            .flat_map(|input| input.filter.iter_mut().chain(&mut input.columns))
            .for_each(&mut substitute);
        self.outputs
            .iter_mut()
            .flat_map(|output| &mut output.sort_columns)
            .for_each(|(_, expr)| substitute(expr));
        self.queries_mut().for_each(|query| visit_expressions(&mut query.root, &mut substitute));
        Some(self)
    }
}
