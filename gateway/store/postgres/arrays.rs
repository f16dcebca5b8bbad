//! Rewrites a statement for one row into one for many, whose parameters are arrays.

use super::cell::Cell;
use crate::store::connection::{Param, SetStatement};

/// Row `n` of the relation `given` holds element `n` of each array, as `p1`, `p2` and so on. A
/// query's rows gain a last column, which is the `n` that they were found for.
pub(super) fn over_arrays(SetStatement { sql, types }: &SetStatement) -> String {
    if types.is_empty() {
        return format!("SELECT found.*, 1 FROM ({sql}) AS found");
    }
    let list = |prefix: &str| {
        let names = (1..=types.len()).map(|place| format!("{prefix}{place}"));
        Vec::from_iter(names).join(", ")
    };
    let (arrays, columns) = (list("$"), list("p"));
    let given = format!("unnest({arrays}) WITH ORDINALITY AS given ({columns}, n)");
    let sql = sql.replace('?', "given.p");
    if let Some((head, rest)) = sql.split_once(" VALUES (")
        && let Some((values, tail)) = rest.split_once(')')
    {
        format!("{head} SELECT {values} FROM {given}{tail}")
    } else if let Some((head, condition)) = sql
        .split_once(" WHERE ")
        .filter(|_| sql.starts_with("UPDATE"))
    {
        // Whichever side of the join the planner starts from, it reads only the rows that change.
        let among_keys = condition.replace("given.p1", "ANY($1)");
        format!("{head} FROM {given} WHERE {condition} AND {among_keys}")
    } else {
        // OFFSET keeps the planner from merging the two, so each row is found by its own index scan.
        format!(
            "SELECT found.*, given.n FROM {given}, LATERAL (SELECT * FROM ({sql}) AS inner_query OFFSET 0) AS found"
        )
    }
}

/// Turns rows of parameters into one array for each column.
pub(super) fn by_column<'a>(
    width: usize,
    rows: impl Iterator<Item = &'a [Param<'a>]>,
) -> Vec<Vec<Cell>> {
    let mut arrays = Vec::from_iter(std::iter::repeat_with(Vec::new).take(width));
    for row in rows {
        for (array, param) in arrays.iter_mut().zip(row) {
            array.push(Cell::from(param));
        }
    }
    arrays
}
