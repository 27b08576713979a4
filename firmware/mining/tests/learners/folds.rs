//! Cross-validation.

use crate::fixtures::*;
use strongroom_protocol::model::ClassifierAlgorithm;
use strongroom_protocol::types::{Type, Value};

#[test]
fn folds_are_even_stratified_and_seeded() {
    let label = |row| if row < 9 { Value::Null } else { int(row % 11 / 3) };
    let mut rows: Vec<_> = (0..203).map(|row| vec![label(row), int(1), int(row)]).collect();
    rows.sort();
    let case = TrainingCase::new(Type::Int, &[("x", Type::Int)], rows);
    let folds = |case: &TrainingCase| {
        case.cross_validate(7).into_iter().map(|mut row| row.remove(3)).collect()
    };
    let assigned: Vec<Value> = folds(&case);
    for class in [None, Some(int(0)), Some(int(3)), Some(Value::Null)] {
        let rows = || {
            case.rows.iter().zip(&assigned).filter(|(row, _)| class.iter().all(|c| *c == row[0]))
        };
        let sizes = (1..=7).map(|fold| rows().filter(|(_, f)| **f == int(fold)).count());
        let min_size = rows().count() / 7;
        assert!(
            sizes.into_iter().all(|size| size == min_size || size == min_size + 1),
            "{class:?}"
        );
    }
    let adjacent_pairs = assigned.windows(2).filter(|pair| pair[0] == pair[1]).count();
    assert!((15..45).contains(&adjacent_pairs), "{adjacent_pairs} neighbours share a fold");
    assert_ne!(folds(&TrainingCase { seed: 2, ..case }), assigned);
}

#[test]
fn row_trains_every_fold_model_except_its_scorer() {
    let mut rows = vec![vec![text("common"), int(1), int(0)]; 60];
    rows.push(vec![text("unique"), int(1_000_000), int(0)]);
    let case = TrainingCase {
        kind: ClassifierAlgorithm::Costing,
        ..TrainingCase::new(TEXT, &[("x", Type::Int)], rows)
    };
    let scored = case.cross_validate(5);
    for row in &scored {
        assert_eq!(row[0], text(if row[3] == scored[60][3] { "common" } else { "unique" }));
    }
}

#[test]
fn held_out_rows_do_not_affect_their_fold_model() {
    for (kind, memory) in
        KINDS.into_iter().flat_map(|kind| [(kind, 24 << 20), (kind, TIGHT_MEMORY)])
    {
        let case = TrainingCase { kind, memory, ..TrainingCase::generate_loans(2000, 1) };
        let before = case.cross_validate(4);
        let mut held_out = (0..before.len()).filter(|&row| before[row][3] == int(2));
        let altered: Vec<_> = held_out.clone().step_by(2).collect();
        // Costs are huge, categories are new, and NULL becomes a new extreme. Other numbers move between
        // rows, since thresholds may depend on which values there are to avoid.
        let mut changed = case.clone();
        for (&row, &next) in altered.iter().zip(altered.iter().cycle().skip(1)) {
            changed.rows[row][1] = int(1_000_000);
            changed.rows[row][2..].clone_from_slice(&case.rows[next][2..]);
            changed.rows[row][4] = text(row);
            if changed.rows[row][2] == Value::Null {
                changed.rows[row][2] = int(-1 - row as i128);
            }
        }
        let after = changed.cross_validate(4);
        assert!(
            held_out.all(|row| altered.contains(&row) || after[row] == before[row]),
            "{kind:?}"
        );
        assert!((0..before.len()).any(|row| before[row][3] != int(2) && after[row] != before[row]));
    }
}

#[test]
fn staged_prediction_matches_model_with_same_round_count() {
    let case = TrainingCase {
        kind: ClassifierAlgorithm::Costing,
        rounds: 12,
        ..TrainingCase::generate_loans(600, 1)
    };
    let stages = case.to_config().get_stages();
    let rows = case.to_batch();
    assert_eq!(stages, [1, 2, 5, 10, 12]);
    assert_eq!(
        TrainingCase { rounds: 20, ..case.clone() }.to_config().get_stages(),
        [1, 2, 5, 10, 20]
    );
    assert_eq!(
        TrainingCase { kind: ClassifierAlgorithm::Tree, ..case.clone() }.to_config().get_stages(),
        [1]
    );
    let features = rows.select(&[2, 3, 4, 5, 6]);
    let staged = case.train().predict_stages(&features);
    let folded = case.train_folds(3);
    let folded = folded.create_scorer().predict_staged(&rows, true);
    assert_eq!(folded[..4], case.train_folds(3).create_scorer().predict(&rows, true));
    assert!(staged[0] != staged[4]);
    for (index, rounds) in stages.into_iter().enumerate() {
        let shorter = TrainingCase { rounds, ..case.clone() };
        assert_eq!(staged[index], shorter.train().predict(&features, false)[0]);
        assert_eq!(
            folded[4 + index],
            shorter.train_folds(3).create_scorer().predict(&rows, false)[0]
        );
    }
}
