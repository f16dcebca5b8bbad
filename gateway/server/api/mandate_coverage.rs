//! Works out which of a mandate's limits apply, given the current profile and tools.

use crate::base::text::quoted;
use crate::model::effect::Effect;
use crate::model::mandate::Terms;
use crate::model::money::Currency;
use crate::server::App;
use crate::upstream::attached;
use crate::upstream::catalog::Tool;

pub(super) struct Coverage {
    /// At least one of the mandate's tools pays out, and so draws on its total.
    pub has_total: bool,
    /// At least one of the mandate's tools has an amount and a payee.
    pub has_per_call: bool,
    /// All of the mandate's tools pay out, so it covers nothing once its total is spent.
    pub only_spends: bool,
    /// Why the mandate cannot cover a tool or currency that it names.
    pub fault: Option<String>,
}

impl Coverage {
    pub fn of(terms: &Terms, app: &App) -> Self {
        let (catalog, currency) = (app.pipeline.registry.catalog(), terms.total.currency);
        let profile = app.pipeline.profile_of(&terms.agent);
        let can_attach = profile.rails.iter().any(|rail| rail == attached::RAIL)
            && app
                .pipeline
                .x402_assets
                .iter()
                .any(|asset| asset.currency == currency);
        // A withheld tool's definition may change, so assume that it pays.
        let (mut tools, mut fault) = (Vec::<Option<&Tool>>::new(), None);
        for name in &terms.tools {
            let Ok(tool) = catalog.named(name) else {
                tools.push(None);
                continue;
            };
            // Of a tool with cases, only those count that a mandate can cover.
            let cause = |case: &Tool| why_it_cannot_be_covered(case, currency, can_attach);
            let count = tools.len();
            tools.extend(
                tool.entries()
                    .filter(|case| cause(case).is_none())
                    .map(Some),
            );
            if tools.len() == count {
                tools.push(Some(tool));
                let gravest = tool
                    .entries()
                    .max_by_key(|case| case.spec.effect.is_side_effect());
                let explained =
                    |cause| format!("No mandate can cover {}: {cause}.", quoted(tool.name()));
                fault = fault.or(gravest.and_then(cause).map(explained));
            }
        }
        let must_pay = |tool: &Option<&Tool>| {
            tool.is_none_or(|tool| matches!(tool.spec.effect, Effect::Pay | Effect::Read))
        };
        let has_amount = |tool: &&Tool| {
            tool.spec.effect == Effect::Collect
                || tool.spec.escrow.is_some()
                || tool.spec.completes.is_some()
        };
        let has_total = tools.is_empty()
            || tools.iter().any(must_pay)
            || (can_attach && !tools.iter().flatten().all(has_amount));
        let has_per_call = has_total || tools.iter().flatten().any(has_amount);

        if has_per_call && !profile.limits.contains_key(&currency) {
            let (profile, usual) = (&profile.name, profile.currency);
            fault = Some(format!(
                "Profile {profile} allows no payment in {currency}. State the mandate in {usual}."
            ));
        }
        Self {
            has_total,
            has_per_call,
            only_spends: tools.iter().all(must_pay),
            fault,
        }
    }
}

fn why_it_cannot_be_covered(tool: &Tool, currency: Currency, can_attach: bool) -> Option<String> {
    let spec = &tool.spec;
    Some(match spec.currency {
        _ if spec.effect == Effect::Read && !can_attach => "it is a read, which needs no approval".to_owned(),
        _ if spec.is_unmetered() && !tool.has_manifest => {
            "its upstream has no manifest, so the mandate's limits would not count its money. Give the upstream one"
                .to_owned()
        }
        _ if spec.implicit_amount => "it commits money that its arguments do not state".to_owned(),
        _ if spec.is_unmetered() => "the mandate's limits would not count its money. Describe its payment in its \
            manifest, or if it moves none, say `moves_money = false` there"
            .to_owned(),
        _ if spec.always_ask => "its manifest says that it always takes a person".to_owned(),
        Some(only) if only != currency => format!("it works only in {only}, and the mandate is in {currency}"),
        _ => return None,
    })
}
