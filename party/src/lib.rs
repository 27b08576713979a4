//! A party's side of a job: sources, client, results and audit. Re-exports the planner's main API.
//!
//! A party reads the [`Contract`], compiles it to a plan with [`compile`], and signs that as a
//! [`Signer`]. It turns its own files into [`Inputs`], takes part in a run through a
//! [`session::Talk`], perhaps over a [`dial::Dial`], and commits the [`Results`] that it was given.
//!
//! Nothing here needs QEMU, or builds the card's images.
//!
//! # Checking data against a contract
//!
//! [`Inputs::prepare`] reads and checks a party's rows, without connecting. A
//! [`source::Source`] of your own can replace the file.
//!
//! ```
//! use strongroom_party::source::{Settings, Supply};
//! use strongroom_party::{Contract, Inputs, compile};
//!
//! let contract = Contract::parse(
//!     r#"
//!     name = "large-payments"
//!     parties = ["bank", "regulator"]
//!     tables.payments = { from = ["bank"], columns = { id = "int", amount = "decimal(9,2)" } }
//!
//!     [outputs.large]
//!     to = ["regulator"]
//!     release = "rows"
//!     sql = "SELECT id FROM payments WHERE amount > 100"
//!     "#,
//! )?;
//! let plan = compile(&contract)?;
//!
//! let directory = tempfile::tempdir()?;
//! let path = directory.path().join("payments.csv");
//! std::fs::write(&path, "id,amount\n1,99.50\n2,250.00\n")?;
//! let payments = Supply::file(path, Settings::default());
//!
//! // Parties and tables are numbered in the contract's order.
//! let inputs = Inputs::prepare(&plan, &[], 0, |_table| &payments)?;
//! assert_eq!(inputs.sizes[0].rows, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Taking part in a run
//!
//! This is the core of `strongroom join`, for a party that has run `strongroom contract sign`. A
//! [`Receiver`] of your own can take the rows in place of [`Results`].
//!
//! ```no_run
//! use std::path::Path;
//! use std::time::Duration;
//! use strongroom_party::dial::Dial;
//! use strongroom_party::session::{SessionError, Talk};
//! use strongroom_party::source::{Settings, Supply};
//! use strongroom_party::{Contract, Inputs, Results, Signer, keys};
//!
//! let path = Path::new("spending.toml");
//! let (contract, key) = (Contract::load(path)?, keys::read_private(Path::new("shop.key"))?);
//! let signer = Signer::load(path, &contract.terms()?, &contract.parties, key)?;
//! let plan = &signer.agreement.plan;
//!
//! let customers = Supply::file("customers.csv".into(), Settings::default());
//! let mut inputs = Inputs::prepare(plan, &[], signer.party, |_table| &customers)?;
//! std::fs::create_dir_all("out")?;
//! let mut results = Results::new(Path::new("out"), signer.name());
//!
//! let dial = Dial {
//!     address: "192.0.2.1:7405",
//!     signer: &signer,
//!     alone: false,
//!     stall_limit: Duration::from_secs(30),
//!     wait: Duration::from_secs(900),
//! };
//! let files = dial.call(&mut |notice| eprintln!("{notice:?}"), |line| {
//!     // This fails unless the card and its firmware are those that the contract names.
//!     let mut talk = Talk::open(line, &signer)?;
//!     let released = talk.run(&[], &mut inputs, &mut results)?;
//!     let files = released
//!         .verdict(plan)
//!         .and_then(|()| Results::commit(vec![results]).map_err(SessionError::Local));
//!     // A failed run is closed like any other, so that the host cannot tell them apart.
//!     talk.close().ok();
//!     files
//! })?;
//! for (path, rows) in files {
//!     println!("{}: {rows} rows", path.display());
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

pub mod audit;
pub mod dial;
mod format;
mod inputs;
mod partition;
mod randomized_response;
pub mod receipt;
mod results;
mod sample;
mod schema_inference;
pub mod session;
pub mod signed_versions;
mod signing;
pub mod source;
mod storage_estimate;

pub use format::Format;
pub use inputs::Inputs;
pub use randomized_response::{create_disguise_secret, register_questions};
pub use results::{ColumnIntervals, MAX_INTERVAL_ROWS, OutputIntervals, Receiver, Results};
pub use schema_inference::ContractTemplate;
pub use signing::{ContractSignatures, Signatures, Signer, SigningError, get_unix_time};
pub use storage_estimate::estimate_host_storage;
pub use strongroom_planner::{
    Contract, ContractSummary, DocumentError, SqlError, compile, compile_without_card, explain,
    explain_exposure, explain_parameters, explain_plan, explain_stored_models, explain_terms,
    explain_without_card, keys, normalise, parse_parameter_values, sample_parameters, show_expr,
    summarize_contract,
};
