//! A market profile: currencies and their limits, payment rails, time zone.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Number, Value, json};

use super::mask::Mask;
use super::money::{Cost, Currency, Money};
use super::payee::Country;
use crate::base::source::{Source, SourceError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Connectivity {
    Stable,
    Intermittent,
    OfflineFirst,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// At or above this, a payment takes two people.
    pub hitl_amount_threshold: Money,
    pub aml_daily_limit: Money,
    pub per_payment: Money,
    /// From this amount, a first payment to a payee is held.
    pub first_payee_from: Money,
    /// From this amount, a payment that takes its payee's day to the threshold takes two people.
    pub split_from: Money,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ProfileFile {
    name: String,
    locale: String,
    currency: Currency,
    time_zone: String,
    id_formats: BTreeMap<String, String>,
    payment_rails: Vec<String>,
    connectivity: Connectivity,
    max_tool_latency_ms: std::num::NonZeroU64,
    max_run_cost_usd: Number,
    max_daily_cost_usd: Number,
    max_repeats_per_hour: u32,
    max_payments_per_minute: u32,
    limits: BTreeMap<Currency, Limits>,
}

#[derive(Debug)]
pub struct Profile {
    pub name: String,
    pub currency: Currency,
    /// The locale's region, which phone numbers without a country code belong to.
    pub country: Option<Country>,
    pub time_zone: TimeZone,
    pub rails: Vec<String>,
    pub read_deadline: Duration,
    pub max_run_cost: Cost,
    pub max_daily_cost: Cost,
    pub limits: BTreeMap<Currency, Limits>,
    pub mask: Mask,
    /// What policies see as `input.profile`: amounts are integers of minor units.
    pub for_policy: Box<RawValue>,
}

impl Profile {
    pub fn load(source: &Source) -> Result<Self, SourceError> {
        let mut file: ProfileFile = source.json()?;
        file.payment_rails
            .iter_mut()
            .for_each(|rail| *rail = rail.to_lowercase());
        let invalid = |key: &str, cause: String| {
            source.error_near(&format!("\"{key}\""), format!("{key}: {cause}"))
        };
        let cost = |key, usd: &Number| {
            Cost::from_usd(&usd.to_string()).map_err(|error| invalid(key, error.to_string()))
        };
        for (currency, limits) in &file.limits {
            let figures = [
                limits.hitl_amount_threshold,
                limits.aml_daily_limit,
                limits.per_payment,
                limits.first_payee_from,
                limits.split_from,
            ];
            if let Some(mismatch) = figures.iter().find(|figure| figure.currency != *currency) {
                return Err(invalid(
                    "limits",
                    format!(
                        "{mismatch} is among the limits for {currency}; state it in {currency}"
                    ),
                ));
            }
        }
        if !file.limits.contains_key(&file.currency) {
            return Err(invalid(
                "limits",
                format!(
                    "there are none for {}, the profile's currency",
                    file.currency
                ),
            ));
        }
        for (name, pattern) in &file.id_formats {
            regex::Regex::new(pattern).map_err(|error| invalid(name, error.to_string()))?;
        }
        let id_formats = regex::RegexSet::new(file.id_formats.values());
        let country = match file.locale.rsplit_once(['-', '_']) {
            None => None,
            Some((_, region)) => Some(region.to_ascii_uppercase().parse().map_err(|_| {
                invalid(
                    "locale",
                    format!("`{region}` is not a country code; write it like en-KE, or just en"),
                )
            })?),
        };
        Ok(Self {
            country,
            mask: Mask {
                id_formats: id_formats.map_err(|error| invalid("id_formats", error.to_string()))?,
            },
            time_zone: TimeZone::get(&file.time_zone).map_err(|_| {
                invalid(
                    "time_zone",
                    "not an IANA name such as Africa/Nairobi".to_owned(),
                )
            })?,
            read_deadline: Duration::from_millis(file.max_tool_latency_ms.get()),
            max_run_cost: cost("max_run_cost_usd", &file.max_run_cost_usd)?,
            max_daily_cost: cost("max_daily_cost_usd", &file.max_daily_cost_usd)?,
            for_policy: to_raw_value(&for_policy(&file)).map_err(|error| source.error(error))?,
            currency: file.currency,
            rails: file.payment_rails,
            name: file.name,
            limits: file.limits,
        })
    }
}

fn for_policy(file: &ProfileFile) -> Value {
    let limits: BTreeMap<_, _> = (file.limits.iter())
        .map(|(currency, limits)| {
            let figures = json!({
                "hitl_amount_threshold_minor": limits.hitl_amount_threshold.amount_minor,
                "aml_daily_limit_minor": limits.aml_daily_limit.amount_minor,
                "per_payment_minor": limits.per_payment.amount_minor,
                "first_payee_from_minor": limits.first_payee_from.amount_minor,
                "split_from_minor": limits.split_from.amount_minor,
            });
            (currency, figures)
        })
        .collect();
    json!({
        "name": file.name,
        "locale": file.locale,
        "currency": file.currency,
        "time_zone": file.time_zone,
        "id_formats": file.id_formats,
        "payment_rails": file.payment_rails,
        "connectivity": file.connectivity,
        "max_repeats_per_hour": file.max_repeats_per_hour,
        "max_payments_per_minute": file.max_payments_per_minute,
        "limits": limits,
    })
}
