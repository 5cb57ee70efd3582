//! The messages that write and read points.

use bytes::Bytes;
use truenear_core::{
    BatchBuilder, DEFAULT_FIELD, FieldVectors, Item, Matrix, Payload, PayloadEdit, PointBatch, PointId,
    Points, RequestError, Selector, WriteMode, work,
};
use truenear_engine::Collection;
use truenear_guard::rest::WithPayload;
use truenear_proto::v1 as pb;

use super::columns::{
    given, known, read_dense, read_id, read_ids, read_matrix, write_packed_points, write_point,
};
use super::sparse::{read_sparse, read_sparse_columns};
use crate::filters::{parse_filter, parse_write_filter};
use crate::ranking::order_by;
use crate::scroll::PageRequest;
use crate::{ApiError, Result, offload};

pub fn read_mode(mode: i32) -> Result<WriteMode> {
    Ok(match known("mode", mode)? {
        pb::WriteMode::Upsert => WriteMode::Upsert,
        pb::WriteMode::Insert => WriteMode::Insert,
    })
}

pub fn read_points(
    collection: &Collection,
    points: Vec<pb::Point>,
    packed: Option<pb::PackedPoints>,
) -> Result<PointBatch> {
    match packed {
        None => read_listed_points(collection, points),
        Some(packed) if points.is_empty() => read_packed_points(collection, packed),
        Some(_) => Err(ApiError::rule("points", "and `packed` cannot both be given")),
    }
}

fn read_listed_points(collection: &Collection, points: Vec<pb::Point>) -> Result<PointBatch> {
    let mut batch = BatchBuilder::new(collection.name(), collection.schema());
    for (at, pb::Point { id, vector, vectors, sparse, payload }) in points.into_iter().enumerate() {
        let id = read_id(id)
            .ok_or_else(|| ApiError::malformed(format!("`points[{at}]`"), "missing field `id`"))?;
        let default = (!vector.is_empty()).then_some((DEFAULT_FIELD, &vector[..]));
        batch.push(id.clone(), payload.as_bytes(), default)?;
        for (field, vector) in vectors {
            batch.push_dense(&field, &read_dense(vector)?)?;
        }
        for (field, vector) in sparse {
            batch.push_sparse(&field, read_sparse(vector, Item::Point(id.clone()))?)?;
        }
    }
    Ok(batch.finish())
}

fn read_packed_points(collection: &Collection, packed: pb::PackedPoints) -> Result<PointBatch> {
    let pb::PackedPoints { ids, first_id, vectors, sparse, payloads } = packed;
    let columns = vectors.into_iter().map(|mut column| {
        let matrix =
            column.matrix.take().ok_or_else(|| ApiError::rule("vectors", "has an entry with no `matrix`"));
        Ok((column, read_matrix(matrix?)?))
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let ids: Vec<PointId> = match (ids, first_id) {
        (ids @ Some(_), None) => read_ids(ids)?.iter().collect(),
        (None, Some(first_id)) => PointId::range(
            first_id,
            columns.iter().map(|(column, matrix)| count_of(column, matrix)).max().unwrap_or(0),
        )?,
        _ => return Err(ApiError::rule("ids", "or `first_id` is needed, and only one of them")),
    };
    let vectors = columns.into_iter().map(|(column, matrix)| read_column(collection, column, matrix, &ids));
    let vectors = vectors.collect::<Result<_>>()?;
    if !payloads.is_empty() {
        RequestError::check_count((payloads.len(), "payloads"), (ids.len(), "ids"))?;
    }
    let (payloads, sparse) = (parse_payloads(&ids, &payloads)?, read_sparse_columns(sparse, &ids)?);
    Ok(PointBatch { ids, payloads, vectors, sparse })
}

/// On several cores, since a stream's next message waits for this.
fn parse_payloads(ids: &[PointId], texts: &[Bytes]) -> Result<Vec<Payload>> {
    const CHUNK: usize = 256;
    let parse = |(id, json): (&PointId, &Bytes)| {
        Payload::parse(json).map_err(|fault| ApiError::from(fault.of(Item::Point(id.clone()))))
    };
    let chunks = ids.chunks(CHUNK).zip(texts.chunks(CHUNK));
    let parsed =
        work::map(chunks, |(ids, texts)| ids.iter().zip(texts).map(parse).collect::<Result<Vec<_>>>())?;
    Ok(parsed.into_iter().flatten().collect())
}

/// The number of points that have a vector in the column.
fn count_of(column: &pb::FieldVectors, matrix: &Matrix) -> usize {
    if column.lengths.is_empty() { matrix.rows() } else { column.lengths.len() }
}

fn read_column(
    collection: &Collection,
    column: pb::FieldVectors,
    matrix: Matrix,
    ids: &[PointId],
) -> Result<FieldVectors> {
    let (count, pb::FieldVectors { field, matrix: _, mut points, lengths }) =
        (count_of(&column, &matrix), column);
    if points.is_empty() {
        RequestError::check_count((count, "vectors"), (ids.len(), "ids"))?;
        points.extend(0..ids.len() as u32);
    }
    if !lengths.is_empty() {
        collection.schema().field(collection.name(), &field)?.check_multi(1, || Item::Member("lengths"))?;
        return Ok(FieldVectors::ragged(field, &points, &lengths, matrix)?);
    }
    if !points.is_sorted_by(|a, b| a < b) {
        return Err(ApiError::rule("vectors", "must name points of the batch, in ascending order"));
    }
    Ok(FieldVectors { field, points, matrix })
}

/// The points in one of their two forms.
pub fn write_points(points: Points, packed: bool) -> (Vec<pb::Point>, Option<pb::PackedPoints>) {
    offload(points.encoding_cost(), || match packed {
        true => (Vec::new(), Some(write_packed_points(points))),
        false => ((0..points.len()).map(|at| write_point(&points, at)).collect(), None),
    })
}

pub fn read_deletion(
    collection: &Collection,
    selection: Option<pb::delete_points_request::Selection>,
) -> Result<Selector> {
    use pb::delete_points_request::Selection;
    match selection {
        Some(Selection::Ids(ids)) => selector(collection, Some(ids), "", false),
        Some(Selection::Filter(filter)) => selector(collection, None, &filter, false),
        Some(Selection::All(all)) => selector(collection, None, "", all),
        None => selector(collection, None, "", false),
    }
}

pub fn read_edit(
    collection: &Collection,
    selection: Option<pb::edit_payload_request::Selection>,
    set: &str,
    unset: Vec<String>,
) -> Result<(Selector, PayloadEdit)> {
    use pb::edit_payload_request::Selection;
    let selector = match selection {
        Some(Selection::Ids(ids)) => selector(collection, Some(ids), "", false),
        Some(Selection::Filter(filter)) => selector(collection, None, &filter, false),
        Some(Selection::All(all)) => selector(collection, None, "", all),
        None => selector(collection, None, "", false),
    }?;
    let unset = Some(unset).filter(|keys| !keys.is_empty());
    Ok((selector, PayloadEdit::new(given(set).map(str::as_bytes), unset)?))
}

fn selector(collection: &Collection, ids: Option<pb::Ids>, filter: &str, all: bool) -> Result<Selector> {
    let ids = ids.map(|ids| read_ids(Some(ids))).transpose()?;
    Ok(Selector::one_of(ids, parse_write_filter(collection, given(filter))?, all)?)
}

pub fn read_with_payload(with_payload: bool, keys: Option<pb::PayloadKeys>) -> Result<WithPayload> {
    match keys {
        Some(pb::PayloadKeys { keys, exclude }) => WithPayload::keys(&keys, !exclude),
        None => Ok(WithPayload::All(with_payload)),
    }
}

pub fn read_scroll(request: pb::ScrollRequest) -> Result<PageRequest> {
    Ok(PageRequest {
        filter: parse_filter(given(&request.filter))?,
        limit: request.limit.map(u64::from),
        cursor: given(&request.cursor).map(str::to_owned),
        order_by: order_by(given(&request.order_by), request.descending)?,
        with_payload: read_with_payload(request.with_payload.unwrap_or(true), request.payload_keys)?,
        with_vector: request.with_vector,
    })
}
