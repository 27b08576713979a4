//! Pairs of tables with equal sizes and different contents. An oblivious operator must produce the
//! same host trace for all of them.

use crate::TestJob;
use fastrand::Rng;
use std::fmt::Write;

/// Key distributions for two tables of `rows` rows each. In all of them, the join on `k` has `rows
/// / 2` rows.
pub const KEY_DISTRIBUTIONS: [&str; 7] =
    ["sorted", "shuffled", "matches last", "other keys", "left skew", "right skew", "many to many"];

fn generate_keys(distribution: &str, rows: i64) -> [Vec<i64>; 2] {
    let half = rows / 2;
    let get_key = |side: i64, row: i64| match (distribution, side) {
        ("matches last", _) if row >= half => row,
        ("left skew", 0) | ("right skew", 1) if row < half => 0,
        ("left skew" | "right skew", _) if row == 0 => 0,
        // Keys with ten rows on each side.
        ("many to many", _) if row < half / 10 => row / 10,
        ("sorted" | "shuffled", _) if row < half => row,
        ("other keys", _) if row % 2 == 0 => -7 * row,
        _ => (side + 1) * rows + row,
    };
    [0, 1].map(|side| (0..rows).map(|row| get_key(side, row)).collect())
}

/// Tables `l` and `r`, each of `k`, a distinct `id`, a `v` and a `note`. `rows` is a multiple of 200.
pub fn build_job(distribution: &str, rows: usize) -> TestJob {
    let declare_table = |name| {
        format!(
            "tables.{name} = {{ from = ['{name}'], columns = {{ k = 'int', id = 'int', v = 'int', note = 'varchar(6)' }} }}\n"
        )
    };
    let mut job = TestJob::new(format!(
        "name = 'shapes'\nparties = ['l', 'r']\n{}{}",
        declare_table("l"),
        declare_table("r")
    ));
    let mut rng = Rng::with_seed(distribution.len() as u64);
    for (name, keys) in ["l", "r"].into_iter().zip(generate_keys(distribution, rows as i64)) {
        let mut rows: Vec<_> = keys.into_iter().enumerate().collect();
        if !matches!(distribution, "sorted" | "matches last" | "left skew") {
            rng.shuffle(&mut rows);
        }
        let mut csv = String::from("k,id,v,note\n");
        for (id, key) in rows {
            let note = if distribution == "sorted" {
                ""
            } else {
                ["a", "éé", "longer", "😀"][rng.usize(..4)]
            };
            writeln!(csv, "{key},{id},{},{note}", rng.u8(1..)).unwrap();
        }
        job = job.with_csv(name, csv);
    }
    job
}
