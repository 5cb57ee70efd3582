//! Orders that compare no vectors. Every hit scores 1. These functions block, unless they say otherwise.

use std::hash::{BuildHasher, RandomState};

use parking_lot::Mutex;
use truenear_core::filter::Number;
use truenear_core::{Label, OrderBy, PointId, Predicate, work};
use truenear_payload::order_value;
use truenear_table::Hit;

use crate::collection::State;
use crate::error::check_deadline;
use crate::query::node::Node;
use crate::query::run::Ranked;
use crate::read::scroll::first_passing;
use crate::read::values;
use crate::view::View;
use crate::{Deadline, Result};

/// The longest page that an async thread reads itself. Only a request's first query may, so that a batch cannot hold it.
const INLINE_PAGE_MAX: usize = 256;

fn hit(label: Label) -> Hit {
    Hit { label, score: 1.0 }
}

fn filter(node: &Node) -> &Predicate {
    node.filter.as_deref().unwrap_or(&Predicate::Const(true))
}

pub fn by_id(view: &View, node: &Node, lowest: &[Label]) -> Result<Ranked> {
    let labels =
        first_passing(view, filter(node), (lowest, lowest.len() == view.count), &PointId::Int(0), node.k())?;
    Ok(labels.into_iter().map(hit).collect::<Vec<_>>().into())
}

pub fn at_random(view: &View, node: &Node) -> Result<Ranked> {
    let (random, (mut labels, _memory)) = (RandomState::new(), view.labels_passing(filter(node))?);
    let draw = |at: usize| {
        (!labels.is_empty()).then(|| labels.swap_remove(random.hash_one(at) as usize % labels.len()))
    };
    Ok((0..node.k()).map_while(draw).map(hit).collect::<Vec<_>>().into())
}

pub fn by_value(
    state: &State,
    view: &View,
    node: &Node,
    order: &OrderBy,
    deadline: Deadline,
) -> Result<Ranked> {
    let entries = match state.filter_index.ordered(view, order, node.host_search(deadline))? {
        Some(entries) => entries,
        None => first_in_payloads(view, node, order, deadline)?,
    };
    Ok(ranked(entries))
}

/// The same without blocking, for a short page with no filter, of a column that is ready. That takes less time than
/// waking another thread.
pub fn by_value_now(state: &State, view: &View, node: &Node, order: &OrderBy) -> Option<Ranked> {
    let is_short = node.filter.is_none() && node.query == 0 && node.k() <= INLINE_PAGE_MAX;
    is_short.then(|| state.filter_index.ordered_now(view, order, node.k()))?.map(ranked)
}

fn ranked(entries: Vec<(Number, Label)>) -> Ranked {
    let (order_values, hits) = entries.into_iter().map(|(value, label)| (value, hit(label))).unzip();
    Ranked { hits, order_values }
}

/// For a key whose column does not fit in memory. It reads the payload of every point that passes.
fn first_in_payloads(
    view: &View,
    node: &Node,
    order: &OrderBy,
    deadline: Deadline,
) -> Result<Vec<(Number, Label)>> {
    let directed =
        |ordering: std::cmp::Ordering| if order.descending { ordering.reverse() } else { ordering };
    let is_reached = |&(value, label): &(Number, Label)| {
        let by_id = || order.after.as_ref().map(|after| directed(view.id(label).cmp(after)).is_gt());
        order.start_from.is_none_or(|start| match value == start {
            true => by_id().unwrap_or(true),
            false => directed(value.cmp(&start)).is_gt(),
        })
    };
    let keep_first = |entries: &mut Vec<(Number, Label)>| {
        entries.sort_by(|a, b| {
            directed(a.0.cmp(&b.0).then_with(|| view.id_order(a.1).cmp(&view.id_order(b.1))))
        });
        entries.dedup();
        entries.truncate(node.k());
    };
    let first = Mutex::new(Vec::new());
    work::map(view.labels_passing(filter(node))?.0.chunks(values::STEP), |labels| {
        check_deadline(deadline)?;
        values::each(view, labels, &order.key, |at, values| {
            let (values, mut entries) = (values.iter().filter_map(|value| order_value(value)), first.lock());
            entries.extend(values.map(|value| (value, labels[at])).filter(is_reached));
            if entries.len() > 2 * node.k() + values::STEP {
                keep_first(&mut entries);
            }
            Ok(())
        })
    })?;
    let mut entries = first.into_inner();
    keep_first(&mut entries);
    Ok(entries)
}
