//! Runs one statement and gives back its rows as values.

use rusqlite::types::FromSql;
use rusqlite::{OptionalExtension, Params};
use serde::de::DeserializeOwned;

use super::Sqlite;
use crate::ledger::Stored;

impl Sqlite {
    pub(super) fn run(&self, sql: &str, params: impl Params) -> Stored<()> {
        self.connection.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }

    pub(super) fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Stored<Option<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?)
    }

    pub(super) fn values<T: FromSql>(&self, sql: &str, params: impl Params) -> Stored<Vec<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_map(params, |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub(super) fn pairs<A: FromSql, B: FromSql>(&self, sql: &str, params: impl Params) -> Stored<Vec<(A, B)>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let rows = statement.query_map(params, |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    pub(super) fn bodies<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Stored<Vec<T>> {
        self.values::<String>(sql, params)?.iter().map(|body| Ok(serde_json::from_str(body)?)).collect()
    }

    pub(super) fn body<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Stored<Option<T>> {
        Ok(self.bodies(sql, params)?.pop())
    }
}
