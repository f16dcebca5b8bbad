//! The sandbox's simulated balances and transfers, kept in memory only.

use std::collections::HashMap;

use anyhow::Context;
use serde::Serialize;
use uuid::Uuid;

use crate::model::money::{Currency, Money};

/// The wallet that pays.
pub const OWN: &str = "own";
const OPENING_BALANCE_MAJOR: i64 = 10_000_000;
const FEE_PER_THOUSAND: i64 = 5;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Completed,
    Pending,
    Declined,
}

#[derive(Serialize)]
pub struct Quote {
    amount: Money,
    fee: Money,
    total: Money,
}

#[derive(Clone, Serialize)]
pub struct Transfer {
    reference: String,
    status: Ending,
    amount: Money,
    payee: String,
}

impl Transfer {
    /// Reports the transfer as pending. `status` later returns the real outcome.
    pub fn pending(self, requested: Money) -> Self {
        Self {
            status: Ending::Pending,
            amount: requested,
            ..self
        }
    }
}

#[derive(Default)]
pub struct Wallets {
    /// Changes from the opening balances.
    moved_minor: HashMap<(String, Currency), i64>,
    transfers: HashMap<String, Transfer>,
}

pub fn quote(amount: Money) -> Quote {
    let fee = Money {
        amount_minor: amount.amount_minor * FEE_PER_THOUSAND / 1000,
        ..amount
    };
    Quote {
        amount,
        fee,
        total: Money {
            amount_minor: amount.amount_minor + fee.amount_minor,
            ..amount
        },
    }
}

impl Wallets {
    pub fn balance(&self, wallet: &str, currency: Currency) -> Money {
        let opening = if wallet == OWN {
            OPENING_BALANCE_MAJOR * 10_i64.pow(currency.decimals())
        } else {
            0
        };
        let moved = self
            .moved_minor
            .get(&(wallet.to_owned(), currency))
            .copied()
            .unwrap_or_default();
        Money {
            amount_minor: opening + moved,
            currency,
        }
    }

    /// Declines, whatever `ending` says, if the paying wallet has insufficient funds.
    pub fn pay(&mut self, amount: Money, payee: &str, ending: Ending) -> Transfer {
        let total_minor = quote(amount).total.amount_minor;
        let status = if total_minor > self.balance(OWN, amount.currency).amount_minor {
            Ending::Declined
        } else {
            ending
        };
        if status != Ending::Declined {
            *self
                .moved_minor
                .entry((OWN.to_owned(), amount.currency))
                .or_default() -= total_minor;
            *self
                .moved_minor
                .entry((payee.to_owned(), amount.currency))
                .or_default() += amount.amount_minor;
        }
        let reference =
            format!("SBX-{}", &Uuid::new_v4().simple().to_string()[..12]).to_uppercase();
        let transfer = Transfer {
            reference: reference.clone(),
            status,
            amount,
            payee: payee.to_owned(),
        };
        self.transfers.insert(reference, transfer.clone());
        transfer
    }

    pub fn status(&self, reference: &str) -> anyhow::Result<&Transfer> {
        self.transfers
            .get(reference)
            .context("there is no payment with that reference")
    }
}
