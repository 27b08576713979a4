//! The binder's state, and the resolution of table, view and parameter names.

use super::error::{ContractItem, ItemKind, Result, SqlError, get_start_span};
use super::expr::{ExpressionBinder, ExtractedExpressions};
use super::expr_builder;
use super::limits::run_on_planner_thread;
use super::min_group::{MinGroupPolicy, TableReference};
use super::noisy::NoisyScope;
use super::normalization_check::NormalizationTracker;
use super::plan_builder::{self, ColumnIdAllocator};
use super::scope::{BoundRelation, ColumnBinding, Scope, identifier_matches};
use crate::contract::{Contract, PARTY_COLUMN};
use crate::diagnostics::suggest_name;
use sqlparser::ast::{self, Ident};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;
use std::collections::HashMap;
use std::rc::Rc;
use strongroom_protocol::expr::{ColumnSet, Expr, Op};
use strongroom_protocol::logical_plan::{Attribute, Operator, ScanSource};
use strongroom_protocol::plan::{CheckQuery, Input, Model, Plan, Query, Table};
use strongroom_protocol::types::{Field, Type};
use strongroom_protocol::validate::{MAX_COLUMNS, MAX_OPERATORS};

const MAX_SQL_BYTES: usize = 64 << 10;
pub(super) const MAX_NESTING: usize = 200;

pub(crate) struct Binder<'a> {
    pub(super) contract: &'a Contract,
    pub ids: ColumnIdAllocator,
    pub(super) normalization: NormalizationTracker<'a>,
    /// One unfiltered input per table and owner. The optimizer specializes these for each scan.
    pub inputs: Vec<Input>,
    /// The models bound so far, in dependency order.
    pub models: Vec<Model>,
    /// The table references in each model's training query, indexed like `models`.
    pub(super) training_references: Vec<Vec<TableReference>>,
    /// A cache of the compiled contracts that `kept_by` references, keyed by path.
    pub(super) referenced_contracts: HashMap<String, Rc<(Contract, Plan)>>,
    pub(super) ctes: Vec<super::with::Cte>,
    /// The table references in the output that is being bound.
    pub(super) table_references: Vec<TableReference>,
    /// The current output's `min_group` policy, until its top-level SELECT applies it.
    pub(super) pending_policy: Option<MinGroupPolicy>,
    /// The address of that SELECT, which is only compared and never dereferenced.
    pub(super) output_select: Option<*const ast::Select>,
    /// The policies of the outputs already bound, for the differencing checks.
    pub(super) applied_policies: Vec<MinGroupPolicy>,
    pub(super) noisy: Option<NoisyScope>,
    /// The contract items being bound, outermost first, for cycle detection.
    binding_stack: Vec<String>,
    used_views: Vec<&'a str>,
    operator_count: usize,
}

fn parse_sql<T>(
    sql: &str,
    parse: impl FnOnce(&mut Parser) -> std::result::Result<T, ParserError>,
) -> Result<T> {
    if sql.len() > MAX_SQL_BYTES {
        return Err(
            format!("the SQL is longer than the limit of {} KB", MAX_SQL_BYTES >> 10).into()
        );
    }
    let parser = Parser::new(&PostgreSqlDialect {}).with_recursion_limit(MAX_NESTING);
    let parsed = parser.try_with_sql(sql).and_then(|mut parser| {
        let parsed = parse(&mut parser)?;
        while parser.consume_token(&Token::SemiColon) {}
        parser.expect_token(&Token::EOF).map(|_| parsed)
    });
    parsed.map_err(|error| SqlError::from_parser(error, sql))
}

/// Binds a party's local row filter `sql` over the columns of `table`, identified by index.
pub fn bind_row_filter(table: &Table, sql: &str) -> Result<Expr> {
    run_on_planner_thread(|| parse_and_bind_row_filter(table, sql))
}

fn parse_and_bind_row_filter(table: &Table, sql: &str) -> Result<Expr> {
    let create_binding =
        |(field, attr): (&Field, Attribute)| ColumnBinding::new(&field.name, attr.id, attr.ty);
    let columns: Vec<_> =
        table.fields.iter().zip(table.get_attributes()).map(create_binding).collect();
    let contract = Contract::default();
    let mut extracted = ExtractedExpressions::default();
    let scope = Scope { columns: &columns, attrs: table.get_attributes(), outer: None };
    let mut binder = Binder::new(&contract);
    binder.normalization = NormalizationTracker::new(std::slice::from_ref(table), &[]);
    binder.normalization.declare_table(table, columns.iter().map(|column| column.id));
    let bound = parse_sql(sql, |parser| parser.parse_expr())
        .and_then(|sql| {
            ExpressionBinder::new(&mut binder, &scope, &mut extracted, "a filter")
                .bind_condition(&sql)
        })
        .and_then(|expr| {
            if extracted.subqueries.is_empty() { Ok(expr) } else { Err("it has a subquery".into()) }
        });
    bound.map_err(|error| {
        error.render_standalone(format_args!("the filter on table `{}`", table.name), sql)
    })
}

impl<'a> Binder<'a> {
    pub fn new(contract: &'a Contract) -> Binder<'a> {
        Binder {
            contract,
            ids: ColumnIdAllocator::default(),
            normalization: NormalizationTracker::new(&contract.tables, &contract.parameters),
            inputs: Vec::new(),
            models: Vec::new(),
            training_references: Vec::new(),
            referenced_contracts: HashMap::new(),
            ctes: Vec::new(),
            table_references: Vec::new(),
            pending_policy: None,
            output_select: None,
            applied_policies: Vec::new(),
            noisy: None,
            binding_stack: Vec::new(),
            used_views: Vec::new(),
            operator_count: 0,
        }
    }

    /// Adds to the operator count, and fails above `MAX_OPERATORS`. Each view reference is
    /// expanded, so nested views can grow a plan exponentially.
    pub(super) fn count_operators(&mut self, operator_count: usize) -> Result<()> {
        self.operator_count += operator_count;
        if self.operator_count > MAX_OPERATORS {
            return Err(format!(
                "the plan has more than {MAX_OPERATORS} steps, counting each use of a view"
            )
            .into());
        }
        Ok(())
    }

    /// Parses and binds `sql`, the query of `item`, and calls `finish` on the result.
    pub(super) fn bind_item<T>(
        &mut self,
        item: ContractItem,
        sql: &str,
        finish: impl FnOnce(&mut Self, BoundRelation) -> Result<T>,
    ) -> Result<T> {
        if self.binding_stack.contains(&item.to_string()) {
            return Err(format!("{item} is defined in terms of itself").into());
        }
        self.binding_stack.push(item.to_string());
        let ctes = std::mem::take(&mut self.ctes);
        // A model is trained on exact rows, whichever output uses it first.
        let suspended = self.noisy.take_if(|_| matches!(item.kind, ItemKind::Model));
        let bound = parse_sql(sql, |parser| parser.parse_query())
            .and_then(|query| {
                if self.binding_stack.len() == 1 {
                    self.output_select = query.body.as_select().map(std::ptr::from_ref);
                }
                self.bind_query(&query, None)
                    .map_err(|error| error.with_span(|| get_start_span(sql)))
            })
            .and_then(|relation| finish(self, relation));
        self.ctes = ctes;
        self.noisy = suspended.or(self.noisy.take());
        self.binding_stack.pop();
        bound.map_err(|error| error.render_in_item(self.contract, item, sql))
    }

    /// The name of the view or output whose SQL is being bound.
    pub(super) fn get_current_item(&self) -> String {
        self.binding_stack.last().cloned().unwrap_or_default()
    }

    pub fn bind_check(&mut self, name: &str, sql: &str) -> Result<CheckQuery> {
        self.bind_item(ItemKind::Check.with_name(name), sql, |binder, relation| {
            match relation.columns[..] {
                [ColumnBinding { ty: Type::Boolean, .. }] => {
                    Ok(CheckQuery { name: name.into(), query: binder.finish_query(relation)? })
                }
                _ => {
                    Err("it must return one boolean column, which is true if the check passes"
                        .into())
                }
            }
        })
    }

    /// Binds a `$name` placeholder.
    pub(super) fn bind_parameter(&self, placeholder: &str) -> Result<Expr> {
        let name = placeholder.trim_start_matches('$');
        let parameters = &self.contract.parameters;
        let declared = parameters
            .iter()
            .find(|parameter| identifier_matches(&Ident::new(name), &parameter.name));
        let hint = || suggest_name(name, parameters.iter().map(|parameter| &parameter.name[..]));
        let declared = declared
            .ok_or_else(|| format!("there is no parameter `{name}` under [params]{}", hint()))?;
        Ok(expr_builder::call(Op::Parameter(declared.name.clone(), declared.ty), [])?)
    }

    /// Checks the views and models that no output uses.
    pub fn check_unused(&mut self) -> Result<()> {
        let contract = self.contract;
        for name in contract.views.keys() {
            self.operator_count = 0;
            if !self.used_views.contains(&&name[..]) {
                self.bind_relation_name(&Ident::with_quote('"', name))?;
            }
        }
        contract
            .models
            .keys()
            .try_for_each(|name| self.bind_model(&Ident::with_quote('"', name)).map(drop))
    }

    /// Converts `relation` to a query whose result columns have distinct IDs.
    pub(super) fn finish_query(&mut self, relation: BoundRelation) -> Result<Query> {
        if !(1..=MAX_COLUMNS).contains(&relation.columns.len()) {
            return Err(format!("it must have from 1 to {MAX_COLUMNS} columns").into());
        }
        let mut seen = ColumnSet::new();
        let column = |binding: &ColumnBinding| {
            (
                if seen.insert(binding.id) { binding.id } else { self.ids.allocate() },
                binding.to_expr(),
            )
        };
        let rel = Operator::Project(relation.columns.iter().map(column).collect())
            .with_inputs([relation.rel]);
        let attrs = rel.get_attributes();
        let field = |(column, attr): (ColumnBinding, &Attribute)| Field {
            name: column.name,
            ty: attr.ty,
            nullable: attr.nullable,
        };
        let fields = relation.columns.into_iter().zip(&attrs).map(field).collect();
        Ok(Query { root: rel, columns: attrs.iter().map(|attr| attr.id).collect(), fields })
    }

    /// Resolves `name` as a CTE, a view or a table, in that order.
    pub(super) fn bind_relation_name(&mut self, name: &Ident) -> Result<BoundRelation> {
        let contract = self.contract;
        if let Some(bound) = self.bind_cte_by_name(name) {
            return bound;
        }
        if let Some((name, sql)) =
            contract.views.iter().find(|(view, _)| identifier_matches(name, view))
        {
            self.used_views.push(name);
            return self.bind_item(ItemKind::View.with_name(name), sql, |_, relation| Ok(relation));
        }
        let Some(table_index) =
            contract.tables.iter().position(|table| identifier_matches(name, &table.name))
        else {
            let candidates =
                contract.tables.iter().map(|table| &table.name).chain(contract.views.keys());
            let hint = suggest_name(&name.value, candidates.map(String::as_str));
            let message = format!("there is no table or view `{}`{hint}", name.value);
            return Err(SqlError::from(message).with_span(|| name.span));
        };
        self.check_protection(table_index as u16).map_err(|error| error.with_span(|| name.span))?;
        let relation = self.bind_table(table_index as u16)?;
        self.table_references
            .push(TableReference { table: table_index as u16, columns: relation.column_ids() });
        Ok(relation)
    }

    pub(super) fn create_scan(&mut self, source: ScanSource, fields: &[Field]) -> BoundRelation {
        let attrs = self.allocate_attributes(fields);
        let columns = create_bindings(fields, &attrs);
        BoundRelation::new(Operator::Scan { source, columns: attrs }.with_inputs([]), columns)
    }

    pub(super) fn allocate_attributes(&mut self, fields: &[Field]) -> Vec<Attribute> {
        fields.iter().map(|field| field.to_attribute(self.ids.allocate())).collect()
    }

    fn bind_table(&mut self, table_index: u16) -> Result<BoundRelation> {
        let contract = self.contract;
        let mut owner_scans = Vec::new();
        let table = &contract.tables[usize::from(table_index)];
        self.count_operators(table.owners.len())?;
        for &party in &table.owners {
            let existing = self
                .inputs
                .iter()
                .position(|input| (input.party, input.table) == (party, table_index));
            let input = existing.unwrap_or_else(|| {
                let columns = table.get_attributes().iter().map(Attribute::to_expr).collect();
                let max_rows = contract.table_limits[usize::from(table_index)].max_rows;
                self.inputs.push(Input {
                    party,
                    table: table_index,
                    filter: Vec::new(),
                    columns,
                    grouping: None,
                    max_rows,
                });
                self.inputs.len() - 1
            });
            let mut owner_scan = self.create_scan(ScanSource::Input(input as u16), &table.fields);
            self.normalization.declare_table(table, owner_scan.column_ids());
            if table.owners.len() == 1 {
                return Ok(owner_scan);
            }
            // `_party` is a literal in the signed plan, so an owner cannot label its rows as
            // another's.
            let name = expr_builder::string(&contract.parties[usize::from(party)])?;
            let column = ColumnBinding::new(PARTY_COLUMN, self.ids.allocate(), name.ty());
            owner_scan.rel = plan_builder::add_columns(owner_scan.rel, vec![(column.id, name)]);
            owner_scan.columns.push(column);
            owner_scans.push(owner_scan);
        }
        self.build_union(owner_scans)
    }
}

pub(super) fn create_bindings(fields: &[Field], attrs: &[Attribute]) -> Vec<ColumnBinding> {
    fields
        .iter()
        .zip(attrs)
        .map(|(field, attr)| ColumnBinding::new(&field.name, attr.id, attr.ty))
        .collect()
}
