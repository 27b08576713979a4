//! Runs the commands of docs/guides/deployment.md verbatim, with each machine in a network
//! namespace.

use crate::list_files;
use crate::network_namespaces::{self, NetworkNamespaces};
use std::fs;
use strongroom_tests::TextTable;
use strongroom_tests::sqlite::SqliteOracle;

const MANUAL_PAGE: &str = include_str!("../../docs/guides/deployment.md");
const MACHINES: [&str; 5] = ["maker", "operator", "shop", "bank", "regulator"];

fn get_step(number: u32) -> Vec<String> {
    network_namespaces::extract_step_commands(MANUAL_PAGE, number)
}

#[test]
fn deployment_manual_runs_across_network_namespaces() {
    let Some(namespaces) = NetworkNamespaces::new(&MACHINES) else { return };
    let mut rng = fastrand::Rng::with_seed(4);
    let get_segment = |id: usize| if id < 3 { "tiny" } else { ["north", "south"][id % 2] };
    let customers: String = (0..200).map(|id| format!("{id},{}\n", get_segment(id))).collect();
    let payments: String =
        (0..5000).map(|_| format!("{},{}\n", rng.u32(..300), rng.u32(..999))).collect();
    let customers = format!("id,segment\n{customers}");
    let payments = format!("customer_id,amount\n{payments}");
    fs::write(namespaces.get_path("shop/customers.csv"), &customers).unwrap();
    fs::write(namespaces.get_path("bank/payments.csv"), &payments).unwrap();
    let sqlite = SqliteOracle::default();
    sqlite.load_table("customers", "id int, segment", customers.as_bytes(), b',');
    sqlite.load_table("payments", "customer_id int, amount int", payments.as_bytes(), b',');
    let expected_table = sqlite.query(
        "SELECT segment, SUM(amount) || '.00' AS total FROM customers JOIN payments ON customer_id = id
         GROUP BY segment HAVING COUNT(DISTINCT id) >= 5",
    );
    assert_eq!(expected_table.rows.len(), 2);
    let assert_results = |directories: &[&str]| {
        for directory in directories {
            assert_eq!(
                TextTable::read(namespaces.get_path(directory).join("segments.csv")),
                expected_table,
                "{directory}"
            );
        }
    };

    let steps: Vec<String> = (1..=7).flat_map(get_step).collect();
    assert_eq!(steps.len(), MANUAL_PAGE.matches("```sh").count());
    let output_text = namespaces.run_blocks(&steps);
    for expected in [
        "Verification: OK",
        "RSA-2048",
        "delivered to every recipient",
        "what the party committed to",
    ] {
        assert!(output_text.contains(expected), "no {expected:?} in:\n{output_text}");
    }
    assert_results(&["shop/first/shop", "regulator/first/regulator", "regulator/again/regulator"]);
    assert_eq!(list_files(&namespaces.get_path("bank/first")), ["bank/receipt.bin"]);

    // Each machine has only its own private keys, and the host's user cannot read key memory.
    for machine in MACHINES.iter().chain(&["shared"]) {
        let mut keys = list_files(&namespaces.get_path(machine));
        keys.retain(|file| file.ends_with(".key") || file.ends_with("key-memory"));
        let party_key = format!("{machine}.key");
        let expected: &[&str] = match *machine {
            "maker" => &["factory.key", "owner.key"],
            "operator" => &["card/key-memory"],
            "shared" => &[],
            _ => &[&party_key],
        };
        assert_eq!(keys, expected);
    }
    namespaces
        .spawn("operator", "runuser -u strongroom-host -- cat card/key-memory")
        .expect_failure("denied");

    // The revoked contract can neither run nor release outputs. The re-signed contract can.
    let sign = &get_step(4)[1..];
    let join = get_step(5);
    namespaces
        .spawn("regulator", &join[3].replace("again", "late"))
        .expect_failure("a party has revoked the contract");
    namespaces.run_blocks(sign);
    namespaces.run_blocks(
        &join[..3].iter().map(|block| block.replace("first", "second")).collect::<Vec<_>>(),
    );
    assert_results(&["shop/second/shop", "regulator/second/regulator"]);
    namespaces.run_blocks(&get_step(6)[..1]);
    let audit =
        "strongroom audit old/spending.toml --log $SHARED/receipts.log --results first/shop";
    assert!(namespaces.spawn("shop", audit).expect_success().contains("Revoked by party `bank`"));
}
