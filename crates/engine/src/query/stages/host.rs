//! The searches that no device runs: by text, by a sparse vector, or by a vector against which every point scores 0.

use futures_util::{StreamExt, stream};
use truenear_core::{Predicate, Quoted, RequestError, TextRank, work};
use truenear_payload::TopK;
use truenear_table::Hit;

use crate::collection::State;
use crate::error::check_deadline;
use crate::query::node::{Method, Node, Target};
use crate::query::run::{HIT_BYTES, Run};
use crate::query::vectors::{Field, Vector};
use crate::view::View;
use crate::{Deadline, EngineError, Result};

/// One request's searches that run at once.
const PARALLEL_MAX: usize = 4;

/// A search's hits, or the fault of its query.
pub type Searched = Result<Vec<Hit>, Box<RequestError>>;

impl Run {
    /// It borrows nothing, so the devices can search meanwhile. The hits' memory is held until the caller keeps them.
    pub fn search_on_host(
        &self,
        nodes: Vec<Node>,
    ) -> impl Future<Output = Result<(Vec<Searched>, work::Held)>> + use<> {
        let (state, view, deadline) = (self.state.clone(), self.view.clone(), self.deadline);
        let (mut hits_left, too_many) = (self.hits_left(), self.too_many_hits());
        let start = move |node: Node| {
            let (state, view) = (state.clone(), view.clone());
            work::run(move || match search(&state, &view, &node, deadline) {
                Err(EngineError::Request(fault)) => Ok(Err(Box::new(fault))),
                other => other.map(Ok),
            })
        };
        async move {
            let (mut all, mut memory) = (Vec::new(), work::hold(0)?);
            let mut searches = stream::iter(nodes).map(start).buffered(PARALLEL_MAX);
            while let Some(searched) = searches.next().await {
                let count = all.push_mut(searched?).as_ref().map_or(0, Vec::len);
                hits_left = hits_left.checked_sub(count).ok_or_else(|| too_many.clone())?;
                memory.grow(count * HIT_BYTES / 2)?;
            }
            Ok((all, memory))
        }
    }
}

fn search(state: &State, view: &View, node: &Node, deadline: Deadline) -> Result<Vec<Hit>> {
    check_deadline(deadline)?;
    match &node.method {
        Method::Text(rank) => by_text(state, view, node, rank, deadline),
        Method::Nearest(Field::Sparse(at), Target::Vector(Vector::Sparse(terms))) => {
            Ok(view.sparse[*at].search(terms, node.corpus.as_deref(), &node.host_search(deadline))?)
        }
        Method::Nearest(field, _) => {
            let mut best = TopK::new(node.k(), node.threshold);
            let (labels, _memory) = field.labels(view, node.filter.as_deref())?;
            for label in labels {
                best.offer(Hit { label, score: 0.0 }, field.ordinal(view, label));
            }
            Ok(best.finish())
        }
        _ => Err(EngineError::Internal("a stage that is no search was taken for one")),
    }
}

/// Refuses a key that is neither declared nor used, since a hybrid search would go on as if it had no text.
fn by_text(state: &State, view: &View, node: &Node, rank: &TextRank, deadline: Deadline) -> Result<Vec<Hit>> {
    let index = &state.filter_index;
    let hits = index.rank_text(view, rank, node.corpus.as_deref(), node.host_search(deadline))?;
    if hits.is_empty()
        && !view.declared.has_text_index(&rank.key)
        && !index.has_words(view, &rank.key, view.scope.as_deref(), deadline)?
        && view.count_passing(&view.in_scope(Predicate::Const(true)))? > 0
    {
        let problem = format!(
            "no point has a word under {}; name the key that holds the text, or declare a text index on this one",
            Quoted(&rank.key.to_string())
        );
        return Err(RequestError::Unusable { what: "the payload key to rank by", problem }.into());
    }
    Ok(hits)
}
