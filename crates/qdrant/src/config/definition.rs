//! Reads a collection's definition, and changes to it. Whatever would alter results is honoured or refused.

use qdrant_client::qdrant as pb;
use qdrant_client::qdrant::vectors_config::Config;
use serde::Deserialize;
use serde_json::{Value, json};
use truenear_core::limits::DIMENSION_MAX;
use truenear_core::{DEFAULT_FIELD, DenseField, Metric, Quoted, RequestError, Schema, SparseField, Storage};
use truenear_engine::StrictMode;

use super::members::PARAMS;
use super::{JsonForm, Object, Settings};
use crate::error::{Error, Result};
use crate::request::Vector;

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
        schema.sparse.insert(name, sparse_field(&params)?);
    }
    let params: Object = PARAMS.iter().filter_map(|name| body.remove_entry(*name)).collect();
    body.insert("params".to_owned(), params.into());
    settings.change(body);
    Ok((schema, settings))
}

/// Checks changes that [`Settings::change`] is to make.
pub fn check_changes(collection: &truenear_engine::Collection, body: &Object) -> Result<()> {
    let typed: pb::UpdateCollection = typed(body)?;
    let schema = collection.schema();
    for name in body.get("vectors").and_then(Value::as_object).into_iter().flat_map(Object::keys) {
        schema.field(collection.name(), name)?;
    }
    for (name, params) in typed.sparse_vectors_config.unwrap_or_default().map {
        schema.check_known(collection.name(), &name)?;
        let known = schema
            .sparse
            .get(&name)
            .ok_or_else(|| Error::malformed(Quoted(&name).to_string(), "it is dense"))?;
        if sparse_field(&params)?.idf != known.idf && params.modifier.is_some() {
            return Err(Error::unsupported("changing a sparse vector's `modifier`"));
        }
    }
    Ok(())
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
    if params.multivector_config.is_some() {
        return Vector::refuse_multivector();
    }
    const _: () = assert!(DIMENSION_MAX == 16_384);
    let dimension = u32::try_from(params.size).ok().filter(|size| (1..=DIMENSION_MAX).contains(size));
    Ok(DenseField {
        multi: false,
        uint8: false,
        dimension: dimension.ok_or(Error::OutOfRange { member: "size", allowed: "from 1 to 16384" })?,
        metric: match params.distance() {
            pb::Distance::Cosine => Metric::Cosine,
            pb::Distance::Euclid => Metric::L2,
            pb::Distance::Dot => Metric::Dot,
            pb::Distance::Manhattan => Metric::Manhattan,
            pb::Distance::UnknownDistance => return Err(Error::missing("distance")),
        },
        storage: match params.datatype() {
            pb::Datatype::Default | pb::Datatype::Float32 => Storage::F32,
            pb::Datatype::Float16 => Storage::F16,
            other => return Err(refuse_datatype(other, "dense")),
        },
    })
}

fn sparse_field(params: &pb::SparseVectorParams) -> Result<SparseField> {
    match params.index.map_or(pb::Datatype::Default, |index| index.datatype()) {
        pb::Datatype::Default | pb::Datatype::Float32 => {
            Ok(SparseField { idf: params.modifier() == pb::Modifier::Idf })
        }
        other => Err(refuse_datatype(other, "sparse")),
    }
}

fn refuse_datatype(datatype: pb::Datatype, kind: &str) -> Error {
    Error::unsupported(format!("the `datatype` {} for {kind} vectors", datatype.as_str_name().to_lowercase()))
}
