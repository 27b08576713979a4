//! Shares one connection, and so one transaction, among the tables that a party reads from a
//! database.

use crate::location::DatabaseLocation;
use crate::session::DatabaseSession;
use std::sync::{Arc, Mutex, Weak};

/// A connection that is opened on first use, and closed when its last reference is dropped.
pub type SharedConnection = Arc<Mutex<Option<OpenConnection>>>;

pub struct OpenConnection {
    pub session: Box<dyn DatabaseSession>,
    /// Whether [`DatabaseSession::begin_snapshot`] has been called.
    pub has_snapshot: bool,
}

/// One party's snapshots, one for each database. See [`crate::Database::share_snapshot`].
#[derive(Default)]
pub struct Snapshots {
    connections: Vec<(DatabaseLocation, Weak<Mutex<Option<OpenConnection>>>)>,
}

impl Snapshots {
    pub(crate) fn get_or_insert_connection(
        &mut self,
        location: &DatabaseLocation,
    ) -> SharedConnection {
        let mut matches = self.connections.iter().filter(|entry| entry.0.is_same_as(location));
        if let Some(connection) = matches.find_map(|entry| entry.1.upgrade()) {
            return connection;
        }
        let connection = SharedConnection::default();
        self.connections.push((location.clone(), Arc::downgrade(&connection)));
        connection
    }
}
