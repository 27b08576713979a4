//! The privacy budget in key memory. Each job reboots the card, and only that memory persists.

use super::{Dataset, create_job};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use strongroom_crypto::keys::PartyKey;
use strongroom_party::{Contract, Inputs, Signer, compile};
use strongroom_protocol::agreement::{Agreement, DAY_SECONDS};
use strongroom_protocol::link::JobError;
use strongroom_protocol::privacy::EPSILON_UNIT;
use strongroom_protocol::wire::FrameHeader;
use strongroom_tests::TestJob;
use strongroom_tests::card::NOW;
use strongroom_tests::native_host::{JobObservation, NativeHost};
use strongroom_tests::party_session::{PartySession, SessionAction};

/// A signed contract whose runs each cost ε = 1.
struct BudgetFixture {
    job: TestJob,
    agreement: Agreement,
    host: NativeHost,
}

fn create_key(party: u16) -> PartyKey {
    PartyKey::from_seed(&[party as u8; 32])
}

impl BudgetFixture {
    fn new(budget: &str) -> BudgetFixture {
        let job = create_job("epsilon = 1", "SELECT sum(balance) AS total FROM people");
        let mut job = Dataset::generate(50, 7).attach_to(job);
        job.contract = format!("max_runs = 100\n{}[privacy]\nepsilon = {budget}\n", job.contract);
        let contract = Contract::parse(&job.contract).unwrap();
        let host = NativeHost::default();
        let keys = (0..3).map(|party| create_key(party).public()).collect();
        let terms = contract.create_terms(host.card.identity.attestation(), keys);
        BudgetFixture {
            agreement: Agreement { terms, plan: compile(&contract).unwrap() },
            job,
            host,
        }
    }

    fn create_session(&self, party: u16, command: SessionAction) -> PartySession {
        PartySession::new(Signer::new(create_key(party), self.agreement.clone()).unwrap(), command)
    }

    fn create_run_sessions(&self) -> Vec<PartySession> {
        let plan = &self.agreement.plan;
        let (_, files) = self.job.open_inputs(plan).unwrap();
        let join = |party| {
            let inputs = Inputs::prepare(plan, &[], party, |table| &files[&(party, table)]);
            self.create_session(party, SessionAction::Run(Vec::new(), inputs.unwrap()))
        };
        (0..3).map(join).collect()
    }

    fn serve_run(&mut self) -> JobObservation {
        let sessions = self.create_run_sessions();
        self.host.serve(sessions)
    }

    /// Returns the consumed ε in the receipt, or the error of a job that was rejected before it
    /// read a row.
    fn run_at(&mut self, now: i64) -> Result<u64, JobError> {
        self.host.card.now = now;
        let observation = self.serve_run();
        assert_eq!(observation.has_read_rows(), observation.get_outcome().is_ok());
        observation.get_outcome().map_err(Option::unwrap)?;
        let usage = observation.sessions[0].receipt.as_ref().unwrap().get_budget_usage().unwrap();
        Ok(usage.spent.epsilon / EPSILON_UNIT)
    }
}

#[test]
fn runs_are_rejected_once_the_total_budget_is_exhausted() {
    let mut fixture = BudgetFixture::new("2.5");
    let outcomes = [0, 1, 400].map(|day| fixture.run_at(NOW + day * DAY_SECONDS));
    assert_eq!(outcomes, [Ok(1), Ok(2), Err(JobError::BudgetExhausted)]);
}

#[test]
fn a_monthly_budget_renews_in_a_later_month_only() {
    let mut fixture = BudgetFixture::new("{ per_month = 2 }");
    let exhausted = Err(JobError::MonthlyBudgetExhausted);
    // Day 0 is 15 January. A run in an earlier month counts against the latest.
    let outcomes = [0, 1, 16, 17, 0, -30, 18].map(|day| fixture.run_at(NOW + day * DAY_SECONDS));
    assert_eq!(outcomes, [Ok(1), Ok(2), exhausted, Ok(1), Ok(2), exhausted, exhausted]);
}

#[test]
fn power_loss_after_the_first_row_consumes_the_budget() {
    for cut_index in 0.. {
        let mut fixture = BudgetFixture::new("1");
        let request_count = AtomicUsize::new(0);
        let sessions = fixture.create_run_sessions();
        let observation = fixture.host.serve_with_interceptor(sessions, &|header| match header {
            FrameHeader::Accepted { .. } | FrameHeader::Response { .. } | FrameHeader::Synced => {
                Some(header)
            }
            _ => (request_count.fetch_add(1, Relaxed) < cut_index).then_some(header),
        });
        if observation.has_read_rows() {
            assert!(
                observation
                    .sessions
                    .iter()
                    .all(|session_observation| session_observation.outputs.is_empty())
            );
            return assert_eq!(fixture.run_at(NOW), Err(JobError::BudgetExhausted));
        }
    }
}

#[test]
fn collecting_returns_the_same_noise_and_a_new_run_does_not() {
    let mut fixture = BudgetFixture::new("2");
    let [first, second] = [(); 2].map(|()| fixture.serve_run().sessions.remove(0).outputs);
    assert_ne!(first, second);
    for (run, expected) in [(1, &first), (2, &second), (1, &first)] {
        let session = fixture.create_session(0, SessionAction::Collect(Some(run)));
        assert_eq!(&fixture.host.serve(vec![session]).sessions[0].outputs, expected);
    }
}
