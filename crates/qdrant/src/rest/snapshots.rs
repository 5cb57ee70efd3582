//! The routes for snapshots.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use truenear_engine::{Engine, SnapshotInfo};
use truenear_guard::Access::{Read, Write};
use truenear_guard::rest::body_chunks;
use truenear_guard::{ApiError, Placement, Routes};

use super::exchange::{Exchange, parameters};
use crate::error::{Error, Result};

/// The parser holds whatever it has not made into a piece of the file yet.
const HELD_BYTES_MAX: usize = 16 << 20;

pub fn routes() -> Routes<Engine> {
    let path = "/collections/{name}/snapshots";
    let saved =
        [(path, false), ("/snapshots", true)].into_iter().fold(super::new(), |routes, (path, is_full)| {
            let one = format!("{path}/{{item}}");
            routes
                .get(path, Read, move |it| list(it, is_full))
                .post(path, Write, move |it| create(it, is_full))
                .get(&one, Read, move |it| download(it, is_full))
                .delete(&one, Write, move |it| delete(it, is_full))
        });
    // A cluster's snapshots are its leader's files, so that every node gives the same answers.
    saved
        .placed(Placement::Leader, &["/snapshots", "{item}"])
        .put(&format!("{path}/recover"), Write, recover)
        .post(&format!("{path}/upload"), Write, upload)
        .streamed()
}

fn described(SnapshotInfo { about, expires }: SnapshotInfo) -> Value {
    // Qdrant's times here are in UTC, and do not say so.
    let text = |time: SystemTime| humantime::format_rfc3339_seconds(time).to_string().replace('Z', "");
    let mut description = json!({
        "name": about.name, "creation_time": text(about.created), "size": about.bytes, "checksum": about.checksum,
    });
    if let Some(time) = expires {
        description["expiry_time"] = text(time).into();
    }
    description
}

async fn list(it: Exchange, is_full: bool) -> Result<Response> {
    it.reply(Value::from_iter(it.call.list_snapshots(is_full)?.into_iter().map(described)))
}

async fn create(it: Exchange, is_full: bool) -> Result<Response> {
    let saving = it.call.create_snapshot(is_full)?;
    if it.wait == Some(false) { Ok(it.accepted()) } else { it.reply(described(saving.await?)) }
}

async fn delete(it: Exchange, is_full: bool) -> Result<Response> {
    it.call.delete_snapshot(is_full, it.path.item.clone()).await?;
    done(&it)
}

fn done(it: &Exchange) -> Result<Response> {
    if it.wait == Some(false) { Ok(it.accepted()) } else { it.reply(true) }
}

async fn download(it: Exchange, is_full: bool) -> Result<Response> {
    let (SnapshotInfo { about, .. }, chunks) = it.call.download_snapshot(is_full, it.path.item.clone())?;
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_LENGTH, about.bytes.to_string()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{}\"", about.name)),
    ];
    Ok((StatusCode::OK, headers, Body::from_stream(chunks)).into_response())
}

/// `priority` chooses between a snapshot and other replicas. Here every replica takes the snapshot.
#[derive(Deserialize)]
struct Recovery {
    location: Option<String>,
    checksum: Option<String>,
    priority: Option<String>,
}

impl Recovery {
    fn check(&self) -> Result<()> {
        match self.priority.as_deref() {
            None | Some("snapshot" | "replica" | "no_sync") => Ok(()),
            Some(_) => Err(Error::malformed("`priority`", "expected `snapshot`, `replica` or `no_sync`")),
        }
    }
}

async fn recover(it: Exchange) -> Result<Response> {
    let recovery: Recovery = it.parse_config()?;
    recovery.check()?;
    let location = recovery.location.ok_or_else(|| Error::missing("location"))?;
    it.call.recover_snapshot(&location, recovery.checksum).await?;
    done(&it)
}

async fn upload(State(engine): State<Engine>, request: Request) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let it = Exchange::new(&mut parts, Bytes::new(), &engine).await?;
    engine.check_manage(&it.path.name)?;
    let recovery: Recovery = parameters(&parts.uri)?;
    recovery.check()?;
    let media_type = parts.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let boundary = multer::parse_boundary(media_type.unwrap_or_default()).map_err(|_| {
        Error::malformed("Content-Type", "expected multipart/form-data, with a part named `snapshot`")
    })?;
    it.call.upload_snapshot(file_in(body, boundary), recovery.checksum).await?;
    done(&it)
}

/// The pieces of the form's part named `snapshot`.
fn file_in(body: Body, boundary: String) -> impl Stream<Item = Result<Bytes, ApiError>> + Send {
    let held = Arc::new(AtomicUsize::new(0));
    let released = held.clone();
    // The parser reads for as long as its source is ready, and may miss a first boundary that comes along with the
    // end. So the source yields before each piece, and before its end.
    let paced = stream::unfold(body_chunks(body).boxed(), |mut chunks| async {
        tokio::task::yield_now().await;
        chunks.next().await.map(|chunk| (chunk, chunks))
    });
    let bounded = paced.map(move |chunk| match chunk? {
        chunk if held.fetch_add(chunk.len(), Relaxed) < HELD_BYTES_MAX => Ok(chunk),
        _ => {
            Err(ApiError::malformed("the form", "too many of its bytes are not of the part named `snapshot`"))
        }
    });
    let mut form = multer::Multipart::new(bounded, boundary);
    let part = async move {
        while let Some(part) = form.next_field().await? {
            if part.name() == Some("snapshot") {
                return Ok(part);
            }
        }
        Err(multer::Error::StreamReadFailed(
            ApiError::malformed("the form", "it has no part named `snapshot`").into(),
        ))
    };
    stream::once(part).try_flatten().inspect(move |_| released.store(0, Relaxed)).map_err(|error| match error
    {
        multer::Error::StreamReadFailed(cause) => {
            cause.downcast().map_or_else(|cause| ApiError::malformed("the form", cause), |own| *own)
        }
        error => ApiError::malformed("the form", error),
    })
}
