//! How a route appears in the OpenAPI document.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

const JSON: &str = "application/json";

pub type SchemaFn = fn(&mut SchemaGenerator) -> Schema;

/// What a route takes and gives.
#[derive(Clone)]
pub struct Operation {
    pub id: &'static str,
    pub summary: &'static str,
    /// By media type.
    pub takes: Vec<(&'static str, SchemaFn)>,
    pub gives: Vec<(&'static str, SchemaFn)>,
    /// An object whose members are the query parameters.
    pub parameters: Option<SchemaFn>,
}

impl Operation {
    pub fn new(id: &'static str, summary: &'static str) -> Self {
        Self { id, summary, takes: Vec::new(), gives: Vec::new(), parameters: None }
    }

    pub fn takes<T: JsonSchema>(mut self) -> Self {
        self.takes.push((JSON, SchemaGenerator::subschema_for::<T>));
        self
    }

    pub fn takes_file(mut self, media_type: &'static str) -> Self {
        self.takes.push((media_type, file));
        self
    }

    /// Also a matrix, with the query parameters `P`.
    pub fn takes_npy<P: JsonSchema>(self) -> Self {
        self.takes_file("application/x-npy").takes_parameters::<P>()
    }

    pub fn takes_parameters<P: JsonSchema>(self) -> Self {
        Self { parameters: Some(P::json_schema), ..self }
    }

    pub fn gives<T: JsonSchema>(mut self) -> Self {
        self.gives.push((JSON, SchemaGenerator::subschema_for::<T>));
        self
    }

    pub fn gives_file(mut self, media_type: &'static str) -> Self {
        self.gives.push((media_type, file));
        self
    }
}

fn file(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "format": "binary"})
}
