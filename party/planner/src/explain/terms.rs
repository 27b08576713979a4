//! Describes a contract's run limits, expiry and trusted keys.

use crate::Contract;
use crate::format_utc;
use crate::keys::format_fingerprint;
use strongroom_protocol::agreement::{ContractTerms, MaxRuns};

const WORKER_LEAKAGE_NOTE: &str =
    "With workers, the host also learns the rounded size of whatever moves between cards.";

pub fn describe_run_limits(contract: &Contract) -> String {
    let format_runs = |runs| if runs == 1 { "once".into() } else { format!("{runs} times") };
    let frequency = match contract.deployment.max_runs {
        MaxRuns::Total(runs) => format_runs(runs),
        MaxRuns::PerDay(runs) => format!("{} a day (by UTC)", format_runs(runs)),
    };
    let expiry =
        contract.deployment.expires.map(|expires| format!(", before {}", format_utc(expires)));
    let enforcer = if contract.get_mpc_alignment().is_some() { "Each party" } else { "A card" };
    format!("{enforcer} runs it at most {frequency}{}.", expiry.unwrap_or_default())
}

pub fn describe_trusted_keys(terms: &ContractTerms, parties: &[String]) -> Vec<String> {
    let card = &terms.card;
    let key = |(key, party): (&Vec<u8>, _)| format!("{party}'s key: {}", format_fingerprint(key));
    let card_lines = [
        format!("the card's factory: {}", hex::encode(card.factory_key)),
        format!("its device key: {}", hex::encode(card.device_key)),
        format!(
            "its firmware: {}, as version {}",
            hex::encode(card.firmware),
            card.firmware_version
        ),
        "The card is emulated: root on the machine that runs it can read every party's data."
            .into(),
    ];
    let lines = match terms.without_card {
        None => card_lines.into(),
        Some(_) => {
            vec!["There is no card: each party trusts the others to follow the protocol.".into()]
        }
    };
    let advice = "Compare each key with what its holder has told you, by some way that the host does not control.";
    let worker = |key| {
        format!("a worker, whose operator must be trusted like the card's: {}", hex::encode(key))
    };
    terms
        .party_keys
        .iter()
        .zip(parties)
        .map(key)
        .chain(terms.workers.iter().map(worker))
        .chain((!terms.workers.is_empty()).then(|| WORKER_LEAKAGE_NOTE.into()))
        .chain(lines)
        .chain([advice.into()])
        .collect()
}
