//! Runs a contract on this machine, from input files to result files.

mod stored_models;

use crate::card::{CardLauncher, EmulatedCard, LaunchOptions};
use crate::contract::compile_mpc_plan;
use crate::local_job::{LocalJob, LocalJobError, generate_secret, join_thread};
use crate::outputs::{StagedResults, commit_results, summarize_results};
use crate::progress::run_with_status_reports;
use crate::{
    CardFeature, Error, InputOptions, JobResults, OutputOptions, ProgressCallback, ProgressEvent,
    atomic_file,
};
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use stored_models::JobModelDirectory;
use strongroom_crypto::keys::derive;
use strongroom_host_driver::{Activity, LinkStats, Options};
use strongroom_party::{Contract, Inputs, Results, compile};
use strongroom_qemu::{Board, JobStats};

/// The file in `state_directory` that holds the secret from which all keys are derived.
const SECRET_FILE_NAME: &str = "rehearsal-secret";

#[derive(Clone, Default)]
pub struct LocalRunOptions<'a> {
    pub contract_path: PathBuf,
    /// Every party's inputs.
    pub inputs: InputOptions,
    pub outputs: OutputOptions,
    /// Overrides the seed of every model.
    pub model_seed: Option<u64>,
    /// Runs with no card, even if the contract has one.
    pub disable_card: bool,
    pub card: LocalCardOptions<'a>,
    /// Gets [`RunStatistics::to_json`]. If it cannot be written, no results are written either.
    pub statistics_path: Option<PathBuf>,
}

/// With no card, setting any field but `launcher` is an [`Error::CardRequired`].
#[derive(Clone, Default)]
pub struct LocalCardOptions<'a> {
    /// Starts the cards; usually a [`crate::card::CardImages`]. Required if the job has a card.
    pub launcher: Option<&'a dyn CardLauncher>,
    pub board: Option<Board>,
    /// The number of cards, including the coordinator. The default is 1.
    pub card_count: Option<u16>,
    /// Counts each card's instructions, which slows it.
    pub count_instructions: bool,
    /// Holds stored models, and a secret that gives later runs the same card and party keys.
    pub state_directory: Option<PathBuf>,
    /// Gets a line for each message and spill access that the host sees.
    pub trace_path: Option<PathBuf>,
}

#[must_use = "some outputs may have failed; call `require_success`"]
#[derive(Clone, Debug)]
pub struct LocalRunOutcome {
    pub results: JobResults,
    /// The firmware's measurement. `None` with no card.
    pub firmware: Option<[u8; 32]>,
    pub statistics: RunStatistics,
}

impl LocalRunOutcome {
    /// Fails if any party received a data error or a failed check.
    pub fn require_success(&self) -> Result<(), Error> {
        if self.results.errors.is_empty() {
            return Ok(());
        }
        Err(Error::LocalRunFailed(self.results.errors.clone()))
    }
}

#[derive(Clone, Debug)]
pub struct RunStatistics {
    /// One for each card, the coordinator first.
    pub cards: Vec<JobStats>,
    pub link: LinkStats,
}

impl RunStatistics {
    pub fn to_json(&self) -> serde_json::Value {
        let mut json = serde_json::json!({
            "card_peak_bytes": self.cards.iter().map(|card| card.peak_bytes).max().unwrap_or(0),
            "link_bytes_in": self.link.bytes_in,
            "link_bytes_out": self.link.bytes_out,
        });
        let counts: Option<Vec<u64>> = self.cards.iter().map(|card| card.instructions).collect();
        if let Some(counts) = counts.filter(|counts| !counts.is_empty()) {
            json["card_instructions"] = counts.iter().sum::<u64>().into();
            json["busiest_card_instructions"] = counts.iter().max().copied().into();
            json["each_card_instructions"] = counts.into();
        }
        json
    }
}

/// Runs a contract as every party and the host, with throwaway keys and the real protocols.
///
/// An output with a data error does not fail this call: the other outputs are written, and
/// [`LocalRunOutcome::require_success`] returns the error.
pub fn run_locally(
    options: &LocalRunOptions,
    on_progress: ProgressCallback,
) -> Result<LocalRunOutcome, Error> {
    let contract = options.load_contract()?;
    let has_card = contract.get_mpc_alignment().is_none();
    let plan = compile(&contract)?;
    let parameters = options.inputs.parse_parameters(&plan)?;
    // Rejects a plan that needs a card before any data is read.
    compile_mpc_plan(&contract, &plan, &parameters)?;

    let all_parties: Vec<u16> = (0..plan.parties.len() as u16).collect();
    let mut readers = options.inputs.open_tables(&plan, &all_parties)?;
    readers.use_local_run_secrets();
    let secret = options.card.load_or_create_secret()?;
    let (inputs, cards) = thread::scope(|scope| {
        let reader_thread = scope.spawn(|| readers.read(&parameters, on_progress));
        let cards = if has_card { options.card.launch_cards(&secret) } else { Ok(Vec::new()) };
        (join_thread(reader_thread), cards)
    });
    let inputs = inputs?;
    let cards = cards?;

    let output_directory = &options.outputs.directory;
    fs::create_dir_all(output_directory).map_err(Error::map_write(output_directory))?;
    let create_writer = |party: &String| options.outputs.create_writer(party, has_card);
    let writers = plan.parties.iter().map(create_writer).collect();

    let attestation = cards.first().map(|coordinator| coordinator.attestation);
    let mut job = LocalJob::with_secret(
        &contract,
        &plan,
        &parameters,
        &attestation.unwrap_or_default(),
        &secret,
    );
    job.set_workers(cards.iter().skip(1).map(|worker| worker.attestation.device_key).collect());
    let models = match options.card.state_directory.as_deref().zip(attestation) {
        Some((directory, card)) => {
            let models = JobModelDirectory::create(directory, &secret, &card.firmware)?;
            models.import_models(&plan, &parameters)?;
            Some(models)
        }
        None => None,
    };
    let counters = Arc::new(Activity::default());
    on_progress(ProgressEvent::JobStarted { parties: &plan.parties, has_card });
    let (mut staged, link) = run_with_status_reports(&counters, on_progress, || {
        let model_directory = models.as_ref().map(JobModelDirectory::get_path);
        execute_job(&job, &cards, &options.card, model_directory, &counters, inputs, writers)
    })?;
    models.map_or(Ok(()), JobModelDirectory::commit)?;

    let card_statistics = cards.iter().map(|card| card.enclosure.wait_for_job_stats());
    let statistics = RunStatistics { cards: card_statistics.collect::<Result<_, _>>()?, link };
    if let Some(path) = &options.statistics_path {
        fs::write(path, format!("{:#}\n", statistics.to_json())).map_err(Error::map_write(path))?;
    }

    let mut results = summarize_results(&plan, &staged);
    let has_failed_check =
        staged[0].report.as_ref().is_some_and(|report| report.summary.failure.is_some());
    staged.retain(|party| !has_failed_check && !party.writer.is_empty());
    results.files = commit_results(staged).map_err(Error::map_write(output_directory))?;
    let firmware = attestation.map(|attestation| attestation.firmware);
    Ok(LocalRunOutcome { results, firmware, statistics })
}

/// Runs `job` on `cards`, the coordinator first, or among the parties if there are none.
fn execute_job(
    job: &LocalJob,
    cards: &[EmulatedCard],
    options: &LocalCardOptions,
    model_directory: Option<&Path>,
    counters: &Arc<Activity>,
    mut inputs: Vec<Inputs>,
    mut writers: Vec<Results>,
) -> Result<(Vec<StagedResults>, LinkStats), Error> {
    let (reports, link) = match cards {
        [] => {
            let link;
            (writers, link) = job.run_without_card(counters, inputs, writers)?;
            (Vec::new(), link)
        }
        [coordinator, workers @ ..] => {
            let mut trace = match &options.trace_path {
                Some(path) => {
                    let file = File::create(path).map_err(Error::map_write(path))?;
                    Some(BufWriter::new(strongroom_disk::WithPath::new(file, path)))
                }
                None => None,
            };
            let relay_options = Options {
                trace: trace.as_mut().map(|file| file as _),
                model_directory: model_directory.map(Into::into),
                activity: counters.clone(),
                ..Options::default()
            };
            let worker_links: Vec<_> = workers.iter().map(|worker| &*worker.link).collect();
            let completed = job
                .run_to_completion(
                    &*coordinator.link,
                    &worker_links,
                    relay_options,
                    &mut inputs,
                    &mut writers,
                )
                .map_err(|error| coordinator.get_root_cause(error))?;
            if let Some((mut file, path)) = trace.zip(options.trace_path.as_ref()) {
                file.flush().map_err(Error::map_write(path))?;
            }
            (completed.released, completed.link)
        }
    };
    let mut reports = reports.into_iter();
    let stage = |(party, writer)| StagedResults { party, writer, report: reports.next() };
    Ok(((0..).zip(writers).map(stage).collect(), link))
}

impl LocalRunOptions<'_> {
    fn load_contract(&self) -> Result<Contract, Error> {
        let mut contract = Contract::load(&self.contract_path)?;
        if let Some(seed) = self.model_seed {
            contract.set_model_seed(seed);
        }
        if self.disable_card || contract.get_mpc_alignment().is_some() {
            self.card.require_defaults()?;
            contract.disable_card();
        }
        Ok(contract)
    }
}

impl LocalCardOptions<'_> {
    fn require_defaults(&self) -> Result<(), Error> {
        let features = [
            (CardFeature::CardCount, self.card_count.is_some()),
            (CardFeature::Board, self.board.is_some()),
            (CardFeature::InstructionCounting, self.count_instructions),
            (CardFeature::StateDirectory, self.state_directory.is_some()),
            (CardFeature::Trace, self.trace_path.is_some()),
        ];
        match features.into_iter().find(|(_, is_set)| *is_set) {
            Some((feature, _)) => Err(Error::CardRequired(feature)),
            None => Ok(()),
        }
    }

    /// The secret from which the cards' and the parties' keys are derived.
    fn load_or_create_secret(&self) -> Result<[u8; 32], Error> {
        let new_secret = generate_secret().map_err(LocalJobError::from)?;
        let Some(directory) = &self.state_directory else { return Ok(new_secret) };
        let path = &directory.join(SECRET_FILE_NAME);
        fs::create_dir_all(directory).map_err(Error::map_write(directory))?;
        match atomic_file::create(path, &new_secret, atomic_file::PRIVATE_MODE) {
            Ok(()) => Ok(new_secret),
            Err(Error::AlreadyExists(_)) => atomic_file::read(path)?
                .try_into()
                .map_err(|_| Error::map_invalid(path)("it is damaged".into())),
            Err(error) => Err(error),
        }
    }

    /// Boots the cards in parallel, and returns them with the coordinator first.
    fn launch_cards(&self, secret: &[u8; 32]) -> Result<Vec<EmulatedCard>, Error> {
        let launcher = self.launcher.ok_or(Error::MissingCardLauncher)?;
        let launch = |device_secret| {
            launcher.launch_card(&LaunchOptions {
                board: self.board.unwrap_or_default(),
                count_instructions: self.count_instructions,
                factory_secret: *secret,
                device_secret,
            })
        };
        let results: Vec<_> = thread::scope(|scope| {
            let spawn_worker =
                |index| scope.spawn(move || launch(derive(secret, &format!("card {index}"))));
            let workers: Vec<_> = (1..self.card_count.unwrap_or(1)).map(spawn_worker).collect();
            let coordinator = launch(*secret);
            [coordinator].into_iter().chain(workers.into_iter().map(join_thread)).collect()
        });
        Ok(results.into_iter().collect::<Result<_, _>>()?)
    }
}
