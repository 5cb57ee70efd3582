//! Random schemas and mutations, over few ids so that they often meet.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use truenear_core::{
    DenseField, FieldChange, FieldVectors, Matrix, Metric, Mutation, Payload, PointBatch, PointId, Schema,
    SparseField, SparseVector, SparseVectors, Storage, VectorField,
};

use crate::model::Model;

pub fn schema(rng: &mut StdRng) -> Schema {
    let count = *[0, 1, 1, 2, 2, 3].choose(rng).unwrap();
    let field = |name: &str| (name.to_owned(), dense_field(rng));
    let dense = ["", "image", "title"].into_iter().take(count).map(field).collect();
    let sparse = [("bm25", true), ("words", false)].into_iter().take(rng.random_range(0..3));
    let sparse = sparse.map(|(name, idf)| (name.to_owned(), SparseField { idf })).collect();
    let mut schema = Schema { dense, sparse, ..Schema::default() };
    if count >= 2 {
        // Ids out of the order of the names, with gaps, and with a sparse field among the dense ones.
        schema.ids = schema.names().map(String::from).zip([6, 0, 3, 2, 9]).collect();
    }
    schema
}

fn dense_field(rng: &mut StdRng) -> DenseField {
    let storage = *[Storage::F32, Storage::F16].choose(rng).unwrap();
    DenseField {
        multi: rng.random_bool(0.3),
        ..DenseField::new(rng.random_range(1..40), Metric::Dot, storage)
    }
}

/// Names are few, so one often comes back as another kind of field.
pub fn field_change(rng: &mut StdRng, schema: &Schema) -> (String, FieldChange) {
    let name = *["", "image", "words"].choose(rng).unwrap();
    let change = match schema.get(name) {
        Some(VectorField::Sparse(field)) if rng.random_bool(0.3) => FieldChange::SetIdf(!field.idf),
        Some(_) => FieldChange::Remove,
        None if rng.random_bool(0.3) => FieldChange::Add(VectorField::Sparse(SparseField::default())),
        None => FieldChange::Add(VectorField::Dense(dense_field(rng))),
    };
    (name.to_owned(), change)
}

pub fn mutation(rng: &mut StdRng, model: &Model) -> Mutation {
    let ids = some_of(rng, model.points.keys().cloned().collect());
    match rng.random_range(0..10) {
        0 | 1 => Mutation::Delete { ids },
        2 => Mutation::SetPayloads { payloads: ids.iter().map(|_| payload(rng)).collect(), ids },
        3 => Mutation::SetVectors {
            vectors: vectors(rng, &model.schema, ids.len()),
            sparse: sparse(rng, &model.schema, ids.len()),
            ids,
        },
        4 => Mutation::DeleteVectors { ids, fields: some_of(rng, model.rows.keys().cloned().collect()) },
        _ => upsert(rng, &model.schema),
    }
}

pub fn upsert(rng: &mut StdRng, schema: &Schema) -> Mutation {
    let others = [u64::MAX.into(), "1".into(), "ünï\0code".into(), "long".repeat(64).as_str().into()];
    let ids = some_of(rng, (0..16).map(PointId::Int).chain(others).collect());
    let payloads = ids.iter().map(|_| payload(rng)).collect();
    Mutation::Upsert(PointBatch {
        vectors: vectors(rng, schema, ids.len()),
        sparse: sparse(rng, schema, ids.len()),
        ids,
        payloads,
    })
}

/// Usually a few, in any order, and now and then all.
fn some_of<T>(rng: &mut StdRng, mut items: Vec<T>) -> Vec<T> {
    items.shuffle(rng);
    items.truncate(if rng.random_bool(0.15) { usize::MAX } else { rng.random_range(1..6) });
    items
}

fn payload(rng: &mut StdRng) -> Payload {
    let padding = match rng.random_range(0..8) {
        0 | 1 => return Payload::default(),
        2 => rng.random_range(100..400),
        _ => 0,
    };
    let json = format!(r#"{{"n":{},"pad":"{}"}}"#, rng.random::<u64>(), "x".repeat(padding));
    Payload::parse(json.as_bytes()).unwrap()
}

fn vectors(rng: &mut StdRng, schema: &Schema, count: usize) -> Vec<FieldVectors> {
    let field = |(name, field): (&String, &DenseField)| {
        let mut rows =
            || if rng.random_bool(0.8) { rng.random_range(1..=field.vectors_max().min(4)) } else { 0 };
        let points: Vec<u32> = (0..count as u32).flat_map(|point| vec![point; rows()]).collect();
        let values =
            (0..points.len() * field.dimension as usize).map(|_| rng.random_range(-9.0..9.0)).collect();
        let matrix = Matrix::from_f32(field.dimension, values).unwrap().to_storage(field.storage);
        FieldVectors { field: name.clone(), points, matrix }
    };
    schema.dense.iter().map(field).collect()
}

fn sparse(rng: &mut StdRng, schema: &Schema, count: usize) -> Vec<SparseVectors> {
    let mut vector = |point: u32| {
        let indices: Vec<u32> =
            [0, 1, 7, 1 << 20, u32::MAX].into_iter().filter(|_| rng.random_bool(0.4)).collect();
        let values: Vec<f32> = indices.iter().map(|_| rng.random_range(-9.0..9.0)).collect();
        rng.random_bool(0.7).then(|| (point, SparseVector::new(&indices, &values).unwrap()))
    };
    let field = |name: &String| SparseVectors {
        field: name.clone(),
        vectors: (0..count as u32).filter_map(&mut vector).collect(),
    };
    schema.sparse.keys().map(field).collect()
}
