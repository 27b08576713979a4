//! `md5`, `sha1` and `sha256` in whole jobs. Python's `hashlib` gave the expected values.

use crate::assert_fails;
use strongroom_tests::TestJob;

const CONTRACT: &str = r#"
name = "hashed"
parties = ["shop", "bank"]
[tables.customers]
from = ["shop"]
columns = { id = "int", email = "varchar(20)" }
[tables.holders]
from = ["bank"]
columns = { digest = "varchar(64)" }
"#;

const DIGESTS: [(&str, &str); 3] = [
    ("md5", "e4644840b7a265069c0aa79ecf42bb53"),
    ("sha1", "8856e5018665069b369270cb01ca925980e09080"),
    ("sha256", "24d758c0ea53eaa0f9c84e3b9622549f76b888bedd3f64b4199f04af117f2ac9"),
];

fn run_query(sql: &str) -> Result<Vec<String>, String> {
    let digests = DIGESTS.map(|(_, digest)| digest).join("\n");
    let job = TestJob::new(CONTRACT)
        .with_output("o", "shop", sql)
        .with_csv("customers", "id,email\n1,al@example.org\n2,Zoë@example.org\n3,\n")
        .with_csv("holders", format!("digest\n{digests}\n"));
    Ok(job.run_native()?.get_table("o").to_lines())
}

#[test]
fn plaintext_identifiers_join_hashed_identifiers() {
    for (hash, digest) in DIGESTS {
        let sql = format!(
            "SELECT id, digest FROM customers JOIN holders ON {hash}(lower(email)) = digest"
        );
        assert_eq!(run_query(&sql), Ok(vec![format!("2,{digest}")]));
        let sql = format!("SELECT id FROM customers WHERE {hash}(email) IS NULL");
        assert_eq!(run_query(&sql), Ok(vec!["3".into()]));
    }
}

#[test]
fn only_text_is_hashed() {
    assert_fails(run_query("SELECT md5(id) FROM customers"), "md5: this does not work on int");
    let cast = run_query("SELECT md5(id::text) FROM customers WHERE id = 1");
    assert_eq!(cast, Ok(vec!["c4ca4238a0b923820dcc509a6f75849b".into()]));
}
