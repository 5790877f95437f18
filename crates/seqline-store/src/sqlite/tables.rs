//! The `rows` table.

use rusqlite::{Connection, Result};

use crate::{Edit, Rows};

pub(super) fn rows(db: &Connection, table: &str, group: &str) -> Result<Rows> {
    let mut select = db.prepare_cached("SELECT key, value FROM rows WHERE name = ? AND grp = ?")?;
    select.query_map([table, group], |row| row.try_into())?.collect()
}

pub(super) fn groups(db: &Connection, table: &str) -> Result<Vec<String>> {
    db.prepare_cached("SELECT DISTINCT grp FROM rows WHERE name = ?")?.query_map([table], |row| row.get(0))?.collect()
}

pub(super) fn edit(db: &Connection, table: &str, edits: &[Edit]) -> Result<()> {
    let mut set = db.prepare_cached("INSERT OR REPLACE INTO rows (name, grp, key, value) VALUES (?, ?, ?, ?)")?;
    let mut remove = db.prepare_cached("DELETE FROM rows WHERE name = ? AND grp = ? AND key = ?")?;
    for (group, changes) in edits {
        for (key, value) in changes {
            match value {
                Some(value) => set.execute([table, group, key, value])?,
                None => remove.execute([table, group, key])?,
            };
        }
    }
    Ok(())
}
