//! Reads the rows below a statement's headings. A row that cannot be read refuses the whole file,
//! because a row passed over could be the one that matters.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::balance::{self, Movement};
use super::layout::{Column, Label, Layout, RowKind, Status, normalized};
use super::reading::{Kind, Line, StatementFile};
use super::times::Times;
use crate::base::sheet::{Row, Sheet, as_typed};
use crate::base::source::SourceError;
use crate::base::text::quoted;
use crate::model::budget::Window;
use crate::model::money::{Currency, MAX_AMOUNT_MINOR, Money};

const MAX_ROWS: usize = 200_000;
const MAX_ID_BYTES: usize = 128;
const MAX_TEXT_CHARS: usize = 160;

pub(super) struct Table<'a> {
    layout: &'a Arc<Layout>,
    zone: &'a TimeZone,
    headings: Row,
    places: BTreeMap<Column, usize>,
    /// The layout's rules whose columns the file has.
    rules: Vec<(RowKind, Vec<(usize, &'a regex::Regex)>)>,
    statuses: BTreeMap<String, Status>,
    times: Times<'a>,
    initiation_times: Times<'a>,
    /// The number of each row that was read. The times have one entry for each too.
    rows: Vec<usize>,
    lines: Vec<Line>,
    movements: Vec<Movement>,
    gross_minor: i64,
}

impl<'a> Table<'a> {
    pub fn new(
        layout: &'a Arc<Layout>,
        headings: &Row,
        zone: &'a TimeZone,
    ) -> Result<Self, String> {
        let present: Vec<String> = headings.iter().map(normalized).collect();
        let place_of = |heading: &str| present.iter().position(|own| *own == normalized(heading));
        let mut places = BTreeMap::new();
        for (column, heading) in &layout.columns {
            let Some(place) = place_of(heading) else {
                continue;
            };
            if present[place + 1..].contains(&present[place]) {
                return Err(format!("two columns are headed {}", quoted(heading)));
            }
            places.insert(*column, place);
        }
        let rules = layout.rows.iter().filter_map(|rule| {
            let tests = (rule.matches.iter())
                .map(|(heading, pattern)| Some((place_of(heading)?, &pattern.0)));
            Some((rule.kind, tests.collect::<Option<_>>()?))
        });
        let statuses = (layout.statuses.iter())
            .flat_map(|(status, words)| words.iter().map(|word| (normalized(word), *status)));
        let zone = layout.time_zone.as_ref().unwrap_or(zone);
        Ok(Self {
            layout,
            zone,
            headings: headings.clone(),
            places,
            rules: rules.collect(),
            statuses: statuses.collect(),
            times: Times::new(&layout.time_formats, zone),
            initiation_times: Times::new(&layout.time_formats, zone),
            rows: Vec::new(),
            lines: Vec::new(),
            movements: Vec::new(),
            gross_minor: 0,
        })
    }

    fn cell<'r>(&self, row: &'r Row, column: Column) -> &'r str {
        self.places
            .get(&column)
            .map_or("", |place| as_typed(row.cell(*place)))
    }

    fn fault(&self, column: Column, cause: impl std::fmt::Display) -> String {
        let heading = self.layout.columns.get(&column);
        format!("{}: {cause}", heading.map_or("", String::as_str))
    }

    fn number(&self, row: &Row, column: Column, currency: Currency) -> Result<Option<i64>, String> {
        signed_minor(self.cell(row, column), currency).map_err(|cause| self.fault(column, cause))
    }

    /// Whether the row is a note, a total, or the headings again.
    fn is_not_a_movement(&self, row: &Row) -> bool {
        if row.cells == self.headings.cells {
            return true;
        }
        let has_digit = |column| {
            self.cell(row, column)
                .contains(|c: char| c.is_ascii_digit())
        };
        let label = normalized(row.iter().find(|cell| !cell.is_empty()).unwrap_or_default());
        let is_total = ["total", "totals", "subtotal", "grandtotal"].contains(&label.as_str());
        let has_amount = [Column::PaidIn, Column::PaidOut, Column::Amount]
            .into_iter()
            .any(has_digit);
        !has_digit(Column::Time) && (is_total || !has_amount)
    }

    pub fn add(&mut self, row: &Row) -> Result<(), String> {
        if self.is_not_a_movement(row) {
            return Ok(());
        }
        if self.rows.len() == MAX_ROWS {
            return Err(format!(
                "there are more than {MAX_ROWS} rows; import shorter periods"
            ));
        }
        if row
            .iter()
            .skip(self.headings.cells.len())
            .any(|cell| !cell.is_empty())
        {
            return Err("there are more cells than headings; put quotation marks around a value that has the separator in it".to_owned());
        }
        let (line, status) = self.line(row)?;
        let time = self.cell(row, Column::Time);
        self.times
            .push(time)
            .map_err(|cause| self.fault(Column::Time, cause))?;
        let initiated = Some(self.cell(row, Column::Initiated)).filter(|cell| !cell.is_empty());
        (self.initiation_times.push(initiated.unwrap_or(time)))
            .map_err(|cause| self.fault(Column::Initiated, cause))?;
        self.rows.push(row.number);

        let first = self.lines.len();
        self.lines.push(line.clone());
        if !line.kind.moved_money() {
            return Ok(());
        }
        let currency = line.amount.currency;
        let derived = |kind, amount_minor, incoming| Line {
            kind,
            linked: line.id.clone(),
            amount: Money {
                amount_minor,
                currency,
            },
            incoming,
            requested_minor: 0,
            party: Box::default(),
            details: Box::default(),
            ..line.clone()
        };
        if let Some(fee) = self
            .number(row, Column::Fee, currency)?
            .filter(|fee| *fee != 0)
        {
            self.lines.push(derived(Kind::Fee, fee.abs(), false));
        }
        if status == Status::Reversed {
            self.lines.push(derived(
                Kind::Reversal,
                line.amount.amount_minor,
                !line.incoming,
            ));
        }
        let mut change_minor = 0;
        for Line {
            amount, incoming, ..
        } in &self.lines[first..]
        {
            self.gross_minor += amount.amount_minor;
            change_minor += if *incoming {
                amount.amount_minor
            } else {
                -amount.amount_minor
            };
        }
        if self.gross_minor > MAX_AMOUNT_MINOR {
            return Err(
                "the amounts so far add up to more than 15 digits of minor units".to_owned(),
            );
        }
        if self.layout.has(Column::Balance) {
            let balance = self.number(row, Column::Balance, currency)?;
            let after_minor = balance.ok_or_else(|| self.fault(Column::Balance, "it is empty"))?;
            self.movements.push(Movement {
                row: row.number,
                at: Timestamp::UNIX_EPOCH,
                before_minor: after_minor - change_minor,
                after_minor,
            });
        }
        Ok(())
    }

    /// The row's own line, without its times.
    fn line(&self, row: &Row) -> Result<(Line, Status), String> {
        let currency = match self.layout.currency {
            Some(currency) => currency,
            None => (self.cell(row, Column::Currency).parse())
                .map_err(|cause| self.fault(Column::Currency, cause))?,
        };
        let status = self.status(row)?;
        let signed_minor = self.signed_amount(row, currency)?;
        let holds = |tests: &[(usize, &regex::Regex)]| {
            (tests.iter()).all(|(place, pattern)| pattern.is_match(row.cell(*place)))
        };
        let rule = self.rules.iter().find(|(_, tests)| holds(tests));
        let kind = match (status, rule.map(|(kind, _)| *kind)) {
            // A failed fee or reversal says nothing of the payment whose id it has.
            (Status::Failed, None | Some(RowKind::Expected)) => Kind::Failed,
            (Status::Failed | Status::Open, _) => Kind::Open,
            _ if signed_minor.is_none() => return Err("the row has no amount".to_owned()),
            _ if signed_minor == Some(0) => Kind::Open,
            (_, Some(RowKind::Fee)) => Kind::Fee,
            (_, Some(RowKind::Reversal)) => Kind::Reversal,
            (_, Some(RowKind::Expected)) => Kind::Expected,
            (_, None) => Kind::Payment,
        };
        let signed_minor = signed_minor.unwrap_or_default();
        let text =
            |column| String::from_iter(self.cell(row, column).chars().take(MAX_TEXT_CHARS)).into();
        let line = Line {
            row: row.number,
            kind,
            id: self.id(row, kind)?.into(),
            linked: text(Column::Linked),
            at: Timestamp::UNIX_EPOCH,
            initiated_at: Timestamp::UNIX_EPOCH,
            amount: Money {
                amount_minor: signed_minor.abs(),
                currency,
            },
            incoming: signed_minor > 0,
            requested_minor: self
                .number(row, Column::Requested, currency)?
                .unwrap_or_default(),
            party: text(Column::Party),
            details: text(Column::Details),
        };
        Ok((line, status))
    }

    fn id<'r>(&self, row: &'r Row, kind: Kind) -> Result<&'r str, String> {
        let column = if self.layout.has(Column::Receipt) {
            Column::Receipt
        } else {
            Column::Reference
        };
        let id = self.cell(row, column);
        let cause = match id {
            "" if kind.moved_money() => "it is empty".to_owned(),
            _ if id.len() > MAX_ID_BYTES => format!("it is over {MAX_ID_BYTES} bytes"),
            _ if id.contains(char::is_control) => "it has a control character".to_owned(),
            _ if id.contains("E+") && id.starts_with(|c: char| c.is_ascii_digit()) => {
                format!(
                    "a spreadsheet has rounded {}; import the provider's own file",
                    quoted(id)
                )
            }
            _ => return Ok(id),
        };
        Err(self.fault(column, cause))
    }

    fn status(&self, row: &Row) -> Result<Status, String> {
        if self.statuses.is_empty() {
            return Ok(Status::Succeeded);
        }
        let word = self.cell(row, Column::Status);
        self.statuses
            .get(&normalized(word))
            .copied()
            .ok_or_else(|| {
                let known =
                    Vec::from_iter(self.layout.statuses.values().flatten().map(String::as_str));
                self.fault(
                    Column::Status,
                    format!("{} is not one of {}", quoted(word), known.join(", ")),
                )
            })
    }

    /// Positive for money in. Providers differ on a minus before money out, so either is taken.
    fn signed_amount(&self, row: &Row, currency: Currency) -> Result<Option<i64>, String> {
        let paid_in = self.number(row, Column::PaidIn, currency)?;
        let paid_out = self
            .number(row, Column::PaidOut, currency)?
            .map(|minor| -minor.abs());
        match (paid_in, paid_out) {
            (Some(..=-1), _) => Err(self.fault(Column::PaidIn, "it is negative")),
            (Some(1..), Some(..=-1)) => Err("the row has both money in and money out".to_owned()),
            (Some(paid_in), Some(paid_out)) => Ok(Some(paid_in + paid_out)),
            (None, None) => self.number(row, Column::Amount, currency),
            _ => Ok(paid_in.or(paid_out)),
        }
    }

    pub fn finish(
        mut self,
        sheet: &Sheet,
        title: &[Row],
        name: String,
        sha256: String,
    ) -> Result<StatementFile, SourceError> {
        let (layout, zone) = (self.layout, self.zone);
        let [stated_from, stated_to] = [Label::From, Label::To]
            .map(|label| self.times.read_one(labelled(layout, title, label)?.1));
        let ambiguous = |index: usize| {
            let cause = "the day and the month could be either way round; write every time like 2027-01-31 14:05:33";
            sheet.error_on(self.rows.get(index).copied().unwrap_or_default(), cause)
        };
        let times = self.times.finish().map_err(ambiguous)?;
        let initiation_times = self.initiation_times.finish().map_err(ambiguous)?;
        let index_of = |row: usize| self.rows.partition_point(|earlier| *earlier < row);
        for line in &mut self.lines {
            let index = index_of(line.row);
            (line.at, line.initiated_at) = (times[index], initiation_times[index]);
        }
        for movement in &mut self.movements {
            movement.at = times[index_of(movement.row)];
        }
        // The order of the file must not change the result, so ties go by id.
        self.lines
            .sort_by(|one, other| (one.at, &one.id).cmp(&(other.at, &other.id)));

        // The title's period counts as far as it covers the rows. Without one, whole days count.
        let day = |at: Timestamp| Window::Day.around(at, zone);
        let end_of_day = |at: Timestamp| day(at).1.unwrap_or(at);
        let just_after = |at: Timestamp| match day(at).0 == at {
            true => end_of_day(at),
            false => at + SignedDuration::from_secs(1),
        };
        let (first, last) = (times.iter().min().copied(), times.iter().max().copied());
        let from = stated_from.filter(|from| first.is_none_or(|first| *from <= first));
        let to = stated_to
            .map(just_after)
            .filter(|to| last.is_none_or(|last| last < *to));
        let Some((from, to)) = from
            .or(first.map(|first| day(first).0))
            .zip(to.or(last.map(end_of_day)))
        else {
            return Err(sheet.error("there are no rows below the headings"));
        };
        let has_only_dates = times.iter().all(|at| day(*at).0 == *at);

        let mut balances = None;
        if let Some(currency) = layout.currency.filter(|_| layout.has(Column::Balance)) {
            let stated = |label| match labelled(layout, title, label) {
                Some((row, text)) => {
                    signed_minor(text, currency).map_err(|cause| sheet.error_on(row, cause))
                }
                None => Ok(None),
            };
            let (opening, closing) = (
                stated(Label::OpeningBalance)?,
                stated(Label::ClosingBalance)?,
            );
            balances = balance::check(self.movements, opening, closing, currency);
        }
        Ok(StatementFile {
            name,
            sha256,
            layout: layout.clone(),
            zone: zone.clone(),
            rows: times.len(),
            lines: self.lines,
            from,
            to,
            time_resolution: SignedDuration::from_hours(if has_only_dates { 24 } else { 0 }),
            balances,
        })
    }
}

/// The row and the value of a label in the title.
fn labelled<'r>(layout: &Layout, title: &'r [Row], label: Label) -> Option<(usize, &'r str)> {
    let wanted = normalized(layout.title.get(&label)?);
    title.iter().find_map(|row| {
        let value = row
            .iter()
            .skip_while(|cell| normalized(cell) != wanted)
            .nth(1)?;
        Some((row.number, as_typed(value)))
    })
}

/// An amount such as `1,250.00`, `-1250`, `(1,250.00)` or `KES 1,250`. An empty cell has none.
fn signed_minor(text: &str, currency: Currency) -> Result<Option<i64>, String> {
    if matches!(text, "" | "-" | "–") {
        return Ok(None);
    }
    let in_brackets = text
        .strip_prefix('(')
        .and_then(|rest| rest.strip_suffix(')'));
    let negative = in_brackets
        .or(text.strip_prefix(['-', '−']))
        .or(text.strip_suffix('-'));
    let number = negative.unwrap_or(text.trim_start_matches('+'));
    if !number.contains(|c: char| c.is_ascii_digit()) {
        return Err(format!(
            "{} is not an amount such as 1,250.00",
            quoted(text)
        ));
    }
    let money = match number.to_ascii_uppercase().contains(currency.code()) {
        true => number.parse::<Money>(),
        false => format!("{number} {currency}").parse(),
    };
    let money = money.map_err(|error| error.to_string())?;
    if money.currency != currency {
        return Err(format!("{} is not in {currency}", quoted(text)));
    }
    let minor = money.amount_minor;
    Ok(Some(if negative.is_some() { -minor } else { minor }))
}
