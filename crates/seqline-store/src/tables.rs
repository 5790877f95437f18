//! Small records that are no log: rows of text, in groups that are read whole.

use std::collections::BTreeMap;

use crate::Pending;

/// A group's values, by key.
pub type Rows = BTreeMap<String, String>;

/// Rows to set, and with `None` to remove, in one group.
pub type Edit = (String, Vec<(String, Option<String>)>);

/// Keeps rows. A table's name has no colon, and what its rows mean is its user's business.
pub trait Tables {
    /// All rows of a group.
    fn rows(&self, table: &'static str, group: &str) -> Pending<Rows>;

    /// The groups that have rows, in no order.
    fn groups(&self, table: &'static str) -> Pending<Vec<String>>;

    /// Makes each edit whole or not at all, and answers once all are durable.
    fn edit(&self, table: &'static str, edits: Vec<Edit>) -> Pending<()>;
}
