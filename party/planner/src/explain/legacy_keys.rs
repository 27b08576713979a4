//! Whose legacy key is applied to whose data.

use super::lineage::PlanLineage;
use super::text::join_with_commas;
use strongroom_protocol::legacy::KeyKind;
use strongroom_protocol::plan::Plan;

pub(super) fn describe_key_uses(plan: &Plan, lineage: &PlanLineage, owner: u16) -> Vec<String> {
    let get_name = |party: u16| plan.parties[usize::from(party)].clone();
    let mut lines = Vec::new();
    for key in plan.iter_party_legacy_keys(owner) {
        let (operation, risk) = match key.kind {
            KeyKind::Tdes => ("decrypts", "decrypt anything that was ever encrypted"),
            KeyKind::X99 | KeyKind::X919 => ("checks MACs on", "test guesses at any MAC"),
        };
        let suppliers = lineage.key_uses.get(&key.name).copied().unwrap_or_default();
        let data = match join_with_commas(suppliers.iter().map(get_name)) {
            names if names.is_empty() => "the contract's constants and parameters".into(),
            names => format!("the data of {names}"),
        };
        lines.push(format!(
            "{} sends its {} key {}, with which the card {operation} {data}",
            get_name(owner),
            key.kind.name(),
            key.name
        ));
        let others =
            join_with_commas(suppliers.iter().filter(|&party| party != owner).map(get_name));
        if !others.is_empty() {
            lines
                .push(format!("  So {others} may be able to make the card {risk} under this key."));
        }
    }
    lines
}
