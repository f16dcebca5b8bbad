//! The arguments that tell a provider where to post a call's result.
//!
//! Whoever gets that result learns who was paid what, and Lango does not learn how the call ended.
//! So Lango fills these arguments from its own callback route, and an agent never does.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Route, ToolSpec};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallbackSpec {
    pub arguments: Vec<String>,
    /// The format of the callback route whose URL they take.
    pub format: String,
    /// They are filled only on the routes with these arguments.
    #[serde(default)]
    when: Map<String, Value>,
}

impl CallbackSpec {
    pub fn applies_to(&self, arguments: &Map<String, Value>) -> bool {
        self.when
            .iter()
            .all(|(name, value)| arguments.get(name) == Some(value))
    }

    pub(super) fn check(&self, routes: &[Route]) -> Result<(), String> {
        if self.arguments.is_empty() {
            return Err("`callback` needs the `arguments` that take the URL".to_owned());
        }
        // Otherwise a call could leave `when` out, and the server would post to an address of its
        // own.
        let decides = |route: &Route| {
            self.when
                .keys()
                .all(|name| route.arguments.contains_key(name))
        };
        let selects_routes = routes.iter().all(decides)
            && routes.iter().any(|route| self.applies_to(&route.arguments));
        if !self.when.is_empty() && !selects_routes {
            return Err("`callback.when` must match one of its `routes`, by arguments that all of them name".to_owned());
        }
        Ok(())
    }
}

impl ToolSpec {
    /// Withholds the routes that need a callback URL, when there is none to give. Fails with the
    /// reason to withhold the whole tool.
    pub fn withhold_without_callback_route(&mut self, upstream: &str) -> Result<(), String> {
        let Some(callback) = &self.callback else {
            return Ok(());
        };
        let reason = format!(
            "its provider would post the result to another address than Lango's; an operator must add a \
             [callbacks.NAME] table with format = {:?} and upstream = {upstream:?}, and set an https `public_url`",
            callback.format
        );
        if callback.when.is_empty() {
            return Err(reason);
        }
        for route in self
            .allowed_routes
            .iter_mut()
            .filter(|route| callback.applies_to(&route.arguments))
        {
            route.withhold.get_or_insert_with(|| reason.clone());
        }
        if self
            .allowed_routes
            .iter()
            .all(|route| route.withhold.is_some())
        {
            Err(reason)
        } else {
            Ok(())
        }
    }
}
