//! A bank's encrypted and authenticated records. `openssl enc` made the ciphertexts and MACs.

use crate::TestJob;

pub const CONTRACT: &str = r#"
name = "legacy"
parties = ["shop", "bank"]
[tables.customers]
from = ["shop"]
columns = { pan = "varchar(16)", token = "varchar(48)" }
[tables.records]
from = ["bank"]
[tables.records.columns]
id = "int"
pan = "varchar(48)"
iv = "varchar(16)"
holder = "varchar(16)"
memo = "varchar(20)"
mac = "varchar(8)"
retail_mac = "varchar(16)"
[legacy_keys]
pans = { from = "bank", kind = "tdes" }
holders = { from = "bank", kind = "tdes" }
wholesale = { from = "bank", kind = "x9.9" }
retail = { from = "bank", kind = "x9.19" }
[views]
plain = """
SELECT id, tdes_cbc_decrypt('pans', pan, iv) AS pan,
       tdes_ecb_decrypt('holders', holder, 'zeros') AS holder,
       x9_9_verify('wholesale', memo, mac) AS wholesale,
       x9_19_verify('retail', memo, retail_mac) AS retail
FROM records"""
"#;

pub const KEYS: [(&str, &str); 4] = [
    ("pans", "0123456789ABCDEF23456789ABCDEF01456789ABCDEF0123\n"),
    ("holders", "0123 4567 89ab cdef\r\nfedc ba98 7654 3210"),
    ("wholesale", "133457799BBCDFF1"),
    ("retail", "89ABCDEF0123456776543210FEDCBA98"),
];

/// The third memo was changed after its MACs were made.
pub const RECORDS: &str = "id,pan,iv,holder,memo,mac,retail_mac
1,72537907605fc423118f5a8267a9b1fc35f4af1e791d241c,1122334455667788,47D97605F601EC7A,PAY 10.00,a7bdf5ad,df27b9838a66980c
2,ddca54b5cd285bba6685dd808f5a55ac03b1ee5353c2e233,22446688aaccef10,CC1BE427FBEE977F,PAY 250.00 EUR  ,2fbc3a68,c172ce3a192fff66
3,04e7cff28e32e46867b78f0be41b4637,336699cd00336698,FEA607E685B3AA37,PAY 9.50,79b84f68,fc2fa1cdae28f793
4,,,,,,
";

const CUSTOMERS: &str = "pan,token
5500000000000004,1928999c35d8c35832095b4fa3bcfc52
6011000000000004,
";

/// The rows of `plain`.
pub const EXPECTED_PLAINTEXT: [&str; 4] = [
    "1,4000001234567899,Zoë,true,true",
    "2,5500000000000004,Al Smith,true,true",
    "3,340000000000009,Bo,false,false",
    "4,-,-,-,-",
];

/// Builds a job whose output `o` sends the result of `sql` to the shop.
pub fn build_job(sql: &str) -> TestJob {
    let job = TestJob::new(CONTRACT).with_output("o", "shop", sql).with_legacy_keys(&KEYS);
    job.with_csv("records", RECORDS).with_csv("customers", CUSTOMERS)
}
