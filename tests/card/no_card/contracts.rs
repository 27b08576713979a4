//! Validation and explanation of a contract with `card = "none"`.

use super::fixture::{CONTRACT, RelayFixture, format_join_command};
use super::{build_campaigns_job, get_example_path};
use crate::try_run_job;

#[test]
fn contract_check_explains_assumptions_and_leakage() {
    let fixture = RelayFixture::new(1);
    let example = std::fs::read_to_string(get_example_path("contract.toml")).unwrap();
    let disguise = "disguise = { refunded = { subject = 'customer_id', truth = 0.75 } }";
    fixture.write("example.toml", &example.replace("[outputs.", &format!("{disguise}\n[outputs.")));
    let checked = fixture.expect_success("contract check example.toml");
    let explanation = checked["explanation"].as_str().unwrap();
    for phrase in [
        "Parties are assumed to follow the protocol",
        "payments.refunded is disguised",
        "output campaigns",
        "shop and bank find their common keys",
        "They learn which those are",
        "These go to shop",
        "What the relay learns",
    ] {
        assert!(explanation.contains(phrase), "no {phrase:?} in {explanation}");
    }
    assert!(checked["no_card"] == true && !explanation.contains("the card"), "{explanation}");
}

#[test]
fn card_only_feature_is_rejected_by_every_command() {
    let fixture = RelayFixture::new(1);
    let (_host, address) = fixture.start_relay();
    let min_group_release = "release = { min_group = 5, of = 'sales.amount' }";
    let contract = CONTRACT
        .replace("release = \"rows\"", min_group_release)
        .replace(r#"to = ["bank", "regulator"]"#, r#"to = ["regulator"]"#);
    fixture.write_contract("small", &format!("expires = 2999-01-01\n{contract}"));
    for arguments in [
        "contract check small.toml",
        "contract sign small.toml --key shop.key",
        &format!("join small.toml --check --party regulator --param least=1 --host {address}"),
        "run small.toml --param least=1 --out out",
    ] {
        let failure =
            fixture.expect_failure(arguments, "contract", "cannot be computed without a card");
        assert!(failure["error"]["message"].as_str().unwrap().contains("min_group"), "{failure}");
    }
    assert!(!fixture.get_path("small.shop.sig").exists() && !fixture.get_path("out").exists());
}

#[test]
fn documented_unsupported_features_are_rejected_by_name() {
    let build_model_case = |kind: &str, extra_toml: &str| {
        let rows = "SELECT age, amount, refunded FROM customers JOIN payments ON customer_id = id";
        let sql = "SELECT COUNT(*) FROM predict(m, v) WHERE prediction IS NULL".to_string();
        (
            sql,
            format!(
                "[views]\nv = '{rows}'\n[models.m]\nkind = '{kind}'\ntrain = '{rows}'\n{extra_toml}"
            ),
        )
    };
    let sequences = "[models.m]\nkind = 'sequences'\nmin_support = 0.5\n\
        train = 'SELECT id AS sequence, age AS time, campaign AS item FROM customers'";
    for (name, (sql, extra_toml)) in [
        ("knn", build_model_case("knn", "label = 'refunded'")),
        ("svm", build_model_case("svm", "label = 'refunded'")),
        ("kmeans", build_model_case("kmeans", "k = 2")),
        ("sequences", ("SELECT * FROM patterns(m)".into(), sequences.into())),
        (
            "only_rows_of",
            ("SELECT campaign FROM customers".into(), "only_rows_of = ['campaign']".into()),
        ),
    ] {
        let mut job = build_campaigns_job().with_output("more", "shop", &sql);
        job.contract += &extra_toml;
        let run_output = try_run_job(&job, &["--no-card"]);
        let error = run_output.get_stderr();
        let name = format!("`{name}`");
        assert!(error.contains("without a card") && error.contains(&name), "{name}: {error}");
        assert!(run_output.output.status.code() == Some(3) && super::MANUAL_PAGE.contains(&name));
    }
}

#[test]
fn card_and_align_settings_are_validated_and_signed() {
    let fixture = RelayFixture::new(1);
    fixture.write_contract("typo", &CONTRACT.replace("\"none\"", "\"no\""));
    fixture.expect_failure(
        "contract check typo.toml",
        "contract",
        "expected \"none\", or a [card] section",
    );
    fixture.write_contract("typo", &format!("align = 'list'\n{CONTRACT}"));
    fixture.expect_failure("contract check typo.toml", "contract", "`shared_list`");
    let (_host, address) = fixture.start_relay();
    fixture.write("job.toml", &format!("align = 'shared_list'\n{}", fixture.read("job.toml")));
    fixture.expect_failure(
        &format_join_command("shop", &address, "--out out"),
        "contract",
        "has changed",
    );
}
