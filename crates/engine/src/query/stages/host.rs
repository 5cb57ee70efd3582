//! Ranking by the text under a payload key.

use truenear_core::{Predicate, Quoted, RequestError, TextRank};

use crate::collection::State;
use crate::query::node::Node;
use crate::query::run::Ranked;
use crate::view::View;
use crate::{Deadline, Result};

/// Refuses a key that is neither declared nor used, since a hybrid search would go on as if it had no text. Blocks.
pub fn by_text(
    state: &State,
    view: &View,
    node: &Node,
    rank: &TextRank,
    deadline: Deadline,
) -> Result<Ranked> {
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
    Ok(hits.into())
}
