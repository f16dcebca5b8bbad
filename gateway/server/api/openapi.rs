//! The OpenAPI document, made from the table of operations and their types.

use http::Method;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::each_operation;
use super::operation::{Operation, OperationInput, OperationOutput, OperationTable};

struct Paths {
    paths: Value,
    schemas: SchemaGenerator,
}

impl OperationTable for Paths {
    fn add<Input: OperationInput, Output: OperationOutput>(
        &mut self,
        operation: Operation<Input, Output>,
    ) {
        let content = |schema| json!({ "application/json": { "schema": schema } });
        let target = operation.path.split(['{', '}']).nth(1);
        let mut parameters = Vec::from_iter(
            target.map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } })),
        );
        let mut described = json!({
            "operationId": operation.name.to_lowercase(),
            "summary": operation.summary.trim(),
            "security": operation.any_of.iter().map(|scope| json!({ "bearer": [scope] })).collect::<Value>(),
            "responses": {
                "200": { "description": "Done.", "content": Output::described(&mut self.schemas) },
                "default": { "$ref": "#/components/responses/Refusal" },
            },
        });
        if Input::IS_UPLOAD {
            described["requestBody"] =
                json!({ "required": true, "content": { "application/octet-stream": {} } });
        }
        if operation.method == Method::GET || Input::IS_UPLOAD {
            let query = Input::Described::json_schema(&mut self.schemas);
            let members = query
                .get("properties")
                .and_then(Value::as_object)
                .into_iter()
                .flatten();
            parameters
                .extend(members.map(
                    |(name, schema)| json!({ "name": name, "in": "query", "schema": schema }),
                ));
        } else {
            described["requestBody"] =
                json!({ "content": content(self.schemas.subschema_for::<Input::Described>()) });
        }
        described["parameters"] = parameters.into();
        self.paths[operation.path][operation.method.as_str().to_lowercase()] = described;
    }
}

pub fn openapi() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut listed = Paths {
        paths: json!({}),
        schemas: settings.into_generator(),
    };
    each_operation(&mut listed);
    let refusal = json!({
        "type": "object",
        "properties": { "error": { "type": "string" }, "error_description": { "type": "string" } },
        "required": ["error", "error_description"],
    });
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Lango admin API", "version": env!("CARGO_PKG_VERSION") },
        "paths": listed.paths,
        "components": {
            "schemas": listed.schemas.take_definitions(true),
            "securitySchemes": { "bearer": { "type": "http", "scheme": "bearer" } },
            "responses": {
                "Refusal": { "description": "Refused, with a stable code.", "content": { "application/json": { "schema": refusal } } },
            },
        },
    })
}
