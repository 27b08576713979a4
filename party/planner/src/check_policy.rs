//! Refuses checks whose outcome would disclose one party's protected rows to another.
//!
//! Every party learns whether a check passed, exactly. A party that chooses some of the rows that a
//! check reads can make that bit depend on one subject in another party's rows.

use crate::contract::Contract;
use std::collections::BTreeSet;
use strongroom_protocol::logical_plan::{LogicalPlan, Operator, ScanSource};
use strongroom_protocol::plan::{CheckQuery, Plan};
use strongroom_protocol::privacy::TableProtection;

pub(crate) fn validate_checks(contract: &Contract, plan: &Plan) -> Result<(), String> {
    let mut model_tables = Vec::new();
    for model in &plan.models {
        model_tables.push(find_tables(plan, &model.training.root, &model_tables));
    }
    let has_privacy_unit = |&table: &usize| {
        matches!(contract.table_privacy[table].protection, TableProtection::PrivacyUnit(_))
    };
    for check in &plan.checks {
        let suppliers = plan.find_suppliers(&check.query.root);
        let tables = find_tables(plan, &check.query.root, &model_tables);
        let Some(table) = tables.into_iter().find(has_privacy_unit) else { continue };
        let has_party_key = find_unique_key(contract, check, table)
            .map(|key| key.contains(&contract.tables[table].fields.len()));
        if suppliers.len() < 2 || has_party_key == Some(true) {
            continue;
        }
        let parties: Vec<&str> =
            suppliers.iter().map(|&party| &plan.parties[usize::from(party)][..]).collect();
        let help = match has_party_key {
            Some(_) => {
                "add `_party` to the table's `unique`, to check each owner's rows separately"
            }
            None => "check one party's rows at a time, or make it an output with `epsilon`",
        };
        return Err(format!(
            "check `{}` reads the data of `{}`, and table `{}` has a `privacy_unit`. Every party \
             learns without noise whether a check passed, which can reveal one subject; {help}",
            check.name,
            parties.join("`, `"),
            contract.tables[table].name,
        ));
    }
    Ok(())
}

/// The indices of the tables that `rel` reads, directly or through a model.
fn find_tables(
    plan: &Plan,
    rel: &LogicalPlan,
    model_tables: &[BTreeSet<usize>],
) -> BTreeSet<usize> {
    let mut tables = BTreeSet::new();
    rel.walk(&mut |rel| match rel.operator {
        Operator::Scan { source: ScanSource::Input(input), .. } => {
            tables.insert(plan.inputs[usize::from(input)].table.into());
        }
        Operator::Predict { model, .. }
        | Operator::Scan {
            source: ScanSource::ModelTable { model, .. } | ScanSource::CrossValidate { model, .. },
            ..
        } => tables.extend(&model_tables[usize::from(model)]),
        _ => {}
    });
    tables
}

/// The column indices of `table`'s `unique` key, if that generated `check`. `_party` follows the
/// declared columns. A contract cannot give a check of its own the generated name.
fn find_unique_key<'a>(
    contract: &'a Contract,
    check: &CheckQuery,
    table: usize,
) -> Option<&'a [usize]> {
    let key = contract.table_limits[table].unique.as_deref()?;
    let table = &contract.tables[table];
    let get_name = |&index: &usize| table.fields.get(index).map_or("_party", |field| &field.name);
    let names: Vec<&str> = key.iter().map(get_name).collect();
    (check.name == format!("{} ({}) is unique", table.name, names.join(", "))).then_some(key)
}
