//! The learners, through their public interface, on small seeded tables.

mod c45;
mod ensembles;
mod errors;
mod fixtures;
mod folds;
mod resources;
mod rules;
mod sampling;
mod thresholds;
mod unsupervised;
