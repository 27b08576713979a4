//! Converts SQL type names to plan types.

use sqlparser::ast::{CharacterLength, DataType, ExactNumberInfo, TimezoneInfo};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use strongroom_protocol::types::{MAX_CHARS, MAX_PRECISION, Type};

const TYPE_NAMES: &str =
    "boolean, smallint, int, bigint, decimal(p,s), double, date, timestamp or varchar(n)";

/// A SQL type name, whose length or precision may be unspecified.
pub(super) enum DeclaredType {
    Sized(Type),
    AnyText,
    AnyDecimal,
}

pub(super) fn convert_type(ty: &DataType) -> Result<DeclaredType, String> {
    use DataType as D;
    Ok(DeclaredType::Sized(match ty {
        D::Bool | D::Boolean => Type::Boolean,
        D::SmallInt(None) | D::Int2(None) => Type::SmallInt,
        D::Int(None) | D::Integer(None) | D::Int4(None) => Type::Int,
        D::BigInt(None) | D::Int8(None) => Type::BigInt,
        D::Double(_) | D::DoublePrecision | D::Float(_) | D::Float4 | D::Float8 | D::Real => {
            Type::Double
        }
        D::Date => Type::Date,
        D::Timestamp(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => Type::Timestamp,
        D::Numeric(digits) | D::Decimal(digits) | D::Dec(digits) => match *digits {
            ExactNumberInfo::None => return Ok(DeclaredType::AnyDecimal),
            ExactNumberInfo::Precision(precision) => create_decimal_type(precision, 0)?,
            ExactNumberInfo::PrecisionAndScale(precision, scale) => {
                create_decimal_type(precision, scale)?
            }
        },
        D::Text | D::Varchar(None) | D::CharacterVarying(None) => return Ok(DeclaredType::AnyText),
        D::Char(None) | D::Character(None) => Type::Text { chars: 1 },
        D::Varchar(Some(CharacterLength::IntegerLength { length, .. }))
        | D::CharacterVarying(Some(CharacterLength::IntegerLength { length, .. }))
        | D::Char(Some(CharacterLength::IntegerLength { length, .. }))
        | D::Character(Some(CharacterLength::IntegerLength { length, .. })) => {
            match u16::try_from(*length) {
                Ok(chars @ 1..=MAX_CHARS) => Type::Text { chars },
                _ => return Err(format!("a varchar holds from 1 to {MAX_CHARS} characters")),
            }
        }
        D::Timestamp(..) | D::Datetime(_) => {
            return Err(format!(
                "`{ty}` is not a type here; use timestamp, which has microseconds and no time zone"
            ));
        }
        _ => return Err(format!("`{ty}` is not a type here; use {TYPE_NAMES}")),
    }))
}

fn create_decimal_type(precision: u64, scale: i64) -> Result<Type, String> {
    let ty = u8::try_from(precision).ok().zip(u8::try_from(scale).ok());
    ty.map(|(precision, scale)| Type::Decimal { precision, scale }).filter(|ty| ty.is_valid()).ok_or_else(|| {
        format!("a decimal has from 1 to {MAX_PRECISION} digits, and its scale cannot exceed its precision")
    })
}

/// Parses a column declaration, such as `int not null`, into its type and nullability.
pub(crate) fn parse_column_type(declared: &str) -> Result<(Type, bool), String> {
    let create_error =
        || format!("`{declared}` is not a type; write {TYPE_NAMES}, then `not null` if it applies");
    let mut parser =
        Parser::new(&PostgreSqlDialect {}).try_with_sql(declared).map_err(|_| create_error())?;
    let ty = parser.parse_data_type().map_err(|_| create_error())?;
    let is_not_null = parser.parse_keywords(&[Keyword::NOT, Keyword::NULL]);
    let nullable =
        !is_not_null && (parser.parse_keyword(Keyword::NULL) || parser.peek_token() == Token::EOF);
    match convert_type(&ty)? {
        _ if parser.parse_one_of_keywords(&[Keyword::PRIMARY, Keyword::UNIQUE]).is_some() => {
            Err("a type takes only `not null`; name a key beside `columns`, as in unique = \"id\""
                .into())
        }
        _ if parser.peek_token() != Token::EOF => Err(create_error()),
        DeclaredType::Sized(ty) => Ok((ty, nullable)),
        DeclaredType::AnyText => {
            Err("give the maximum length, as in varchar(40), so that data sizes do not depend on the text"
                .into())
        }
        DeclaredType::AnyDecimal => {
            Err("give the precision and scale, as in decimal(12,2)".into())
        }
    }
}
