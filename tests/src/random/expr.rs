//! Values and conditions.

use super::data::WORDS;
use super::{QueryGenerator, Scope, ScopeColumn, ValueKind};

/// The maximum nesting depth of subqueries.
pub(super) const MAX_LEVEL: usize = 2;

impl QueryGenerator {
    pub(super) fn pick_kind(&mut self) -> ValueKind {
        self.pick(&[ValueKind::Integer, ValueKind::Integer, ValueKind::Fraction, ValueKind::Text])
    }

    /// Sometimes picks an integer column for a fraction, to exercise type coercion.
    pub(super) fn pick_column(&mut self, candidates: &[ScopeColumn], kind: ValueKind) -> String {
        let mixed = kind == ValueKind::Fraction && self.should_use(4, "mixed types");
        let kind = if mixed { ValueKind::Integer } else { kind };
        let matching: Vec<_> = candidates.iter().filter(|column| column.kind == kind).collect();
        let column = &self.pick(&matching).sql;
        if column.ends_with("_party") {
            self.record_construct("_party");
        }
        column.clone()
    }

    pub(super) fn generate_literal(&mut self, kind: ValueKind) -> String {
        match kind {
            ValueKind::Integer => self.rng.i32(0..6).to_string(),
            ValueKind::Fraction => {
                self.pick(&["0.25", "0.5", "1.00", "1.75", "2", "(-0.5)"]).into()
            }
            ValueKind::Text => format!("'{}'", self.pick(&WORDS)),
        }
    }

    fn should_use_subquery(&mut self, scope: &Scope, odds: u8) -> bool {
        let clause = scope.clause.filter(|_| scope.depth < MAX_LEVEL);
        clause.is_some_and(|clause| self.should_use(odds, &format!("subquery in {clause}")))
    }

    pub(super) fn generate_value(&mut self, scope: &Scope, kind: ValueKind, depth: u8) -> String {
        if depth == 0 || self.rng.bool() {
            return match self.rng.u8(..10) {
                0 => self.generate_literal(kind),
                1 if !scope.outer.is_empty() => self.pick_column(&scope.outer, kind),
                _ => self.pick_column(&scope.local, kind),
            };
        }
        if self.should_use_subquery(scope, 6) {
            return self.generate_scalar_subquery(scope, kind);
        }
        let specific: &[_] = match kind {
            ValueKind::Integer => &["+", "-", "*", "/", "%", "abs", "length", "strpos", "truth"],
            ValueKind::Fraction => &["+", "-", "*", "abs"],
            ValueKind::Text => &["||", "substr", "replace", "ltrim", "rtrim", "number as text"],
        };
        let form =
            self.pick_construct(&[specific, &["CASE", "CASE of", "coalesce", "nullif"]].concat());
        let a = self.generate_value(scope, kind, depth - 1);
        let literal = self.generate_literal(kind);
        let mut generate_operand = |kind| self.generate_value(scope, kind, depth - 1);
        match form {
            "+" | "-" | "||" => format!("({a} {form} {})", generate_operand(kind)),
            "*" => format!("({a} * {})", generate_operand(ValueKind::Integer)),
            "/" | "%" => {
                format!(
                    "(CAST({a} AS int) {form} nullif(CAST({} AS int), 0))",
                    generate_operand(kind)
                )
            }
            "abs" => format!("abs({a})"),
            "length" => format!("length({})", generate_operand(ValueKind::Text)),
            "strpos" => format!(
                "strpos({}, {})",
                generate_operand(ValueKind::Text),
                generate_operand(ValueKind::Text)
            ),
            "truth" => format!("CAST({} AS int)", self.generate_condition(scope, depth - 1)),
            "substr" => format!("substr({a}, {}, {})", self.rng.u8(1..4), self.rng.u8(0..4)),
            "replace" => format!("replace({a}, {literal}, {})", self.generate_literal(kind)),
            "ltrim" | "rtrim" | "coalesce" | "nullif" => {
                format!("{form}({a}, {})", generate_operand(kind))
            }
            "number as text" => format!("CAST({} AS text)", generate_operand(ValueKind::Integer)),
            "CASE of" => format!("CASE {a} WHEN {literal} THEN {} END", generate_operand(kind)),
            _ => {
                let b = generate_operand(kind);
                format!(
                    "CASE WHEN {} THEN {a} ELSE {b} END",
                    self.generate_condition(scope, depth - 1)
                )
            }
        }
    }

    pub(super) fn pick_comparison(&mut self) -> &'static str {
        self.pick(&["=", "<>", "<>", "<", "<=", ">", ">="])
    }

    pub(super) fn generate_condition(&mut self, scope: &Scope, depth: u8) -> String {
        let kind = self.pick_kind();
        if self.should_use_subquery(scope, 3) {
            return self.generate_subquery_condition(scope, kind);
        }
        if depth > 0 && self.rng.u8(..3) == 0 {
            let a = self.generate_condition(scope, depth - 1);
            return match self.pick_construct(&["AND", "OR", "OR", "NOT", "IS NOT TRUE"]) {
                "NOT" => format!("(NOT {a})"),
                "IS NOT TRUE" => format!("({a} IS NOT TRUE)"),
                op => format!("({a} {op} {})", self.generate_condition(scope, depth - 1)),
            };
        }
        let a = self.generate_value(scope, kind, depth);
        let not = self.pick(&["", "NOT "]);
        let forms = ["compare", "compare", "IS NULL", "IN list", "BETWEEN", "LIKE", "IS DISTINCT"];
        let form = self.pick_construct(&forms);
        let b = self.generate_value(scope, kind, 0);
        let literal = self.generate_literal(kind);
        match form {
            "IS NULL" => format!("({a} IS {not}NULL)"),
            "IN list" => {
                let last = if self.should_use(8, "NULL in a list") { "NULL".into() } else { b };
                format!("({a} {not}IN ({literal}, {}, {last}))", self.generate_literal(kind))
            }
            "BETWEEN" => format!("({a} {not}BETWEEN {literal} AND {b})"),
            "LIKE" => {
                let pattern = self.pick(&["a%", "%b%", "_", "%ï_e", "__%", "%本_", "%!%", "a!_%"]);
                format!(
                    "({} {not}LIKE '{pattern}' ESCAPE '!')",
                    self.generate_value(scope, ValueKind::Text, depth)
                )
            }
            "IS DISTINCT" => format!("({a} IS {not}DISTINCT FROM {b})"),
            _ => format!("({a} {} {b})", self.pick_comparison()),
        }
    }

    /// A condition between the rows of two tables.
    pub(super) fn generate_join_condition(
        &mut self,
        left: &[ScopeColumn],
        right: &[ScopeColumn],
    ) -> String {
        let forms = [
            "whole key",
            "whole key",
            "text key",
            "mixed key",
            "composite key",
            "computed key",
            "NULL-safe key",
            "either key",
            "inequality",
            "band",
            "key and band",
        ];
        let form = self.pick_construct(&forms);
        let [(a, b), (c, d), (x, y), (s, t)] =
            [ValueKind::Integer, ValueKind::Integer, ValueKind::Fraction, ValueKind::Text]
                .map(|kind| (self.pick_column(left, kind), self.pick_column(right, kind)));
        match form {
            "whole key" => format!("{a} = {b}"),
            "text key" => format!("{t} = {s}"),
            "mixed key" => format!("{} = {y}", self.pick(&[a, x])),
            "composite key" => format!("{a} = {b} AND length({s}) = length({t})"),
            "computed key" => format!("{a} + 1 = abs({b})"),
            "NULL-safe key" => format!("({a} IS NOT DISTINCT FROM {b})"),
            "either key" => format!("({a} = {b} AND {c} > 0 OR {s} = {t} AND {d} < 4)"),
            "inequality" => {
                let (a, b) = self.pick(&[(a, b), (x, y), (s, t)]);
                format!("{a} {} {b}", self.pick_comparison())
            }
            "band" => format!("{y} BETWEEN {x} - 0.5 AND {x} + 1"),
            _ => format!("{a} = {b} AND {d} > {c} - 4 AND {d} <= {c} + 3"),
        }
    }

    /// A call of an aggregate on the scope's own rows.
    pub(super) fn generate_aggregate(
        &mut self,
        scope: &Scope,
        kind: ValueKind,
        is_windowed: bool,
    ) -> String {
        let scope = &Scope { outer: Vec::new(), clause: None, ..scope.clone() };
        let name = self.pick_construct(match kind {
            ValueKind::Integer => &["count(*)", "count", "sum", "min", "max"],
            ValueKind::Fraction => &["sum", "min", "max"],
            ValueKind::Text => &["min", "max"],
        });
        let mut call = name.to_string();
        if name != "count(*)" {
            let kind = if name == "count" { self.pick_kind() } else { kind };
            let distinct = !is_windowed && self.should_use(4, "DISTINCT aggregate");
            let arg = self.generate_value(scope, kind, 1);
            call += &format!("({}{arg})", if distinct { "DISTINCT " } else { "" });
        }
        if self.should_use(5, "FILTER") {
            call += &format!(" FILTER (WHERE {})", self.generate_condition(scope, 0));
        }
        call
    }
}
