//! Explains a contract: what each owner exposes, to whom, and under which protection.

mod exposure;
mod expr;
mod host;
mod legacy_keys;
mod lineage;
mod no_card;
mod noise;
mod operators;
mod plan;
mod preprocessing;
mod recipients;
mod sql;
mod stored_models;
mod summary;
mod terms;
mod text;

pub use expr::format_expr as show_expr;
pub(crate) use expr::format_value;
pub(crate) use lineage::find_key_uses;
pub use no_card::explain_without_card;
pub use plan::explain_plan;
pub use stored_models::explain_stored_models;
pub use summary::{ContractSummary, summarize_contract};

use crate::{Contract, parameters};
use lineage::PlanLineage;
use noise::ReleaseSummary;
use strongroom_protocol::agreement::ContractTerms;
use strongroom_protocol::parameter::Parameter;
use strongroom_protocol::plan::Plan;
use strongroom_protocol::types::Value;
use text::{Section, escape_controls, join_with_commas, nest_lines, render_sections};

/// The text of `contract check` for a contract that runs on a card.
pub fn explain(contract: &Contract, plan: &Plan) -> String {
    let explainer = Explainer::new(contract, plan);
    let received = [explainer.describe_recipients(), recipients::describe_failures(plan)].concat();
    explainer.render([
        explainer.describe_noise(),
        explainer.describe_terms(),
        preprocessing::describe_preprocessing(plan),
        explainer.list_queries(),
        ("What each party learns".into(), received),
        ("What the host learns".into(), host::describe_host_leakage(plan)),
    ])
}

/// The exposure of the party with index `owner`, and the noise if any protects that party's data.
pub fn explain_exposure(contract: &Contract, plan: &Plan, owner: u16) -> String {
    let explainer = Explainer::new(contract, plan);
    let tables = &explainer.summary.exposure[usize::from(owner)].tables;
    let has_privacy_unit = tables.iter().any(|table| table.privacy_unit.is_some());
    let noise = has_privacy_unit.then(|| explainer.describe_noise());
    render_sections(
        [explainer.describe_exposure(owner), explainer.describe_assumptions()]
            .into_iter()
            .chain(noise),
    )
}

/// The keys and the card that a party trusts by signing.
pub fn explain_terms(terms: &ContractTerms, parties: &[String]) -> String {
    render_sections([(
        "Whom the parties trust".into(),
        terms::describe_trusted_keys(terms, parties),
    )])
}

/// The values that a run's parameters had.
pub fn explain_parameters(plan: &Plan, values: &[Value]) -> String {
    let format_assignment = |(parameter, parameter_value): (&Parameter, _)| {
        format!("${} = {}", parameter.name, format_value(parameter_value, parameter.ty))
    };
    join_with_commas(plan.parameters.iter().zip(values).map(format_assignment))
}

/// Builds the sections of an explanation from one analysis of the plan.
struct Explainer<'a> {
    contract: &'a Contract,
    plan: &'a Plan,
    lineage: PlanLineage,
    summary: ContractSummary,
}

impl<'a> Explainer<'a> {
    fn new(contract: &'a Contract, plan: &'a Plan) -> Explainer<'a> {
        let lineage = PlanLineage::trace(plan);
        let summary = summary::build_summary(contract, plan, &lineage);
        Explainer { contract, plan, lineage, summary }
    }

    /// Renders the verdict, every owner's exposure, and then `sections`.
    fn render(&self, sections: impl IntoIterator<Item = Section>) -> String {
        let verdict = format!(
            "Contract `{}` is valid. Its parties are {}.",
            self.contract.name,
            self.plan.parties.join(", ")
        );
        let owners = (0..self.plan.parties.len() as u16).map(|owner| self.describe_exposure(owner));
        let sections = owners.chain([self.describe_assumptions()]).chain(sections);
        format!("{}\n\n{}", escape_controls(&verdict), render_sections(sections))
    }

    fn describe_exposure(&self, owner: u16) -> Section {
        let exposure = &self.summary.exposure[usize::from(owner)];
        let mut lines = exposure::describe_owner(self.plan, exposure);
        lines.extend(legacy_keys::describe_key_uses(self.plan, &self.lineage, owner));
        (format!("Exposure of {}: what others can learn from its data", exposure.owner), lines)
    }

    fn describe_assumptions(&self) -> Section {
        let mut lines = vec![
            "A person is whoever a row is about. Any party can supply invented rows.".to_string(),
"A minimum count in the SQL, such as HAVING, is no protection against a party that pads groups with such rows.".into(),
            "Parties that cooperate can share their outputs, and one can choose its rows for another.".into(),
        ];
        if self.contract.get_mpc_alignment().is_some() {
            lines.push("With no card, parties also learn things from the computation itself, such as which keys match.".into());
            lines.push("The exposure covers outputs and checks alone. `contract check` lists the rest with each step.".into());
        }
        ("How to read the exposure".into(), lines)
    }

    fn describe_noise(&self) -> Section {
        let budget = self.summary.privacy.as_ref();
        let mut lines =
            budget.map_or(Vec::new(), |budget| noise::describe_budget(self.plan, budget));
        for (output, summary) in self.plan.outputs.iter().zip(&self.summary.outputs) {
            if let ReleaseSummary::Epsilon(release) = &summary.release {
                let details =
                    noise::describe_noisy_release(output, release, &summary.expected_errors);
                lines.extend(nest_lines(format!("output {}:", output.name), details));
            }
        }
        ("Noise and the privacy budget".into(), lines)
    }

    fn describe_terms(&self) -> Section {
        let mut lines = vec![terms::describe_run_limits(self.contract)];
        for parameter in &self.plan.parameters {
            let Parameter { name, ty, .. } = parameter;
            lines.push(format!(
                "For each run all give the same ${name}, a {ty}: {}",
                parameters::describe_bounds(parameter)
            ));
        }
        lines.extend(stored_models::describe_stored_models(self.contract, self.plan));
        ("Terms".into(), lines)
    }

    fn list_queries(&self) -> Section {
        ("The SQL".into(), sql::list_queries(self.contract, self.plan))
    }

    fn describe_recipients(&self) -> Vec<String> {
        recipients::describe_recipients(self.plan, &self.lineage)
    }
}
