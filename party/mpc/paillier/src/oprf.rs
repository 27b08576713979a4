//! The oblivious pseudorandom function (OPRF) of RFC 9497, on ristretto255. One party has the key.
//! Another learns the outputs for inputs of its choice, and reveals nothing about those inputs.

use crate::{Circle, Error};
use rand_core::OsRng;
use rayon::prelude::*;
use voprf::{BlindedElement, EvaluationElement, OprfClient, OprfServer, Ristretto255};

pub type OprfInput = [u8; 32];
pub type OprfOutput = [u8; 64];

const ELEMENT_BYTES: usize = 32;
const INPUTS_PER_MESSAGE: usize = 8192;
const VALID_INPUT_LENGTH: &str = "a 32-byte input is a valid length";

pub struct OprfKey(OprfServer<Ristretto255>);

impl OprfKey {
    pub fn random() -> OprfKey {
        OprfKey(OprfServer::new(&mut OsRng).expect("a random seed gives a key"))
    }

    pub fn evaluate(&self, input: &OprfInput) -> OprfOutput {
        self.0.evaluate(input).expect(VALID_INPUT_LENGTH).into()
    }
}

impl Circle<'_> {
    /// Evaluates `owner`'s OPRF on `inputs`. `owner` must call `serve_oprf` at the same time.
    pub(crate) fn query_oprf(
        &mut self,
        owner: u16,
        inputs: &[OprfInput],
    ) -> Result<Vec<OprfOutput>, Error> {
        let mut outputs = Vec::with_capacity(inputs.len());
        for inputs in inputs.chunks(INPUTS_PER_MESSAGE) {
            let blind = |input: &OprfInput| {
                let blinded =
                    OprfClient::<Ristretto255>::blind(input, &mut OsRng).expect(VALID_INPUT_LENGTH);
                (blinded.state, <[u8; ELEMENT_BYTES]>::from(blinded.message.serialize()))
            };
            let (blinds, requests): (Vec<_>, Vec<_>) = inputs.par_iter().map(blind).unzip();
            self.send(owner, requests.as_flattened())?;
            let responses = self.receive(owner, inputs.len() * ELEMENT_BYTES)?;
            let unblind = |(index, response): (usize, &[u8])| {
                let response = EvaluationElement::deserialize(response).ok()?;
                Some(
                    blinds[index]
                        .finalize(&inputs[index], &response)
                        .expect(VALID_INPUT_LENGTH)
                        .into(),
                )
            };
            let values: Option<Vec<OprfOutput>> =
                responses.par_chunks(ELEMENT_BYTES).enumerate().map(unblind).collect();
            outputs.extend(values.ok_or(Error::Protocol(owner))?);
        }
        Ok(outputs)
    }

    pub(crate) fn serve_oprf(
        &mut self,
        client: u16,
        key: &OprfKey,
        input_count: usize,
    ) -> Result<(), Error> {
        for first in (0..input_count).step_by(INPUTS_PER_MESSAGE) {
            let count = INPUTS_PER_MESSAGE.min(input_count - first);
            let requests = self.receive(client, count * ELEMENT_BYTES)?;
            let evaluate = |request: &[u8]| {
                let request = BlindedElement::deserialize(request).ok()?;
                Some(key.0.blind_evaluate(&request).serialize().into())
            };
            let responses: Option<Vec<[u8; ELEMENT_BYTES]>> =
                requests.par_chunks(ELEMENT_BYTES).map(evaluate).collect();
            self.send(client, responses.ok_or(Error::Protocol(client))?.as_flattened())?;
        }
        Ok(())
    }
}
