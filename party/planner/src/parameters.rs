//! Parses the `[params]` section, and the parameter values of one run.

use crate::diagnostics::suggest_name;
use crate::sql;
use serde::Deserialize;
use strongroom_protocol::parameter::{Parameter, ParameterBounds};
use strongroom_protocol::plan::Plan;
use strongroom_protocol::text::{self, ExcessDigitsPolicy};
use strongroom_protocol::types::{Type, Value};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RawParameter {
    r#type: String,
    min: Option<toml::Value>,
    max: Option<toml::Value>,
    among: Option<Vec<toml::Value>>,
}

fn parse_value(text: &str, ty: Type) -> Result<Value, String> {
    let value = match ty {
        Type::Text { .. } => Some(Value::Text(text.into())).filter(|value| value.fits(ty)),
        _ => text::parse(text.as_bytes(), ty, ExcessDigitsPolicy::Reject).ok().map(Value::Int),
    };
    value.ok_or_else(|| format!("{text:?} is not a value of type {ty}"))
}

pub(crate) fn parse_parameter(name: String, raw: RawParameter) -> Result<Parameter, String> {
    let create_error = |message| format!("parameter `{name}`: {message}");
    let (ty, _) = sql::parse_column_type(&raw.r#type).map_err(create_error)?;
    let value = |value: &toml::Value| {
        let raw = match value {
            toml::Value::String(text) => text.clone(),
            toml::Value::Integer(number) => number.to_string(),
            toml::Value::Float(number) => number.to_string(),
            toml::Value::Boolean(boolean) => boolean.to_string(),
            toml::Value::Datetime(time) => time.to_string(),
            _ => return Err(create_error("each bound is one value".into())),
        };
        parse_value(&raw, ty).map_err(create_error)
    };
    let bounds = match (&raw.min, &raw.max, raw.among.as_deref()) {
        (Some(min), Some(max), None) if value(min)? <= value(max)? => {
            ParameterBounds::Between(value(min)?, value(max)?)
        }
        (None, None, Some(values @ [_, ..])) => {
            ParameterBounds::Among(values.iter().map(value).collect::<Result<_, _>>()?)
        }
        _ => {
            return Err(create_error(
                "it needs a `min` and a `max` with min <= max, or a list `among`".into(),
            ));
        }
    };
    Ok(Parameter { name, ty, bounds })
}

/// Creates the implicit parameter that selects a stored instance of `model`, by its ID of 32
/// hexadecimal digits.
pub(crate) fn create_model_id_parameter(model: &str) -> Parameter {
    let [min, max] = ["0", "f"].map(|digit| Value::Text(digit.repeat(32)));
    Parameter {
        name: model.into(),
        ty: Type::Text { chars: 32 },
        bounds: ParameterBounds::Between(min, max),
    }
}

/// Describes the accepted values of `parameter`, for messages.
pub(crate) fn describe_bounds(parameter: &Parameter) -> String {
    if *parameter == create_model_id_parameter(&parameter.name) {
        return "a kept model's id, as the run that sealed it printed".into();
    }
    let format_value = |value| crate::explain::format_value(value, parameter.ty);
    match &parameter.bounds {
        ParameterBounds::Between(min, max) => {
            format!("from {} to {}", format_value(min), format_value(max))
        }
        ParameterBounds::Among(values) => {
            format!("one of {}", values.iter().map(format_value).collect::<Vec<_>>().join(", "))
        }
    }
}

/// Returns one accepted value for each parameter, so that the plan can be validated.
pub fn get_sample_values(plan: &Plan) -> Vec<Value> {
    let sample = |parameter: &Parameter| match &parameter.bounds {
        ParameterBounds::Between(min, _) => min.clone(),
        ParameterBounds::Among(values) => values[0].clone(),
    };
    plan.parameters.iter().map(sample).collect()
}

/// Parses `NAME=VALUE` assignments into one value per parameter, in the plan's order.
pub fn parse_parameter_values(plan: &Plan, assignments: &[String]) -> Result<Vec<Value>, String> {
    let mut values = vec![None; plan.parameters.len()];
    for text in assignments {
        let create_error = |message: String| format!("--param {text}: {message}");
        let (name, raw) =
            text.split_once('=').ok_or_else(|| create_error("write it as NAME=VALUE".into()))?;
        let hint =
            || suggest_name(name, plan.parameters.iter().map(|parameter| &parameter.name[..]));
        let index = plan.parameters.iter().position(|parameter| parameter.name == name);
        let index = index.ok_or_else(|| {
            create_error(format!("the contract has no parameter `{name}`{}", hint()))
        })?;
        let value = parse_value(raw, plan.parameters[index].ty).map_err(create_error)?;
        if !plan.parameters[index].accepts_value(&value) {
            return Err(create_error(format!(
                "the contract says that it is {}",
                describe_bounds(&plan.parameters[index])
            )));
        }
        if values[index].replace(value).is_some() {
            return Err(create_error("this parameter has a value already".into()));
        }
    }
    let require_value = |(value, parameter): (Option<Value>, &Parameter)| {
        value.ok_or_else(|| {
            format!("add --param {}=VALUE, {}", parameter.name, describe_bounds(parameter))
        })
    };
    values.into_iter().zip(&plan.parameters).map(require_value).collect()
}
