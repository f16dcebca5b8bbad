//! The system security plan: the shipped component definition, with the settings found in the
//! records.

use serde_json::{Value, json};

use super::assessment::Assessment;
use super::catalog::{items, parsed};
use super::document::prop;

pub(super) fn plan(assessment: &Assessment) -> String {
    let definition = parsed("component-definition.json");
    let gateway = assessment.uuid("gateway");
    let lango = &definition["component-definition"]["components"][0];
    let implementation = &lango["control-implementations"][0];
    let requirement = |shipped: &Value| {
        let control = &shipped["control-id"];
        let by_gateway = json!({
            "uuid": assessment.uuid(format!("{control} by the gateway")),
            "component-uuid": gateway,
            "description": shipped["description"],
        });
        json!({ "uuid": assessment.uuid(control), "control-id": control, "by-components": [by_gateway] })
    };
    let content = json!({
        "import-profile": { "href": "profile.json" },
        "system-characteristics": {
            "system-ids": [{ "id": "lango" }],
            "system-name": "Lango gateway",
            "description": lango["description"],
            "system-information": {
                "information-types": [{ "title": "Payment instructions", "description": "Amounts, payees and approvals." }],
            },
            "status": { "state": "operational" },
            "authorization-boundary": {
                "description": "The gateway and its store. Agents, upstream servers and payment providers are outside it.",
            },
        },
        "system-implementation": {
            "components": [{
                "uuid": gateway,
                "type": "this-system",
                "title": lango["title"],
                "description": "The gateway, with each setting that was in force for the assessed records.",
                "props": Vec::from_iter(assessment.system.facts.iter().map(|(name, value)| prop(name, value))),
                "links": [{ "href": "component-definition.json", "rel": "reference" }],
                "status": { "state": "operational" },
            }],
        },
        "control-implementation": {
            "description": implementation["description"],
            "implemented-requirements": Vec::from_iter(items(&implementation["implemented-requirements"]).map(requirement)),
        },
    });
    assessment.document("system-security-plan", "System security plan", content)
}
