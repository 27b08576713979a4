//! Frequent pattern mining, through its public interface, against a brute-force miner.

mod brute_force;
mod exact;
mod fixtures;
mod limits;
mod subjects;
