//! The anti-money-laundering example.

use crate::assert_fails;
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet};
use strongroom_party::{Contract, compile};
use strongroom_tests::aml::{
    AmlOracle, BankAccount, BankLedger, Transfer, build_job, get_party_name,
};
use strongroom_tests::job::{CARD_MEMORY, NO_MEMORY};
use strongroom_tests::{JobOutcome, TestJob, TextTable, get_sample_size};

const MODEL_REASON: &str = "resembles past cases";

/// Returns the output `name` as party `index` received it.
fn get_output<'a>(outcome: &'a JobOutcome, index: usize, name: &str) -> &'a TextTable {
    &outcome.outputs[index].iter().find(|(output, _)| output == name).expect(name).1
}

/// Replaces the outputs by `sql` for the first party, runs the job, and returns the rows.
fn run_query(mut job: TestJob, sql: &str) -> TextTable {
    let outputs = job.contract.find("[outputs.").unwrap();
    job.contract.truncate(outputs);
    let first = job.files[0].0.split_once('@').unwrap().1.to_string();
    job.with_output("rows", &first, sql).run_native().unwrap().get_table("rows").clone()
}

fn load_sample() -> Vec<(u32, BankLedger)> {
    (1..=3).map(|code| (code, BankLedger::load_sample(code))).collect()
}

/// A bank's alerts on the sample's planted transfers, whose accounts are numbered from 900.
fn get_planted_alerts(alerts: &TextTable) -> Vec<(BankAccount, BankAccount, &str)> {
    let all = Transfer::parse_all(alerts).into_iter().zip(alerts.get_column("reasons"));
    let all = all.map(|(transfer, reasons)| (transfer.payer, transfer.payee, reasons));
    all.filter(|(payer, ..)| payer.1 >= 900).collect()
}

#[test]
fn sample_patterns_are_detected_jointly_but_not_by_one_bank() {
    let cycle = "part of a cycle";
    let chain = "part of a quick chain of accounts";
    let mut all = vec![
        ((1, 901), (2, 901), cycle),
        ((2, 901), (3, 901), cycle),
        ((3, 901), (1, 901), cycle),
        ((1, 902), (2, 902), chain),
        ((2, 902), (3, 902), chain),
        ((3, 902), (1, 903), chain),
        // This one was made twice.
        ((1, 904), (3, 908), "the payee was collecting from many"),
    ];
    for bank in 1..=3 {
        all.extend([904, 905].map(|n| ((bank, n), (3, 908), "the payee was collecting from many")));
        all.extend([906, 907].map(|n| ((2, 908), (bank, n), "the payer was paying many")));
    }
    all.sort();

    let outcome = build_job(&load_sample(), 1000).run_native().unwrap();
    for (index, bank) in load_sample().into_iter().enumerate() {
        let mut actual = get_planted_alerts(get_output(&outcome, index, "transfer_alerts"));
        actual.sort();
        let local = all.iter().filter(|(payer, payee, _)| [payer.0, payee.0].contains(&bank.0));
        assert_eq!(actual, local.copied().collect::<Vec<_>>());

        let alerts = get_output(&outcome, index, "account_alerts");
        let alerted: Vec<_> =
            alerts.get_column("account").into_iter().zip(alerts.get_column("reasons")).collect();
        for ((_, number), label) in bank.1.accounts.iter().filter(|(account, _)| account.1 >= 900) {
            let reasons = alerted.iter().find(|(account, _)| *account == number.to_string());
            assert!(
                label.is_none() && reasons.unwrap().1.ends_with(MODEL_REASON),
                "{number}: {reasons:?}"
            );
        }

        let single_bank = build_job(&[bank], 1000).run_native().unwrap();
        assert_eq!(get_planted_alerts(single_bank.get_table("transfer_alerts")), []);
    }
}

#[test]
fn banks_with_no_past_cases_can_score_accounts_as_outliers() {
    let mut banks = load_sample();
    let labels = banks.iter_mut().flat_map(|(_, local)| &mut local.accounts);
    labels.for_each(|(_, label)| *label = None);
    let mut job = build_job(&banks, 1000);
    assert_fails(job.run_native(), "label");

    // The manual's changes.
    job.contract = (job.contract)
        .replace("\"boosting\"\n", "\"outliers\"\n")
        .replace("label = \"laundering\"\nignore = [", "ignore = [\"laundering\", ")
        .replace("cross_validate(risk, 5)", "predict(risk, features)");
    let scored = run_query(job, "SELECT score, in_cycles IS NOT NULL AS in_pattern FROM scored");
    let auc = scored.compute_auc("in_pattern", "true");
    assert!(auc > 0.7, "{auc}");
}

/// Checks every cell that every bank received, and returns the reasons that occurred.
fn check_alerts(
    outcome: &JobOutcome,
    banks: &[(u32, BankLedger)],
    expected: &AmlOracle,
) -> BTreeSet<String> {
    let mut occurred = BTreeSet::new();
    for (index, (code, local)) in banks.iter().enumerate() {
        assert_eq!(outcome.outputs[index].len(), 3);
        assert_eq!(get_output(outcome, index, "unmatched").rows.len(), 0);
        let [accounts, transfers] =
            ["account_alerts", "transfer_alerts"].map(|name| get_output(outcome, index, name));

        let local_records: BTreeSet<_> = local.transfers.iter().collect();
        for transfer in Transfer::parse_all(transfers) {
            assert!(
                local_records.contains(&transfer),
                "{} got {transfer:?}",
                get_party_name(*code)
            );
        }
        let expected_values = expected.query_transfer_alerts(*code);
        assert_eq!(transfers.header, expected_values.header);
        let [mut actual, mut expected_values] =
            [transfers, &expected_values].map(TextTable::to_lines);
        actual.sort();
        expected_values.sort();
        assert_eq!(actual, expected_values);

        assert_eq!(accounts.header, ["rank", "bank", "account", "score", "reasons"]);
        let patterns = expected.query_account_reasons(*code);
        let mut patterns: BTreeMap<_, _> = patterns
            .get_column("account")
            .into_iter()
            .zip(patterns.get_column("reasons"))
            .collect();
        let mut local_records: BTreeSet<_> =
            local.accounts.iter().map(|(a, _)| a.1.to_string()).collect();
        let scores: Vec<f64> =
            accounts.get_column("score").iter().map(|s| s.parse().unwrap()).collect();
        for (row, score) in accounts.rows.iter().zip(&scores) {
            let [rank, bank, account, _, reasons] =
                [0, 1, 2, 3, 4].map(|index| row[index].as_deref().unwrap());
            assert!(
                bank == get_party_name(*code) && local_records.remove(account),
                "{} got {row:?}",
                get_party_name(*code)
            );
            assert_eq!(
                rank,
                (1 + scores.iter().filter(|other| *other > score).count()).to_string()
            );
            let expected_values =
                [patterns.remove(account), (*score >= 0.5).then_some(MODEL_REASON)];
            assert_eq!(
                reasons,
                expected_values.into_iter().flatten().collect::<Vec<_>>().join("; ")
            );
        }
        assert!(patterns.is_empty(), "no alert for {patterns:?}");

        let reasons =
            [accounts, transfers].into_iter().flat_map(|table| table.get_column("reasons"));
        occurred.extend(reasons.flat_map(|reasons| reasons.split("; ")).map(String::from));
    }
    occurred
}

#[test]
fn no_bank_receives_a_row_or_a_reason_that_it_was_not_party_to() {
    let mut occurred = BTreeSet::new();
    for seed in 0..12 {
        let rng = &mut Rng::with_seed(seed);
        let members = rng.u32(3..=5);
        let min_amount = rng.choice([0, 64, 80]).unwrap();
        let full_ledger = BankLedger::generate(rng, members + 1);
        let banks = full_ledger.split_by_bank(members);
        let memory = if seed == 0 { NO_MEMORY } else { CARD_MEMORY };
        let outcome = build_job(&banks, min_amount).run_native_with_memory(memory).unwrap();
        occurred.extend(check_alerts(
            &outcome,
            &banks,
            &AmlOracle::new(&full_ledger, members, min_amount),
        ));
    }
    assert_eq!(occurred.len(), 11, "{occurred:?}");
}

#[test]
fn plan_compiles_for_sixteen_banks() {
    compile(
        &Contract::parse(&build_job(&BankLedger::default().split_by_bank(16), 0).contract).unwrap(),
    )
    .unwrap();
}

#[test]
fn a_member_whose_code_is_missing_from_moves_fails_the_job() {
    let mut job = build_job(&load_sample(), 1000);
    job.contract = job.contract.replace("NOT IN (1, 2, 3)", "NOT IN (1, 2)");
    assert_fails(job.run_native(), "moves_lists_every_member");
}

#[test]
fn twelve_banks_get_their_own_alerts_on_amlgentex() {
    let Some((full_ledger, three)) = BankLedger::load_public_dataset("amlgentex") else { return };
    assert_eq!((full_ledger.transfers.len(), &three), (15_295, &full_ledger.split_by_bank(3)));
    let banks = full_ledger.split_by_bank(12);
    // Only 27 transfers between members reach 1,000, and they form no pattern.
    let outcome = build_job(&banks, 0).run_native().unwrap();
    assert!(check_alerts(&outcome, &banks, &AmlOracle::new(&full_ledger, 12, 0)).len() > 1);
}

#[test]
fn features_match_label_free_sqlite_reference() {
    for seed in 0..4 {
        let rng = &mut Rng::with_seed(seed);
        let mut full_ledger = BankLedger::generate(rng, 5);
        // Some accounts are then idle, or only pay or are paid.
        full_ledger.transfers.truncate(full_ledger.transfers.len() >> seed);
        let expected = AmlOracle::new(&full_ledger, 3, 64).query_features();
        let actual = run_query(
            build_job(&full_ledger.split_by_bank(3), 64),
            "SELECT code, features.* FROM features JOIN members USING (bank)",
        );
        let unchecked = actual.header.iter().filter(|name| !expected.header.contains(name));
        assert_eq!(unchecked.collect::<Vec<_>>(), ["id", "bank", "laundering"]);
        let find_column = |name| actual.header.iter().position(|other| other == name).expect(name);
        let in_order = |row: &Vec<_>| {
            expected.header.iter().map(|name| Clone::clone(&row[find_column(name)])).collect()
        };
        let actual = TextTable {
            header: expected.header.clone(),
            rows: actual.rows.iter().map(in_order).collect(),
        };
        assert_eq!(
            actual.into_sorted().find_difference(&expected.clone().into_sorted()),
            None,
            "{:?}",
            expected.header
        );
    }
}

#[test]
fn a_transfer_counts_once_whoever_reports_it_and_real_repeats_stay() {
    let rng = &mut Rng::with_seed(1);
    let full_ledger = BankLedger::generate(rng, 4);
    let mut real = full_ledger.transfers.clone();
    real.retain(|t| t.payer != t.payee && (t.payer.0, t.payee.0) != (4, 4));
    real.sort();
    assert!(real.windows(2).any(|pair| pair[0] == pair[1]));

    let mut banks = full_ledger.split_by_bank(3);
    for (code, reported) in &mut banks {
        // Its copy of what a member paid it differs from the payer's.
        let copies = reported.transfers.iter_mut().filter(|t| ![*code, 4].contains(&t.payer.0));
        copies.for_each(|transfer| transfer.amount = "1.00".into());
        // It also reports transfers between other banks, true and invented.
        let others =
            [full_ledger.transfers.clone(), BankLedger::generate(rng, 4).transfers].concat();
        reported
            .transfers
            .extend(others.into_iter().filter(|t| ![t.payer.0, t.payee.0].contains(code)));
    }
    let mut counted = Transfer::parse_all(&run_query(build_job(&banks, 0), "SELECT * FROM moves"));
    counted.sort();
    assert_eq!(counted, real);
}

#[test]
fn mismatched_copies_are_reported_only_to_the_two_banks() {
    let mut banks = load_sample();
    let north = &mut banks[0].1.transfers;
    let to_south = |t: &Transfer| (t.payer.0, t.payee.0) == (1, 2);
    let omitted = north.remove(north.iter().position(to_south).unwrap());
    north.extend(vec![Transfer { amount: "0.01".into(), ..omitted }; 2]);
    let outcome = build_job(&banks, 1000).run_native().unwrap();
    let reported =
        [0, 1, 2].map(|index| get_output(&outcome, index, "unmatched").to_lines().concat());
    assert_eq!(reported, ["north,south,2,1", "north,south,2,1", ""]);
}

/// Returns north's alerts after it invents payments of 3,000 to 4,990 that would start a chain
/// with two real transfers of about 3,800 at south. `reporters` are the banks that list them.
fn probe_south(first_payee: BankAccount, reporters: &[u32]) -> Vec<Transfer> {
    let create_transfer = |payer, payee, amount: u32| Transfer {
        day: "2026-12-01".into(),
        payer,
        payee,
        amount: format!("{amount}.00"),
    };
    let mut banks = load_sample();
    let real = [(first_payee, (2, 701), 3810), ((2, 701), (2, 702), 3800)];
    banks[1].1.transfers.extend(real.map(|(from, to, amount)| create_transfer(from, to, amount)));
    for (_, ledger) in banks.iter_mut().filter(|(code, _)| reporters.contains(code)) {
        let amounts = (3000..5000).step_by(10);
        ledger.transfers.extend(amounts.map(|n| create_transfer((1, 700), first_payee, n)));
    }
    let outcome = build_job(&banks, 1000).run_native().unwrap();
    let mut alerts = Transfer::parse_all(get_output(&outcome, 0, "transfer_alerts"));
    alerts.retain(|transfer| transfer.payer == (1, 700));
    alerts
}

#[test]
fn invented_transfers_do_not_reveal_an_amount_at_another_bank() {
    assert_eq!(probe_south((2, 700), &[1]), []);
    // No member can confirm a transfer with an outside bank.
    assert_eq!(probe_south((40, 700), &[1, 2]), []);
    // The same payments do reveal the amount if south confirms them.
    let alerts = probe_south((2, 700), &[1, 2]);
    assert_eq!(alerts.iter().map(|transfer| &transfer.amount[..]).min(), Some("3810.00"));
}

#[test]
fn a_transfer_is_in_patterns_as_often_as_both_banks_report_it() {
    let transfer = Transfer {
        day: "2026-12-01".into(),
        payer: (1, 700),
        payee: (2, 700),
        amount: "5000.00".into(),
    };
    // The numbers of copies at the payer's bank, the payee's bank and a third bank.
    for (copy_counts, expected) in [([3, 2, 0], 2), ([1, 3, 1], 1), ([0, 1, 1], 0), ([1, 0, 1], 0)]
    {
        let mut banks = load_sample();
        for ((_, ledger), copy_count) in banks.iter_mut().zip(copy_counts) {
            ledger.transfers.extend(vec![transfer.clone(); copy_count]);
        }
        let rows =
            run_query(build_job(&banks, 1000), "SELECT * FROM large WHERE payer_account = 700");
        assert_eq!(Transfer::parse_all(&rows), vec![transfer.clone(); expected], "{copy_counts:?}");
    }
}

#[test]
fn an_account_that_its_bank_lists_twice_fails_the_job() {
    let mut banks = load_sample();
    let duplicate = banks[1].1.accounts[0];
    banks[1].1.accounts.push(duplicate);
    assert_fails(build_job(&banks, 1000).run_native(), "accounts");
}

#[test]
fn joint_auc_exceeds_single_bank_auc_on_amlsim() {
    let Some((full_ledger, banks)) = BankLedger::load_public_dataset("amlsim") else { return };
    assert_eq!((full_ledger.accounts.len(), full_ledger.transfers.len()), (20_000, 120_558));
    let seed = std::env::var("AML_SEED").map_or(1, |seed| seed.parse().unwrap());
    let scores = |banks| {
        let mut job = build_job(banks, 500);
        job.seed = Some(seed);
        run_query(job, "SELECT bank, score, laundering FROM scored")
    };
    let auc_at = |table: &TextTable, code: Option<u32>| {
        let mut table = table.clone();
        table.rows.retain(|row| code.is_none() || row[0] == code.map(get_party_name));
        table.compute_auc("laundering", "true")
    };
    let joint_scores = scores(&banks);
    assert_eq!(joint_scores.rows.len(), 20_000);
    let overall = auc_at(&joint_scores, None);
    println!("all accounts: {overall:.4}");
    assert!(overall >= 0.93, "{overall}");
    for bank in banks.chunks(1).take(get_sample_size(banks.len())) {
        let code = Some(bank[0].0);
        let joint_auc = auc_at(&joint_scores, code);
        let single_bank = auc_at(&scores(bank), code);
        println!("{}: {joint_auc:.4} together, {single_bank:.4} alone", get_party_name(bank[0].0));
        assert!(joint_auc > single_bank, "{joint_auc} against {single_bank}");
    }
}
