//! Budgets as pictures. They are SVG, whose sizes are attributes, so they need no inline style.

use jiff::Timestamp;
use maud::{Markup, html};

use super::request::AnonymousRequest;
use crate::model::budget::{Budget, Kind, Window};

/// How much of `whole` the amount takes, if the limit takes all of it.
fn scaled(amount_minor: i64, budget: &Budget, whole: i64) -> i64 {
    let share = i128::from(amount_minor.max(0)) * i128::from(whole)
        / i128::from(budget.limit.amount_minor.max(1));
    // Any spending at all can be seen.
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

/// What is spent, and after it what one more call would add.
pub fn bar(budget: &Budget, spent_minor: i64, added_minor: i64) -> Markup {
    let (spent, added) = (
        scaled(spent_minor, budget, 1000),
        scaled(added_minor, budget, 1000),
    );
    html! {
        svg.bar viewBox="0 0 1000 10" preserveAspectRatio="none" aria-hidden="true" {
            rect class=(tone(spent_minor, budget)) width=(spent) height="10" {}
            rect.added x=(spent) width=(added) height="10" {}
        }
    }
}

/// One column for each window. The top of the chart is the limit.
pub fn columns(
    anonymous: &AnonymousRequest,
    budget: &Budget,
    history: &[(Timestamp, i64)],
) -> Markup {
    let format = match budget.measure.window {
        Window::Hour => "%H:%M",
        Window::Month => "%b %Y",
        _ => "%-d %b",
    };
    let zone = &anonymous.context().pipeline.profile.time_zone;
    let label = |at: &Timestamp| {
        at.to_zoned_datetime(zone.clone())
            .strftime(format)
            .to_string()
    };
    let words = |(at, spent): &(Timestamp, i64)| format!("{}: {}", label(at), budget.money(*spent));
    html! {
        svg.columns viewBox={ "0 0 " (history.len() * 10) " 100" } preserveAspectRatio="none" role="img"
            aria-label=(history.iter().map(words).collect::<Vec<_>>().join("; ")) {
            @for (place, window) in history.iter().enumerate() {
                @let height = scaled(window.1, budget, 100);
                g {
                    title { (words(window)) }
                    rect.track x=(place * 10 + 1) width="8" height="100" {}
                    rect class=(tone(window.1, budget)) x=(place * 10 + 1) y=(100 - height) width="8" height=(height) {}
                }
            }
        }
        div.spread.hint { @for (at, _) in history.first().into_iter().chain(history.last()) { span { (label(at)) } } }
    }
}
