//! Checks a statement's running balance, so that a missing or altered row shows.
//!
//! Files come newest first, oldest first, or sorted by hand, and the rows of one second come in any
//! order. So rows are not compared with their neighbours. Each row starts from one balance and leaves
//! another, and in a whole statement every balance that a row leaves is one that another starts from,
//! except the first and the last. Whatever else is left unpaired is the two sides of a gap.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use crate::model::money::{Currency, Money};

/// How much later a row may be dated than the one that follows it in the balance.
const OUT_OF_ORDER: SignedDuration = SignedDuration::from_mins(5);

pub(super) struct Movement {
    pub row: usize,
    pub at: Timestamp,
    pub before_minor: i64,
    pub after_minor: i64,
}

/// A balance that a row starts from or leaves. One from the title has no row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Point {
    pub at: Timestamp,
    pub balance_minor: i64,
    pub row: Option<usize>,
}

pub(super) struct Balances {
    pub opening: Money,
    pub closing: Money,
    /// The balance that was left before each gap, and the one that is found after it.
    pub gaps: Vec<[Point; 2]>,
}

/// `None` if there are neither rows nor stated balances.
pub(super) fn check(
    mut movements: Vec<Movement>,
    opening_minor: Option<i64>,
    closing_minor: Option<i64>,
    currency: Currency,
) -> Option<Balances> {
    movements.sort_by_key(|movement| movement.at);
    let stated = |at, balance_minor| Point {
        at,
        balance_minor,
        row: None,
    };
    // For each balance, the rows that left it and that no row has yet started from.
    let mut left = HashMap::<i64, Vec<Point>>::new();
    left.extend(opening_minor.map(|minor| (minor, vec![stated(Timestamp::MIN, minor)])));
    let mut unpaired_starts = Vec::new();
    let mut start_from = |left: &mut HashMap<i64, Vec<Point>>, start: Point| {
        let Some(points) = left.get_mut(&start.balance_minor) else {
            return unpaired_starts.push(start);
        };
        points.pop();
        if points.is_empty() {
            left.remove(&start.balance_minor);
        }
    };
    let point = |movement: &Movement, balance_minor| Point {
        at: movement.at,
        balance_minor,
        row: Some(movement.row),
    };
    let mut not_yet_left = movements.iter().peekable();
    for movement in &movements {
        let is_near = |next: &&Movement| next.at.duration_since(movement.at) <= OUT_OF_ORDER;
        while let Some(next) = not_yet_left.next_if(is_near) {
            left.entry(next.after_minor)
                .or_default()
                .push(point(next, next.after_minor));
        }
        start_from(&mut left, point(movement, movement.before_minor));
    }
    if let Some(minor) = closing_minor {
        start_from(&mut left, stated(Timestamp::MAX, minor));
    }

    let mut unpaired_ends: Vec<Point> = left.into_values().flatten().collect();
    unpaired_ends.sort();
    unpaired_starts.sort();
    let mut starts = unpaired_starts.into_iter();
    let opening_minor = opening_minor.or_else(|| Some(starts.next()?.balance_minor));
    let closing_minor = closing_minor.or_else(|| Some(unpaired_ends.pop()?.balance_minor));
    // Rows that return to the balance that they began with leave nothing unpaired.
    let same_minor = movements.first().map(|first| first.before_minor);
    let money = |minor: Option<i64>| {
        minor.or(same_minor).map(|amount_minor| Money {
            amount_minor,
            currency,
        })
    };
    Some(Balances {
        opening: money(opening_minor)?,
        closing: money(closing_minor)?,
        gaps: unpaired_ends
            .into_iter()
            .zip(starts)
            .map(|(end, start)| [end, start])
            .collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_order_is_whole_and_any_one_missing_row_is_a_gap_of_its_amount() {
        let currency = "KES".parse().unwrap();
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut second, mut balance, mut rows) = (0, 1000, Vec::new());
            for row in 0..random.usize(1..30) {
                // Few amounts, so that balances recur.
                let change = [-30, -10, -10, 10, 40][random.usize(..5)];
                second += [0, 0, 1, 4000][random.usize(..4)];
                rows.push((row, second, balance, balance + change));
                balance += change;
            }
            random.shuffle(&mut rows);
            let checked = |rows: &[(usize, i64, i64, i64)], opening, closing| {
                let movements = rows
                    .iter()
                    .map(|&(row, second, before_minor, after_minor)| Movement {
                        row,
                        at: Timestamp::from_second(second).unwrap(),
                        before_minor,
                        after_minor,
                    });
                let gaps = check(movements.collect(), opening, closing, currency)
                    .unwrap()
                    .gaps;
                Vec::from_iter(
                    gaps.iter()
                        .map(|[end, start]| start.balance_minor - end.balance_minor),
                )
            };
            assert_eq!(checked(&rows, None, None), [0; 0], "seed {seed}");
            assert_eq!(
                checked(&rows, Some(1000), Some(balance)),
                [0; 0],
                "seed {seed}"
            );
            let (_, _, before, after) = rows.pop().unwrap();
            let gaps = checked(&rows, Some(1000), Some(balance));
            assert!(!gaps.is_empty(), "seed {seed}");
            assert_eq!(gaps.iter().sum::<i64>(), after - before, "seed {seed}");
        }
    }
}
