//! Runs a job with no card, with one thread per party.

use crate::table::OutputCollector;
use crate::{JobOutcome, TestJob};
use std::error::Error;
use std::io;
use strongroom_joint::Joint;
use strongroom_paillier::{Circle, Lines, in_process};
use strongroom_party::{Inputs, compile_without_card, parse_parameter_values};
use strongroom_protocol::agreement::Alignment;
use strongroom_protocol::plan::Plan;
use strongroom_protocol::types::Value;

/// What one party observed during a run.
pub struct PartyObservation {
    pub result: Result<(), String>,
    pub collector: OutputCollector,
    /// Each message that it received, and its sender.
    pub messages: Vec<(u16, Vec<u8>)>,
}

struct RecordingLines {
    inner: Box<dyn Lines + Send>,
    messages: Vec<(u16, Vec<u8>)>,
}

impl Lines for RecordingLines {
    fn party(&self) -> u16 {
        self.inner.party()
    }

    fn parties(&self) -> u16 {
        self.inner.parties()
    }

    fn send(&mut self, to: u16, message: &[u8]) -> io::Result<()> {
        self.inner.send(to, message)
    }

    fn receive(&mut self, from: u16) -> io::Result<Vec<u8>> {
        self.inner.receive(from).inspect(|message| self.messages.push((from, message.clone())))
    }
}

impl TestJob {
    fn compile_mpc(
        &self,
        alignment: Alignment,
    ) -> Result<(Plan, Vec<Value>, Joint), Box<dyn Error>> {
        let plan = compile_without_card(&self.parse_contract()?)?;
        let parameters = parse_parameter_values(&plan, &self.parameters)?;
        let bound_plan =
            plan.clone().with_values(&parameters).expect("the values are within bounds");
        Ok((plan, parameters, Joint::compile(&bound_plan, alignment)?))
    }

    /// Compiles the job without reading any data.
    pub fn compile_mpc_plan(&self, alignment: Alignment) -> Result<Joint, String> {
        self.compile_mpc(alignment)
            .map(|(.., mpc_plan)| mpc_plan)
            .map_err(|error| error.to_string())
    }

    /// Returns each party's observation, or an error if compilation or input preparation failed.
    pub fn run_mpc_parties(
        &self,
        alignment: Alignment,
    ) -> Result<Vec<PartyObservation>, Box<dyn Error>> {
        let (plan, parameters, mpc_plan) = self.compile_mpc(alignment)?;
        let party_count = plan.parties.len() as u16;
        let (_, files) = self.open_inputs(&plan)?;
        let prepare =
            |party| Inputs::prepare(&plan, &parameters, party, |table| &files[&(party, table)]);
        let inputs = (0..party_count).map(prepare).collect::<Result<Vec<_>, _>>()?;
        let run_party = |lines, mut inputs: Inputs| {
            let mut lines = RecordingLines { inner: lines, messages: Vec::new() };
            let mut collector = OutputCollector::default();
            let result = mpc_plan.run(&mut Circle::new(&mut lines), &mut inputs, &mut collector);
            let result = result.map_err(|error| error.to_string());
            PartyObservation { result, collector, messages: lines.messages }
        };
        Ok(std::thread::scope(|scope| {
            let party_inputs = in_process(party_count).into_iter().zip(inputs);
            let threads: Vec<_> = party_inputs
                .map(|(lines, inputs)| scope.spawn(move || run_party(lines, inputs)))
                .collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        }))
    }

    pub fn run_without_card(&self) -> Result<JobOutcome, String> {
        self.run_with_alignment(Alignment::Intersection)
    }

    /// Asserts that all parties get the same result, and that a failed run delivers no output.
    pub fn run_with_alignment(&self, alignment: Alignment) -> Result<JobOutcome, String> {
        let observations = self.run_mpc_parties(alignment).map_err(|error| error.to_string())?;
        for party in &observations {
            assert_eq!(party.result, observations[0].result);
            assert!(party.result.is_ok() || party.collector.outputs.is_empty());
        }
        observations[0].result.clone()?;
        let outputs = observations.into_iter().map(|party| party.collector.outputs).collect();
        Ok(JobOutcome { outputs, trace: String::new() })
    }
}
