//! Outliers and k-means, from contracts.

use crate::assert_fails;
use strongroom_tests::datasets;
use strongroom_tests::job::memory_for_budget_kb;
use strongroom_tests::learning::compute_inertia;
use strongroom_tests::workloads::{SHOPPERS_CONTRACT, build_shoppers_job};
use strongroom_tests::{
    JobOutcome, TestJob, find_shared_dataset, get_sample_size, is_sampled, read_gzip,
};

/// Splits the columns between two parties. The view `rows` joins them by row number.
pub fn split_by_columns(header: &[(&str, &str)], rows: &[Vec<&str>]) -> TestJob {
    let half = header.len() / 2;
    let mut contract = String::new();
    let mut files = Vec::new();
    for (party, indices) in [("a", 0..half), ("b", half..header.len())] {
        let declared =
            header[indices.clone()].iter().map(|(name, ty)| format!(", {name} = '{ty}'"));
        let declared: String = declared.collect();
        contract += &format!(
            "tables.{party} = {{ from = ['{party}'], columns = {{ id = 'int'{declared} }} }}\n"
        );
        let names: Vec<&str> = header[indices.clone()].iter().map(|column| column.0).collect();
        let line =
            |(id, row): (usize, &Vec<&str>)| format!("{id},{}\n", row[indices.clone()].join(","));
        files.push(
            format!("id,{}\n", names.join(","))
                + &rows.iter().enumerate().map(line).collect::<String>(),
        );
    }
    let contract = format!(
        "name = 'm'\nparties = ['a', 'b']\nviews.rows = 'SELECT * FROM a JOIN b USING (id)'\n{contract}"
    );
    TestJob::new(contract).with_csv("a", &files[0]).with_csv("b", &files[1])
}

fn create_training_job(header: &[(&str, &str)], rows: &[Vec<&str>], model: &str) -> TestJob {
    let mut job = split_by_columns(header, rows);
    job.contract += &format!("[models.m]\ntrain = 'SELECT * FROM rows'\n{model}");
    job
}

pub fn run_with_seed(job: &TestJob, seed: u64) -> JobOutcome {
    let mut job = job.clone();
    job.seed = Some(seed);
    job.run_native().unwrap()
}

#[test]
fn isolation_forest_auc_matches_scikit_learn() {
    let Some(directory) = find_shared_dataset("outliers") else { return };
    // scikit-learn 1.9.1 with its defaults, as the mean over seeds 1 to 10.
    for (name, baseline) in [("shuttle", 0.997), ("mammography", 0.858), ("annthyroid", 0.819)] {
        let model = "kind = 'outliers'\nignore = ['id', 'label']";
        let dataset = datasets::load_outliers(&directory, name);
        let job = create_training_job(&dataset.get_header(), &dataset.get_cells(), model);
        let job = job.with_output("scored", "a", "SELECT score, label FROM predict(m, rows)");
        let auc = |seed| run_with_seed(&job, seed).get_table("scored").compute_auc("label", "1");
        let aucs: Vec<f64> = (1..=10).take(get_sample_size(10)).map(auc).collect();
        let mean = aucs.iter().sum::<f64>() / aucs.len() as f64;
        println!("{name}: {mean:.4} against {baseline}, from {aucs:.3?}");
        assert!(mean >= baseline - 0.01, "{name}: {mean}");
    }
}

#[test]
fn kmeans_inertia_matches_scikit_learn_on_adult() {
    let Some(directory) = find_shared_dataset("adult") else { return };
    let text = read_gzip(&directory.join("adult.data.gz"));
    let rows = text
        .lines()
        .filter(|line| !line.is_empty())
        .map(|line| line.split(", ").take(14).collect());
    let rows: Vec<Vec<&str>> = rows.collect();
    let ordered = [0, 2, 4, 10, 11, 12];
    let names = Vec::from_iter((0..14).map(|index| format!("c{index}")));
    let ty = |index| if ordered.contains(&index) { "int" } else { "varchar(30)" };
    let header: Vec<_> =
        names.iter().enumerate().map(|(index, name)| (&name[..], ty(index))).collect();

    let mut all_within_tolerance = true;
    // scikit-learn 1.9.1, the best of ten starts: on the six numbers as they are, on the same
    // standardised, and on those and a column for each category.
    let cases = [
        (false, false, 5, 39_073_179_436_737.0),
        (false, false, 8, 17_258_811_441_029.0),
        (true, false, 5, 95_239.5),
        (true, false, 8, 68_788.5),
        (true, true, 5, 246_713.4),
        (true, true, 8, 201_585.3),
    ];
    for (case_index, (scale, categories, k, baseline)) in cases.into_iter().enumerate() {
        if !is_sampled(case_index, 0) {
            continue;
        }
        let used = |index: &usize| categories || ordered.contains(index);
        let ignored: Vec<_> = (0..14)
            .filter(|index| !used(index))
            .map(|index| &names[index][..])
            .chain(["id"])
            .collect();
        let model = format!("kind = 'kmeans'\nk = {k}\nscale = {scale}\nignore = {ignored:?}");
        let job = create_training_job(&header, &rows, &model);
        let job =
            job.with_output("of", "a", "SELECT id, prediction FROM predict(m, rows) ORDER BY id");

        let mut columns: Vec<Vec<f64>> = Vec::new();
        for index in (0..14).filter(used) {
            let cells = rows.iter().map(|row| row[index]);
            if ordered.contains(&index) {
                let values: Vec<f64> = cells.map(|cell| cell.parse().unwrap()).collect();
                let variance = compute_inertia(&values, std::iter::repeat(())) / rows.len() as f64;
                columns.push(
                    values
                        .iter()
                        .map(|value| if scale { value / variance.sqrt() } else { *value })
                        .collect(),
                );
            } else {
                let one_hot =
                    |category| cells.clone().map(|cell| f64::from(cell == category)).collect();
                columns.extend(
                    std::collections::BTreeSet::from_iter(cells.clone()).into_iter().map(one_hot),
                );
            }
        }
        let ratio = |seed| {
            let clusters = run_with_seed(&job, seed).get_table("of").get_numbers("prediction");
            columns
                .iter()
                .map(|values| {
                    compute_inertia(values, clusters.iter().map(|&cluster| cluster as u64))
                })
                .sum::<f64>()
                / baseline
        };
        let ratios: Vec<f64> = (1..=10).take(get_sample_size(10)).map(ratio).collect();
        println!("scale {scale}, categories {categories}, k {k}: {ratios:.4?}");
        all_within_tolerance &= ratios.iter().all(|ratio| (0.9..=1.01).contains(ratio));
    }
    assert!(all_within_tolerance);
}

#[test]
fn planted_outliers_and_clusters_are_detected() {
    // The second table is pooled from far more rows than its memory holds.
    for (rows, memory, seed) in [
        (3000, memory_for_budget_kb(50_000), 1),
        (3000, memory_for_budget_kb(50_000), 2),
        (100_000, memory_for_budget_kb(8000), 3),
    ] {
        let outcome = build_shoppers_job(rows, seed).run_native_with_memory(memory).unwrap();
        assert_eq!(
            outcome
                .get_table("strange")
                .to_lines()
                .join("\n")
                .replace("visits is high and spent is high", "spent is high and visits is high"),
            [
                "-4,true,spent is high and visits is high",
                "-3,true,joined is low",
                "-2,true,card is unusual",
                "-1,true,visits is missing"
            ]
            .join("\n")
        );
        let kinds = outcome.get_table("kinds");
        assert_eq!(kinds.get_column("prediction"), ["1", "2", "3"]);
        assert_eq!(
            (kinds.get_column("least"), kinds.get_column("most")),
            (vec!["0", "1", "2"], vec!["0", "1", "2"])
        );
    }
}

#[test]
fn host_trace_does_not_depend_on_rows() {
    let trace = |seed| {
        build_shoppers_job(20_000, seed)
            .run_native_with_memory(memory_for_budget_kb(3000))
            .unwrap()
            .trace
    };
    assert_eq!(trace(1), trace(2));
}

fn predict_small_table(model: &str, ty: &str, values: &str) -> Result<Vec<String>, String> {
    let contract = format!(
        "name = 'm'\nparties = ['a']\ntables.t = {{ from = ['a'], columns = {{ id = 'int', x = '{ty}' }} }}
         models.m = {{ train = 'SELECT x FROM t', seed = 1, {model} }}"
    );
    let rows: String =
        values.split_terminator(';').zip(0..).map(|(x, id)| format!("{id},{x}\n")).collect();
    let job = TestJob::new(contract).with_csv("t", format!("id,x\n{rows}"));
    let job =
        job.with_output("o", "a", "SELECT id, prediction, score FROM predict(m, t) ORDER BY id");
    Ok(job
        .run_native()?
        .get_table("o")
        .get_column("prediction")
        .into_iter()
        .map(String::from)
        .collect())
}

#[test]
fn extreme_and_degenerate_values_are_handled() {
    let two = "kind = 'kmeans', k = 2";
    let outliers = "kind = 'outliers'";
    let nines = "9".repeat(38);
    for (ty, far, near) in [
        ("bigint", "-9223372036854775808", "9223372036854775807"),
        ("double", "-1.7e308", "1.7e308"),
        ("double", "1e-300", "2e-300"),
        ("decimal(38,0)", &nines[..], "1"),
        ("timestamp", "0001-01-01 00:00:00", "9999-12-31 23:59:59"),
        ("boolean", "true", "false"),
        ("varchar(3)", "a", "b"),
    ] {
        let values = format!("{far};{}", format!("{near};").repeat(20));
        for model in [two, "kind = 'kmeans', k = 9, scale = true"] {
            assert_eq!(
                predict_small_table(model, ty, &values).unwrap()[..3],
                ["2", "1", "1"],
                "{ty} {model}"
            );
        }
        assert_eq!(
            predict_small_table(outliers, ty, &values).unwrap()[..3],
            ["true", "false", "false"],
            "{ty}"
        );
    }
    for values in ["7;", "7;7;7;", ";;"] {
        assert!(
            predict_small_table(two, "int", values).unwrap().iter().all(|cluster| cluster == "1")
        );
        assert!(
            predict_small_table(outliers, "int", values)
                .unwrap()
                .iter()
                .all(|is_outlier| is_outlier == "false")
        );
    }
}

#[test]
fn invalid_models_have_specific_errors() {
    assert_fails(
        predict_small_table("kind = 'kmeans', k = 2", "int", ""),
        "model `m`: it has no training rows",
    );
    assert_fails(predict_small_table("kind = 'kmeans'", "int", "1"), "missing field `k`");
    assert_fails(
        predict_small_table("kind = 'kmeans', k = 0", "int", "1"),
        "`k` must be from 1 to 256",
    );
    assert_fails(
        predict_small_table("kind = 'outliers', label = 'x'", "int", "1"),
        "unknown field `label`",
    );
    assert_fails(predict_small_table("kind = 'outlier'", "int", "1"), "did you mean `outliers`?");
    for function in ["rules(odd)", "cross_validate(odd, 3)", "itemsets(odd)"] {
        let job = TestJob::new(SHOPPERS_CONTRACT).with_output(
            "o",
            "a",
            &format!("SELECT * FROM {function}"),
        );
        assert_fails(job.run_native(), "model `odd` is of the kind `outliers`, which has no");
    }
}
