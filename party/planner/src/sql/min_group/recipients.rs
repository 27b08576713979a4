//! Rejects a `min_group` output if a recipient supplies a row, legacy key or model that it reads.
//!
//! Such a recipient can add one subject to its input and subtract two exact results, whatever the
//! threshold is.

use super::help::format_alternatives;
use super::reject_construct;
use crate::contract::{MinGroup, OutputSpec};
use crate::sql::binder::Binder;
use crate::sql::error::{ItemKind, Result};
use strongroom_protocol::expr::Expr;
use strongroom_protocol::logical_plan::{LogicalPlan, Operator, ScanSource};
use strongroom_protocol::plan::Plan;

impl Binder<'_> {
    /// Checks the recipients of the output `spec`, and returns the help text for any later
    /// rejection of its `rule`.
    ///
    /// A separate binder binds the query without `rule`, so that this check precedes every other
    /// one and adds nothing to the plan.
    pub(in crate::sql) fn check_recipients(
        &mut self,
        spec: &OutputSpec,
        rule: MinGroup,
    ) -> Result<String> {
        let mut binder = Binder::new(self.contract);
        binder.referenced_contracts = std::mem::take(&mut self.referenced_contracts);
        let mut help = String::new();
        let result = binder.bind_item(
            ItemKind::Output.with_name(&spec.name),
            &spec.sql,
            |binder, relation| {
                help = format_alternatives(binder, spec, rule, &relation.rel);
                binder.reject_supplying_recipient(&spec.to, &relation.rel)
            },
        );
        self.referenced_contracts = binder.referenced_contracts;
        result.map_err(|error| error.with_help(&help))?;
        Ok(help)
    }

    fn reject_supplying_recipient(&self, recipients: &[u16], rel: &LogicalPlan) -> Result<()> {
        // The final plan has a subset of these keys, and the optimiser adds no supplier, so the
        // card's own call of `find_suppliers` returns a subset of `suppliers`.
        let plan = Plan {
            legacy_keys: self.contract.legacy_keys.iter().map(|spec| spec.key.clone()).collect(),
            tables: self.contract.tables.clone(),
            inputs: self.inputs.clone(),
            models: self.models.clone(),
            ..Plan::default()
        };
        let suppliers = plan.find_suppliers(rel);
        let Some(&party) = recipients.iter().find(|party| suppliers.contains(party)) else {
            return Ok(());
        };
        let mut cause = None;
        rel.walk(&mut |operator| {
            cause =
                cause.take().or_else(|| describe_contribution(&plan, &operator.operator, party));
        });
        reject_construct(&format!(
            "a query whose recipient `{}` supplies {}; a recipient can choose its input so that \
             two exact results differ by one subject",
            self.contract.parties[usize::from(party)],
            cause.as_deref().unwrap_or("one of its inputs"),
        ))
    }
}

/// Describes what `party` supplies to `node` itself, excluding its inputs.
fn describe_contribution(plan: &Plan, node: &Operator, party: u16) -> Option<String> {
    match *node {
        Operator::Scan { source: ScanSource::Input(input_index), .. } => {
            let input = &plan.inputs[usize::from(input_index)];
            let table = &plan.tables[usize::from(input.table)];
            (input.party == party).then(|| format!("rows of table `{}`", table.name))
        }
        Operator::Predict { model, .. }
        | Operator::Scan {
            source: ScanSource::ModelTable { model, .. } | ScanSource::CrossValidate { model, .. },
            ..
        } => {
            let name = &plan.models[usize::from(model)].name;
            let is_trainer = plan.find_trainers()[usize::from(model)].contains(&party);
            is_trainer.then(|| format!("rows or a legacy key that model `{name}` can depend on"))
        }
        _ => {
            let calls = node.exprs().into_iter().flat_map(Expr::find_keyed_calls);
            let mut keys = calls.filter_map(|(_, call)| plan.find_legacy_key(&call.key));
            keys.find(|key| key.owner == party).map(|key| format!("legacy key `{}`", key.name))
        }
    }
}
