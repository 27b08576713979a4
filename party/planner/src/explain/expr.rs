//! Formats a plan's expressions in an SQL-like syntax.

use strongroom_protocol::expr::{
    ArithmeticOp, ColumnId, Comparison, Expr, Op, TextFunction, TimeFunction,
};
use strongroom_protocol::text;
use strongroom_protocol::types::{Type, Value};

pub(crate) fn format_value(value: &Value, ty: Type) -> String {
    match value {
        Value::Null => "NULL".into(),
        Value::Text(text) => {
            format!("'{}'", text.replace('\'', "''").replace(char::is_control, "\u{fffd}"))
        }
        Value::Int(int) => {
            let mut formatted = String::new();
            text::format(*int, ty, &mut formatted);
            if ty.is_time() { format!("'{formatted}'") } else { formatted }
        }
    }
}

fn get_infix_operator(op: &Op) -> Option<&'static str> {
    Some(match op {
        Op::And => "AND",
        Op::Or => "OR",
        Op::NotDistinct => "IS NOT DISTINCT FROM",
        Op::Compare(Comparison::Eq) => "=",
        Op::Compare(Comparison::Ne) => "<>",
        Op::Compare(Comparison::Lt) => "<",
        Op::Compare(Comparison::Le) => "<=",
        Op::Compare(Comparison::Gt) => ">",
        Op::Compare(Comparison::Ge) => ">=",
        Op::Arithmetic(ArithmeticOp::Add) | Op::Time(TimeFunction::Add) => "+",
        Op::Arithmetic(ArithmeticOp::Subtract) | Op::Time(TimeFunction::Difference) => "-",
        Op::Arithmetic(ArithmeticOp::Multiply) => "*",
        Op::Arithmetic(ArithmeticOp::Divide) => "/",
        Op::Arithmetic(ArithmeticOp::Remainder) => "%",
        Op::Text(TextFunction::Concat) => "||",
        Op::Text(TextFunction::Like { .. }) => "LIKE",
        _ => return None,
    })
}

/// Returns the `Debug` form of `variant` in lower case. So renaming a variant changes the output.
pub(super) fn format_lowercase(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

pub fn format_expr(expr: &Expr, get_name: &dyn Fn(ColumnId) -> String) -> String {
    let operand = |arg: &Expr| {
        if get_infix_operator(arg.op()).is_some() {
            format!("({})", format_expr(arg, get_name))
        } else {
            format_expr(arg, get_name)
        }
    };
    let args: Vec<String> = expr.args().iter().map(operand).collect();
    if let Some(infix) = get_infix_operator(expr.op()) {
        return args.join(&format!(" {infix} "));
    }
    let function = match expr.op() {
        Op::Column(id, _) => return get_name(*id),
        Op::Literal(literal, ty) => return format_value(literal, *ty),
        Op::Parameter(name, _) => return format!("${name}"),
        Op::Cast(ty) => return format!("{}::{ty}", args[0]),
        Op::Try => return format!("TRY({})", format_expr(&expr.args()[0], get_name)),
        Op::Not => return format!("NOT {}", args[0]),
        Op::IsNull => return format!("{} IS NULL", args[0]),
        Op::In(list) => {
            let list: Vec<String> =
                list.iter().map(|item| format_value(item, expr.args()[0].ty())).collect();
            return format!("{} IN ({})", args[0], list.join(", "));
        }
        Op::Case => {
            let (branches, otherwise) = args.as_chunks();
            let branches: String =
                branches.iter().map(|[when, then]| format!("WHEN {when} THEN {then} ")).collect();
            return format!("CASE {branches}ELSE {} END", otherwise[0]);
        }
        Op::Keyed(call) => return crate::legacy::call::format_call(call, &args.join(", ")),
        Op::Math(function) => format_lowercase(function),
        Op::Text(function) => format_lowercase(function),
        Op::Time(function) => format_lowercase(function),
        other => format_lowercase(other),
    };
    format!("{function}({})", args.join(", "))
}
