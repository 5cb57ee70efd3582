//! A collection's configuration: what of it shapes the collection, and the rest, which is only echoed.
//!
//! It is handled in its REST form, as JSON. [`JsonForm`] gives the gRPC form, and checks types on the way.

mod definition;
mod index;
mod json_form;
mod members;
mod messages;
mod settings;

pub use definition::{check_changes, read_definition, read_new_vector};
pub use index::read_index;
pub use json_form::JsonForm;
pub use members::{clean_changes, clean_definition};
pub use settings::Settings;

pub type Object = serde_json::Map<String, serde_json::Value>;
