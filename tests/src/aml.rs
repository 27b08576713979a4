//! The anti-money-laundering example: input ledgers, and expected results from SQLite.

use crate::duckdb::DuckDb;
use crate::sqlite::SqliteOracle;
use crate::workloads::load_example;
use crate::{TestJob, TextTable, find_shared_dataset, get_repository_root};
use fastrand::Rng;
use std::path::PathBuf;

/// A bank's code, and a number within that bank.
pub type BankAccount = (u32, i64);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Transfer {
    pub day: String,
    pub payer: BankAccount,
    pub payee: BankAccount,
    pub amount: String,
}

/// The accounts and transfers of all banks, or those that one bank reports.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BankLedger {
    /// Each account with its `laundering` label.
    pub accounts: Vec<(BankAccount, Option<bool>)>,
    pub transfers: Vec<Transfer>,
}

const TRANSFER_HEADER: &str = "day,payer_bank,payer_account,payee_bank,payee_account,amount";

pub fn get_example_directory() -> PathBuf {
    get_repository_root().join("examples/aml")
}

/// Returns the party name of the bank `code`.
pub fn get_party_name(code: u32) -> String {
    match code {
        1 => "north".into(),
        2 => "south".into(),
        3 => "east".into(),
        _ => format!("bank{code}"),
    }
}

impl Transfer {
    /// The rows of a bank's file, or of its alerts.
    pub fn parse_all(table: &TextTable) -> Vec<Transfer> {
        let columns: Vec<_> =
            TRANSFER_HEADER.split(',').map(|name| table.get_column(name)).collect();
        let parse_transfer = |row: usize| {
            let get_cell = |index: usize| columns[index][row];
            let parse_account =
                |index| (get_cell(index).parse().unwrap(), get_cell(index + 1).parse().unwrap());
            let day = get_cell(0).into();
            let amount = get_cell(5).into();
            Transfer { day, payer: parse_account(1), payee: parse_account(3), amount }
        };
        (0..table.rows.len()).map(parse_transfer).collect()
    }
}

impl BankLedger {
    /// `bank` is the bank code of every account, or `None` if `accounts` has a `bank` column.
    pub fn from_tables(
        accounts: &TextTable,
        transfers: &TextTable,
        bank: Option<u32>,
    ) -> BankLedger {
        let banks = match bank {
            Some(code) => vec![code; accounts.rows.len()],
            None => accounts.get_column("bank").iter().map(|code| code.parse().unwrap()).collect(),
        };
        let numbers = accounts.get_column("account").into_iter().map(|cell| cell.parse().unwrap());
        let labels = accounts.get_column("laundering").into_iter().map(|cell| cell.parse().ok());
        let accounts = banks.into_iter().zip(numbers).zip(labels).collect();
        BankLedger { accounts, transfers: Transfer::parse_all(transfers) }
    }

    /// One bank's files in the example's sample.
    pub fn load_sample(code: u32) -> BankLedger {
        let read = |name| {
            TextTable::read(
                get_example_directory().join(format!("sample/{}-{name}.csv", get_party_name(code))),
            )
        };
        BankLedger::from_tables(&read("accounts"), &read("transfers"), Some(code))
    }

    /// Loads the public data set `name` with the example's scripts. Returns the full ledger and
    /// those of banks 1 to 3.
    pub fn load_public_dataset(name: &str) -> Option<(BankLedger, Vec<(u32, BankLedger)>)> {
        let data = find_shared_dataset("aml")?;
        let duckdb = DuckDb::find()?;
        let read_script = |name| {
            std::fs::read_to_string(get_example_directory().join(format!("{name}.sql"))).unwrap()
        };
        let load = read_script(name).replace("getenv('D')", &format!("'{}'", data.display()));
        let mut queries = vec!["FROM accounts".to_string(), "FROM transfers".to_string()];
        for party in (1..=3).map(get_party_name) {
            let read = |table| format!("FROM read_csv('{party}-{table}.csv', all_varchar = true)");
            queries.extend(["accounts", "transfers"].map(read));
        }
        let tables = duckdb.run_queries(&format!("\n{load}{}", read_script("split")), &queries);
        let build_ledger = |index: u32| {
            let pair = &tables[2 * index as usize..];
            BankLedger::from_tables(&pair[0], &pair[1], (index > 0).then_some(index))
        };
        Some((build_ledger(0), (1..=3).map(|code| (code, build_ledger(code))).collect()))
    }

    /// Generates transfers among banks `1..=banks`, dense enough to produce every pattern and near
    /// miss. All banks use the same account numbers, including the extreme values.
    pub fn generate(rng: &mut Rng, banks: u32) -> BankLedger {
        const MAX_ACCOUNT_NUMBER: i64 = 999_999_999_999;
        let numbers = [-MAX_ACCOUNT_NUMBER, 0, 1, 2, 3, MAX_ACCOUNT_NUMBER];
        let all_accounts: Vec<BankAccount> =
            (1..=banks).flat_map(|bank| numbers.map(|n| (bank, n))).collect();
        let mut transfers = Vec::new();
        for _ in 0..all_accounts.len() * 6 {
            let amounts =
                ["0.00", "63.99", "64.00", "79.99", "80.00", "100.00", "100.00", "125.00"];
            let transfer = Transfer {
                day: format!("2026-01-{:02}", rng.u32(1..=24)),
                payer: *rng.choice(&all_accounts).unwrap(),
                payee: *rng.choice(&all_accounts).unwrap(),
                amount: rng.choice(amounts).unwrap().into(),
            };
            transfers.extend(vec![transfer; rng.choice([1, 1, 1, 1, 1, 1, 2, 3]).unwrap()]);
        }
        let add_label = |&account| (account, rng.choice([None, Some(false), Some(true)]).unwrap());
        BankLedger { accounts: all_accounts.iter().map(add_label).collect(), transfers }
    }

    /// Returns the accounts and transfers that the bank `code` can see.
    pub fn filter_by_bank(&self, code: u32) -> BankLedger {
        let mut filtered = self.clone();
        filtered.accounts.retain(|(account, _)| account.0 == code);
        filtered.transfers.retain(|transfer| transfer.payer.0 == code || transfer.payee.0 == code);
        filtered
    }

    /// Returns the ledger of each bank in `1..=members`.
    pub fn split_by_bank(&self, members: u32) -> Vec<(u32, BankLedger)> {
        (1..=members).map(|code| (code, self.filter_by_bank(code))).collect()
    }

    fn to_accounts_csv(&self) -> String {
        let format_line = |((bank, number), label): &(BankAccount, Option<bool>)| {
            format!("{bank},{number},{}\n", label.map_or(String::new(), |label| label.to_string()))
        };
        "bank,account,laundering\n".to_string()
            + &self.accounts.iter().map(format_line).collect::<String>()
    }

    fn to_transfers_csv(&self) -> String {
        let format_line = |Transfer { day, payer, payee, amount }: &Transfer| {
            format!("{day},{},{},{},{},{amount}\n", payer.0, payer.1, payee.0, payee.1)
        };
        format!("{TRANSFER_HEADER}\n{}", self.transfers.iter().map(format_line).collect::<String>())
    }
}

/// Builds the example's job with `banks` as the members.
pub fn build_job(banks: &[(u32, BankLedger)], min_amount: u32) -> TestJob {
    let mut parties: Vec<_> =
        banks.iter().map(|(code, ledger)| (get_party_name(*code), ledger)).collect();
    let empty_ledger = BankLedger::default();
    if banks.len() == 1 {
        // `_party` requires several owners, so add a non-member party with no rows.
        parties.push(("nobody".into(), &empty_ledger));
    }
    let names: Vec<_> = parties.iter().map(|(name, _)| name).collect();
    let members: Vec<_> =
        banks.iter().map(|(code, _)| format!("('{}', {code})", get_party_name(*code))).collect();
    let codes: Vec<_> = banks.iter().map(|(code, _)| code.to_string()).collect();
    let mut job = load_example("aml");
    job.contract = (job.contract)
        .replace(r#"["north", "south", "east"]"#, &format!("{names:?}"))
        .replace("('north', 1), ('south', 2), ('east', 3)", &members.join(", "))
        .replace("NOT IN (1, 2, 3)", &format!("NOT IN ({})", codes.join(", ")));
    job.seed = Some(1);
    job.parameters = vec![format!("least_amount={min_amount}")];
    parties.iter().fold(job, |job, (name, ledger)| {
        job.with_csv(&format!("accounts@{name}"), ledger.to_accounts_csv())
            .with_csv(&format!("transfers@{name}"), ledger.to_transfers_csv())
    })
}

/// An independent implementation of the patterns. It reads the true transfers instead of the banks'
/// copies, and uses recursion and subqueries instead of joins and windows.
const PATTERNS_SQL: &str = "
CREATE INDEX by_payer ON t (payer, day);
CREATE INDEX by_payee ON t (payee, day);
CREATE TABLE walks AS
WITH RECURSIVE walks (length, ids, start, before, here, day, cents, slowest) AS (
  SELECT 1, json_array(id), payer, payer, payee, day, cents, 0 FROM t WHERE large
  UNION ALL
  SELECT length + 1, json_insert(ids, '$[#]', id), start, here, payee, t.day, t.cents, max(slowest, t.day - w.day)
  FROM walks w JOIN t ON payer = here AND t.day BETWEEN w.day AND w.day + 7
  WHERE length < 4 AND large AND payee <> before AND t.cents <= w.cents AND 5 * t.cents >= 4 * w.cents
)
SELECT * FROM walks WHERE length >= 3;
CREATE TABLE firsts AS
SELECT DISTINCT payer, payee, day FROM t
WHERE large AND NOT EXISTS (SELECT 1 FROM t u WHERE large AND payer = t.payer AND payee = t.payee AND day < t.day);
CREATE INDEX firsts_by_payer ON firsts (payer, day);
CREATE INDEX firsts_by_payee ON firsts (payee, day);
CREATE TABLE busy AS
SELECT DISTINCT 'in' AS way, payee AS hub, day AS start FROM firsts f
WHERE (SELECT COUNT(*) FROM firsts WHERE payee = f.payee AND day BETWEEN f.day AND f.day + 6) >= 5
UNION SELECT 'out', payer, day FROM firsts f
WHERE (SELECT COUNT(*) FROM firsts WHERE payer = f.payer AND day BETWEEN f.day AND f.day + 6) >= 5;
CREATE INDEX busy_by_hub ON busy (hub);
CREATE TABLE marked AS
SELECT *,
  id IN (SELECT value FROM walks, json_each(ids) WHERE here = start) AS cycle,
  id IN (SELECT value FROM walks, json_each(ids) WHERE here <> start AND length = 3 AND slowest <= 2) AS chain,
  first AND EXISTS (SELECT 1 FROM busy WHERE way = 'in' AND hub = payee AND day - start BETWEEN 0 AND 6) AS fan_in,
  first AND EXISTS (SELECT 1 FROM busy WHERE way = 'out' AND hub = payer AND day - start BETWEEN 0 AND 6) AS fan_out
FROM (SELECT *, large AND (payer, payee, day) IN (SELECT * FROM firsts) AS first FROM t);
DELETE FROM marked WHERE NOT (cycle OR chain OR fan_in OR fan_out);
";

/// The example's expected results when banks `1..=member_count` take part.
pub struct AmlOracle {
    sqlite: SqliteOracle,
    member_count: u32,
}

impl AmlOracle {
    pub fn new(full_ledger: &BankLedger, members: u32, min_amount: u32) -> AmlOracle {
        let sqlite = SqliteOracle::default();
        let columns = "date, payer_bank int, payer_account, payee_bank int, payee_account, amount";
        sqlite.load_table("transfers", columns, full_ledger.to_transfers_csv().as_bytes(), b',');
        sqlite.load_table(
            "accounts",
            "bank int, account, label",
            full_ledger.to_accounts_csv().as_bytes(),
            b',',
        );
        let setup_sql = format!(
            "CREATE TABLE t AS
             SELECT rowid AS id, *, CAST(julianday(date) AS int) AS day,
                    CAST(round(amount * 100) AS int) AS cents,
                    amount + 0 >= max({min_amount}, 0.01) AND payer_bank BETWEEN 1 AND {members}
                      AND payee_bank BETWEEN 1 AND {members} AS large,
                    payer_bank || ':' || payer_account AS payer, payee_bank || ':' || payee_account AS payee
             FROM transfers
             WHERE payer <> payee AND (payer_bank BETWEEN 1 AND {members} OR payee_bank BETWEEN 1 AND {members});"
        );
        sqlite.0.execute_batch(&(setup_sql + PATTERNS_SQL)).unwrap();
        AmlOracle { sqlite, member_count: members }
    }

    /// Every cell of a bank's `transfer_alerts`.
    pub fn query_transfer_alerts(&self, code: u32) -> TextTable {
        let cases: String = (1..=self.member_count)
            .map(|code| format!("WHEN {code} THEN '{}' ", get_party_name(code)))
            .collect();
        self.sqlite.query(&format!(
            "SELECT rank() OVER (ORDER BY -cycle, -chain, -cents) AS rank, date AS day,
                    CASE payer_bank {cases} END AS payer_party, payer_bank, payer_account,
                    CASE payee_bank {cases} END AS payee_party, payee_bank, payee_account, amount,
                    concat_ws('; ', iif(cycle, 'part of a cycle', NULL),
                              iif(chain, 'part of a quick chain of accounts', NULL),
                              iif(fan_in, 'the payee was collecting from many', NULL),
                              iif(fan_out, 'the payer was paying many', NULL)) AS reasons
             FROM marked WHERE {code} IN (payer_bank, payee_bank)"
        ))
    }

    /// A bank's accounts that are part of a pattern, and the `reasons` for that.
    pub fn query_account_reasons(&self, code: u32) -> TextTable {
        self.sqlite.query(&format!(
            "SELECT account, concat_ws('; ',
                    iif(max(cycle), 'moved money that went round a cycle', NULL),
                    iif(max(chain), 'moved money along a quick chain of accounts', NULL),
                    iif(max(fan_in AND payee = key), 'collected from many new payers in a week', NULL),
                    iif(max(fan_in AND payer = key), 'paid an account that was collecting from many', NULL),
                    iif(max(fan_out AND payer = key), 'paid many new payees in a week', NULL),
                    iif(max(fan_out AND payee = key), 'was paid by an account that was paying many', NULL)) AS reasons
             FROM (SELECT account, bank || ':' || account AS key FROM accounts WHERE bank = {code})
             JOIN marked ON key IN (payer, payee) GROUP BY account"
        ))
    }

    /// Each member's accounts, with every feature under its name. No label is read.
    pub fn query_features(&self) -> TextTable {
        let mut columns = Vec::new();
        let count_distinct = |to, from, of: &str| {
            format!("(SELECT COUNT(DISTINCT {to}) FROM t WHERE {from} = {of})")
        };
        let has_repeats = |side, of: &str| {
            format!(
                "(SELECT COUNT(*) > COUNT(DISTINCT payer || '>' || payee) FROM t WHERE {side} = {of})"
            )
        };
        for (role, other, past_tense, activity, opposite_activity) in [
            ("payer", "payee", "sent", "sending", "receiving"),
            ("payee", "payer", "received", "receiving", "sending"),
        ] {
            let aggregate_transfers =
                |aggregate: &str| format!("(SELECT {aggregate} FROM t WHERE {role} = key)");
            let aggregate_counterparties = |aggregate: String| {
                format!(
                    "(SELECT {aggregate} FROM (SELECT DISTINCT {other} AS o FROM t WHERE {role} = key))"
                )
            };
            let null_if_inactive = |value| {
                format!("iif(EXISTS (SELECT 1 FROM t WHERE key IN (payer, payee)), {value}, NULL)")
            };
            let payees = count_distinct("payee", "payer", "o");
            let payers = count_distinct("payer", "payee", "o");
            let repeating =
                format!("{} OR {}", has_repeats("payer", "o"), has_repeats("payee", "o"));
            columns.extend([
                format!("{} AS {other}s", null_if_inactive(count_distinct(other, role, "key"))),
                format!(
                    "{} AS repeats_{past_tense}",
                    aggregate_transfers(&format!("nullif(COUNT(*), 0) - COUNT(DISTINCT {other})"))
                ),
                format!("{} AS smallest_{past_tense}", aggregate_transfers("MIN(cents) / 100.0")),
                format!("{} AS largest_{past_tense}", aggregate_transfers("MAX(cents) / 100.0")),
                format!("{} AS days_{activity}", aggregate_transfers("MAX(day) - MIN(day)")),
                format!(
                    "{} AS payees_of_{other}s",
                    aggregate_counterparties(format!("SUM({payees})"))
                ),
                format!(
                    "{} AS payers_of_{other}s",
                    aggregate_counterparties(format!("SUM({payers})"))
                ),
                format!(
                    "{} AS {other}s_{opposite_activity}_repeats",
                    null_if_inactive(aggregate_counterparties(format!(
                        "TOTAL({})",
                        has_repeats(other, "o")
                    )))
                ),
                format!(
                    "{} AS share_in_repeating_{other}s",
                    aggregate_counterparties(format!(
                        "SUM(iif({repeating}, 1000 / ({payees} + {payers}), NULL))"
                    ))
                ),
            ]);
        }
        let marked = [
            ("in_cycles", "cycle"),
            ("in_pass_throughs", "chain"),
            ("sent_in_fan_ins", "fan_in AND payer = key"),
            ("received_in_fan_ins", "fan_in AND payee = key"),
            ("sent_in_fan_outs", "fan_out AND payer = key"),
            ("received_in_fan_outs", "fan_out AND payee = key"),
        ];
        columns.extend(marked.map(|(name, test)| {
            format!("(SELECT SUM({test}) FROM marked WHERE key IN (payer, payee)) AS {name}")
        }));
        self.sqlite.query(&format!(
            "SELECT bank AS code, account, {},
               (SELECT MAX(day) FROM t WHERE payer = key) - (SELECT MAX(day) FROM t WHERE payee = key) AS days_sending_after,
               (SELECT nullif(COUNT(DISTINCT payee), 0) FROM t
                WHERE payer = key AND payee IN (SELECT payer FROM t WHERE payee = key)) AS rings_of_2,
               (SELECT nullif(COUNT(DISTINCT payer || '>' || payee), 0) FROM t
                WHERE payer IN (SELECT payee FROM t WHERE payer = key)
                  AND payee IN (SELECT payer FROM t WHERE payee = key)) AS rings_of_3
             FROM (SELECT *, bank || ':' || account AS key FROM accounts WHERE bank <= {})",
            columns.join(", "),
            self.member_count
        ))
    }
}
