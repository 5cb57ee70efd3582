//! Reads a collection's definition, and changes to it. Whatever would alter results is honoured or refused.

use qdrant_client::qdrant as pb;
use qdrant_client::qdrant::vectors_config::Config;
use serde::Deserialize;
use serde_json::{Value, json};
use truenear_core::limits::DIMENSION_MAX;
use truenear_core::{
    DEFAULT_FIELD, DenseField, FieldChange, Metric, RequestError, Schema, SparseField, Storage, VectorField,
};
use truenear_engine::StrictMode;

use super::members::PARAMS;
use super::{JsonForm, Object, Settings};
use crate::error::{Error, Result};

/// Each level is three gRPC messages, and clients stop decoding at a hundred.
const NESTING_MAX: usize = 24;

pub fn read_definition(mut body: Object) -> Result<(Schema, Settings)> {
    let typed: pb::CreateCollection = typed(&body)?;

    let mut settings = Settings::new(typed.sharding_method == Some(pb::ShardingMethod::Custom.into()));
    let dense = match typed.vectors_config.and_then(|vectors| vectors.config) {
        Some(Config::Params(bare)) => {
            body["vectors"] = json!({DEFAULT_FIELD: body["vectors"].take()});
            [(DEFAULT_FIELD.to_owned(), bare)].into()
        }
        Some(Config::ParamsMap(named)) => {
            settings.named = true;
            named.map
        }
        None => Default::default(),
    };

    let mut schema = Schema::default();
    for (name, params) in dense {
        schema.dense.insert(name, dense_field(&params)?);
    }
    for (name, params) in typed.sparse_vectors_config.unwrap_or_default().map {
        schema.sparse.insert(name, sparse_field(&params));
    }
    let params: Object = PARAMS.iter().filter_map(|name| body.remove_entry(*name)).collect();
    body.insert("params".to_owned(), params.into());
    settings.change(body);
    Ok((schema, settings))
}

/// Checks changes that [`Settings::change`] is to make, and gives those among them that change fields.
pub fn check_changes(
    collection: &truenear_engine::Collection,
    body: &Object,
) -> Result<Vec<(String, FieldChange)>> {
    let typed: pb::UpdateCollection = typed(body)?;
    let schema = collection.schema();
    for name in body.get("vectors").and_then(Value::as_object).into_iter().flat_map(Object::keys) {
        schema.field(collection.name(), name)?;
    }
    let mut changes = Vec::new();
    for (name, params) in typed.sparse_vectors_config.unwrap_or_default().map {
        schema.sparse_field(collection.name(), &name)?;
        changes.extend(params.modifier.map(|_| (name, FieldChange::SetIdf(sparse_field(&params).idf))));
    }
    Ok(changes)
}

/// From the body that adds a vector name, to its field and the change to the settings that echoes it.
pub fn read_new_vector(name: &str, mut body: Object) -> Result<(VectorField, Object)> {
    let mut take = |kind| body.remove(kind).filter(|given| !given.is_null());
    let (field, member, echo) = match (take("dense"), take("sparse")) {
        (Some(Value::Object(given)), None) => {
            let given = typed::<pb::DenseVectorCreationConfig>(&given)?.to_json();
            (
                VectorField::Dense(dense_field(&typed(given.as_object().expect("it is a message"))?)?),
                "vectors",
                given,
            )
        }
        (None, Some(Value::Object(given))) if !name.is_empty() => {
            let pb::SparseVectorCreationConfig { modifier, datatype } = typed(&given)?;
            let index = datatype.map(|_| pb::SparseIndexConfig { datatype, ..Default::default() });
            let params = pb::SparseVectorParams { index, modifier };
            (VectorField::Sparse(sparse_field(&params)), "sparse_vectors", params.to_json())
        }
        _ => {
            return Err(Error::malformed(
                "the vector",
                "it needs exactly one of `dense` and, with a name, `sparse`",
            ));
        }
    };
    Ok((field, Object::from_iter([(member.to_owned(), json!({name: echo}))])))
}

/// Refuses what a description could not give back, since it is stored and echoed as it came.
pub(super) fn check_echoable(value: &Value, depth: usize) -> Result<()> {
    RequestError::check_limit("the nesting of a configuration", depth, NESTING_MAX)?;
    for (kind, member) in [("scalar", "type"), ("product", "compression")] {
        let quantization = &value["quantization_config"][kind];
        if quantization.is_object() && quantization[member].is_null() {
            return Err(Error::missing(member));
        }
    }
    let members = value.as_object().into_iter().flat_map(Object::values);
    members
        .chain(value.as_array().into_iter().flatten())
        .try_for_each(|inner| check_echoable(inner, depth + 1))
}

fn typed<T: JsonForm>(body: &Object) -> Result<T> {
    let body = body.clone().into();
    check_echoable(&body, 0)?;
    // gRPC's message lacks some members, and the engine must be able to read them all.
    Option::<StrictMode>::deserialize(&body["strict_mode_config"])
        .map_err(|problem| Error::malformed("`strict_mode_config`", problem))?;
    T::from_json(&body).map_err(|problem| Error::malformed("the configuration", problem))
}

fn dense_field(params: &pb::VectorParams) -> Result<DenseField> {
    const _: () = assert!(DIMENSION_MAX == 16_384);
    let dimension = u32::try_from(params.size).ok().filter(|size| (1..=DIMENSION_MAX).contains(size));
    Ok(DenseField {
        multi: params.multivector_config.is_some(),
        uint8: params.datatype() == pb::Datatype::Uint8,
        dimension: dimension.ok_or(Error::OutOfRange { member: "size", allowed: "from 1 to 16384" })?,
        metric: match params.distance() {
            pb::Distance::Cosine => Metric::Cosine,
            pb::Distance::Euclid => Metric::L2,
            pb::Distance::Dot => Metric::Dot,
            pb::Distance::Manhattan => Metric::Manhattan,
            pb::Distance::UnknownDistance => return Err(Error::missing("distance")),
        },
        // Half precision holds every `uint8` exactly. The `turbo` types would only lose precision.
        storage: match params.datatype() {
            pb::Datatype::Float16 | pb::Datatype::Uint8 => Storage::F16,
            _ => Storage::F32,
        },
    })
}

/// Whatever its `datatype`, its values are kept in float32.
fn sparse_field(params: &pb::SparseVectorParams) -> SparseField {
    SparseField { idf: params.modifier() == pb::Modifier::Idf }
}
