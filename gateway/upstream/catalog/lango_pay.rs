//! Writes a payment as one tool's arguments, for `lango_pay`.

use rmcp::model::JsonObject;
use serde_json::Value;

use super::tool::Tool;
use crate::model::money::Money;
use crate::model::payee::Payee;

impl Tool {
    /// The upstream's routing priority, if `lango_pay` may use this tool.
    pub fn pay_rank(&self) -> Option<usize> {
        self.upstream
            .settings
            .pay_rank
            .filter(|_| self.spec.lango_pay)
    }

    /// Arguments that may make this payment, one set for each route. They are still to be checked.
    pub fn ways_to_pay(&self, money: Money, payee: &Payee) -> Vec<JsonObject> {
        let spec = &self.spec;
        let (Some(amount), Some(mut arguments)) = (
            &spec.amount,
            spec.payee.as_ref().and_then(|spec| spec.write(payee)),
        ) else {
            return Vec::new();
        };
        if spec
            .currency
            .is_some_and(|currency| currency != money.currency)
        {
            return Vec::new();
        }
        // Checking turns the number into text where the schema asks for that.
        let number = money.to_argument(amount.unit).parse().map(Value::Number);
        amount
            .argument
            .insert(&mut arguments, &number.unwrap_or_default());
        if let Some(path) = &spec.currency_argument {
            path.insert(&mut arguments, &money.currency.code().into());
        }
        spec.on_each_route(arguments)
    }
}
