//! A contract and its data, run with the real protocol against any card.

use crate::card::NativeCard;
use crate::table::{OutputCollector, TextTable};
use std::collections::{HashMap, HashSet};
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use strongroom_host_driver::{Link, Options};
use strongroom_party::source::{Sources, Supply, resolve_table_key};
use strongroom_party::{Contract, Inputs, compile, parse_parameter_values};
use strongroom_protocol::attestation::Attestation;
use strongroom_protocol::plan::Plan;
use strongroom_sdk::local_job::LocalJob;
use tempfile::TempPath;

/// Approximately the heap size of a real card, in bytes.
pub const CARD_MEMORY: usize = 60 << 20;

/// A zero memory budget, which forces every operator to spill.
pub const NO_MEMORY: usize = 0;

/// Returns the heap size that leaves the engine a budget of `kilobytes`.
pub const fn memory_for_budget_kb(kilobytes: usize) -> usize {
    strongroom_card::RESERVED_BYTES + (kilobytes << 10)
}

/// Input readers by party index and table index.
pub type InputReaders = HashMap<(u16, u16), Supply>;

/// A contract and its data, to run in process or with `strongroom run`.
#[derive(Clone, Default)]
pub struct TestJob {
    pub contract: String,
    pub seed: Option<u64>,
    /// The number of cards in addition to the coordinator.
    pub worker_count: u8,
    /// Each as `NAME=VALUE`.
    pub parameters: Vec<String>,
    /// Each input's name, `TABLE` or `TABLE@PARTY`, and its path or database URL.
    pub files: Vec<(String, PathBuf)>,
    pub sources_path: Option<PathBuf>,
    /// Makes every owner send the rows that its pushed-down filters exclude.
    pub owners_ignore_filters: bool,
    temporary_files: Vec<Arc<TempPath>>,
}

#[derive(Debug)]
pub struct JobOutcome {
    /// Each party's outputs, by name.
    pub outputs: Vec<Vec<(String, TextTable)>>,
    pub trace: String,
}

impl JobOutcome {
    /// Returns the output `name` as its first recipient received it.
    pub fn get_table(&self, name: &str) -> &TextTable {
        &self.outputs.iter().flatten().find(|(output, _)| output == name).expect(name).1
    }
}

/// A card to run jobs on.
pub struct CardTarget<'a> {
    pub link: &'a dyn Link,
    pub attestation: &'a Attestation,
    /// Each worker card's link and device key.
    pub workers: &'a [(&'a dyn Link, [u8; 32])],
}

/// Serves one job on a new native card while `run_job` executes.
pub fn with_native_card<T>(memory: usize, run_job: impl FnOnce(CardTarget) -> T) -> T {
    NativeCard::default().serve(memory, run_job)
}

/// Like [`with_native_card`], with `workers` as the worker cards.
pub fn with_native_cards<T>(
    memory: usize,
    workers: &mut [NativeCard],
    run_job: &mut dyn FnMut(CardTarget) -> T,
) -> T {
    let Some((last, others)) = workers.split_last_mut() else {
        return with_native_card(memory, run_job);
    };
    last.serve(memory, |worker| {
        with_native_cards(memory, others, &mut |card| {
            let workers = &[card.workers, &[(worker.link, worker.attestation.device_key)]].concat();
            run_job(CardTarget { workers, ..card })
        })
    })
}

impl TestJob {
    pub fn with_card_count(self, card_count: u8) -> TestJob {
        TestJob { worker_count: card_count - 1, ..self }
    }

    pub fn new(contract: impl Into<String>) -> TestJob {
        TestJob { contract: contract.into(), ..TestJob::default() }
    }

    /// Adds the output `name`, which releases the rows of `sql` to `recipient`.
    pub fn with_output(mut self, name: &str, recipient: &str, sql: &str) -> TestJob {
        self.contract += &format!(
            "\n[outputs.{name}]\nto = [\"{recipient}\"]\nrelease = \"rows\"\nsql = '''\n{sql}\n'''\n"
        );
        self
    }

    fn write_temporary_file(&mut self, bytes: impl AsRef<[u8]>) -> PathBuf {
        let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        std::fs::write(&file, bytes).unwrap();
        let path = file.to_path_buf();
        self.temporary_files.push(Arc::new(file));
        path
    }

    pub fn with_csv(mut self, input_name: &str, text: impl AsRef<[u8]>) -> TestJob {
        let path = self.write_temporary_file(text);
        self.with_file(input_name, &path)
    }

    pub fn with_file(mut self, input_name: &str, path: &Path) -> TestJob {
        self.files.retain(|(existing, _)| existing != input_name);
        self.files.push((input_name.into(), path.into()));
        self
    }

    pub fn with_sources(mut self, text: &str) -> TestJob {
        self.sources_path = Some(self.write_temporary_file(text));
        self
    }

    /// Writes each of `keys`, a name and its text, to a file, and sets a sources file that lists
    /// them.
    pub fn with_legacy_keys(mut self, keys: &[(&str, &str)]) -> TestJob {
        let format_entry = |(name, text): &(&str, &str)| {
            format!(
                "{name} = {{ file = {:?} }}\n",
                self.write_temporary_file(text).file_name().unwrap()
            )
        };
        let lines: String = keys.iter().map(format_entry).collect();
        self.with_sources(&format!("[legacy_keys]\n{lines}"))
    }

    pub fn get_path(&self, input_name: &str) -> &Path {
        &self.files.iter().find(|(existing, _)| existing == input_name).expect(input_name).1
    }

    /// Writes the contract to `directory`, and returns the `strongroom` arguments that run the job
    /// with results in `directory/out`.
    pub fn prepare_run_arguments(&self, directory: &Path) -> Vec<String> {
        let to_text = |path: &Path| path.to_str().unwrap().to_string();
        let contract = directory.join("contract.toml");
        std::fs::write(&contract, &self.contract).unwrap();
        let mut options = vec![("--out", to_text(&directory.join("out")))];
        options.extend(
            self.files
                .iter()
                .map(|(input_name, file)| ("--data", format!("{input_name}={}", to_text(file)))),
        );
        options.extend(self.sources_path.iter().map(|file| ("--sources", to_text(file))));
        options.extend(self.parameters.iter().map(|value| ("--param", value.clone())));
        options.extend(self.seed.iter().map(|seed| ("--seed", seed.to_string())));
        options.extend(
            (self.worker_count > 0).then(|| ("--cards", (self.worker_count + 1).to_string())),
        );
        let options = options.into_iter().flat_map(|(name, value)| [name.into(), value]);
        ["run".into(), to_text(&contract)].into_iter().chain(options).collect()
    }

    pub(crate) fn parse_contract(&self) -> Result<Contract, String> {
        let mut contract = Contract::parse(&self.contract)?;
        self.seed.into_iter().for_each(|seed| contract.set_model_seed(seed));
        Ok(contract)
    }

    pub fn open_inputs(&self, plan: &Plan) -> Result<(Sources, InputReaders), Box<dyn Error>> {
        let mut sources = Sources::default();
        let mut readers = InputReaders::new();
        self.sources_path.iter().try_for_each(|path| sources.load(path, plan))?;
        for (input_name, path) in &self.files {
            let (table, party) = resolve_table_key(plan, input_name)?;
            let declared = &plan.tables[usize::from(table)];
            let party = party.unwrap_or(declared.owners[0]);
            let settings = sources.get_settings(&declared.name, &plan.parties[usize::from(party)]);
            readers.insert((party, table), Supply::file(path.clone(), settings));
        }
        Ok((sources, readers))
    }

    pub fn run_native(&self) -> Result<JobOutcome, String> {
        self.run_native_with_memory(CARD_MEMORY)
    }

    pub fn run_native_with_memory(&self, memory: usize) -> Result<JobOutcome, String> {
        let workers = &mut Vec::from_iter((1..=self.worker_count).map(NativeCard::new_worker));
        with_native_cards(memory, workers, &mut |card| self.run_on(&card))
    }

    pub fn run_on(&self, card: &CardTarget) -> Result<JobOutcome, String> {
        let (outcome, result) = self.try_run_on(card, Options::default(), |_| ());
        result.map(|()| outcome)
    }

    /// Returns the outputs and the host's trace even if the job failed. `alter` can modify the
    /// agreements before they are signed.
    pub fn try_run_on(
        &self,
        card: &CardTarget,
        options: Options,
        alter: impl FnOnce(&mut LocalJob),
    ) -> (JobOutcome, Result<(), String>) {
        let mut trace = Vec::new();
        let mut collectors = Vec::new();
        let execute = || -> Result<(), Box<dyn Error>> {
            let contract = self.parse_contract()?;
            let plan = compile(&contract)?;
            let (sources, files) = self.open_inputs(&plan)?;
            let parameters = parse_parameter_values(&plan, &self.parameters)?;
            let mut local_run = LocalJob::new(&contract, &plan, &parameters, card.attestation)?;
            local_run.set_workers(card.workers.iter().map(|worker| worker.1).collect());
            alter(&mut local_run);
            let unfiltered_plan = self.owners_ignore_filters.then(|| {
                let mut plan = plan.clone();
                plan.inputs.iter_mut().for_each(|input| input.filter.clear());
                plan
            });
            let prepare = |party| {
                Inputs::prepare(
                    unfiltered_plan.as_ref().unwrap_or(&plan),
                    &parameters,
                    party,
                    |table| &files[&(party, table)],
                )
            };
            let mut inputs =
                (0..plan.parties.len() as u16).map(prepare).collect::<Result<Vec<_>, _>>()?;
            for (inputs, party) in inputs.iter_mut().zip(0..) {
                inputs.legacy_keys = sources.read_legacy_keys(&plan, party)?;
            }
            collectors.resize_with(inputs.len(), OutputCollector::default);
            let options = Options { trace: Some(&mut trace), ..options };
            let workers: Vec<_> = card.workers.iter().map(|worker| worker.0).collect();
            local_run.run_with_workers(
                card.link,
                &workers,
                options,
                &mut inputs,
                &mut collectors,
            )?;
            Ok(())
        };
        let result = execute().map_err(|error| error.to_string());
        let outputs = collectors.into_iter().map(|collector| collector.outputs).collect();
        let trace = String::from_utf8(trace).unwrap();
        // A page's (spill, index) pair is its nonce, so the card must never store one pair twice.
        let mut stored = HashSet::new();
        let mut stores =
            trace.lines().filter(|line| line.contains("spill") && line.contains(" out 8240 page"));
        // Stored models share the last reserved spill id, but each has its own key.
        let is_model = |line: &str| line.starts_with("spill4294901760 ");
        assert_eq!(stores.find(|line| !is_model(line) && !stored.insert(*line)), None);
        (JobOutcome { outputs, trace }, result)
    }
}
