//! An output: its query, the order of its rows, and its release rules.

use super::binder::Binder;
use super::error::{ItemKind, Result, SqlError, get_start_span};
use super::expr_builder;
use super::min_group::MinGroupPolicy;
use super::scope::BoundRelation;
use crate::contract::OutputSpec;
use strongroom_protocol::expr::{ColumnId, ColumnSet, Expr};
use strongroom_protocol::logical_plan::SortKey;
use strongroom_protocol::plan::Output;
use strongroom_protocol::privacy::ReleaseRule;

/// The computed sort columns, and the sort keys.
type OutputOrder = (Vec<(ColumnId, Expr)>, Vec<SortKey>);

impl Binder<'_> {
    pub fn bind_output(&mut self, spec: &OutputSpec) -> Result<Output> {
        if let Some(noise) = spec.release.as_noise() {
            return self.bind_noisy_output(spec, noise);
        }
        let Some(rule) = spec.release.as_min_group() else {
            return self.bind_exact_output(spec, ReleaseRule::Rows);
        };
        let help = self.check_recipients(spec, rule)?;
        self.pending_policy = Some(MinGroupPolicy::new(spec, rule));
        let output = self.bind_exact_output(spec, ReleaseRule::MinGroup(rule.min_subject_count));
        output.map_err(|error| error.with_help(&help))
    }

    /// Binds an output whose `release` adds no noise.
    fn bind_exact_output(&mut self, spec: &OutputSpec, release: ReleaseRule) -> Result<Output> {
        let name = |&party: &u16| expr_builder::string(&self.contract.parties[usize::from(party)]);
        let names = spec.to.iter().map(name).collect::<std::result::Result<Vec<_>, _>>()?;
        let recipients =
            spec.only_rows_of.is_some().then(|| self.create_literal_table(names)).transpose()?;
        self.table_references.clear();
        self.bind_item(ItemKind::Output.with_name(&spec.name), &spec.sql, |binder, mut relation| {
            if let Some(policy) = binder.pending_policy.take() {
                binder.protect_rules(&policy, &mut relation.rel)?;
            }
            let (sort_columns, order) = binder.bind_output_order(&relation)?;
            let mut query = binder
                .finish_query(relation)
                .map_err(|error| error.with_span(|| get_start_span(&spec.sql)))?;
            let names = spec.only_rows_of.as_deref().unwrap_or(&[]);
            let routing = recipients
                .map(|recipient_table| {
                    binder.route_to_recipients(&mut query, names, &recipient_table)
                })
                .transpose()?
                .flatten();
            Ok(Output {
                name: spec.name.clone(),
                to: spec.to.clone(),
                routing,
                release,
                query,
                sort_columns,
                order,
                max_rows: spec.max_rows,
            })
        })
    }

    /// Invariant: sort keys reference only released columns, so the row order reveals nothing more.
    fn bind_output_order(&mut self, relation: &BoundRelation) -> Result<OutputOrder> {
        let released: ColumnSet = relation.column_ids().into_iter().collect();
        let mut columns = Vec::new();
        let mut order = Vec::new();
        for item in &relation.order {
            if !item.expr.collect_columns().is_subset(&released) {
                let message = "the order of the rows would give away a value that is not released; \
                    select it too, or sort in a subquery";
                return Err(SqlError::from(message).with_span(|| item.span));
            }
            let column = item.expr.as_column().unwrap_or_else(|| self.ids.allocate());
            columns.extend(item.expr.as_column().is_none().then(|| (column, item.expr.clone())));
            order.push(SortKey {
                column,
                descending: item.descending,
                nulls_first: item.nulls_first,
            });
        }
        Ok((columns, order))
    }
}
