//! Validates the agent name in a mandate, a budget or a freeze. A name that matches no agent would
//! limit nothing.

use super::caller::Identity;
use crate::base::text::quoted;

#[derive(Debug, thiserror::Error)]
pub enum AgentNameError {
    #[error("the agent's name is empty")]
    Empty,
    #[error(
        "{0} is taken as one name, and not as a pattern; name each agent in full, one at a time"
    )]
    Pattern(String),
    #[error("{0} is taken as one name, and not as a list; name one agent at a time")]
    List(String),
}

pub fn parse(text: &str) -> Result<Identity, AgentNameError> {
    let agent = Identity::new(text.trim());
    let subject = agent.subject();
    // An outside issuer's subject may be a distinguished name, such as `CN=Pay Bot,O=Duka`.
    let is_distinguished_name = subject.contains('=');
    if subject.is_empty() {
        Err(AgentNameError::Empty)
    } else if subject.contains(['*', '?']) {
        Err(AgentNameError::Pattern(quoted(text)))
    } else if !is_distinguished_name
        && subject.contains(|c: char| c.is_whitespace() || c == ',' || c == ';')
    {
        Err(AgentNameError::List(quoted(text)))
    } else {
        Ok(agent)
    }
}

/// Warns if `name` matches none of the agents in `seen`. The agent may be new, but a misspelling is
/// more likely.
pub fn warn_if_unseen(name: &Identity, seen: &[Identity]) -> Option<String> {
    if seen.iter().any(|agent| name.names(agent)) {
        return None;
    }
    let suggestion =
        crate::base::source::did_you_mean(name.subject(), seen.iter().map(Identity::subject));
    let end = if suggestion.is_empty() {
        "; check its spelling."
    } else {
        &suggestion
    };
    Some(format!(
        "No agent named {} has made a payment yet{end}",
        quoted(name.as_str())
    ))
}
