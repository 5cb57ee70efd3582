//! The OpenAPI document, made from the routes and from the types that their handlers read and write.

mod filter;
pub mod schemas;

use std::collections::BTreeMap;

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};
use truenear_core::Code;
pub use truenear_guard::Operation;
use truenear_guard::{Access, ErrorReply, Rule, SchemaFn, statuses};

/// A member may be optional in a request and certain in a reply, so each side has its own generator.
struct Generators {
    requests: SchemaGenerator,
    replies: SchemaGenerator,
}

pub fn document(rules: &[Rule]) -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut generators = Generators {
        requests: settings.clone().for_deserialize().into_generator(),
        replies: settings.for_serialize().into_generator(),
    };
    let mut paths = json!({});
    for (rule, operation) in rules.iter().filter_map(|rule| Some((rule, rule.operation.as_ref()?))) {
        paths[&rule.path][rule.method.as_str().to_lowercase()] = generators.describe(rule, operation);
    }
    let error = generators.replies.subschema_for::<ErrorReply>();
    let refusal = |(status, codes): (u16, Vec<_>)| {
        let description = format!("Refused with one of these codes: {}.", codes.join(", "));
        (
            format!("Error{status}"),
            json!({"description": description, "content": {"application/json": {"schema": error}}}),
        )
    };
    let mut components = generators.requests.take_definitions(true);
    for operation in
        rules.iter().filter(|rule| rule.takes_read_options()).filter_map(|rule| rule.operation.as_ref())
    {
        add_read_options(operation, &mut generators.requests, &mut components);
    }
    components.extend(generators.replies.take_definitions(true));
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Truenear",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Exact vector search. A token may stand in for an API key. A server that was given no keys asks for none.",
            "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"},
        },
        "paths": paths,
        "security": [{"bearer": []}, {"apiKey": []}],
        "components": {
            "schemas": components,
            "responses": codes_by_status().into_iter().map(refusal).collect::<Map<_, _>>(),
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "apiKey": {"type": "apiKey", "in": "header", "name": "api-key"},
            },
        },
    })
}

/// The guard takes these out of every read, so no handler's type has them.
fn read_options() -> [(&'static str, Value); 2] {
    let fresh = "In a cluster, `fresh` sees every acknowledged write, and `local` sees what this node holds.";
    let at_least = "The read sees its collection at this sequence or a later one.";
    [
        (
            "consistency",
            json!({"type": "string", "enum": ["fresh", "local"], "default": "fresh", "description": fresh}),
        ),
        (
            "min_sequence",
            json!({"type": "integer", "format": "uint64", "minimum": 0, "description": at_least}),
        ),
    ]
}

fn add_read_options(
    operation: &Operation,
    generator: &mut SchemaGenerator,
    components: &mut Map<String, Value>,
) {
    for (_, schema) in &operation.takes {
        let schema = schema(generator);
        let name = schema.get("$ref").and_then(|path| path.as_str()?.rsplit('/').next());
        if let Some(members) =
            name.and_then(|name| components.get_mut(name)?.get_mut("properties")?.as_object_mut())
        {
            members.extend(read_options().map(|(name, schema)| (name.to_owned(), schema)));
        }
    }
}

fn codes_by_status() -> BTreeMap<u16, Vec<&'static str>> {
    let mut codes = BTreeMap::<_, Vec<_>>::new();
    Code::ALL
        .iter()
        .for_each(|&code| codes.entry(statuses(code).0.as_u16()).or_default().push(code.as_str()));
    codes
}

impl Generators {
    fn describe(&mut self, rule: &Rule, operation: &Operation) -> Value {
        let Operation { id, summary, takes, gives, parameters } = operation;
        let mut responses =
            json!({"200": {"description": "Done.", "content": content(gives, &mut self.replies)}});
        for status in codes_by_status().keys() {
            responses[status.to_string()] = json!({"$ref": format!("#/components/responses/Error{status}")});
        }
        let mut parameters = self.parameters(&rule.path, *parameters, !takes.is_empty());
        if rule.takes_read_options() {
            parameters.extend(
                read_options().map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema})),
            );
        }
        let mut described = json!({
            "operationId": id,
            "summary": summary,
            "x-access": rule.access,
            "parameters": parameters,
            "responses": responses,
        });
        if !takes.is_empty() {
            described["requestBody"] =
                json!({"required": true, "content": content(takes, &mut self.requests)});
        }
        if rule.access == Access::Open {
            described["security"] = json!([]);
        }
        described
    }

    fn parameters(&mut self, path: &str, query: Option<SchemaFn>, takes_body: bool) -> Vec<Value> {
        let name = self.requests.subschema_for::<schemas::Name>();
        let job = self.requests.subschema_for::<schemas::JobId>();
        let schema = |part| if part == "id" { &job } else { &name };
        let in_path = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let in_path =
            in_path.map(|part| json!({"name": part, "in": "path", "required": true, "schema": schema(part)}));
        let query = query.map(|schema| schema(&mut self.requests));
        let members = query.iter().filter_map(|query| query.get("properties")?.as_object()).flatten();
        let in_query = members.map(|(member, schema)| {
            let mut schema = schema.clone();
            // A parameter that is left out is simply not there.
            if let Some(first) = schema.pointer("/type/0").cloned() {
                schema["type"] = first;
            } else if let Some(first) = schema.pointer("/anyOf/0").cloned() {
                schema = first;
            }
            let mut parameter = json!({"name": member, "in": "query", "schema": schema});
            if takes_body {
                parameter["description"] = "Only with an .npy body.".into();
            }
            parameter
        });
        in_path.chain(in_query).collect()
    }
}

fn content(bodies: &[(&str, SchemaFn)], generator: &mut SchemaGenerator) -> Map<String, Value> {
    bodies
        .iter()
        .map(|(media_type, schema)| ((*media_type).to_owned(), json!({"schema": schema(generator)})))
        .collect()
}
