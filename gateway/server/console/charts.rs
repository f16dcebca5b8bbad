//! Budget charts. SVG takes sizes as attributes, so the content security policy need not allow
//! inline styles.

use jiff::Timestamp;
use maud::{Markup, html};

use crate::ledger::search::WindowTotal;
use crate::model::budget::{Budget, Kind, Window};

/// Scales an amount so that the budget's limit maps to `whole`.
fn scaled(amount_minor: i64, budget: &Budget, whole: i64) -> i64 {
    share_of(amount_minor, budget.limit.amount_minor, whole)
}

fn share_of(amount_minor: i64, top_minor: i64, whole: i64) -> i64 {
    let share = i128::from(amount_minor.max(0)) * i128::from(whole) / i128::from(top_minor.max(1));
    // Draw any non-zero amount at 1% or more, so that it is visible.
    (share.min(whole.into()) as i64).max(if amount_minor > 0 { whole / 100 } else { 0 })
}

fn tone(spent_minor: i64, budget: &Budget) -> &'static str {
    match scaled(spent_minor, budget, 100) {
        100.. => "full",
        80.. => "high",
        _ if budget.measure.is_simulated => "simulated",
        _ if budget.measure.counts == [Kind::Collect] => "collected",
        _ => "spent",
    }
}

/// A bar of the amount spent, followed by the amount that one more call would add.
pub fn bar(budget: &Budget, spent_minor: i64, added_minor: i64) -> Markup {
    let spent = scaled(spent_minor, budget, 1000);
    let added = scaled(added_minor, budget, 1000);
    html! {
        svg.bar viewBox="0 0 1000 10" preserveAspectRatio="none" aria-hidden="true" {
            rect class=(tone(spent_minor, budget)) width=(spent) height="10" {}
            rect.added x=(spent) width=(added) height="10" {}
        }
    }
}

/// One column for each window, of all that was spent in it, coloured by its largest spender. The top
/// of the chart is the limit, unless several holders have together spent more.
pub fn columns(budget: &Budget, history: &[(Timestamp, WindowTotal)]) -> Markup {
    let format = match budget.measure.window {
        Window::Hour => "%H:%M",
        Window::Month => "%b %Y",
        _ => "%-d %b",
    };
    let zone = budget.zone();
    let label = |at: &Timestamp| {
        at.to_zoned_datetime(zone.clone())
            .strftime(format)
            .to_string()
    };
    let wording = |(at, window): &(Timestamp, WindowTotal)| {
        format!("{}: {}", label(at), budget.money(window.total_minor))
    };
    let totals = history.iter().map(|(_, window)| window.total_minor);
    let top_minor = totals.fold(budget.limit.amount_minor, i64::max);
    html! {
        svg.columns viewBox={ "0 0 " (history.len() * 10) " 100" } preserveAspectRatio="none" role="img"
            aria-label=(history.iter().map(wording).collect::<Vec<_>>().join("; ")) {
            @for (index, window) in history.iter().enumerate() {
                @let height = share_of(window.1.total_minor, top_minor, 100);
                g {
                    title { (wording(window)) }
                    rect.track x=(index * 10 + 1) width="8" height="100" {}
                    rect class=(tone(window.1.largest_minor, budget)) x=(index * 10 + 1) y=(100 - height) width="8" height=(height) {}
                }
            }
        }
        div.spread.hint { @for (at, _) in history.first().into_iter().chain(history.last()) { span { (label(at)) } } }
    }
}
