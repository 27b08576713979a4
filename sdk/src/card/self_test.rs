//! Runs a minimal job on a new card.

use super::{CardImages, EmulatedCard};
use crate::local_job::LocalJob;
use crate::{Error, InputOptions};
use std::io;
use strongroom_host_driver::Options;
use strongroom_party::{Contract, Receiver, compile};
use strongroom_protocol::column::Batch;
use strongroom_protocol::plan::Output;
use strongroom_qemu::Board;

const CONTRACT: &str = r#"
name = "doctor"
parties = ["doctor"]
outputs.answer = { to = ["doctor"], release = "rows", sql = "SELECT 6 * 7" }
"#;

/// Boots an ephemeral card and checks a query's result. Returns the firmware's measurement.
pub fn run_self_test(images: CardImages, board: Board) -> Result<[u8; 32], Error> {
    let contract =
        Contract::parse(CONTRACT).map_err(Error::map_invalid("the self-test contract"))?;
    let plan = compile(&contract)?;
    let inputs = InputOptions::default().read_for_party(&plan, 0, &[])?;
    let card = EmulatedCard::start(images, board)?;
    let mut receivers = [IntegerCollector::default()];
    LocalJob::new(&contract, &plan, &[], &card.attestation)?
        .run(&*card.link, Options::default(), &mut [inputs], &mut receivers)
        .map_err(|error| card.get_root_cause(error))?;
    let [IntegerCollector(values)] = receivers;
    if values != [42] {
        return Err(Error::VerificationFailed(format!("the card says that 6 * 7 is {values:?}")));
    }
    Ok(card.attestation.firmware)
}

/// Collects the first column of every row.
#[derive(Default)]
struct IntegerCollector(Vec<i128>);

impl Receiver for IntegerCollector {
    fn begin(&mut self, _output: &Output) -> io::Result<()> {
        Ok(())
    }

    fn rows(&mut self, batch: &Batch) -> io::Result<()> {
        self.0.extend((0..batch.rows).map(|row| batch.columns[0].int(row)));
        Ok(())
    }
}
