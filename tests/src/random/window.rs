//! Calls of window functions.

use super::{QueryGenerator, Scope, ValueKind};

impl QueryGenerator {
    pub(super) fn generate_window_call(&mut self, scope: &Scope, kind: ValueKind) -> String {
        let scope = &Scope { clause: None, ..scope.clone() };
        let key = self.pick_kind();
        let partition = match self.should_use(2, "PARTITION BY") {
            true => format!("PARTITION BY {} ", self.pick_column(&scope.local, key)),
            false => String::new(),
        };
        let key = self.pick(&[ValueKind::Integer, ValueKind::Fraction]);
        let partial_order = format!(
            "ORDER BY {} {}",
            self.pick_column(&scope.local, key),
            self.generate_sort_direction()
        );
        // Rows that tie under this order are equal in every visible column.
        let total_order = scope
            .local
            .iter()
            .fold(partial_order.clone(), |sql, c| sql + ", " + &c.sql + " NULLS LAST");
        let mut names = vec!["lag", "lead", "first_value", "last_value", "nth_value"];
        names.extend(["window aggregate"; 8]);
        if kind == ValueKind::Integer {
            names.extend(["row_number", "rank", "dense_rank", "ntile"]);
        }
        let name = self.pick_construct(&names);
        let value = self.pick_column(&scope.local, kind);
        let (call, order) = match name {
            "row_number" => ("row_number()".into(), total_order),
            "rank" | "dense_rank" => (format!("{name}()"), partial_order),
            "ntile" => (format!("ntile({})", self.rng.u8(1..6)), total_order),
            "lag" | "lead" => {
                let rest = format!(", {}, {}", self.rng.u8(0..4), self.generate_literal(kind));
                (format!("{name}({value}{})", self.pick(&["", &rest])), total_order)
            }
            "window aggregate" => {
                let order = match self
                    .pick_construct(&["no order", "no frame", "ROWS", "RANGE", "GROUPS"])
                {
                    "no order" => String::new(),
                    "no frame" => partial_order,
                    "ROWS" => total_order + &self.generate_frame("ROWS"),
                    units => partial_order + &self.generate_frame(units),
                };
                (self.generate_aggregate(scope, kind, true), order)
            }
            _ => {
                let nth = if name == "nth_value" { self.pick(&[", 1", ", 2", ", 3"]) } else { "" };
                let units = self.pick(&["ROWS", "GROUPS"]);
                (format!("{name}({value}{nth})"), total_order + &self.generate_frame(units))
            }
        };
        format!("{call} OVER ({partition}{order})")
    }

    fn generate_frame(&mut self, units: &str) -> String {
        let edges = [
            "UNBOUNDED PRECEDING",
            "n PRECEDING",
            "CURRENT ROW",
            "n FOLLOWING",
            "UNBOUNDED FOLLOWING",
        ];
        let start = self.rng.usize(0..4);
        let end = self.rng.usize(start.max(1)..5);
        let [start, end] = [("from", start), ("to", end)].map(|(side, index)| {
            self.record_construct(&format!("{side} {}", edges[index]));
            edges[index].replace('n', &self.rng.u8(0..4).to_string())
        });
        format!(" {units} BETWEEN {start} AND {end}")
    }
}
