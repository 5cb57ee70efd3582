//! Searches whose queries and results stay on the device, in a buffer that another process shares.

use truenear_core::limits::{QUERIES_MAX, RANK_MAX};
use truenear_core::{Query, RequestError, cost_of_ids, offload};
use truenear_table::{DeviceError, IdMap, Session, SessionError, SessionSearch, SessionShape, Source};

use super::plan::{Plan, plan};
use crate::view::View;
use crate::view::field::FieldView;
use crate::{Collection, Deadline, EngineError, Result};

impl Collection {
    /// Opens a session on the card that holds `field`. [`SessionShape`] explains the rest.
    pub async fn open_session(
        &self,
        field: &str,
        queries_max: u32,
        k_max: u32,
        exclusion_ids: u64,
    ) -> Result<Session> {
        self.0.check_unsharded("device input")?;
        RequestError::check_range("queries_max", "`queries_max`", queries_max.into(), QUERIES_MAX)?;
        RequestError::check_range("k_max", "`k_max`", k_max.into(), RANK_MAX as usize)?;
        let view = self.view(None).await?;
        id_map(&view)?;
        let table = &self.session_field(&view, field)?.table;
        let shape = SessionShape { dimension: table.field().dimension, queries_max, k_max, exclusion_ids };
        Ok(Session::open(table, shape).await?)
    }

    /// Searches with the first `queries` rows of the session's buffer, once its client has written them.
    /// It returns when the work is queued on the device, whose `done` event then tells of the end.
    pub async fn search_session(
        &self,
        session: &Session,
        turn: u64,
        queries: u32,
        options: Query,
        deadline: Deadline,
    ) -> Result<()> {
        let shape = session.shape();
        if options.with_payload || options.with_vector {
            return Err(
                RequestError::rule("with_payload", "and `with_vector` do not go with device input").into()
            );
        }
        let what = "the number of queries in this session";
        RequestError::check_range("queries", what, queries.into(), shape.queries_max as usize)?;
        let rank = options.offset.saturating_add(options.k) as usize;
        RequestError::check_limit("`offset` + `k` in this session", rank, shape.k_max as usize)?;
        session.begin(turn)?;
        match self.try_session(session, turn, queries, options.clone(), deadline).await {
            Err(EngineError::Device(DeviceError::Session(SessionError::NotReady))) => {
                session.until_ready(deadline).await?;
                self.try_session(session, turn, queries, options, deadline).await
            }
            ended => ended,
        }
    }

    fn session_field<'a>(&self, view: &'a View, name: &str) -> Result<&'a FieldView> {
        let field = view.schema.field(self.name(), name)?;
        field.check_single()?;
        Ok(&view.fields[field.index])
    }

    async fn try_session(
        &self,
        session: &Session,
        turn: u64,
        queries: u32,
        options: Query,
        deadline: Deadline,
    ) -> Result<()> {
        let (shape, offset, k) = (session.shape(), options.offset, options.k);
        // All the queries have the same options, so the plan of one placeholder serves them all.
        let (name, rank) = (options.field.clone(), vec![1.0; shape.dimension as usize].into());
        let Plan { run, nodes, .. } = plan(self, Query { rank, ..options }.into(), deadline).await?;
        let view = run.view;
        let mut search = SessionSearch {
            turn,
            count: queries as usize,
            query: nodes[0].device_query(Source::Vector(0)),
            offset: offset as u32,
            k: k as u32,
            ids: id_map(&view)?,
            deadline,
            probing: None,
        };
        let field = self.session_field(&view, &name)?;
        if let Some(recall) = nodes[0].recall {
            field.calibration.plan_session(&field.table, session, &mut search, recall).await?;
        }
        Ok(session.search(&field.table, search)?.await.map(drop)?)
    }
}

fn id_map(view: &View) -> Result<IdMap> {
    let texts = match view.scope.as_deref().filter(|_| view.text_id_count > 0) {
        Some(scope) => offload(cost_of_ids(view.count), || {
            let has_text_id = |&label: &_| view.text_id(label).is_some();
            view.labels_passing(scope).map(|(labels, _)| labels.into_iter().filter(has_text_id).count())
        })?,
        None => view.text_id_count,
    };
    if texts > 0 {
        return Err(DeviceError::from(SessionError::TextIds(texts)).into());
    }
    Ok(view.id_offset.map_or_else(|| IdMap::Wide(view.int_ids.clone()), IdMap::Offset))
}
