//! Binds and formats calls of the SQL functions that use a legacy key.

use crate::diagnostics::suggest_name;
use crate::sql::expr_builder::{self, BuildResult};
use strongroom_protocol::expr::{Expr, Op};
use strongroom_protocol::legacy::{KeyedCall, KeyedFunction, PlaintextEncoding};
use strongroom_protocol::types::Value;

const ECB: &str = "tdes_ecb_decrypt";
const CBC: &str = "tdes_cbc_decrypt";
const X9_9: &str = "x9_9_verify";
const X9_19: &str = "x9_19_verify";

const PADDING_NAMES: [(&str, PlaintextEncoding); 3] = [
    ("pkcs5", PlaintextEncoding::Pkcs5),
    ("zeros", PlaintextEncoding::Zeros),
    ("hex", PlaintextEncoding::Hex),
];

pub(crate) fn is_keyed_function(name: &str) -> bool {
    [ECB, CBC, X9_9, X9_19].contains(&name)
}

/// Binds a call of the keyed function `name`. `collect_used_keys` later checks that the key is
/// declared.
pub(crate) fn bind_call(name: &str, args: &[Expr]) -> BuildResult {
    let (function, value_count) = match (name, args) {
        (ECB, [_, _] | [_, _, _]) => (KeyedFunction::DecryptEcb(parse_padding(args.get(2))?), 1),
        (CBC, [_, _, _] | [_, _, _, _]) => {
            (KeyedFunction::DecryptCbc(parse_padding(args.get(3))?), 2)
        }
        (X9_9, [_, _, _]) => (KeyedFunction::VerifyX99, 2),
        (X9_19, [_, _, _]) => (KeyedFunction::VerifyX919, 2),
        (ECB, _) => return Err("it takes ('key', ciphertext [, 'padding'])".into()),
        (CBC, _) => return Err("it takes ('key', ciphertext, iv [, 'padding'])".into()),
        _ => return Err("it takes ('key', message, mac)".into()),
    };
    let Some(Value::Text(key)) = args[0].as_literal() else {
        return Err("its first argument must be the quoted name of one of [legacy_keys]".into());
    };
    let call = KeyedCall { function, key: key.clone(), schedule: None };
    expr_builder::call(Op::Keyed(call), &args[1..=value_count])
}

fn parse_padding(arg: Option<&Expr>) -> Result<PlaintextEncoding, String> {
    let padding_name = match arg.map(Expr::as_literal) {
        None => return Ok(PlaintextEncoding::Pkcs5),
        Some(Some(Value::Text(padding_name))) => padding_name,
        Some(_) => return Err("the padding must be quoted text".into()),
    };
    let entry = PADDING_NAMES.iter().find(|(name, _)| name == padding_name);
    let hint = || suggest_name(padding_name, PADDING_NAMES.map(|(name, _)| name));
    entry
        .map(|entry| entry.1)
        .ok_or_else(|| format!("there is no padding `{padding_name}`{}", hint()))
}

/// Formats `call` as SQL. `values` holds its formatted data arguments.
pub(crate) fn format_call(call: &KeyedCall, values: &str) -> String {
    let (name, plaintext) = match call.function {
        KeyedFunction::DecryptEcb(plaintext) => (ECB, Some(plaintext)),
        KeyedFunction::DecryptCbc(plaintext) => (CBC, Some(plaintext)),
        KeyedFunction::VerifyX99 => (X9_9, None),
        KeyedFunction::VerifyX919 => (X9_19, None),
    };
    let padding = PADDING_NAMES.iter().find(|entry| Some(entry.1) == plaintext);
    let padding = padding.map_or(String::new(), |(name, _)| format!(", '{name}'"));
    format!("{name}('{}', {values}{padding})", call.key)
}
