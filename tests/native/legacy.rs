//! Decryption and MAC checks under keys that their owners send to the card.

use crate::assert_fails;
use strongroom_host_driver::Options;
use strongroom_party::{Contract, compile, explain, explain_plan};
use strongroom_protocol::legacy::KeyKind;
use strongroom_protocol::plan::Plan;
use strongroom_tests::TestJob;
use strongroom_tests::job::{CARD_MEMORY, NO_MEMORY, with_native_card};
use strongroom_tests::legacy::{EXPECTED_PLAINTEXT, KEYS, RECORDS, build_job};

fn run_to_lines(job: &TestJob) -> Result<Vec<String>, String> {
    Ok(job.run_native()?.get_table("o").to_lines())
}

fn explain_job(job: &TestJob) -> String {
    let contract = Contract::parse(&job.contract).unwrap();
    let plan = compile(&contract).unwrap();
    explain(&contract, &plan) + &explain_plan(&contract, &plan)
}

/// Lets the key `pans` be applied to the shop's data.
fn allow_shop_data(mut job: TestJob) -> TestJob {
    job.contract = job.contract.replace("pans = { from", "pans = { applies_to = ['shop'], from");
    job
}

#[test]
fn records_decrypt_and_a_changed_one_fails_its_macs() {
    for memory in [CARD_MEMORY, NO_MEMORY] {
        let outcome = build_job("SELECT * FROM plain").run_native_with_memory(memory).unwrap();
        assert_eq!(outcome.get_table("o").to_lines(), EXPECTED_PLAINTEXT);
    }
}

#[test]
fn keyed_call_works_in_every_clause() {
    let pan = "tdes_cbc_decrypt('pans', r.pan, iv)";
    for (sql, expected) in [
        ("SELECT id FROM plain JOIN customers USING (pan)".into(), "2"),
        (format!("SELECT id FROM records r JOIN customers c ON {pan} = c.pan"), "2"),
        (format!("SELECT id FROM records r JOIN customers c ON {pan} || c.pan LIKE '34%55%'"), "3"),
        (format!("SELECT MAX({pan}) FROM records r"), "5500000000000004"),
        (format!("SELECT {pan} FROM records r ORDER BY {pan} LIMIT 1"), "340000000000009"),
        ("SELECT COUNT(*) FROM plain WHERE retail".into(), "2"),
        ("SELECT 6 / (3 - id) FROM plain WHERE retail AND 6 / (3 - id) = 3".into(), "3"),
        (
            "SELECT tdes_ecb_decrypt('holders', holder, 'hex') FROM records WHERE id = 3".into(),
            "426f000000000000",
        ),
    ] {
        assert_eq!(run_to_lines(&build_job(&sql)), Ok(vec![expected.into()]), "{sql}");
    }
}

#[test]
fn an_owner_sends_only_the_keys_rows_and_columns_that_are_needed() {
    let job = build_job("SELECT pan FROM plain WHERE retail AND id > 1");
    let plan = compile(&Contract::parse(&job.contract).unwrap()).unwrap();
    let keys: Vec<&str> = plan.legacy_keys.iter().map(|key| &key.name[..]).collect();
    assert_eq!(keys, ["pans", "retail"]);
    let [input] = &plan.inputs[..] else { panic!("{:?}", plan.inputs) };
    assert_eq!((input.filter.len(), input.columns.len()), (1, 4));
    assert_eq!(
        run_to_lines(&job.with_legacy_keys(&[KEYS[0], KEYS[3]])),
        Ok(vec!["5500000000000004".into()])
    );
}

#[test]
fn bad_records_fail_at_the_end_and_change_no_traffic() {
    let attempt = |job: TestJob| {
        with_native_card(CARD_MEMORY, |card| job.try_run_on(&card, Options::default(), |_| ()))
    };
    let all = || build_job("SELECT * FROM plain");
    let with = |row: &str| all().with_csv("records", format!("{RECORDS}{row}\n"));
    let (baseline, result) = attempt(all());
    result.unwrap();
    for (job, cause) in [
        (with("5,0123456789abcdeg,0123456789abcdef,,,,"), "not hex"),
        (with("5,0123456789abcdef,0123,,,,"), "not hex"),
        (with("5,,,,memo,0123,"), "not hex"),
        (with("5,0123456789abcdef,0123456789abcdef,,,,"), "does not decrypt"),
        (
            all().with_legacy_keys(&[("pans", KEYS[1].1), KEYS[1], KEYS[2], KEYS[3]]),
            "does not decrypt",
        ),
    ] {
        let (outcome, result) = attempt(job);
        assert!(!result.clone().unwrap_err().contains("0123"));
        assert_fails(result, cause);
        assert!(outcome.trace == baseline.trace && outcome.get_table("o").rows.is_empty());
    }
}

#[test]
fn key_applies_to_other_party_data_only_with_applies_to() {
    let direct = "SELECT tdes_ecb_decrypt('pans', token) AS gift FROM customers";
    for sql in [
        direct,
        "SELECT tdes_cbc_decrypt('pans', r.pan, c.pan) FROM records r, customers c",
        "SELECT tdes_ecb_decrypt('pans', (SELECT MAX(token) FROM customers))",
        "SELECT 1 FROM records JOIN customers ON tdes_ecb_decrypt('pans', token) = memo",
        "SELECT tdes_ecb_decrypt('pans', t) FROM (SELECT pan FROM records UNION SELECT token FROM customers) u (t)",
        // The shop's values only choose among the bank's.
        "SELECT tdes_ecb_decrypt('pans', holder) FROM records JOIN customers ON holder = token",
    ] {
        assert_fails(build_job(sql).run_native(), "by adding \"shop\" to the key's `applies_to`");
        let explanation = explain_job(&allow_shop_data(build_job(sql)));
        assert!(
            explanation.contains("So shop may be able to make the card decrypt"),
            "{explanation}"
        );
    }
    let allowed = allow_shop_data(build_job(direct));
    assert_eq!(run_to_lines(&allowed), Ok(vec!["gift card".into(), "-".into()]));
    assert!(explain_job(&allowed).contains("gift, from the data of bank"));
}

#[test]
fn explanation_names_key_owner_and_data_owner() {
    let explanation = explain_job(&build_job("SELECT * FROM plain"));
    for line in [
        "its tdes key pans, with which the card decrypts the data of bank\n",
        "its x9.19 key retail, with which the card checks MACs on the data of bank\n",
        "tdes_ecb_decrypt('holders', records.holder, 'zeros')",
    ] {
        assert!(explanation.contains(line), "{line}\n{explanation}");
    }
    assert!(!explanation.contains("may be able"));
}

#[test]
fn contract_errors_are_explained() {
    for (sql, cause) in [
        ("SELECT tdes_ecb_decrypt('pan', pan) FROM records", "did you mean `pans`?"),
        ("SELECT tdes_ecb_decrypt(memo, pan) FROM records", "the quoted name"),
        ("SELECT tdes_ecb_decrypt('pans', pan, 'zero') FROM records", "did you mean `zeros`?"),
        ("SELECT tdes_ecb_decrypt('pans', id) FROM records", "does not work on int"),
        ("SELECT tdes_cbc_decrypt('pans', pan) FROM records", "('key', ciphertext, iv"),
        ("SELECT tdes_ecb_decrypt('retail', pan) FROM records", "`retail` is of kind \"x9.19\""),
        ("SELECT pan FROM records ORDER BY tdes_ecb_decrypt('pans', pan)", "would give away"),
    ] {
        assert_fails(build_job(sql).run_native(), cause);
    }
    let mut job = build_job("SELECT 1");
    job.contract = job.contract.replace("pans = { from = \"bank", "pans = { from = \"bnak");
    assert_fails(job.run_native(), "legacy key `pans`: `from` names `bnak`");
}

#[test]
fn key_source_errors_do_not_leak_the_key() {
    let (job, key) = (|| build_job("SELECT pan FROM plain"), KEYS[0].1.trim());
    let listing = |entry: &str| job().with_sources(&format!("[legacy_keys]\npans = {entry}"));
    let filter = "tables.records.filter = \"x9_9_verify('wholesale', memo, mac)\"";
    for (job, cause) in [
        (job().with_sources(""), "party `bank` has no legacy key `pans`"),
        (job().with_legacy_keys(&[("pans", &key[1..])]), "must hold 32 or 48 hex digits"),
        (job().with_legacy_keys(&[("pans", &key[..16])]), "must hold 32 or 48 hex digits"),
        (
            job().with_legacy_keys(&[("pans", &key.replace('F', "x"))]),
            "must hold 32 or 48 hex digits",
        ),
        (listing("{ env = 'STRONGROOM_UNSET' }"), "variable STRONGROOM_UNSET: it is not set"),
        (listing(&format!("{{ file = '{key}' }}")), "cannot read"),
        (listing(&format!("'{key}'")), "expected `file` or `env`"),
        (listing("'0123 4567 89AB CDEF'"), "expected `file` or `env`"),
        (listing(key), "line 2"),
        (job().with_sources(filter), "only the card can use a legacy key"),
    ] {
        let error = job.run_native().unwrap_err();
        assert!(error.contains(cause) && !error.contains("89AB"), "{cause}: {error}");
    }
}

#[test]
fn card_rejects_key_of_wrong_kind_or_owner() {
    let run_altered = |alter: fn(&mut Plan)| {
        let (_, result) = with_native_card(CARD_MEMORY, |card| {
            build_job("SELECT * FROM plain").try_run_on(&card, Options::default(), |local_run| {
                local_run.signers.iter_mut().for_each(|(_, signed)| alter(&mut signed.plan));
            })
        });
        result
    };
    assert_fails(run_altered(|plan| plan.legacy_keys[3].kind = KeyKind::Tdes), "plan is not valid");
    assert_fails(run_altered(|plan| plan.legacy_keys[0].name.push('s')), "plan is not valid");
    assert_fails(run_altered(|plan| plan.legacy_keys[0].owner = 0), "breaks the protocol");
}
