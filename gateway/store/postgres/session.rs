//! One blocking connection to PostgreSQL, on which no wait is endless.
//!
//! Writes cost no round trip: they travel with the next read, which also reports their errors.
//! A session runs its own small runtime, so it must not be used on a thread of another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, ready, try_join_all};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error, Statement};

use super::Server;
use super::arrays::{by_column, over_arrays};
use super::cell::{Cell, array_of};
use crate::base::outbound::root_cause;
use crate::ledger::{StoreError, Stored};
use crate::store::connection::{Connection, Param, Query, Row, SetStatement};

const MAX_UNANSWERED: usize = 256;
const ROWS_AT_ONCE: usize = 64;

pub struct Session {
    /// Tells this session from any other.
    pub id: uuid::Uuid,
    client: Arc<Client>,
    statements: HashMap<String, Statement>,
    /// Each with the statement that it was made from.
    set_statements: Vec<(&'static SetStatement, Statement)>,
    unanswered: Vec<BoxFuture<'static, Result<(), Error>>>,
    /// Whether any of `unanswered` is a write.
    has_written: bool,
    time_limit: Duration,
    /// The server let `time_limit` run out, and is not waited for again.
    has_timed_out: bool,
    runtime: Runtime,
}

impl Session {
    /// `time_limit` bounds each wait for the server, which may freeze with its socket still open.
    pub(super) fn connect(server: &Server, time_limit: Duration) -> Stored<Self> {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| StoreError::Database(error.to_string()))?;
        let limit = time_limit * server.config.get_hosts().len() as u32;
        let connected = within(
            &runtime,
            limit,
            server.config.connect(server.tls.connector()),
        );
        match connected.map_or(Err("it did not answer in time".to_owned()), |result| {
            result.map_err(cause_of)
        }) {
            Ok((client, connection)) => {
                runtime.spawn(connection);
                let (client, statements, unanswered) =
                    (Arc::new(client), HashMap::new(), Vec::new());
                Ok(Self {
                    id: uuid::Uuid::new_v4(),
                    client,
                    statements,
                    set_statements: Vec::new(),
                    unanswered,
                    has_written: false,
                    time_limit,
                    has_timed_out: false,
                    runtime,
                })
            }
            Err(cause) => {
                // A name lookup may still hang.
                runtime.shutdown_background();
                Err(StoreError::Unreachable {
                    server: server.to_string(),
                    cause,
                })
            }
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    pub(super) fn has_unanswered_writes(&self) -> bool {
        self.has_written
    }

    /// Queues statements that take no parameters.
    pub(super) fn script(&mut self, sql: impl AsRef<str> + Send + Sync + 'static) {
        let client = self.client.clone();
        self.queue(async move { client.batch_execute(sql.as_ref()).await }.boxed());
    }

    /// Waits for everything queued, and gives the first error.
    pub(super) fn flush(&mut self) -> Stored<()> {
        self.flush_then(ready(Ok(())))
    }

    /// A request takes its place in the connection's queue when it is first polled.
    fn queue(&mut self, mut request: BoxFuture<'static, Result<(), Error>>) {
        self.unanswered.push(
            request
                .as_mut()
                .now_or_never()
                .map_or(request, |answer| ready(answer).boxed()),
        );
    }

    fn flush_then<T>(&mut self, last: impl Future<Output = Result<T, Error>>) -> Stored<T> {
        let unanswered = std::mem::take(&mut self.unanswered);
        self.has_written = false;
        let earlier = async {
            let mut outcome = Ok(());
            for answer in unanswered {
                outcome = outcome.and(answer.await);
            }
            outcome
        };
        let (earlier, last) = self.wait(async { tokio::join!(earlier, last) })?;
        Ok(earlier.and(last)?)
    }

    fn wait<T>(&mut self, work: impl Future<Output = T>) -> Stored<T> {
        let done = if self.has_timed_out {
            None
        } else {
            within(&self.runtime, self.time_limit, work)
        };
        self.has_timed_out = done.is_none();
        done.ok_or(StoreError::TimedOut)
    }

    fn prepare(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<(Statement, Vec<Cell>)> {
        let cells: Vec<Cell> = params.iter().map(Cell::from).collect();
        if let Some(statement) = self.statements.get(sql) {
            return Ok((statement.clone(), cells));
        }
        let (client, types) = (
            self.client.clone(),
            cells.iter().map(Cell::sql_type).collect::<Vec<_>>(),
        );
        let statement = self.flush_then(client.prepare_typed(&sql.replace('?', "$"), &types))?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok((statement, cells))
    }

    fn prepare_set(&mut self, wanted: &'static SetStatement) -> Stored<Statement> {
        if let Some((_, prepared)) = self
            .set_statements
            .iter()
            .find(|(known, _)| std::ptr::eq(*known, wanted))
        {
            return Ok(prepared.clone());
        }
        let (client, sql) = (self.client.clone(), over_arrays(wanted));
        let types: Vec<Type> = wanted.types.iter().copied().map(array_of).collect();
        let prepared = self.flush_then(client.prepare_typed(&sql, &types))?;
        self.set_statements.push((wanted, prepared.clone()));
        Ok(prepared)
    }

    fn write(
        &mut self,
        statement: Statement,
        params: Vec<impl ToSql + Send + Sync + 'static>,
    ) -> Stored<()> {
        let client = self.client.clone();
        self.queue(async move { client.execute_raw(&statement, params).await.map(drop) }.boxed());
        self.has_written = true;
        if self.unanswered.len() < MAX_UNANSWERED {
            Ok(())
        } else {
            self.flush()
        }
    }
}

fn cells(row: &tokio_postgres::Row) -> Result<Vec<Cell>, Error> {
    (0..row.len()).map(|column| row.try_get(column)).collect()
}

impl Connection for Session {
    fn run(&mut self, sql: &str, params: &[Param<'_>]) -> Stored<()> {
        let (statement, cells) = self.prepare(sql, params)?;
        self.write(statement, cells)
    }

    fn run_for_each(&mut self, statement: &'static SetStatement, rows: &[Param<'_>]) -> Stored<()> {
        let (prepared, width) = (self.prepare_set(statement)?, statement.types.len());
        self.write(prepared, by_column(width, rows.chunks(width)))
    }

    fn query_all(
        &mut self,
        queries: &[Query<'_>],
        each: &mut dyn FnMut(usize, &dyn Row),
    ) -> Stored<()> {
        // Each statement, with the indexes of the queries that use it.
        let mut groups: Vec<(&'static SetStatement, Vec<usize>)> = Vec::new();
        for (index, (statement, _)) in queries.iter().enumerate() {
            match groups
                .iter_mut()
                .find(|(known, _)| std::ptr::eq(*known, *statement))
            {
                Some((_, indexes)) => indexes.push(index),
                None => groups.push((statement, vec![index])),
            }
        }
        let mut requests = Vec::new();
        for (statement, indexes) in &groups {
            let (prepared, client) = (self.prepare_set(statement)?, self.client.clone());
            let rows = indexes.iter().map(|index| queries[*index].1.as_slice());
            let arrays = by_column(statement.types.len(), rows);
            requests.push(async move {
                client
                    .query_raw(&prepared, arrays)
                    .await?
                    .try_collect::<Vec<_>>()
                    .await
            });
        }
        for ((_, indexes), rows) in groups.iter().zip(self.flush_then(try_join_all(requests))?) {
            for row in &rows {
                let row = cells(row)?;
                let place = usize::try_from(row.integer(row.len() - 1)? - 1).ok();
                let index = place.and_then(|place| indexes.get(place));
                each(*index.ok_or(StoreError::Unfinished)?, &row);
            }
        }
        Ok(())
    }

    fn query(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        each: &mut dyn FnMut(&dyn Row) -> Stored<()>,
    ) -> Stored<()> {
        let ((statement, values), client) = (self.prepare(sql, params)?, self.client.clone());
        let mut pages = Box::pin(
            self.flush_then(client.query_raw(&statement, values))?
                .ready_chunks(ROWS_AT_ONCE),
        );
        while let Some(page) = self.wait(pages.next())? {
            for row in page {
                each(&cells(&row?)?)?;
            }
        }
        Ok(())
    }
}

fn within<T>(runtime: &Runtime, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    runtime.block_on(async { tokio::time::timeout(limit, work).await.ok() })
}

/// The rest of a server's error can quote stored values.
fn cause_of(error: Error) -> String {
    match (error.as_db_error(), std::error::Error::source(&error)) {
        (Some(from_server), _) => from_server.message().to_owned(),
        (None, Some(_)) => format!("{error}: {}", root_cause(&error)),
        (None, None) => error.to_string(),
    }
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        Self::Database(cause_of(error))
    }
}
