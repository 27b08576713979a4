//! Two small contracts with data, keys, and expected outputs from SQLite.

use crate::party_session::{PartySession, SessionAction};
use crate::sqlite::SqliteOracle;
use crate::{TestJob, TextTable};
use std::collections::BTreeMap;
use std::sync::LazyLock;
use strongroom_crypto::keys::PartyKey;
use strongroom_party::source::{Sources, Supply};
use strongroom_party::{Contract, Inputs, Signer, compile};
use strongroom_protocol::agreement::Agreement;
use strongroom_protocol::attestation::Attestation;
use strongroom_protocol::types::Value;

/// The value of the parameter `n` for which the contracts' check fails.
pub const FAILING_PARAMETER: u16 = 1000;

/// The values of `n` with precomputed outputs. Each produces different rows.
pub const PARAMETER_VALUES: [u16; 4] = [1, 2, 3, FAILING_PARAMETER];

/// A marker in the inputs and outputs. At any offset, its 16 bytes cover an aligned 8-byte word.
const CANARY: &str = "QQQQQQQQQQQQQQQQ";

pub fn contains_canary(bytes: &[u8]) -> bool {
    bytes.as_chunks().0.iter().any(|word| u64::from_ne_bytes(*word) == 0x5151_5151_5151_5151)
}

/// Two parties, each with a table and an output.
pub static JOIN_FIXTURE: LazyLock<ContractFixture> = LazyLock::new(|| {
    let total = "SELECT SUM(amount * $n) AS total FROM pay";
    ContractFixture::new(
        &["a", "b"],
        &[("paid", &["a"], PAID_SQL, false), ("total", &["b"], total, false)],
    )
});

/// Three parties. The last two pool a table, and the first two each get their own rows.
pub static POOLED_FIXTURE: LazyLock<ContractFixture> = LazyLock::new(|| {
    ContractFixture::new(&["a", "b", "c"], &[("paid", &["a", "b"], PAID_SQL, true)])
});

const PAID_SQL: &str =
    "SELECT people.id, note, payee, amount + $n AS due FROM people JOIN pay ON pay.id = people.id";

/// Each output's name and sorted lines.
pub type OutputLines = Vec<(String, Vec<String>)>;

pub fn to_sorted_lines((name, table): &(String, TextTable)) -> (String, Vec<String>) {
    let mut lines = table.to_lines();
    lines.sort();
    (name.clone(), lines)
}

pub struct ContractFixture {
    job: TestJob,
    agreement_template: Agreement,
    pub keys: Vec<PartyKey>,
    /// By party and value of `n`.
    pub expected_outputs: BTreeMap<(u16, u16), OutputLines>,
}

impl ContractFixture {
    /// Each of `outputs` is a name, recipients, a query, and whether it has `only_rows_of`.
    fn new(parties: &[&str], outputs: &[(&str, &[&str], &str, bool)]) -> ContractFixture {
        let payers = &parties[1..];
        let mut job = TestJob::new(format!(
            "name = 'deal'\nparties = {parties:?}\n\
             [params]\nn = {{ type = 'int', min = 1, max = {FAILING_PARAMETER} }}\n\
             [tables.people]\nfrom = ['a']\ncolumns = {{ id = 'int not null', note = 'varchar(16)' }}\n\
             [tables.pay]\nfrom = {payers:?}\n\
             columns = {{ id = 'int not null', amount = 'int not null', payee = 'varchar(1)' }}\n\
             [checks]\nenough = 'SELECT COUNT(*) > $n FROM people'\n"
        ));
        for (name, recipients, sql, is_routed) in outputs {
            let routing = if *is_routed { "only_rows_of = ['payee']" } else { "" };
            job.contract += &format!(
                "[outputs.{name}]\nto = {recipients:?}\nrelease = 'rows'\nsql = '{sql}'\n{routing}\n"
            );
        }

        let sqlite = SqliteOracle::default();
        let mut rng = fastrand::Rng::with_seed(1);
        let people: String = (0..20).map(|id| format!("{id},{CANARY}\n")).collect();
        let people = format!("id,note\n{people}");
        sqlite.load_table("people", "id int, note text", people.as_bytes(), b',');
        job = job.with_csv("people@a", people);
        for payer in payers {
            let generate_row =
                |_| format!("{},{},{}\n", rng.u8(..30), rng.u16(..), rng.char('a'..='c'));
            let pay = format!("id,amount,payee\n{}", (0..30).map(generate_row).collect::<String>());
            sqlite.load_table("pay", "id int, amount int, payee text", pay.as_bytes(), b',');
            job = job.with_csv(&format!("pay@{payer}"), pay);
        }

        let mut expected_outputs = BTreeMap::new();
        for ((name, party), n) in
            parties.iter().zip(0..).flat_map(|p| PARAMETER_VALUES.map(|n| (p, n)))
        {
            let party_outputs = outputs.iter().filter(|output| output.1.contains(name));
            let rows = party_outputs.map(|&(output, _, sql, is_routed)| {
                let row_filter =
                    if is_routed { format!("payee = '{name}'") } else { "true".into() };
                let sql = format!(
                    "SELECT * FROM ({sql}) WHERE {row_filter} AND {n} <> {FAILING_PARAMETER}"
                );
                to_sorted_lines(&(output.into(), sqlite.query(&sql.replace("$n", &n.to_string()))))
            });
            expected_outputs.insert((party, n), rows.collect());
        }

        let contract = Contract::parse(&job.contract).unwrap();
        let keys: Vec<_> =
            (0..parties.len()).map(|index| PartyKey::from_seed(&[index as u8; 32])).collect();
        let card = crate::card::NativeCard::default().identity.attestation();
        let terms = contract.create_terms(card, keys.iter().map(PartyKey::public).collect());
        ContractFixture {
            agreement_template: Agreement { terms, plan: compile(&contract).unwrap() },
            job,
            keys,
            expected_outputs,
        }
    }

    /// Returns the agreement for `card`, with default contract terms.
    pub fn build_agreement(&self, card: Attestation) -> Agreement {
        let mut agreement = self.agreement_template.clone();
        agreement.terms.card = card;
        agreement
    }

    pub fn get_party_ids(&self) -> std::ops::Range<u16> {
        0..self.keys.len() as u16
    }

    pub fn prepare_inputs(&self, party: u16, n: u16) -> Inputs {
        let plan = &self.agreement_template.plan;
        let name = &plan.parties[usize::from(party)];
        let table = plan.tables.iter().find(|table| table.owners.contains(&party)).unwrap();
        let path = self.job.get_path(&format!("{}@{name}", table.name)).into();
        let file = Supply::file(path, Sources::default().get_settings(&table.name, name));
        Inputs::prepare(plan, &build_parameters(n), party, |_| &file).unwrap()
    }

    pub fn create_session(
        &self,
        agreement: &Agreement,
        party: u16,
        command: SessionAction,
    ) -> PartySession {
        let key = self.keys[usize::from(party)].clone();
        PartySession::new(Signer::new(key, agreement.clone()).unwrap(), command)
    }

    pub fn create_run_session(&self, agreement: &Agreement, party: u16, n: u16) -> PartySession {
        self.create_session(
            agreement,
            party,
            SessionAction::Run(build_parameters(n), self.prepare_inputs(party, n)),
        )
    }

    /// Creates every party's session for a run with the parameter `n`.
    pub fn create_run_sessions(&self, agreement: &Agreement, n: u16) -> Vec<PartySession> {
        self.get_party_ids().map(|party| self.create_run_session(agreement, party, n)).collect()
    }
}

pub fn build_parameters(n: u16) -> Vec<Value> {
    vec![Value::Int(n.into())]
}
