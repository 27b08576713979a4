//! Tests of SQL results, most of them against other engines, and of the limits on SQL.

mod answers;
mod chains;
mod order_by;
mod random;
mod sqllogictest;
