//! Checks that every party has signed the same plan, for this card and this firmware.

use crate::sessions::{AuthenticatedPeer, SessionId};
use alloc::vec;
use alloc::vec::Vec;
use strongroom_crypto::identity::Identity;
use strongroom_crypto::keys::verify;
use strongroom_crypto::legacy;
use strongroom_protocol::agreement::{Agreement, ContractTerms, MAX_PLAN_BYTES, VERSION};
use strongroom_protocol::cluster::MAX_CARDS;
use strongroom_protocol::digest::Hash;
use strongroom_protocol::link::JobError;
use strongroom_protocol::message::{
    self, InputSize, MAX_PARAMETER_BYTES, RunInputs, SessionCommand,
};
use strongroom_protocol::plan::Plan;
use strongroom_protocol::privacy::PrivacyCheckedPlan;
use strongroom_protocol::size_class::{MAX_PAGES, round_to_size_class};
use strongroom_protocol::types::Value;
use strongroom_protocol::validate::MAX_PARTIES;

/// Proof that one party has signed an agreement for this card and this firmware.
pub struct SignedAgreement {
    pub id: Hash,
    pub party: u16,
    agreement: Agreement,
}

/// Proof that every party is connected and has signed. Only [`SignedAgreement::collect_signatures`]
/// constructs one.
pub struct VerifiedContract {
    terms: ContractTerms,
    plan: PrivacyCheckedPlan,
    parameters: Vec<Value>,
    /// Indexed by party. The `parameters` of each entry are empty: they were moved to `parameters`.
    parties: Vec<(SessionId, RunInputs)>,
    input_sizes: Vec<InputSize>,
}

impl SignedAgreement {
    pub fn new(
        first_peer: &AuthenticatedPeer,
        identity: &Identity,
    ) -> Result<SignedAgreement, JobError> {
        let agreement: Agreement =
            message::decode(&first_peer.hello.agreement).ok_or(JobError::Plan)?;
        let terms = &agreement.terms;
        let party_count = agreement.plan.parties.len();
        let is_for_this_card = (1..=VERSION).contains(&terms.version)
            && terms.card == identity.attestation()
            && terms.without_card.is_none();
        if !is_for_this_card || terms.party_keys.len() != party_count || party_count > MAX_PARTIES {
            return Err(JobError::Contract);
        }
        if message::encode(&agreement.plan).len() > MAX_PLAN_BYTES
            || terms.workers.len() >= MAX_CARDS
        {
            return Err(JobError::Limit);
        }
        let id = agreement.to_cover().id();
        Ok(SignedAgreement { id, party: verify_signer(terms, &id, first_peer)?, agreement })
    }

    pub fn terms(&self) -> &ContractTerms {
        &self.agreement.terms
    }

    /// Calls `accept_peer` until every party has signed, then validates the plan and checks its
    /// privacy rules.
    pub fn collect_signatures(
        self,
        first_peer: AuthenticatedPeer,
        mut accept_peer: impl FnMut() -> Result<AuthenticatedPeer, JobError>,
    ) -> Result<VerifiedContract, JobError> {
        let Agreement { terms, plan } = self.agreement;
        let mut parties = vec![None; plan.parties.len()];
        let mut agreed_parameters = None;
        let mut register_party = |party: u16, peer: AuthenticatedPeer| match peer.hello.command {
            SessionCommand::Run(mut run_inputs) if parties[usize::from(party)].is_none() => {
                // Size limits are checked before `run_inputs` is retained, so that peers cannot
                // exhaust the heap.
                let values = core::mem::take(&mut run_inputs.parameters);
                let is_within_limit = message::encode(&values).len() <= MAX_PARAMETER_BYTES;
                if !is_within_limit
                    || *agreed_parameters.get_or_insert_with(|| values.clone()) != values
                {
                    return Err(JobError::Parameters);
                }
                if !are_run_inputs_complete(&run_inputs, &plan, party) {
                    return Err(JobError::Protocol);
                }
                parties[usize::from(party)] = Some((peer.session_id, run_inputs));
                Ok(())
            }
            _ => Err(JobError::Contract),
        };
        register_party(self.party, first_peer)?;
        for _ in 1..plan.parties.len() {
            let peer = accept_peer()?;
            register_party(verify_signer(&terms, &self.id, &peer)?, peer)?;
        }
        VerifiedContract::new(
            terms,
            plan,
            agreed_parameters.unwrap_or_default(),
            parties.into_iter().flatten().collect(),
        )
    }
}

/// Returns the party index of `peer`, if its key is in `terms` and it has signed the contract `id`.
fn verify_signer(
    terms: &ContractTerms,
    id: &Hash,
    peer: &AuthenticatedPeer,
) -> Result<u16, JobError> {
    let party = terms.find_party(&peer.key);
    party.filter(|_| verify(&peer.key, id, &peer.hello.signature)).ok_or(JobError::Contract)
}

/// Whether `run_inputs` has a valid size class for each input of `party`, and all its legacy keys.
fn are_run_inputs_complete(run_inputs: &RunInputs, plan: &Plan, party: u16) -> bool {
    let is_size_class = |&InputSize { pages, .. }: &InputSize| {
        pages <= MAX_PAGES && round_to_size_class(pages.into()) == pages.into()
    };
    run_inputs.sizes.len() == plan.inputs_of(party).count()
        && run_inputs.sizes.iter().all(is_size_class)
        && run_inputs.legacy_keys.len() == plan.iter_party_legacy_keys(party).count()
}

impl VerifiedContract {
    fn new(
        terms: ContractTerms,
        plan: Plan,
        parameters: Vec<Value>,
        parties: Vec<(SessionId, RunInputs)>,
    ) -> Result<VerifiedContract, JobError> {
        let plan = plan.with_values(&parameters).ok_or(JobError::Parameters)?;
        let mut plan = plan.validate().map_err(|_| JobError::Plan)?;
        let mut sizes = vec![InputSize::default(); plan.inputs.len()];
        for ((_, run_inputs), party) in parties.iter().zip(0..) {
            let keys: Vec<_> = plan.iter_party_legacy_keys(party).cloned().collect();
            for (input, size) in plan.inputs_of(party).zip(&run_inputs.sizes) {
                sizes[input] = *size;
            }
            for (key, bytes) in keys.iter().zip(&run_inputs.legacy_keys) {
                plan.bind_key_schedule(&key.name, &legacy::expand_key(key.kind, bytes));
            }
        }
        let plan = plan.check_privacy().map_err(|_| JobError::Privacy)?;
        Ok(VerifiedContract { terms, plan, parameters, parties, input_sizes: sizes })
    }

    pub fn terms(&self) -> &ContractTerms {
        &self.terms
    }

    pub fn plan(&self) -> &PrivacyCheckedPlan {
        &self.plan
    }

    /// The parameter values, which were identical in every party's request.
    pub fn parameters(&self) -> &[Value] {
        &self.parameters
    }

    /// Each input's size, as its owner declared it.
    pub fn input_sizes(&self) -> &[InputSize] {
        &self.input_sizes
    }

    /// The session in which a party proved its key.
    pub fn get_session_id(&self, party: u16) -> SessionId {
        self.parties[usize::from(party)].0
    }

    pub fn iter_sessions(&self) -> impl Iterator<Item = (u16, SessionId)> {
        (0..).zip(self.parties.iter().map(|(session_id, _)| *session_id))
    }

    pub fn iter_run_inputs(&self) -> impl Iterator<Item = &RunInputs> {
        self.parties.iter().map(|(_, run_inputs)| run_inputs)
    }
}
