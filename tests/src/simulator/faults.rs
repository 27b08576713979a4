//! The faults that the simulator injects, and the implementation of those that a party commits.

use crate::contract_fixture::{ContractFixture, FAILING_PARAMETER, build_parameters};
use crate::party_session::{PartySession, SessionAction};
use fastrand::Rng;
use strongroom_protocol::agreement::{Agreement, MaxRuns};

/// Where a fault is injected. The seed selects one of a job's occurrences of the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InjectionPoint {
    /// A TLS record in either direction, or a stored page on its way back.
    Body,
    Page,
    CloseNotify,
    Request,
    Reply,
    LedgerWrite,
    ReceiptLoad,
    /// Before the job.
    Host,
    Party,
}

macro_rules! define_faults {
    ($($(#[$doc:meta])* $name:ident: $point:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum SimulatedFault {
            $($(#[$doc])* $name,)*
        }

        impl SimulatedFault {
            pub const ALL: &[SimulatedFault] = &[$(SimulatedFault::$name),*];

            pub fn get_injection_point(self) -> InjectionPoint {
                match self {
                    $(SimulatedFault::$name => InjectionPoint::$point,)*
                }
            }
        }
    };
}

define_faults! {
    Drop: Body,
    Reorder: Body,
    Replay: Body,
    FlipBit: Body,
    TruncateFrame: Body,
    /// Drops the rest of the stream.
    TruncateStream: Body,
    SpliceChannels: Body,
    SpliceJobs: Body,
    /// Returns the page that an earlier job stored at the same index.
    StalePage: Page,
    SwappedPage: Page,
    /// Corrupts a party's `close_notify`, after it has received its outputs.
    BadCloseNotify: CloseNotify,
    /// A reply of the wrong kind, or about the wrong channel.
    WrongReply: Reply,
    PowerCut: Request,
    CutBeforeWrite: LedgerWrite,
    CutAfterWrite: LedgerWrite,
    /// Another run's receipt and outputs, perhaps of another contract.
    OtherReceipt: ReceiptLoad,
    /// The right receipt, with another run's outputs.
    OtherOutputs: ReceiptLoad,
    OtherManifest: ReceiptLoad,
    /// A receipt for a run that was never sealed.
    UncommittedReceipt: ReceiptLoad,
    StorageRolledBack: Host,
    OldFlash: Host,
    AlteredPlan: Party,
    AlteredTerms: Party,
    MissingSignature: Party,
    OtherPartySignature: Party,
    MissingParty: Party,
    ConnectsTwice: Party,
    WrongParameters: Party,
    WrongRowCount: Party,
}

impl SimulatedFault {
    /// Modifies the `sessions` of a fault-free run, which are in party order.
    pub(super) fn apply_to_sessions(
        self,
        sessions: &mut Vec<PartySession>,
        (fixture, agreement, n): (&ContractFixture, &Agreement, u16),
        rng: &mut Rng,
    ) {
        let faulty_party = rng.u16(fixture.get_party_ids());
        let index = usize::from(faulty_party);
        let other = (usize::from(faulty_party) + 1) % sessions.len();
        let mut altered = agreement.clone();
        match (self, &mut sessions[index].action) {
            (SimulatedFault::AlteredPlan, _) if rng.bool() => altered.plan.checks.clear(),
            (SimulatedFault::AlteredPlan, _) => {
                altered.plan.outputs[0].to = fixture.get_party_ids().collect()
            }
            (SimulatedFault::AlteredTerms, _) if rng.bool() => altered.terms.expires -= 1,
            (SimulatedFault::AlteredTerms, _) => altered.terms.max_runs = MaxRuns::PerDay(u32::MAX),
            (SimulatedFault::MissingSignature, _) => sessions[index].signer.signature.clear(),
            (SimulatedFault::OtherPartySignature, _) => {
                sessions[index].signer.signature = sessions[other].signer.signature.clone();
            }
            (SimulatedFault::MissingParty, _) => drop(sessions.remove(index)),
            (SimulatedFault::ConnectsTwice, _) => {
                sessions[other] = fixture.create_run_session(agreement, faulty_party, n)
            }
            (SimulatedFault::WrongParameters, SessionAction::Run(values, _)) if rng.bool() => {
                *values = build_parameters(n % FAILING_PARAMETER + 1);
            }
            // All parties agree on an out-of-range value.
            (SimulatedFault::WrongParameters, _) => sessions.iter_mut().for_each(|session| {
                if let SessionAction::Run(values, _) = &mut session.action {
                    *values = build_parameters(FAILING_PARAMETER + n);
                }
            }),
            (SimulatedFault::WrongRowCount, SessionAction::Run(_, inputs)) => {
                let input = rng.usize(..inputs.sizes.len());
                inputs.sizes[input].rows ^= 1 << rng.u32(..64);
            }
            _ => unreachable!("{self:?} is not a party fault"),
        }
        if altered != *agreement {
            sessions[index] = fixture.create_run_session(&altered, faulty_party, n);
        }
    }
}
