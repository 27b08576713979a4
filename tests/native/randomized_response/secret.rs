//! The secret file, and the questions that it records.

use super::{CONTRACT, DataOwner, is_every_third, make_survey_csv, run_job};
use crate::assert_fails;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use strongroom_party::create_disguise_secret;

#[test]
fn reading_data_never_creates_a_secret() {
    let owner = DataOwner::without_secret();
    let command =
        format!("strongroom keygen --disguise-secret {}", owner.get_secret_path().display());
    assert_fails(owner.run_responses(CONTRACT, &make_survey_csv(0..9, is_every_third)), &command);
    assert!(!owner.get_secret_path().exists());
}

#[test]
fn secret_is_created_once_with_mode_600_and_never_replaced() {
    let owner = DataOwner::without_secret();
    let csv = make_survey_csv(0..200, is_every_third);
    let created_count = std::thread::scope(|scope| {
        let threads = [(); 4]
            .map(|()| scope.spawn(|| create_disguise_secret(Some(&owner.get_secret_path()))));
        threads.into_iter().filter_map(|thread| thread.join().unwrap().ok()).count()
    });
    assert_eq!(created_count, 1);
    let racing: Vec<_> = std::thread::scope(|scope| {
        let runs = [(); 4].map(|()| scope.spawn(|| owner.run_responses(CONTRACT, &csv).unwrap()));
        runs.map(|run| run.join().unwrap()).into()
    });
    assert!(racing.iter().all(|answers| *answers == racing[0]));
    assert_ne!(DataOwner::new().run_responses(CONTRACT, &csv).unwrap(), racing[0]);
    assert_eq!(fs::metadata(owner.get_secret_path()).unwrap().permissions().mode() & 0o777, 0o600);
    let text = fs::read_to_string(owner.get_secret_path()).unwrap();
    assert!(text.ends_with("[questions]\n\"survey.smokes\" = \"id as a number\"\n"));

    let secret = text.split('"').nth(1).unwrap();
    for (corrupt, cause) in [
        (String::new(), "is damaged"),
        (text.replace(secret, &secret[2..]), "is damaged"),
        (text.replace("secret = \"", "secret = "), "is damaged"),
        (text.replace("version = 1", "version = 2"), "its format is version 2"),
    ] {
        fs::write(owner.get_secret_path(), &corrupt).unwrap();
        let error = owner.run_responses(CONTRACT, &csv).unwrap_err();
        assert!(error.contains(cause) && !error.contains(&secret[2..20]), "{error}");
        assert_eq!(fs::read_to_string(owner.get_secret_path()).unwrap(), corrupt);
    }
    // A dangling symbolic link, as when its target's file system is not mounted.
    fs::remove_file(owner.get_secret_path()).unwrap();
    std::os::unix::fs::symlink("elsewhere", owner.get_secret_path()).unwrap();
    assert_fails(owner.run_responses(CONTRACT, &csv), "cannot read");
}

#[test]
fn rerandomizing_a_recorded_question_is_rejected() {
    let owner = DataOwner::with_seed(1);
    let csv = make_survey_csv(0..200, is_every_third);
    let first = owner.run_responses(CONTRACT, &csv).unwrap();
    let not_null_contract = CONTRACT.replace("\"int\"", "\"int not null\"");
    for (old, new, now) in [
        ("subject = \"id\"", "subject = [\"id\", \"town\"]", "id as a number and town as a number"),
        ("id = \"int", "id = \"varchar(9)", "id as text"),
    ] {
        let cause = format!("has been disguised by id as a number, and now would be by {now},");
        assert_fails(owner.run_responses(&not_null_contract.replace(old, new), &csv), &cause);
    }

    let ambiguity_error = "may be the question `survey.smokes` under another name";
    let poll = CONTRACT.replace("survey", "poll");
    let run_poll = |sources| {
        run_job(owner.make_job(&poll, sources, "SELECT * FROM poll").with_csv("poll", &csv))
    };
    assert_fails(run_poll(""), ambiguity_error);
    let puffs = owner.make_job(&CONTRACT.replace("smokes", "puffs"), "", "SELECT * FROM survey");
    assert_fails(
        run_job(puffs.with_csv("survey", csv.replace("smokes", "puffs"))),
        ambiguity_error,
    );
    assert_fails(run_poll("tables.poll.questions.town = 'x'"), "`town`, which is not disguised");
    assert_fails(run_poll("questions.smokes = 'x'"), "belongs under [tables.NAME]");

    // After the question is declared as new, both questions are recorded.
    let new_responses = run_poll("tables.poll.questions = { smokes = 'poll.smokes' }").unwrap();
    assert_ne!(super::parse_booleans(&new_responses, "smokes"), first);
    assert_eq!(run_poll("").unwrap(), new_responses);
    assert_eq!(owner.run_responses(CONTRACT, &csv).unwrap(), first);
}

#[test]
fn duplicate_question_in_one_contract_is_rejected() {
    let owner = DataOwner::new();
    let csv = make_survey_csv(0..10, is_every_third);
    let second_table = CONTRACT.split_once("\n\n").unwrap().1.replace("survey", "poll");
    let job = owner.make_job(
        &format!("{CONTRACT}{second_table}"),
        "",
        "SELECT * FROM survey JOIN poll USING (id)",
    );
    assert_fails(
        run_job(job.with_csv("survey", &csv).with_csv("poll", &csv)),
        "under another name",
    );
    let aliased = CONTRACT.replace("town = \"int\"", "smokes_ = \"boolean\"");
    assert_fails(owner.run_responses(&aliased, &csv), "`smokes` and `smokes_` may be one column");

    let two = CONTRACT
        .replace("town = \"int\"", "town = \"boolean not null\"")
        .replace("0.75 }", "0.75 }, town = { subject = \"id\", truth = 0.75 }");
    let job = owner.make_job(
        &two,
        "tables.survey.questions.town = 'survey.smokes'",
        "SELECT * FROM survey",
    );
    assert_fails(run_job(job.with_csv("survey", &csv)), "are both the question `survey.smokes`");
}
