//! Temporary files and free-space checks, for parties and the host. The card uses none of it.

#![forbid(unsafe_code)]

mod free_space;
mod path_context;
mod temp_directory;

pub use free_space::{require_free_space, reserve_for_append};
pub use path_context::{WithPath, add_path};
pub use temp_directory::{SpoolFile, choose_temp_directory, create_spool_file, get_temp_directory};
