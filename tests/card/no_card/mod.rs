//! Jobs with no card, through the `strongroom` command.

mod contracts;
mod failures;
mod fixture;
mod recording_proxy;
mod trust;

use crate::network_namespaces::{NetworkNamespaces, extract_step_commands};
use crate::{list_files, run_job};
use fixture::{CONTRACT, EXPECTED_TOWNS, PARTIES, RelayFixture, format_join_command};
use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::PathBuf;
use strongroom_tests::{CommandRun, TestJob, get_repository_root};

const LOCAL_RUN_COMMAND: &str =
    "run job.toml --data sales@shop=shop.csv sales@bank=bank.csv --param least=1";

const MANUAL_PAGE: &str = include_str!("../../../docs/concepts/mpc.md");

fn get_example_path(file: &str) -> PathBuf {
    get_repository_root().join("examples/no-card").join(file)
}

/// Returns the example's result as the manual shows it.
fn get_documented_result() -> &'static str {
    MANUAL_PAGE.split_once("```csv\n").unwrap().1.split_once("```").unwrap().0
}

/// The example, without its `card = "none"`.
fn build_campaigns_job() -> TestJob {
    let contract = fs::read_to_string(get_example_path("contract.toml")).unwrap();
    TestJob::new(contract.replace("card = \"none\"\n", ""))
        .with_file("customers", &get_example_path("customers.csv"))
        .with_file("payments", &get_example_path("payments.csv"))
}

#[test]
fn local_run_without_card_matches_card_results() {
    let mut job = build_campaigns_job()
        .with_output("mean", "bank", "SELECT AVG(amount) AS mean FROM customers JOIN payments ON customer_id = id WHERE age > 40")
        .with_output("sets", "bank", "SELECT * FROM itemsets(habits) ORDER BY items");
    job.contract += r#"
        [models.habits]
        kind = "apriori"
        min_support = 0.1
        train = """SELECT id AS basket, campaign AS item FROM customers
            UNION ALL SELECT customer_id, CASE WHEN refunded THEN 'back' ELSE 'paid' END FROM payments"""
    "#;
    let [with_card, without_card] =
        [&[][..], &["--no-card"]].map(|extra_arguments| run_job(&job, extra_arguments));
    let mut results = list_files(&without_card.get_output_directory());
    results.retain(|file| !file.ends_with("/no-receipt.txt"));
    assert_eq!(results, ["bank/mean.csv", "bank/sets.csv", "shop/campaigns.csv"]);
    let read = |run_output: &CommandRun, file: &str| {
        fs::read_to_string(run_output.get_output_directory().join(file)).unwrap()
    };
    results.iter().for_each(|file| assert_eq!(read(&without_card, file), read(&with_card, file)));
    assert!(read(&without_card, "bank/sets.csv").contains("paid,radio"));
    assert_eq!(read(&without_card, "shop/campaigns.csv"), get_documented_result());
    assert!(
        with_card.get_statistic("card_peak_bytes") > 0
            && without_card.get_statistic("card_peak_bytes") == 0
    );
    assert!(without_card.get_statistic("link_bytes_in") > 0);
}

#[test]
fn no_card_contract_runs_without_qemu_and_rejects_card_options() {
    let fixture = RelayFixture::new(1);
    fs::create_dir_all(fixture.get_path("out/bank")).unwrap();
    fixture.write("out/bank/receipt.bin", "of an earlier rehearsal");
    let run_output = fixture.expect_success(&format!("{LOCAL_RUN_COMMAND} --out out"));
    assert!(
        run_output["firmware"].is_null() && run_output["files"][1]["rows"] == 3,
        "{run_output}"
    );
    assert_eq!(fixture.list_files("out/bank"), ["no-receipt.txt", "towns.csv"]);
    assert_eq!(fixture.read("out/regulator/towns.csv"), EXPECTED_TOWNS);
    fixture.expect_success(&format!("{LOCAL_RUN_COMMAND} --out lines --format jsonl"));
    assert!(fixture.read("lines/bank/towns.jsonl").contains("42"));

    for option in ["--cards 1", "--board bamboo", "--count-instructions", "--keep k", "--trace t"] {
        let expected_message = format!("{} needs a card", option.split(' ').next().unwrap());
        fixture.expect_failure(
            &format!("{LOCAL_RUN_COMMAND} --out never {option}"),
            "usage",
            &expected_message,
        );
    }
    assert!(!fixture.get_path("never").exists());

    let report = fixture.expect_success("report out");
    assert!(report["pages"].as_array().unwrap().iter().all(|page| page["no_card"] == true));
    let page = fixture.read("out/bank/report.html");
    assert!(page.contains("no card signed them") && page.contains("Hull") && !page.contains('✓'));
    fixture.expect_failure("audit job.toml --results out/bank", "verification", "nothing to audit");
    fixture
        .write("draft.toml", &format!("name = 'job'\n{}", CONTRACT.replace("card = \"none\"", "")));
    fixture.expect_failure(
        "audit draft.toml --results out/bank",
        "verification",
        "no card signed them",
    );
}

#[test]
fn no_card_manual_produces_documented_result() {
    let Some(namespaces) = NetworkNamespaces::new(&["nobody", "operator", "shop", "bank"]) else {
        return;
    };
    for file in ["shop/contract.toml", "shop/customers.csv", "bank/payments.csv"] {
        fs::copy(get_example_path(&file["shop/".len()..]), namespaces.get_path(file)).unwrap();
    }
    let steps: Vec<String> =
        (1..=3).flat_map(|number| extract_step_commands(MANUAL_PAGE, number)).collect();
    let (before, [shop, bank]) = steps.split_last_chunk().unwrap();
    namespaces.run_blocks(before);
    let bank = namespaces.spawn("bank", bank);
    namespaces.run_block("shop", shop);
    bank.expect_success();
    assert_eq!(
        fs::read_to_string(namespaces.get_path("shop/out/shop/campaigns.csv")).unwrap(),
        get_documented_result()
    );
    assert_eq!(list_files(&namespaces.get_path("bank/out")), ["bank/no-receipt.txt"]);
    assert_eq!(list_files(&namespaces.get_path("operator")).len(), 3, "its log and two signatures");
}

#[test]
fn run_tolerates_unauthenticated_connections_and_enforces_max_runs() {
    let fixture = RelayFixture::new(2);
    // With the bank in the middle, its RSA key is both a client's and a server's.
    let mut openssl = std::process::Command::new("sh");
    let rsa = "openssl genpkey -algorithm RSA -out bank.key && openssl pkey -in bank.key -pubout -out bank.pub";
    assert!(
        openssl
            .args(["-c", rsa])
            .current_dir(fixture.get_path(""))
            .output()
            .unwrap()
            .status
            .success()
    );
    fixture.sign_contract("job", &format!("expires = 2999-01-01\nmax_runs = 2\n{CONTRACT}"));
    let (host, address) = fixture.start_relay();

    let check = &format_join_command("shop", &address, "--check");
    assert_eq!(fixture.expect_success(check)["inputs"][0]["table"], "sales");
    let _unauthenticated_connections: Vec<_> = (0..300)
        .map(|index| {
            let mut stream = TcpStream::connect(&address).unwrap();
            stream.write_all(&b"S\x00\x01\xff"[..index % 5]).unwrap();
            stream
        })
        .collect();
    fixture.assert_run_succeeds(&address, "first");
    assert_eq!(fixture.list_files("first/shop"), ["no-receipt.txt"]);
    assert_eq!(fixture.read("first/bank/towns.csv"), EXPECTED_TOWNS);
    host.wait_for_line("contract \"job\": done in");
    fixture.expect_failure(
        &format_join_command("shop", &address, "--out first"),
        "output",
        "earlier run",
    );
    fixture.expect_failure(
        &format_join_command("shop", &address, "--out more --collect"),
        "usage",
        "needs a card",
    );
    fixture
        .spawn(&format!("contract revoke job.toml --key shop.key --host {address}"))
        .expect_failure("no card");
    // Timing out while waiting for other parties consumes no run.
    fixture.expect_failure(
        &format_join_command("shop", &address, "--out more --wait 1"),
        "connection",
        "did not connect",
    );

    let _others =
        ["shop", "bank"].map(|party| fixture.spawn_party(party, &address, "--out second"));
    let second =
        fixture.expect_success(&format_join_command("regulator", &address, "--out second"));
    assert!(second["run"] == 2 && second["receipt"].is_null(), "{second}");
    for party in PARTIES {
        fixture.expect_failure(
            &format_join_command(party, &address, "--out third"),
            "refused",
            "has had its `max_runs`",
        );
    }
    fixture.expect_failure(check, "refused", "has had its `max_runs`");
    fixture.write("job.shop.runs", "{");
    fixture.expect_failure(check, "contract", "count of runs is damaged");
}
