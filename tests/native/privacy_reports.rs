//! The budget usage and the confidence intervals that a party receives.

use std::rc::Rc;
use strongroom_party::{Contract, MAX_INTERVAL_ROWS, Receiver, Results, compile};
use strongroom_protocol::agreement::VERSION;
use strongroom_protocol::column::{Batch, Column, ColumnData};
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::privacy::{
    BudgetPeriod, ColumnNoise, ContributionLimits, EPSILON_UNIT, ExpectedError, Mechanism,
    NoisyRelease, PrivacyLoss, PrivacyPolicy, ReleaseRule,
};
use strongroom_protocol::types::double_to_key;
use strongroom_tests::contract_fixture::JOIN_FIXTURE;
use strongroom_tests::native_host::NativeHost;

#[test]
fn the_log_and_every_receipt_show_the_same_budget() {
    let mut host = NativeHost::default();
    let mut agreement = JOIN_FIXTURE.build_agreement(host.card.identity.attestation());
    let budget = PrivacyLoss { epsilon: 3 * EPSILON_UNIT, delta: 5 };
    let tables = vec![Default::default(); agreement.plan.tables.len()];
    agreement.terms.version = VERSION;
    agreement.plan.privacy = Some(PrivacyPolicy { budget, period: BudgetPeriod::Month, tables });
    let observation = host.serve(JOIN_FIXTURE.create_run_sessions(&agreement, 1));
    let logged = host.verify_history(&agreement).unwrap().runs[&1].budget_usage.unwrap();
    assert_eq!((logged.budget, logged.period), (budget, BudgetPeriod::Month));
    for session in observation.sessions {
        let mut bundle = session.receipt.unwrap();
        assert_eq!(bundle.get_budget_usage(), Some(logged));
        bundle.report.as_mut().unwrap().value.budget_usage = None;
        assert!(bundle.verify().is_none());
    }
}

#[test]
fn intervals_cover_the_first_rows_and_the_widest_is_of_all_rows() {
    let contract = "name = 'n'\nparties = ['a']\n[outputs.o]\nto = ['a']\nrelease = 'rows'\n\
        sql = 'SELECT 1 AS key, 2 AS ratio, CAST(3 AS decimal(9,2)) AS total'";
    let mut output = compile(&Contract::parse(contract).unwrap()).unwrap().outputs.remove(0);
    output.release = ReleaseRule::Noisy(Box::new(NoisyRelease {
        loss: PrivacyLoss { epsilon: EPSILON_UNIT / 2, delta: 0 },
        mechanism: Mechanism::Laplace,
        limits: ContributionLimits {
            max_groups: 1,
            max_rows_per_group: 1,
            max_rows_per_subject: 1,
        },
        aggregates: Vec::new(),
        columns: vec![
            ColumnNoise { expected_error: ExpectedError::Exact, margin: None },
            ColumnNoise { expected_error: ExpectedError::Derived, margin: None },
            ColumnNoise { expected_error: ExpectedError::Derived, margin: Some(ColumnId(99)) },
        ],
    }));
    let directory = tempfile::tempdir().unwrap();
    let mut results = Results::new(directory.path(), "a");
    results.begin(&output).unwrap();
    for (rows, value, half_width) in [(600, 250, 0.5), (600, 1000, 2.0), (1, 0, 9.0), (1, 0, 1.0)] {
        let values = Rc::new(Column::from(ColumnData::I32(vec![value; rows])));
        let margins = ColumnData::I64(vec![double_to_key(half_width); rows]);
        results.rows(&Batch { rows, columns: vec![values; 3] }).unwrap();
        results.margins(&Batch::new(rows, [margins.into()])).unwrap();
    }
    let [intervals] = results.get_intervals() else { panic!("expected one noisy output") };
    let [ratio, total] = &intervals.columns[..] else { panic!("expected two noisy columns") };
    assert_eq!((intervals.epsilon, &ratio.name[..], &total.name[..]), (0.5, "ratio", "total"));
    assert_eq!((ratio.max_half_width, total.max_half_width), (None, Some(9.0)));
    assert_eq!(ratio.list_intervals(), [None; MAX_INTERVAL_ROWS]);
    let expected = [vec![Some([2.0, 3.0]); 600], vec![Some([8.0, 12.0]); 400]].concat();
    assert_eq!(total.list_intervals(), expected);
}
