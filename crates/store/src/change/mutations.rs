//! Mutations as bytes. Every number is a varint, a list is a count and its items, and text and bytes are lists of bytes.
//!
//! ```text
//! body     = [mutation]
//! mutation = 1 [id] [payload] [dense] [sparse]     upsert
//!          | 2 [id]                                delete
//!          | 3 [id] [payload]                      set payloads
//!          | 4 [id] [dense] [sparse]               set vectors
//!          | 5 [id] [field]                        delete vectors
//! id       = 0 integer | 1 text
//! dense    = field dimension component_bytes [point] rows
//! sparse   = field [point terms]
//! ```

use bytes::Bytes;
use truenear_core::{
    FieldVectors, Matrix, Mutation, Payload, PointBatch, PointId, SparseVector, SparseVectors, Storage,
};

use crate::error::Flaw;
use crate::record::varint::{self, Cursor};
use crate::write::entries::stored_bytes;

pub fn encode(mutations: &[Mutation]) -> Bytes {
    let mut out = Encoder(Vec::with_capacity(mutations.iter().map(stored_bytes).sum()));
    out.list(mutations, |out, mutation| match mutation {
        Mutation::Upsert(PointBatch { ids, payloads, vectors, sparse }) => {
            out.number(1).ids(ids).payloads(payloads).vectors(vectors, sparse)
        }
        Mutation::Delete { ids } => out.number(2).ids(ids),
        Mutation::SetPayloads { ids, payloads } => out.number(3).ids(ids).payloads(payloads),
        Mutation::SetVectors { ids, vectors, sparse } => out.number(4).ids(ids).vectors(vectors, sparse),
        Mutation::DeleteVectors { ids, fields } => {
            out.number(5).ids(ids).list(fields, |out, field| out.bytes(field.as_bytes()))
        }
    });
    out.0.into()
}

/// Payloads and rows share the bytes of `body`.
pub(super) fn decode(body: &Bytes) -> Result<Vec<Mutation>, Flaw> {
    let mut input = Decoder { body, rest: Cursor(body) };
    let mutations = input.list(|input| {
        let (kind, ids) = (input.rest.varint()?, input.list(Decoder::id)?);
        Ok(match kind {
            1 => Mutation::Upsert(PointBatch {
                ids,
                payloads: input.list(Decoder::payload)?,
                vectors: input.list(Decoder::dense)?,
                sparse: input.list(Decoder::sparse)?,
            }),
            2 => Mutation::Delete { ids },
            3 => Mutation::SetPayloads { ids, payloads: input.list(Decoder::payload)? },
            4 => Mutation::SetVectors {
                ids,
                vectors: input.list(Decoder::dense)?,
                sparse: input.list(Decoder::sparse)?,
            },
            5 => Mutation::DeleteVectors { ids, fields: input.list(|input| input.text().map(Into::into))? },
            _ => return Err(Flaw::Unknown(format!("a mutation of kind {kind}"))),
        })
    })?;
    input.rest.is_empty().then_some(mutations).ok_or(Flaw::Malformed("more bytes follow its mutations"))
}

struct Encoder(Vec<u8>);

impl Encoder {
    fn number(&mut self, value: u64) -> &mut Self {
        varint::put(&mut self.0, value);
        self
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).0.extend_from_slice(bytes);
        self
    }

    fn list<T>(&mut self, items: &[T], put: impl for<'a> Fn(&'a mut Self, &T) -> &'a mut Self) -> &mut Self {
        items.iter().fold(self.number(items.len() as u64), put)
    }

    fn ids(&mut self, ids: &[PointId]) -> &mut Self {
        self.list(ids, |out, id| match id {
            PointId::Int(id) => out.number(0).number(*id),
            PointId::Text(id) => out.number(1).bytes(id.as_bytes()),
        })
    }

    fn payloads(&mut self, payloads: &[Payload]) -> &mut Self {
        self.list(payloads, |out, payload| out.bytes(payload.stored()))
    }

    fn vectors(&mut self, dense: &[FieldVectors], sparse: &[SparseVectors]) -> &mut Self {
        self.list(dense, |out, FieldVectors { field, points, matrix }| {
            out.bytes(field.as_bytes()).number(matrix.dimension().into());
            out.number(matrix.storage().component_bytes() as u64);
            out.list(points, |out, &point| out.number(point.into())).bytes(matrix.bytes())
        });
        self.list(sparse, |out, SparseVectors { field, vectors }| {
            out.bytes(field.as_bytes())
                .list(vectors, |out, (point, one)| out.number((*point).into()).bytes(one.stored()))
        })
    }
}

struct Decoder<'a> {
    body: &'a Bytes,
    rest: Cursor<'a>,
}

impl<'a> Decoder<'a> {
    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T, Flaw>) -> Result<Vec<T>, Flaw> {
        (0..self.rest.size()?).map(|_| item(self)).collect()
    }

    fn small(&mut self) -> Result<u32, Flaw> {
        self.rest.varint()?.try_into().or(Err(Flaw::Malformed("an integer has more than 32 bits")))
    }

    fn bytes(&mut self) -> Result<&'a [u8], Flaw> {
        let length = self.rest.size()?;
        self.rest.take(length)
    }

    fn text(&mut self) -> Result<&'a str, Flaw> {
        str::from_utf8(self.bytes()?).or(Err(Flaw::Malformed("a name or an id is not UTF-8")))
    }

    fn id(&mut self) -> Result<PointId, Flaw> {
        Ok(if self.rest.varint()? == 0 { self.rest.varint()?.into() } else { self.text()?.into() })
    }

    fn payload(&mut self) -> Result<Payload, Flaw> {
        Ok(Payload::from_stored(self.body.slice_ref(self.bytes()?)))
    }

    fn dense(&mut self) -> Result<FieldVectors, Flaw> {
        let (field, dimension) = (self.text()?.to_owned(), self.small()?);
        let storage = match self.rest.varint()? {
            4 => Storage::F32,
            2 => Storage::F16,
            bytes => return Err(Flaw::Unknown(format!("components of {bytes} bytes"))),
        };
        let points = self.list(Self::small)?;
        let matrix = Matrix::new(dimension, storage, self.body.slice_ref(self.bytes()?));
        Ok(FieldVectors {
            field,
            points,
            matrix: matrix.ok_or(Flaw::Malformed("a matrix is not whole rows"))?,
        })
    }

    fn sparse(&mut self) -> Result<SparseVectors, Flaw> {
        let field = self.text()?.to_owned();
        let vectors = self.list(|input| {
            let (point, vector) = (input.small()?, SparseVector::from_stored(input.bytes()?));
            Ok((point, vector.or(Err(Flaw::Malformed("a sparse vector is malformed")))?))
        })?;
        Ok(SparseVectors { field, vectors })
    }
}
