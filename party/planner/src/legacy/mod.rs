//! A contract's legacy keys, and the limits on their use.

pub(crate) mod call;

use crate::Contract;
use crate::contract::find_parties;
use crate::diagnostics::suggest_name;
use crate::explain::find_key_uses;
use serde::Deserialize;
use strongroom_protocol::expr::Expr;
use strongroom_protocol::legacy::{KeyKind, LegacyKey};
use strongroom_protocol::plan::Plan;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RawLegacyKey {
    from: String,
    kind: KeyKind,
    applies_to: Option<Vec<String>>,
}

#[derive(Debug)]
pub(crate) struct LegacyKeySpec {
    pub key: LegacyKey,
    /// The parties other than the owner to whose data the key may be applied.
    applies_to: Vec<u16>,
}

pub(crate) fn parse_key_spec(
    name: String,
    raw: RawLegacyKey,
    parties: &[String],
) -> Result<LegacyKeySpec, String> {
    let find = |setting, names: &[String]| {
        find_parties(setting, names, parties).map_err(|e| format!("legacy key `{name}`: {e}"))
    };
    let owner = find("from", &[raw.from])?[0];
    let applies_to = raw.applies_to.map_or(Ok(Vec::new()), |names| find("applies_to", &names))?;
    Ok(LegacyKeySpec { key: LegacyKey { name, owner, kind: raw.kind }, applies_to })
}

/// Validates the keyed calls in `plan`, and returns the keys that they use. Unused keys are never
/// sent to the card.
pub(crate) fn collect_used_keys(
    contract: &Contract,
    plan: &Plan,
) -> Result<Vec<LegacyKey>, String> {
    if let Some(output) =
        plan.outputs.iter().find(|output| output.sort_columns.iter().any(|(_, e)| e.uses_key()))
    {
        return Err(format!(
            "output `{}`: its order would give away what a legacy key hides; \
             select that value too, or order by another",
            output.name
        ));
    }
    let mut calls = Vec::new();
    for query in plan.queries() {
        query.root.walk(&mut |rel| {
            calls.extend(rel.operator.exprs().into_iter().flat_map(Expr::find_keyed_calls))
        });
    }
    let declared = || contract.legacy_keys.iter().map(|spec| &spec.key);
    for (_, call) in &calls {
        let name = &call.key;
        let required_kind = call.function.get_key_kind();
        let hint = || suggest_name(name, declared().map(|key| &key.name[..]));
        let key = declared().find(|key| key.name == *name);
        let key =
            key.ok_or_else(|| format!("there is no key `{name}` under [legacy_keys]{}", hint()))?;
        if key.kind != required_kind {
            return Err(format!(
                "{} needs a key of kind \"{}\", and `{name}` is of kind \"{}\"",
                call::format_call(call, "…"),
                required_kind.name(),
                key.kind.name()
            ));
        }
    }
    Ok(declared()
        .filter(|key| calls.iter().any(|(_, call)| call.key == key.name))
        .cloned()
        .collect())
}

/// Checks that `applies_to` lists every other party that can influence a key's arguments. Such a
/// party could use the card as a decryption or MAC verification oracle.
pub(crate) fn check_applies_to(contract: &Contract, plan: &Plan) -> Result<(), String> {
    let uses = find_key_uses(plan);
    for LegacyKeySpec { key, applies_to } in &contract.legacy_keys {
        let mut affected_parties = uses.get(&key.name).into_iter().flatten();
        if let Some(&other) =
            affected_parties.find(|&&party| party != key.owner && !applies_to.contains(&party))
        {
            let [owner, other] = [key.owner, other].map(|party| &plan.parties[usize::from(party)]);
            return Err(format!(
                "legacy key `{}` belongs to `{owner}`, but is applied to values that `{other}` \
                 supplies or selects; apply it in a view of only `{owner}`'s tables, or allow this \
                 by adding \"{other}\" to the key's `applies_to`",
                key.name
            ));
        }
    }
    Ok(())
}
