//! `join`, `contract sign` and `audit` through the SDK, with failures and with edited contracts.

mod disk;
mod fixture;
mod run_status;
mod signed_versions;
