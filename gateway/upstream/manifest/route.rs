//! The combinations of arguments that a tool really honours.
//!
//! Some servers take a currency as a mere label, or choose a provider by themselves. Only a
//! listed combination says what will happen to the money.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::ToolSpec;
use crate::model::payee::Country;
use crate::model::reason::{Code, Reason};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub arguments: Map<String, Value>,
    /// The only country whose phones it reaches.
    pub country: Option<Country>,
    pub rail: Option<String>,
    /// Why no call may take it.
    pub(super) withhold: Option<String>,
}

impl ToolSpec {
    /// `None` for a tool that lists no routes.
    pub(super) fn route_of(
        &self,
        arguments: &Map<String, Value>,
    ) -> Result<Option<&Route>, Reason> {
        let is_taken = |route: &&Route| {
            route
                .arguments
                .iter()
                .all(|(name, value)| arguments.get(name) == Some(value))
        };
        let taken = self.allowed_routes.iter().find(is_taken);
        if taken.is_none() && !self.allowed_routes.is_empty() {
            let routes: Vec<String> = self
                .served_routes()
                .map(|route| Value::from(route.arguments.clone()).to_string())
                .collect();
            return Err(Code::InvalidArguments.because(format!(
                "This tool works only with {}.",
                routes.join(" or ")
            )));
        }
        if let Some(Route {
            arguments,
            withhold: Some(reason),
            ..
        }) = taken
        {
            let route = Value::from(arguments.clone());
            return Err(
                Code::ToolWithheld.because(format!("The route {route} is withheld: {reason}."))
            );
        }
        Ok(taken)
    }

    fn served_routes(&self) -> impl Iterator<Item = &Route> {
        self.allowed_routes
            .iter()
            .filter(|route| route.withhold.is_none())
    }

    pub(super) fn has_a_rail_on_each_route(&self) -> bool {
        !self.allowed_routes.is_empty() && self.served_routes().all(|route| route.rail.is_some())
    }

    /// Each route that is withheld, as its arguments, with the reason.
    pub fn withheld_routes(&self) -> impl Iterator<Item = (Value, &String)> {
        self.allowed_routes
            .iter()
            .filter_map(|route| Some((route.arguments.clone().into(), route.withhold.as_ref()?)))
    }

    /// `arguments` merged with each route that does not contradict them.
    pub fn on_each_route(&self, arguments: Map<String, Value>) -> Vec<Map<String, Value>> {
        if self.allowed_routes.is_empty() {
            return vec![arguments];
        }
        let agrees = |route: &&Route| {
            route
                .arguments
                .iter()
                .all(|(name, value)| arguments.get(name).is_none_or(|ours| ours == value))
        };
        let routes = self.allowed_routes.iter().filter(agrees);
        routes
            .map(|route| {
                arguments
                    .clone()
                    .into_iter()
                    .chain(route.arguments.clone())
                    .collect()
            })
            .collect()
    }

    /// The values that the routes allow for an argument; none if some route leaves it open.
    pub fn choices_for(&self, argument: &str) -> Vec<&Value> {
        let mut choices = Vec::new();
        for route in self.served_routes() {
            let Some(choice) = route.arguments.get(argument) else {
                return Vec::new();
            };
            if !choices.contains(&choice) {
                choices.push(choice);
            }
        }
        choices
    }
}
