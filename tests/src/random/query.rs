//! Queries, subqueries and joins.

use super::data::COLUMNS;
use super::expr::MAX_LEVEL;
use super::{QueryGenerator, Scope, ScopeColumn, ValueKind};

impl Scope {
    fn with_clause(&self, clause: &'static str) -> Scope {
        Scope { clause: Some(clause), ..self.clone() }
    }
}

impl QueryGenerator {
    pub(super) fn generate_statement(&mut self) -> String {
        self.alias_count = 0;
        self.scan_count = 0;
        self.cte = None;
        if self.should_use(20, "heavy key") {
            return self.generate_skewed_join();
        }
        let mut sql = String::new();
        if self.should_use(6, "WITH") {
            let name = self.next_alias();
            let rows = self.generate_table_query(&Scope::default());
            sql = format!("WITH {name} AS ({rows}) ");
            self.cte = Some((name, std::mem::take(&mut self.scan_count)));
        }
        let kinds: Vec<ValueKind> = (0..self.rng.u8(1..5)).map(|_| self.pick_kind()).collect();
        sql += &self.generate_query(&Scope::default(), &kinds);
        if self.should_use(3, "ordered") {
            sql += &self.generate_order_by(kinds.len());
            if self.rng.bool() {
                sql += &self.generate_limit();
            }
        }
        sql
    }

    fn generate_skewed_join(&mut self) -> String {
        let extra_condition =
            self.pick(&["", " AND a.n < b.n", " AND a.s <> b.s", " AND a.x = b.n + 3"]);
        let from = match self.pick(&["JOIN", "LEFT JOIN", "FULL JOIN", "EXISTS", "NOT EXISTS"]) {
            join if join.ends_with("JOIN") => {
                format!("{join} heavy_b b ON a.k = b.k{extra_condition}")
            }
            test => {
                format!("WHERE {test} (SELECT 1 FROM heavy_b b WHERE a.k = b.k{extra_condition})")
            }
        };
        let side = if from.contains("JOIN") { "b" } else { "a" };
        format!("SELECT a.s, count(*), avg(a.n * {side}.x) FROM heavy_a a {from} GROUP BY a.s")
    }

    pub(super) fn generate_sort_direction(&mut self) -> String {
        let direction = self.pick_construct(&["ASC", "DESC"]);
        format!("{direction} {}", self.pick_construct(&["NULLS FIRST", "NULLS LAST"]))
    }

    fn generate_order_by(&mut self, columns: usize) -> String {
        let mut keys: Vec<_> = (1..=columns)
            .map(|index| format!("{index} {}", self.generate_sort_direction()))
            .collect();
        self.rng.shuffle(&mut keys);
        format!(" ORDER BY {}", keys.join(", "))
    }

    fn generate_limit(&mut self) -> String {
        self.record_construct("LIMIT");
        let offset = if self.should_use(3, "OFFSET") { " OFFSET 2" } else { "" };
        format!(" LIMIT {}{offset}", self.rng.u8(1..12))
    }

    /// A query with the columns that tables have.
    fn generate_table_query(&mut self, enclosing: &Scope) -> String {
        let scope = Scope { depth: enclosing.depth + 1, ..enclosing.clone() };
        let mut rows = self.generate_query(&scope, &COLUMNS.map(|(_, kind)| kind));
        if self.should_use(5, "LIMIT in a subquery") {
            rows = rows + &self.generate_order_by(COLUMNS.len()) + &self.generate_limit();
        }
        format!("SELECT c0 AS k, c1 AS n, c2 AS x, c3 AS s FROM ({rows}) {}", self.next_alias())
    }

    /// `enclosing.local` must be empty.
    fn generate_query(&mut self, enclosing: &Scope, kinds: &[ValueKind]) -> String {
        let first = self.generate_select(enclosing, kinds);
        if self.rng.u8(..7) > 0 {
            return first;
        }
        let op = self.pick_construct(&["UNION", "UNION ALL", "INTERSECT", "EXCEPT"]);
        format!("{first} {op} {}", self.generate_select(enclosing, kinds))
    }

    fn generate_select(&mut self, enclosing: &Scope, kinds: &[ValueKind]) -> String {
        let (mut scope, mut rest) = self.generate_from_where(enclosing);
        let mut aggregated = Vec::new();
        if self.should_use(4, "GROUP BY") {
            let plain = Scope { outer: Vec::new(), clause: None, ..scope.clone() };
            let mut keys = [ValueKind::Integer, ValueKind::Fraction, ValueKind::Text]
                .map(|kind| ScopeColumn { sql: self.pick_column(&plain.local, kind), kind })
                .to_vec();
            if self.should_use(4, "computed group") {
                keys[0].sql = format!("abs({})", keys[0].sql);
            }
            self.rng.shuffle(&mut keys);
            let count = self.rng.usize(1..=3);
            let list: Vec<_> = keys[..count].iter().map(|key| &key.sql[..]).collect();
            rest += &format!(" GROUP BY {}", list.join(", "));
            // SQLite rejects an outer query's aggregate inside a subquery.
            let correlates = count == 3 && !keys.iter().any(|key| key.sql.starts_with("abs"));
            let mut results = [ValueKind::Integer, ValueKind::Fraction, ValueKind::Text]
                .map(|kind| ScopeColumn { sql: self.generate_aggregate(&plain, kind, false), kind })
                .to_vec();
            if correlates {
                scope.local = keys;
                aggregated = results;
            } else {
                results.extend(keys.drain(..count));
                scope.local = results;
                scope.depth = MAX_LEVEL;
            }
            if self.should_use(2, "HAVING") {
                let having = self.generate_condition(&scope.with_clause("HAVING"), 1);
                rest += &format!(" HAVING {having} OR count(*) > {}", self.rng.u8(1..4));
            }
        }
        let is_windowed = self.rng.u8(..4) == 0;
        let generate_item = |(index, &kind): (usize, &ValueKind)| {
            let sql = match self.rng.bool() {
                true if is_windowed => self.generate_window_call(&scope, kind),
                true if !aggregated.is_empty() => self.pick_column(&aggregated, kind),
                _ => self.generate_value(&scope.with_clause("SELECT"), kind, 2),
            };
            format!("{sql} AS c{index}")
        };
        let mut items: Vec<_> = kinds.iter().enumerate().map(generate_item).collect();
        if self.should_use(8, "DISTINCT") {
            items[0].insert_str(0, "DISTINCT ");
        }
        format!("SELECT {} {rest}", items.join(", "))
    }

    /// FROM and WHERE.
    fn generate_from_where(&mut self, enclosing: &Scope) -> (Scope, String) {
        let (mut sql, local) = self.generate_table_reference(enclosing);
        let mut scope = Scope { local, ..enclosing.clone() };
        let mut conditions = Vec::new();
        let joins =
            self.pick(if enclosing.depth == 0 { &[0, 0, 1, 1, 1, 2, 3] } else { &[0, 0, 0, 1] });
        for count in 0..joins {
            if count == 1 {
                self.record_construct("multi-way join");
            }
            let (table, columns) = self.generate_table_reference(enclosing);
            if table.split_once(' ').is_some_and(|(name, _)| sql.starts_with(&format!("{name} t")))
            {
                self.record_construct("self join");
            }
            let mut on = self.generate_join_condition(&scope.local, &columns);
            let left = scope.local.clone();
            let join = self.pick_construct(&[
                "JOIN",
                "JOIN",
                "LEFT JOIN",
                "RIGHT JOIN",
                "FULL JOIN",
                "CROSS JOIN",
            ]);
            scope.local.extend(columns.clone());
            if self.should_use(3, "more in ON") {
                // In an outer join a subquery may use only one side.
                let local =
                    if join == "JOIN" { scope.local.clone() } else { self.pick(&[left, columns]) };
                let scope = Scope { local, ..scope.with_clause("ON") };
                on += &format!(" AND {}", self.generate_condition(&scope, 1));
            }
            sql += &format!(" {join} {table}");
            match join {
                "CROSS JOIN" if joins == 1 && self.rng.bool() => {}
                "CROSS JOIN" => conditions.push(on),
                _ => sql += &format!(" ON {on}"),
            }
        }
        if !scope.outer.is_empty() && self.rng.u8(..5) > 0 {
            conditions.push(self.generate_join_condition(&scope.outer, &scope.local));
        }
        if self.should_use(2, "WHERE") {
            conditions.push(self.generate_condition(&scope.with_clause("WHERE"), 2));
        }
        if !conditions.is_empty() {
            sql += &format!(" WHERE {}", conditions.join(" AND "));
        }
        (scope, format!("FROM {sql}"))
    }

    fn generate_table_reference(&mut self, enclosing: &Scope) -> (String, Vec<ScopeColumn>) {
        let table = if enclosing.depth < MAX_LEVEL && self.should_use(8, "subquery in FROM") {
            format!("({})", self.generate_table_query(enclosing))
        } else if let Some((name, scans)) = self.cte.clone()
            && self.should_use(2, "use of WITH")
        {
            self.scan_count += scans;
            name
        } else if self.should_use(30, "empty table") {
            "void".into()
        } else {
            self.pick(&["one", "two", "pool"]).into()
        };
        self.scan_count += usize::from(["void", "one", "two", "pool"].contains(&&table[..]));
        let alias = self.next_alias();
        let party = (table == "pool").then_some(("_party", ValueKind::Text));
        let qualify_column = |(name, kind)| ScopeColumn { sql: format!("{alias}.{name}"), kind };
        let columns = COLUMNS.into_iter().chain(party).map(qualify_column).collect();
        (format!("{table} {alias}"), columns)
    }

    /// The scope in which a subquery starts.
    fn create_subquery_scope(&mut self, scope: &Scope, form: &str) -> Scope {
        let correlated = self.rng.u8(..3) > 0;
        self.record_construct(&format!("{}correlated {form}", if correlated { "" } else { "un" }));
        if scope.depth > 0 {
            self.record_construct("two deep");
        }
        let outer = if correlated { [&scope.local[..], &scope.outer].concat() } else { Vec::new() };
        Scope { local: Vec::new(), outer, depth: scope.depth + 1, clause: None }
    }

    pub(super) fn generate_scalar_subquery(&mut self, scope: &Scope, kind: ValueKind) -> String {
        let enclosing = self.create_subquery_scope(scope, "scalar");
        if self.should_use(3, "first row") {
            return format!(
                "({}{} LIMIT 1)",
                self.generate_query(&enclosing, &[kind]),
                self.generate_order_by(1)
            );
        }
        let (scope, rows) = self.generate_from_where(&enclosing);
        format!("(SELECT {} {rows})", self.generate_aggregate(&scope, kind, false))
    }

    pub(super) fn generate_subquery_condition(&mut self, scope: &Scope, kind: ValueKind) -> String {
        let form = self.pick(&["EXISTS", "NOT EXISTS", "IN", "NOT IN", "average"]);
        let enclosing = self.create_subquery_scope(scope, form);
        match form {
            "EXISTS" | "NOT EXISTS" => {
                format!("({form} ({}))", self.generate_query(&enclosing, &[kind]))
            }
            "average" => {
                let (inner, rows) = self.generate_from_where(&enclosing);
                let value = self.pick_column(&scope.local, ValueKind::Integer);
                let column = self.pick_column(&inner.local, ValueKind::Fraction);
                format!("({value} {} (SELECT avg({column}) {rows}))", self.pick_comparison())
            }
            _ => {
                let pair = self.should_use(5, "row IN");
                let kinds = &[kind, ValueKind::Integer][..1 + usize::from(pair)];
                let row: Vec<_> =
                    kinds.iter().map(|&kind| self.generate_value(scope, kind, 1)).collect();
                format!(
                    "(({}) {form} ({}))",
                    row.join(", "),
                    self.generate_query(&enclosing, kinds)
                )
            }
        }
    }
}
