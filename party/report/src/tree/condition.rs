//! The conditions of a rule, as `rules(model)` writes them.

use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer};
use std::cmp::Ordering;
use std::fmt;

#[derive(Clone, PartialEq)]
pub struct RuleCondition {
    pub feature: String,
    pub operator: RuleOperator,
    pub value: RuleLiteral,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RuleOperator {
    Less,
    GreaterOrEqual,
    Equal,
}

#[derive(Clone, PartialEq)]
pub enum RuleLiteral {
    Number(f64, String),
    /// A date or time in ISO format, whose text order is chronological.
    Time(String),
    Category(String),
}

impl PartialOrd for RuleLiteral {
    /// Different numbers that round to the same `f64` are unordered, so no wrong tree is built from
    /// them.
    fn partial_cmp(&self, other: &RuleLiteral) -> Option<Ordering> {
        match (self, other) {
            _ if self == other => Some(Ordering::Equal),
            (RuleLiteral::Number(left, _), RuleLiteral::Number(right, _)) if left != right => {
                left.partial_cmp(right)
            }
            (RuleLiteral::Time(left), RuleLiteral::Time(right)) => left.partial_cmp(right),
            _ => None,
        }
    }
}

impl fmt::Display for RuleCondition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (RuleLiteral::Number(_, value)
        | RuleLiteral::Time(value)
        | RuleLiteral::Category(value)) = &self.value;
        let operator = match self.operator {
            RuleOperator::Less => "<",
            RuleOperator::GreaterOrEqual => "≥",
            RuleOperator::Equal => "=",
        };
        write!(formatter, "{} {operator} {value}", self.feature)
    }
}

/// Parses a conjunction of comparisons. Returns `None` for any other SQL, or for a truncated rule.
pub fn parse_rule(rule: &str) -> Option<Vec<RuleCondition>> {
    if rule == "true" {
        return Some(Vec::new());
    }
    let mut tokens = Tokenizer::new(&PostgreSqlDialect {}, rule).tokenize().ok()?;
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    let is_and = |token: &Token| matches!(token, Token::Word(word) if word.keyword == Keyword::AND);
    tokens.split(is_and).map(parse_condition).collect()
}

fn parse_condition(tokens: &[Token]) -> Option<RuleCondition> {
    use Token::{Minus, Number, SingleQuotedString, Word};
    let [Word(feature), operator, value @ ..] = tokens else { return None };
    let number = |text: String| Some(RuleLiteral::Number(text.parse().ok()?, text));
    let operator = match operator {
        Token::Lt => RuleOperator::Less,
        Token::GtEq => RuleOperator::GreaterOrEqual,
        Token::Eq => RuleOperator::Equal,
        _ => return None,
    };
    let value = match value {
        [Number(digits, _)] => number(digits.clone())?,
        [Minus, Number(digits, _)] => number(format!("-{digits}"))?,
        [Word(_), SingleQuotedString(time)] => RuleLiteral::Time(time.clone()),
        [SingleQuotedString(text)] => RuleLiteral::Category(format!("‘{text}’")),
        [Word(boolean)] => RuleLiteral::Category(boolean.value.clone()),
        _ => return None,
    };
    Some(RuleCondition { feature: feature.value.clone(), operator, value })
}
