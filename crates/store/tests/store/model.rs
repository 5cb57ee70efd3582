//! A plain model of a data directory, and how to read a real one into the same shape.

use std::collections::{BTreeMap, BTreeSet};

use truenear_core::{FieldChange, FieldVectors, Mutation, Payload, PointId, Schema, Sequence, SparseVectors};
use truenear_store::{Collection, Store, StoreError};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct World {
    pub collections: BTreeMap<String, Model>,
    pub aliases: BTreeMap<String, String>,
}

impl World {
    pub fn read(store: &Store) -> Result<Self, StoreError> {
        let read = |name: String| Ok((name.clone(), Model::read(&store.collection(&name)?)?));
        let collections = store.names().into_iter().map(read).collect::<Result<_, StoreError>>()?;
        Ok(Self { collections, aliases: store.aliases() })
    }

    /// The bytes of each payload, vector and setting that is too long to be found in a file by chance.
    pub fn values(&self) -> BTreeSet<Vec<u8>> {
        let mut values = BTreeSet::new();
        for model in self.collections.values() {
            values.extend(model.points.values().map(|(payload, _)| payload.stored().to_vec()));
            values.extend(model.rows.values().flatten().map(|(_, row)| row.clone()));
            values.insert(model.settings.trim().trim_matches('"').into());
        }
        values.into_iter().filter(|value| value.len() >= 8).collect()
    }
}

#[derive(Debug, Clone)]
pub struct Model {
    pub schema: Schema,
    pub settings: String,
    pub sequence: Sequence,
    /// Each point's payload and version.
    pub points: BTreeMap<PointId, (Payload, Sequence)>,
    /// Each field's vectors, in the order in which they were last written.
    pub rows: BTreeMap<String, Vec<(PointId, Vec<u8>)>>,
}

/// The ids of new fields depend on when compactions ran, so they do not count.
impl PartialEq for Model {
    fn eq(&self, other: &Self) -> bool {
        let Self { schema, settings, sequence, points, rows } = self;
        schema.has_same_fields(&other.schema)
            && (settings, sequence, points, rows)
                == (&other.settings, &other.sequence, &other.points, &other.rows)
    }
}

impl Model {
    pub fn new(schema: Schema) -> Self {
        let rows = schema.names().map(|field| (field.to_owned(), Vec::new())).collect();
        Self { schema, settings: String::new(), sequence: 0, points: BTreeMap::new(), rows }
    }

    pub fn read(collection: &Collection) -> Result<Self, StoreError> {
        let (live, payloads) = (collection.load()?, collection.payloads());
        let mut model = Self { sequence: live.sequence(), ..Self::new(Schema::clone(&collection.schema())) };
        let points: Vec<_> = live.points().collect();
        for point in &points {
            model.points.insert(point.id.clone(), (payloads.read(point.payload)?, point.version));
        }
        assert_eq!(model.points.len(), live.point_count(), "each id is loaded once");
        model.settings = collection.settings().to_string();
        live.read_sparse(|field, index, vector| {
            let rows = model.rows.get_mut(model.schema.sparse.keys().nth(field).unwrap()).unwrap();
            rows.push((points[index as usize].id.clone(), vector.stored().to_vec()));
            Ok::<_, StoreError>(())
        })?;
        for (field, rows) in
            model.rows.iter_mut().filter(|(field, _)| model.schema.dense.contains_key(*field))
        {
            live.read_vectors(field, |indexes, matrix| {
                assert_eq!(indexes.len(), matrix.rows());
                let ids = indexes.iter().map(|&index| points[index as usize].id.clone());
                rows.extend(ids.zip(matrix.bytes().chunks(matrix.row_bytes()).map(<[u8]>::to_vec)));
                Ok::<_, StoreError>(())
            })?;
            assert_eq!(rows.len(), live.row_count(field));
            let runs = rows.chunk_by(|a, b| a.0 == b.0).map(|run| (&run[0].0, run.len() as u32));
            assert!(runs.eq(live.lengths(field).map(|(index, rows)| (&points[index as usize].id, rows))));
        }
        Ok(model)
    }

    pub fn apply(&mut self, mutation: &Mutation) {
        self.sequence += 1;
        let all_fields: Vec<String> = self.rows.keys().cloned().collect();
        match mutation {
            Mutation::Upsert(batch) => {
                self.drop_vectors(&batch.ids, &all_fields);
                self.set_payloads(&batch.ids, &batch.payloads);
                self.set_vectors(&batch.ids, &batch.vectors, &batch.sparse);
            }
            Mutation::Delete { ids } => {
                self.drop_vectors(ids, &all_fields);
                self.points.retain(|id, _| !ids.contains(id));
            }
            Mutation::SetPayloads { ids, payloads } => self.set_payloads(ids, payloads),
            Mutation::SetVectors { ids, vectors, sparse } => self.set_vectors(ids, vectors, sparse),
            Mutation::DeleteVectors { ids, fields } => self.drop_vectors(ids, fields),
        }
    }

    pub fn change_field(&mut self, name: &str, change: FieldChange) {
        self.sequence += 1;
        self.schema = self.schema.changed("", (name, change), |_| true).unwrap();
        self.rows.entry(name.into()).or_default();
        self.rows.retain(|name, _| self.schema.get(name).is_some());
    }

    fn set_payloads(&mut self, ids: &[PointId], payloads: &[Payload]) {
        let heads = payloads.iter().map(|payload| (payload.clone(), self.sequence));
        self.points.extend(ids.iter().cloned().zip(heads));
    }

    fn set_vectors(&mut self, ids: &[PointId], vectors: &[FieldVectors], sparse: &[SparseVectors]) {
        self.touch(ids);
        for SparseVectors { field, vectors } in sparse {
            for (point, vector) in vectors {
                let (rows, id) = (self.rows.get_mut(field).unwrap(), &ids[*point as usize]);
                rows.retain(|(owner, _)| owner != id);
                rows.push((id.clone(), vector.stored().to_vec()));
            }
        }
        for FieldVectors { field, points, matrix } in vectors {
            let owners: Vec<PointId> = points.iter().map(|&point| ids[point as usize].clone()).collect();
            self.drop_vectors(&owners, std::slice::from_ref(field));
            let values = matrix.bytes().chunks(matrix.row_bytes()).map(<[u8]>::to_vec);
            self.rows.get_mut(field).unwrap().extend(owners.into_iter().zip(values));
        }
    }

    fn drop_vectors(&mut self, ids: &[PointId], fields: &[String]) {
        self.touch(ids);
        let ids: BTreeSet<_> = ids.iter().collect();
        fields.iter().for_each(|field| self.rows.get_mut(field).unwrap().retain(|(id, _)| !ids.contains(id)));
    }

    fn touch(&mut self, ids: &[PointId]) {
        for id in ids {
            self.points.entry(id.clone()).and_modify(|(_, version)| *version = self.sequence);
        }
    }
}
