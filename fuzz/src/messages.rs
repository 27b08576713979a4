//! Targets for a party's first message, and for the plan in it.

use crate::input::UnstructuredExt;
use crate::{FuzzTarget, run_with_heap_limit};
use arbitrary::Unstructured;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fmt::Debug;
use strongroom_card::RESERVED_BYTES;
use strongroom_crypto::keys::PartyKey;
use strongroom_crypto::legacy::expand_key;
use strongroom_protocol::agreement::{Agreement, ContractTerms, MaxRuns, VERSION};
use strongroom_protocol::legacy::{KeyBytes, KeyKind};
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_protocol::message::{self, InputSize, RunInputs, SessionCommand, SessionHello};
use strongroom_protocol::parameter::{Parameter, ParameterBounds};
use strongroom_protocol::plan::Plan;
use strongroom_protocol::privacy::PrivacyCheckedPlan;
use strongroom_protocol::receipt::Salted;
use strongroom_protocol::size_class::MIN_PAGES;
use strongroom_protocol::types::Value;

pub fn assert_round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) {
    assert_eq!(message::decode(&message::encode(value)).as_ref(), Some(value));
}

pub fn create_legacy_key() -> KeyBytes {
    KeyBytes::new(KeyKind::Tdes, b"twenty-four bytes of key").unwrap()
}

/// A value within the bounds of each parameter.
fn create_parameter_values(plan: &Plan) -> Vec<Value> {
    let min = |parameter: &Parameter| match &parameter.bounds {
        ParameterBounds::Between(min, _) => min.clone(),
        ParameterBounds::Among(values) => values[0].clone(),
    };
    plan.parameters.iter().map(min).collect()
}

/// The input is the pages of a party's first message, followed by unlimited zeros.
pub const HELLO: FuzzTarget = FuzzTarget {
    name: "hello",
    run: |input| {
        let mut input = Unstructured::new(input);
        let mut pages = 0;
        let read_page = |bytes: &mut Vec<u8>| {
            pages += 1;
            bytes.extend(input.read_array::<PAGE_BYTES>());
            if pages <= 33 { Ok(()) } else { Err("the card reads on past the longest message") }
        };
        let hello =
            run_with_heap_limit(RESERVED_BYTES, || message::read::<SessionHello, _>(read_page));
        let Some(hello) = hello.unwrap() else { return false };
        assert_round_trip(&hello);
        let agreement = run_with_heap_limit(RESERVED_BYTES, || message::decode(&hello.agreement));
        agreement.inspect(assert_round_trip::<Agreement>).is_some()
    },
    seeds: |plans| plans.iter().step_by(40).map(encode_hello).collect(),
};

pub fn create_party_key(party: usize) -> PartyKey {
    PartyKey::from_seed(&[party as u8; 32])
}

pub fn create_agreement(plan: &Plan) -> Agreement {
    let terms = ContractTerms {
        version: VERSION,
        name: "seed".into(),
        text_hash: [1; 32],
        card: crate::tls::CARD.attestation(),
        without_card: None,
        workers: Vec::new(),
        party_keys: (0..plan.parties.len()).map(|party| create_party_key(party).public()).collect(),
        expires: 2,
        max_runs: MaxRuns::Total(1),
    };
    Agreement { terms, plan: plan.clone() }
}

/// The `RunInputs` of a party that has no rows.
pub fn create_run_inputs(plan: &Plan, party: u16) -> RunInputs {
    RunInputs {
        parameters: create_parameter_values(plan),
        legacy_keys: plan.iter_party_legacy_keys(party).map(|_| create_legacy_key()).collect(),
        sizes: plan.inputs_of(party).map(|_| InputSize { pages: MIN_PAGES, rows: 0 }).collect(),
        input: Salted { salt: [2; 32], value: [3; 32] },
        failure: None,
    }
}

fn encode_hello(plan: &Plan) -> Vec<u8> {
    let body = message::encode(&SessionHello {
        agreement: message::encode(&create_agreement(plan)),
        signature: vec![4; 64],
        command: SessionCommand::Run(create_run_inputs(plan, 1)),
    });
    [&(body.len() as u32).to_be_bytes(), &body[..]].concat()
}

/// A plan and its parameters' values, as [`read_plan`] takes them.
pub fn write_plan(plan: &Plan) -> Vec<u8> {
    message::encode(&(plan, create_parameter_values(plan)))
}

/// Decodes, binds, validates and privacy-checks a plan, as the card does before it runs one.
pub fn read_plan(input: &mut Unstructured) -> Option<PrivacyCheckedPlan> {
    run_with_heap_limit(RESERVED_BYTES, || {
        let (plan, values): (Plan, Vec<Value>) = input.read_postcard()?;
        let mut plan = plan.with_values(&values)?.validate().ok()?;
        for key in plan.legacy_keys.clone() {
            plan.bind_key_schedule(&key.name, &expand_key(key.kind, &create_legacy_key()));
        }
        plan.check_privacy().ok()
    })
}

pub const PLAN: FuzzTarget = FuzzTarget {
    name: "plan",
    run: |input| {
        let Some(plan) = read_plan(&mut Unstructured::new(input)) else { return false };
        assert_round_trip::<Plan>(&plan);
        assert!(plan.parameters.is_empty());
        // These calls assume a valid plan, and may panic otherwise.
        for input in &plan.inputs {
            assert!(plan.get_input_layout(input).get_block_bytes() < 1 << 20);
        }
        plan.queries()
            .for_each(|query| assert!(query.root.get_attributes().len() >= query.fields.len()));
        true
    },
    seeds: |plans| plans.iter().map(write_plan).collect(),
};
