//! The boards, the enclosure and the host driver together, through the probe image.

mod boot;
mod costs;
mod enclosure;
mod fixtures;
mod instructions;
mod link;
mod wipe;
