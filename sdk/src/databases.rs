//! Opens database tables, if the `databases` feature is enabled.

use std::ffi::OsStr;
use std::path::Path;
use strongroom_party::source::Source;

#[cfg(feature = "databases")]
pub(crate) use strongroom_databases::Snapshots;

#[cfg(not(feature = "databases"))]
#[derive(Default)]
pub(crate) struct Snapshots;

/// Returns the source for `table` at `location`, or `None` if that is not a database. Tables of one
/// database that are given the same `snapshots` are read in one transaction.
#[cfg(feature = "databases")]
pub(crate) fn find_database(
    location: &OsStr,
    table: &str,
    base_directory: &Path,
    snapshots: &mut Snapshots,
) -> Result<Option<Box<dyn Source>>, String> {
    let database = strongroom_databases::Database::find(location, table, base_directory)?;
    Ok(database.map(|mut database| {
        database.share_snapshot(snapshots);
        Box::new(database) as _
    }))
}

#[cfg(not(feature = "databases"))]
pub(crate) fn find_database(
    location: &OsStr,
    _: &str,
    _: &Path,
    _: &mut Snapshots,
) -> Result<Option<Box<dyn Source>>, String> {
    if location.to_string_lossy().contains("://") {
        return Err("a database URL needs the `databases` feature of strongroom-sdk".into());
    }
    Ok(None)
}
