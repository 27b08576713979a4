//! Randomized response through the command, from a database.

use crate::{create_command, list_files};
use std::fs;
use strongroom_tests::TextTable;
use strongroom_tests::sqlite::SqliteOracle;

const CONTRACT: &str = r#"name = "health"
parties = ["north", "south", "office"]

[tables.survey]
from = ["north", "south"]
columns = { id = "int not null", smokes = "boolean not null" }
disguise = { smokes = { subject = "id", truth = 0.75 } }

[outputs.smokers]
to = ["office"]
release = "rows"
sql = "SELECT _party, id FROM survey WHERE smokes"
"#;

#[test]
fn local_runs_persist_party_secrets_and_filter_is_not_pushed_down() {
    let directory = tempfile::tempdir().unwrap();
    let get_path = |name: &str| directory.path().join(name);
    let rows =
        "WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 2000)
        INSERT INTO survey SELECT id, id <= 600 FROM ids";
    let sql = format!("CREATE TABLE survey (id INTEGER, smokes BOOLEAN); {rows}");
    SqliteOracle::default()
        .0
        .execute_batch(&format!("{sql}; VACUUM INTO {:?}", get_path("s.db")))
        .unwrap();
    let run = |contract: &str, output_directory: &str| {
        fs::write(get_path("c.toml"), contract).unwrap();
        let arguments = "run c.toml --data survey@north=s.db survey@south=s.db --out";
        let mut command = create_command();
        command.args(arguments.split(' ')).arg(output_directory).current_dir(&directory);
        let output = command.env("XDG_STATE_HOME", get_path("state")).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{stderr}");
        (
            stderr.matches("Made a new secret").count(),
            TextTable::read(get_path(output_directory).join("office/smokers.csv")),
        )
    };

    let (created_secret_count, first) = run(CONTRACT, "first");
    let secrets = ["north", "south"].map(|party| format!("strongroom/rehearsals/{party}.toml"));
    assert_eq!((created_secret_count, list_files(&get_path("state"))), (2, secrets.into()));
    let get_ids = |party| -> Vec<u32> {
        let rows = first.to_lines().into_iter();
        rows.filter_map(|row| row.strip_prefix(party)?.parse().ok()).collect()
    };
    assert_ne!(get_ids("north,"), get_ids("south,"));
    // About 25% of the 1,400 non-smokers report true. A pushed-down filter would leave none.
    assert!((250..450).contains(&get_ids("north,").iter().filter(|&&id| id > 600).count()));

    // A second run reuses the same responses, so its estimate follows from the first run's count.
    let estimate =
        CONTRACT.replace("_party, id FROM survey WHERE smokes", "estimate(smokes) FROM survey");
    let (created_secret_count, second) = run(&estimate, "second");
    let expected = (first.rows.len() as f64 / 4000.0 - 0.25) / 0.5;
    assert!(
        created_secret_count == 0 && (second.get_number("estimate") - expected).abs() < 1e-12,
        "{second:?}"
    );
}
