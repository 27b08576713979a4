//! Receipt verification and confidence intervals in the HTML report.

use std::fs;
use std::path::Path;
use strongroom_host_driver::Options;
use strongroom_party::source::{Settings, Supply};
use strongroom_party::{Contract, Inputs, Results, compile, receipt};
use strongroom_report::{DEFAULT_MAX_ROWS, ReportPage, find_party_directories};
use strongroom_sdk::local_job::LocalJob;
use strongroom_tests::contract_fixture::{JOIN_FIXTURE, build_parameters};
use strongroom_tests::job::{CARD_MEMORY, with_native_card};
use strongroom_tests::native_host::NativeHost;

fn run_join_contract(output_directory: &Path) {
    let mut host = NativeHost::default();
    let agreement = JOIN_FIXTURE.build_agreement(host.card.identity.attestation());
    let signers = JOIN_FIXTURE.keys.iter().map(|key| (key.clone(), agreement.clone())).collect();
    let local_run = LocalJob { signers, parameters: vec![build_parameters(1); 2] };
    let mut results = ["a", "b"].map(|party| Results::new(output_directory, party));
    let inputs = &mut [0, 1].map(|party| JOIN_FIXTURE.prepare_inputs(party, 1));
    let result = host.card.serve(CARD_MEMORY, |card| {
        local_run.run(card.link, Options::default(), inputs, &mut results)
    });
    result.unwrap();
    Results::commit(results.into()).unwrap();
}

#[test]
fn report_verifies_only_unmodified_files() {
    let output_directory = tempfile::tempdir().unwrap();
    run_join_contract(output_directory.path());
    let directory = output_directory.path().join("b");
    assert_eq!(
        find_party_directories(output_directory.path()).unwrap(),
        [output_directory.path().join("a"), directory.clone()]
    );
    let warnings = || {
        let ReportPage { html, warnings, .. } =
            ReportPage::from_directory(&directory, DEFAULT_MAX_ROWS).unwrap();
        assert_eq!(html.contains("The files match their receipt"), warnings.is_empty());
        assert_eq!(html.contains("Not verified"), !warnings.is_empty());
        assert!(warnings.iter().all(|warning| html.contains(warning)));
        assert!(
            !html.contains(output_directory.path().to_str().unwrap()) && !html.contains("paid")
        );
        warnings
    };
    assert!(warnings().is_empty());

    let total = directory.join("total.csv");
    let receipt = directory.join(receipt::FILE_NAME);
    fs::write(directory.join("old.csv"), "n\n1\n").unwrap();
    let uncovered_warning = "old.csv: no receipt covers it";
    assert_eq!(warnings(), [uncovered_warning]);
    fs::write(&total, fs::read_to_string(&total).unwrap() + "1\n").unwrap();
    assert_eq!(
        warnings(),
        ["total.csv: it differs from what the card released", uncovered_warning]
    );
    fs::remove_file(&total).unwrap();
    assert_eq!(warnings(), ["total.csv is missing", uncovered_warning]);
    fs::write(&receipt, &fs::read(&receipt).unwrap()[..99]).unwrap();
    assert_eq!(warnings(), ["receipt.bin: it is not a receipt, or is damaged"]);
    fs::remove_file(&receipt).unwrap();
    assert_eq!(warnings(), ["receipt.bin is missing"]);
}

const NOISY_CONTRACT: &str = "
name = 'noisy'
parties = ['clinic', 'ministry']
[tables.visits]
from = ['clinic']
columns = { patient = 'int not null', ward = 'int not null', cost = 'int not null' }
privacy_unit = 'patient'
bounds = { cost = [0, 1000] }
[outputs.wards]
to = ['ministry']
release = { epsilon = 2 }
sql = 'SELECT ward, COUNT(*) AS n, SUM(cost) AS total FROM visits GROUP BY ward ORDER BY ward'
[outputs.overall]
to = ['ministry']
release = { epsilon = 0.5 }
sql = 'SELECT COUNT(*) AS n FROM visits'
";

fn run_noisy_contract(output_directory: &Path) {
    let contract = Contract::parse(NOISY_CONTRACT).unwrap();
    let plan = compile(&contract).unwrap();
    let rows: String = (0..900).map(|patient| format!("{patient},{},500\n", patient % 3)).collect();
    let path = output_directory.join("visits.csv");
    fs::write(&path, format!("patient,ward,cost\n{rows}")).unwrap();
    let visits = Supply::file(path, Settings::default());
    let mut inputs = [0, 1].map(|party| Inputs::prepare(&plan, &[], party, |_| &visits).unwrap());
    let mut results = ["clinic", "ministry"].map(|party| Results::new(output_directory, party));
    with_native_card(CARD_MEMORY, |card| {
        let local_run = LocalJob::new(&contract, &plan, &[], card.attestation).unwrap();
        local_run.run(card.link, Options::default(), &mut inputs, &mut results).unwrap();
    });
    Results::commit(results.into()).unwrap();
}

/// Returns each value that has an interval, and the interval's half-width and midpoint.
fn parse_intervals(html: &str) -> Vec<[f64; 3]> {
    let parse = |text: &str| text.replace(',', "").parse::<f64>().unwrap();
    let fragments: Vec<&str> = html.split("<small class=\"interval\">95%: ").collect();
    let parse_interval = |pair: &[&str]| {
        let value = parse(pair[0].rsplit_once('>').unwrap().1);
        let (low, high) = pair[1].split_once('<').unwrap().0.split_once(" to ").unwrap();
        [value, (parse(high) - parse(low)) / 2.0, (parse(high) + parse(low)) / 2.0]
    };
    fragments.windows(2).map(parse_interval).collect()
}

#[test]
fn a_report_shows_each_noisy_value_with_its_interval_if_the_file_is_unaltered() {
    let output_directory = tempfile::tempdir().unwrap();
    run_noisy_contract(output_directory.path());
    let directory = output_directory.path().join("ministry");
    let render = |max_rows: usize| {
        ReportPage::from_directory(&directory, max_rows.try_into().unwrap()).unwrap().html
    };

    let html = render(500);
    assert!(html.contains("with ε = 2.") && html.contains("with ε = 0.5."), "{html}");
    // Three rows of `n` and `total`, and then the figure of `overall`.
    let intervals = parse_intervals(&html);
    assert_eq!(intervals.len(), 7, "{html}");
    for (index, [value, half_width, midpoint]) in intervals.into_iter().enumerate() {
        let expected_range = if index % 2 == 0 { 1.0..50.0 } else { 500.0..50_000.0 };
        assert!(expected_range.contains(&half_width), "interval {index}: ±{half_width}");
        assert!((value - midpoint).abs() <= 1.0, "interval {index}: {value}, {midpoint}");
    }
    assert_eq!(parse_intervals(&render(1)).len(), 3);

    fs::write(directory.join("wards.csv"), "ward,n,total\n0,1,2\n").unwrap();
    assert_eq!(parse_intervals(&render(500)).len(), 1);
}
