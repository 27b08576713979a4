//! Runs the examples and `contract new` with the documented commands.

use crate::create_command;
use std::path::Path;
use strongroom_tests::{TextTable, get_repository_root};

#[track_caller]
fn run_successfully(directory: &Path, args: &[&str]) -> Vec<u8> {
    let output = create_command().args(args).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[test]
fn listed_examples_run_from_checkout() {
    let code_spans = include_str!("../../examples/README.md").split('`');
    let commands: Vec<_> =
        code_spans.filter_map(|span| span.strip_prefix("strongroom run ")).collect();
    assert_eq!(commands.len(), 5);
    for command in commands {
        let output_directory = tempfile::tempdir().unwrap();
        let listed_arguments = command.strip_suffix(" out").unwrap().split(' ');
        let args: Vec<_> = ["run"]
            .into_iter()
            .chain(listed_arguments)
            .chain(output_directory.path().to_str())
            .collect();
        run_successfully(get_repository_root(), &args);
        let results = crate::list_files(output_directory.path())
            .into_iter()
            .filter(|file| file.ends_with(".csv"));
        assert!(
            results
                .map(|file| TextTable::read(output_directory.path().join(file)).rows.len())
                .sum::<usize>()
                > 0
        );
    }
}

#[test]
fn generated_contract_runs_on_its_source_file() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    std::fs::write(directory.join("t.csv"), "Order;Amount (€)\n1;2.50\n2;\n").unwrap();
    let draft = run_successfully(
        directory,
        &["contract", "new", "t=t.csv", "--party", "Žabka", "--sources", "s.toml"],
    );
    std::fs::write(directory.join("c.toml"), draft).unwrap();
    run_successfully(
        directory,
        &["run", "c.toml", "--data", "t=t.csv", "--sources", "s.toml", "--out", "out"],
    );
    assert_eq!(TextTable::read(directory.join("out/Žabka/t_count.csv")).to_lines(), ["2"]);
}
