//! Checks the tool names and arguments that rules read against the upstreams' tool schemas.

use rmcp::model::Tool;
use serde_json::{Value, json};

use super::schema::{check_comparison, descend};
use super::{InputRead, ToolFilter};
use crate::base::source::{SourceError, did_you_mean};

/// What `input.arguments` holds for a resource read, a prompt or a completion.
const METHOD_PARAMETERS: [&str; 6] = ["uri", "name", "arguments", "ref", "argument", "context"];

struct Signature {
    upstream: String,
    prefix: String,
    /// `None` stands for all the tools of an upstream that was never listed and has no manifest.
    name: Option<String>,
    /// Null where it is not known.
    schema: Value,
}

#[derive(Default)]
pub struct Signatures(Vec<Signature>);

/// What is known of one upstream's tools.
pub struct KnownTools<'a> {
    pub name: &'a str,
    pub prefix: &'a str,
    /// The tools that its manifest names, if it has one.
    pub manifest: Option<Vec<&'a str>>,
    /// Empty for an upstream that was never listed. It may hold two versions of a tool.
    pub tools: &'a [Tool],
    /// Each tool and argument for which the schema does not hold, such as JSON text, which rules
    /// see decoded.
    pub undescribed: Vec<(&'a str, &'a str)>,
}

impl Signatures {
    pub fn add(&mut self, upstream: &KnownTools<'_>) {
        let tools = upstream.tools;
        let mut add = |name: Option<&str>, schema| {
            let (prefix, name) = (upstream.prefix.to_owned(), name.map(str::to_owned));
            self.0.push(Signature {
                upstream: upstream.name.to_owned(),
                prefix,
                name,
                schema,
            });
        };
        match (&upstream.manifest, tools) {
            (None, []) => add(None, Value::Null),
            (Some(manifest), []) => manifest
                .iter()
                .for_each(|name| add(Some(name), Value::Null)),
            (None, _) => tools
                .iter()
                .for_each(|tool| add(Some(&tool.name), json!(tool.input_schema))),
            // Under a manifest the gateway itself refuses what a tool does not declare.
            (Some(_), _) => tools.iter().for_each(|tool| {
                let mut properties = tool.input_schema.get("properties").cloned();
                for (_, argument) in
                    (upstream.undescribed.iter()).filter(|(name, _)| *name == tool.name)
                {
                    if let Value::Object(all) = properties.get_or_insert(json!({})) {
                        all.insert((*argument).to_owned(), json!({}));
                    }
                }
                add(
                    Some(&tool.name),
                    json!({ "properties": properties, "additionalProperties": false }),
                );
            }),
        }
    }

    /// Fails on a definite mistake. Returns a warning for each read that may be meant for a tool
    /// not yet listed.
    pub(in crate::policy) fn check(&self, reads: &[InputRead]) -> Result<Vec<String>, SourceError> {
        let mut warnings = Vec::new();
        for read in reads.iter().filter(|_| !self.0.is_empty()) {
            let warning = if read.is_within(&["arguments"]) {
                self.check_argument(read)?
            } else {
                self.check_name(read)?
            };
            warnings.extend(
                warning
                    .map(|cause| read.fault(cause).to_string())
                    .filter(|warning| !warnings.contains(warning)),
            );
        }
        Ok(warnings)
    }

    fn check_argument(&self, read: &InputRead) -> Result<Option<String>, SourceError> {
        let is_named = |signature: &Signature, name: &Value| {
            signature
                .name
                .as_ref()
                .is_none_or(|unprefixed| name == unprefixed)
        };
        let admits = |signature: &&Signature| {
            read.tool_filters.iter().all(|filter| match filter {
                ToolFilter::Names(names) => names.iter().any(|name| is_named(signature, name)),
                ToolFilter::Upstreams(upstreams) => {
                    upstreams.iter().any(|name| *name == signature.upstream)
                }
            })
        };
        let tools: Vec<&Signature> = self.0.iter().filter(admits).collect();
        let is_filtered_by_name = read
            .tool_filters
            .iter()
            .any(|filter| matches!(filter, ToolFilter::Names(_)));
        let names_another = read.tool_filters.iter().any(|filter| match filter {
            ToolFilter::Names(names) => names
                .iter()
                .any(|name| !tools.iter().any(|tool| is_named(tool, name))),
            ToolFilter::Upstreams(names) => names
                .iter()
                .any(|name| !self.0.iter().any(|tool| *name == tool.upstream)),
        });
        if names_another
            || (!is_filtered_by_name
                && METHOD_PARAMETERS
                    .iter()
                    .any(|name| read.is_within(&["arguments", name])))
        {
            return Ok(None);
        }
        let missing = match descend(tools.iter().map(|tool| &tool.schema).collect(), read, 1) {
            Ok(schemas) => {
                // The comparison is dead only if it is so for each tool that has the argument.
                let faults: Option<Vec<_>> = schemas
                    .iter()
                    .map(|schema| check_comparison(schema, read).err())
                    .collect();
                return match faults.and_then(|mut faults| faults.pop()) {
                    Some(fault) if !read.tool_filters.is_empty() => Err(fault),
                    fault => {
                        Ok(fault.map(|fault| format!("for every tool here, {}", fault.message)))
                    }
                };
            }
            Err(missing) => missing,
        };
        match tools.first().and_then(|tool| tool.name.as_ref()) {
            Some(name) if is_filtered_by_name => {
                Err(read.fault(format!("for the tool {name}, {missing}")))
            }
            _ if !read.tool_filters.is_empty() => {
                Err(read.fault(format!("for that upstream's tools, {missing}")))
            }
            _ if is_typo(&missing.key, missing.others.iter().map(String::as_str)) => {
                Err(read.fault(format!("for every tool here, {missing}")))
            }
            _ => Ok(Some(format!("for every tool here, {missing}"))),
        }
    }

    fn check_name(&self, read: &InputRead) -> Result<Option<String>, SourceError> {
        let (kind, known): (_, Option<Vec<&str>>) = match (
            read.is_within(&["tool", "name"]),
            read.is_within(&["tool", "upstream"]),
        ) {
            (true, _) => (
                "tool",
                self.0.iter().map(|tool| tool.name.as_deref()).collect(),
            ),
            (_, true) => (
                "upstream",
                Some(self.0.iter().map(|tool| tool.upstream.as_str()).collect()),
            ),
            _ => return Ok(None),
        };
        let Some(known) = known.filter(|_| !read.is_ordered) else {
            return Ok(None);
        };
        let mut names = read
            .compared
            .iter()
            .filter_map(Value::as_str)
            .filter(|name| !name.is_empty() && !name.contains('/'));
        let Some(invalid) = names.find(|name| !known.contains(name)) else {
            return Ok(None);
        };
        let unnamed = known
            .iter()
            .copied()
            .filter(|name| !read.compared.iter().any(|also| also == name));
        // The configuration names every upstream, whereas an upstream may list another tool tomorrow.
        let is_mistake = kind == "upstream" || is_typo(invalid, unnamed);
        let unknown = format!(
            "there is no {kind} `{invalid}` here{}",
            did_you_mean(invalid, known)
        );
        let unprefixed = self.0.iter().find_map(|signature| {
            invalid
                .strip_prefix(&signature.prefix)
                .filter(|unprefixed| Some(*unprefixed) == signature.name.as_deref())
        });
        match unprefixed.filter(|unprefixed| kind == "tool" && !read.compared.iter().any(|also| also == unprefixed)) {
            Some(unprefixed) => Err(read.fault(format!(
                "`input.tool.name` has no prefix, so it is never \"{invalid}\"; did you mean `{unprefixed}`?"
            ))),
            None if is_mistake => Err(read.fault(unknown)),
            None => Ok(Some(unknown)),
        }
    }
}

/// Whether `typed` is one keystroke from a name that exists, or differs from it only in case.
fn is_typo<'a>(typed: &str, mut names: impl Iterator<Item = &'a str>) -> bool {
    let keystrokes = usize::from(typed.len() > 3);
    names
        .any(|name| strsim::osa_distance(&typed.to_lowercase(), &name.to_lowercase()) <= keystrokes)
}
