//! Models that are stored by one run and used by later runs.

use crate::assert_fails;
use std::fs;
use std::sync::Arc;
use strongroom_crypto::identity::Identity;
use strongroom_crypto::keys::{PartyKey, sha256};
use strongroom_host_driver::Options;
use strongroom_protocol::model_persistence::SealingTarget;
use strongroom_protocol::plan::Plan;
use strongroom_tests::card::NativeCard;
use strongroom_tests::job::CARD_MEMORY;
use strongroom_tests::{JobOutcome, TestJob};
use tempfile::TempDir;

const TABLES: &str = r#"
name = "m"
max_runs = 99
parties = ["a", "b", "c"]
tables.t = { from = ["a", "b"], columns = { x = "int", y = "double", kind = "varchar(3)", bad = "boolean", cost = "int" } }
"#;

const COSTING: &str = "kind = 'costing', label = 'bad', cost = 'cost', rounds = 20";

/// A card, its host's model directory, and a directory for contracts.
struct ModelStoreFixture {
    card: NativeCard,
    models: TempDir,
    contracts: TempDir,
    /// Each party's key derives from its index and its element of this array.
    key_seeds: [u8; 3],
    /// Modifies the plan before all parties sign it.
    alter_plan: Box<dyn Fn(&mut Plan)>,
}

fn with_rows(job: TestJob, seed: u64) -> TestJob {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut rows = || {
        let row = |_| {
            let x = rng.u8(..20);
            let kind = ["p", "q", "é", ""][rng.usize(..4)];
            format!(
                "{x},{},{kind},{},{}\n",
                rng.f64(),
                (x > 12 && kind != "q") != (rng.u8(..9) == 0),
                rng.u8(1..9)
            )
        };
        format!("x,y,kind,bad,cost\n{}", (0..300).map(row).collect::<String>())
    };
    job.with_csv("t@a", rows()).with_csv("t@b", rows())
}

fn build_training_job(model: &str) -> TestJob {
    let train = "train = 'SELECT x, y, kind, bad, cost FROM t', keep = true";
    with_rows(TestJob::new(format!("{TABLES}models.m = {{ {train}, {model} }}")), 1)
}

impl ModelStoreFixture {
    fn new() -> ModelStoreFixture {
        let [models, contracts] = [(); 2].map(|()| TempDir::new().unwrap());
        ModelStoreFixture {
            card: NativeCard::default(),
            models,
            contracts,
            key_seeds: [0; 3],
            alter_plan: Box::new(|_| ()),
        }
    }

    fn try_run(&mut self, job: &TestJob) -> (JobOutcome, Result<(), String>) {
        let options =
            Options { model_directory: Some(self.models.path().into()), ..Options::default() };
        let keys = self
            .key_seeds
            .into_iter()
            .zip(0..)
            .map(|(key, party)| PartyKey::from_seed(&sha256(&[&[key, party]])));
        self.card.serve(CARD_MEMORY, |card| {
            job.try_run_on(&card, options, |local_run| {
                for ((signer_key, agreement), key) in local_run.signers.iter_mut().zip(keys.clone())
                {
                    *signer_key = key;
                    (self.alter_plan)(&mut agreement.plan);
                    agreement.terms.party_keys = keys.clone().map(|key| key.public()).collect();
                }
            })
        })
    }

    /// Runs a job that seals a model. Returns the new model's id in the host's directory, and the
    /// job's outcome.
    fn train_and_seal(&mut self, job: &TestJob) -> (String, JobOutcome, Result<(), String>) {
        let ids = |fixture: &ModelStoreFixture| {
            Vec::from_iter(
                fs::read_dir(&fixture.models).unwrap().map(|file| file.unwrap().file_name()),
            )
        };
        let before = ids(self);
        let (outcome, result) = self.try_run(job);
        let new = ids(self)
            .into_iter()
            .find(|id| !before.contains(id))
            .unwrap_or_else(|| panic!("{result:?}"));
        (new.into_string().unwrap(), outcome, result)
    }

    fn build_scoring_job(&self, trained_by: &TestJob, id: &str, sql: &str) -> TestJob {
        let file = self.contracts.path().join("train.toml");
        fs::write(&file, &trained_by.contract).unwrap();
        let mut job =
            with_rows(TestJob::new(format!("{TABLES}models.m = {{ kept_by = {file:?} }}")), 1);
        job.parameters = vec![format!("m={id}")];
        job.with_output("o", "c", sql)
    }

    /// Scores with the model `id`, and asserts that a rejected job consumes no run.
    fn score(&mut self, trained_by: &TestJob, id: &str) -> Result<JobOutcome, String> {
        let ledger = self.card.ledger.clone();
        let (outcome, result) =
            self.try_run(&self.build_scoring_job(trained_by, id, "SELECT * FROM predict(m, t)"));
        assert_eq!(result.is_err(), self.card.ledger == ledger);
        result.map(|()| outcome)
    }
}

#[test]
fn stored_model_of_every_kind_reproduces_its_predictions() {
    let mut fixture = ModelStoreFixture::new();
    for model in [
        COSTING,
        "kind = 'tree', label = 'bad'",
        "kind = 'boosting', label = 'bad'",
        "kind = 'naive_bayes', label = 'bad'",
        "kind = 'knn', label = 'bad'",
        "kind = 'svm', kernel = 'rbf', label = 'bad'",
        "kind = 'outliers'",
        "kind = 'kmeans', k = 4, scale = true",
    ] {
        let job = build_training_job(model).with_output("o", "c", "SELECT * FROM predict(m, t)");
        let (id, training_outcome, result) = fixture.train_and_seal(&job);
        result.unwrap();
        assert_eq!(
            fixture.score(&job, &id).unwrap().get_table("o"),
            training_outcome.get_table("o"),
            "{model}"
        );
    }
}

#[test]
fn stored_patterns_reproduce_their_itemsets() {
    let model = "kind = 'apriori', min_support = 0.5, keep = true, train = 'SELECT x AS basket, cost AS item FROM t'";
    let mut fixture = ModelStoreFixture::new();
    let sql = "SELECT * FROM itemsets(m)";
    let job = with_rows(TestJob::new(format!("{TABLES}models.m = {{ {model} }}")), 1)
        .with_output("o", "c", sql);
    let (id, training_outcome, _) = fixture.train_and_seal(&job);
    assert!(training_outcome.get_table("o").rows.len() > 100);
    assert_eq!(
        fixture.try_run(&fixture.build_scoring_job(&job, &id, sql)).0.get_table("o"),
        training_outcome.get_table("o")
    );
}

#[test]
fn one_run_can_store_two_models() {
    let mut fixture = ModelStoreFixture::new();
    let mut job = build_training_job(COSTING);
    job.contract +=
        "\nmodels.first = { kind = 'outliers', train = 'SELECT x FROM t', keep = true }";
    fixture.try_run(&job).1.unwrap();
    let ids = fs::read_dir(&fixture.models)
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut is_usable: Vec<bool> =
        Vec::from_iter(ids).iter().map(|id| fixture.score(&job, id).is_ok()).collect();
    is_usable.sort();
    assert_eq!(is_usable, [false, true]);
}

#[test]
fn stored_model_is_bound_to_trainers_contract_card_and_firmware() {
    let mut fixture = ModelStoreFixture::new();
    let job = build_training_job(COSTING);
    let (id, ..) = fixture.train_and_seal(&job);
    let other = "sealed by another contract or card, under other keys";
    let unsealed = "no model with that id";
    assert_fails(fixture.score(&job, &"0".repeat(32)), unsealed);
    assert_fails(fixture.score(&build_training_job(&COSTING.replace("20", "21")), &id), other);
    // `c` supplied no training data, so its key may change.
    for (keys, allowed) in [([1, 0, 0], false), ([0, 1, 0], false), ([0, 0, 1], true)] {
        fixture.key_seeds = keys;
        assert_eq!(fixture.score(&job, &id).is_ok(), allowed, "{keys:?}");
    }
    let mut without = fixture.build_scoring_job(&job, &id, "SELECT * FROM rules(m)");
    without.contract = without.contract.replace("\"b\"", "\"d\"");
    assert_fails(
        without.run_native(),
        "the data of `b` trains it, so `b` must be a party here too",
    );
    // A plan that omits a trainer is rejected.
    fixture.key_seeds = [0; 3];
    let single_trainer_job =
        TestJob::new(job.contract.replace("from = [\"a\", \"b\"]", "from = [\"a\"]"));
    assert_fails(fixture.score(&single_trainer_job, &id), other);

    for (device, firmware) in [([1; 32], [9; 32]), ([9; 32], [2; 32])] {
        fixture.card.identity = Arc::new(Identity::derive(&device, &firmware));
        assert_fails(fixture.score(&job, &id), unsealed);
    }
}

#[test]
fn the_host_can_neither_swap_nor_alter_a_model() {
    let mut fixture = ModelStoreFixture::new();
    let job = build_training_job(COSTING);
    let [first, second] = [(); 2].map(|()| fixture.train_and_seal(&job).0);
    let [path, other] = [&first, &second].map(|id| fixture.models.path().join(id));
    let original = fs::read(&path).unwrap();
    fs::copy(other, &path).unwrap();
    assert_fails(fixture.score(&job, &first), "no model with that id");
    let mut altered = original.clone();
    altered[3 * 8240 + 100] ^= 1;
    fs::write(&path, altered).unwrap();
    assert_fails(
        fixture.try_run(&fixture.build_scoring_job(&job, &first, "SELECT * FROM rules(m)")).1,
        "altered",
    );
    fs::write(&path, original).unwrap();
    fixture.score(&job, &first).unwrap();
}

#[test]
fn a_model_that_another_card_sealed_is_used_only_if_the_contract_names_that_card() {
    let mut fixture = ModelStoreFixture::new();
    let job = build_training_job(COSTING);
    let old = fixture.card.identity.clone();
    let new = Arc::new(Identity::derive(&[1; 32], &[9; 32]));
    let sealing_target = SealingTarget::Other(new.chain().map(Vec::from));
    fixture.alter_plan =
        Box::new(move |plan| plan.models[0].persistence.seal_for = Some(sealing_target.clone()));
    let (id, ..) = fixture.train_and_seal(&job);
    fixture.alter_plan = Box::new(|_| ());
    assert_fails(fixture.score(&job, &id), "no model with that id");
    fixture.card.identity = new;
    assert_fails(fixture.score(&job, &id), "sealed by another contract or card");
    let sealer = Some(old.attestation());
    fixture.alter_plan = Box::new(move |plan| {
        plan.models[0].persistence.stored_model.as_mut().unwrap().sealer = sealer
    });
    fixture.score(&job, &id).unwrap();
}

#[test]
fn failed_run_has_the_same_trace_and_stores_an_unusable_model() {
    let mut job = build_training_job(COSTING);
    job.contract += "\nchecks.enough = 'SELECT COUNT(*) > 500 FROM t'";
    let (_, succeeded, result) = ModelStoreFixture::new().train_and_seal(&job);
    result.unwrap();
    let mut fixture = ModelStoreFixture::new();
    let empty_csv = "x,y,kind,bad,cost\n";
    let (id, failed, result) =
        fixture.train_and_seal(&job.clone().with_csv("t@a", empty_csv).with_csv("t@b", empty_csv));
    assert!(result.is_err() && failed.trace == succeeded.trace);
    assert_fails(fixture.score(&job, &id), "in a run that failed");
}

#[test]
fn invalid_stored_model_use_is_diagnosed() {
    let fixture = ModelStoreFixture::new();
    let job = build_training_job(COSTING);
    let build_job = |sql| fixture.build_scoring_job(&job, &"0".repeat(32), sql);
    assert_fails(job.run_native(), "give --keep DIR");
    let cyclic = build_job("SELECT * FROM rules(m)");
    assert_fails(
        fixture.build_scoring_job(&cyclic, "", "SELECT * FROM rules(m)").run_native(),
        "more than 32 contracts",
    );
    assert_fails(
        build_job("SELECT * FROM cross_validate(m, 3)").run_native(),
        "from an earlier run, and has no",
    );
    let mut protected = build_job("SELECT * FROM rules(m)");
    protected.contract =
        protected.contract.replace("release = \"rows\"", "release = { min_group = 5, of = 't.x' }");
    let redirect = |to: &str| {
        let mut job = protected.clone();
        let start = job.contract.rfind("to = ").unwrap();
        let end = start + job.contract[start..].find('\n').unwrap();
        job.contract.replace_range(start..end, &format!("to = ['{to}']"));
        job.run_native()
    };
    assert_fails(redirect("a"), "recipient `a` supplies rows or a legacy key that model `m`");
    assert_fails(redirect("c"), "a model from an earlier run");
    let mut unnamed = build_job("SELECT * FROM rules(m)");
    unnamed.parameters.clear();
    assert_fails(unnamed.run_native(), "add --param m=VALUE, a kept model's id");
    let unstored =
        TestJob::new(job.contract.replace("true", "false")).with_output("o", "a", "SELECT 1");
    assert_fails(
        fixture.build_scoring_job(&unstored, "", "SELECT 1").run_native(),
        "has no model called `m` with `keep`",
    );
}
