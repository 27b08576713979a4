//! Types, plans and messages that every side of Strongroom shares.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod agreement;
pub mod attestation;
pub mod block;
pub mod calendar;
pub mod checksum;
pub mod cluster;
pub mod column;
mod complexity;
pub mod digest;
pub mod expr;
pub mod ledger;
pub mod legacy;
pub mod link;
pub mod logical_plan;
pub mod message;
pub mod model;
pub mod model_persistence;
pub mod model_spec;
pub mod parameter;
pub mod patterns;
pub mod plan;
mod postorder;
pub mod privacy;
pub mod receipt;
pub mod run_counter;
pub mod size_class;
pub mod text;
pub mod types;
pub mod typing;
pub mod unsupervised;
pub mod validate;
pub mod window;
pub mod wire;
