//! Orders that compare no vectors. Every hit scores 1. These functions block.

use std::hash::{BuildHasher, RandomState};

use rayon::prelude::*;
use truenear_core::filter::{Json, Number};
use truenear_core::{Label, OrderBy, PointId, Predicate};
use truenear_payload::TopK;
use truenear_table::Hit;

use crate::error::check_deadline;
use crate::query::node::Node;
use crate::query::run::Ranked;
use crate::read::scroll::lowest_passing;
use crate::read::values;
use crate::view::View;
use crate::{Deadline, Result};

fn hit(label: Label) -> Hit {
    Hit { label, score: 1.0 }
}

fn filter(node: &Node) -> &Predicate {
    node.filter.as_deref().unwrap_or(&Predicate::Const(true))
}

pub fn by_id(view: &View, node: &Node) -> Ranked {
    let labels = lowest_passing(view, filter(node), &PointId::Int(0), node.k());
    labels.into_iter().map(hit).collect::<Vec<_>>().into()
}

pub fn at_random(view: &View, node: &Node) -> Ranked {
    let (shuffle, mut best) = (RandomState::new(), TopK::new(node.k(), None));
    for label in view.labels_passing(filter(node)) {
        best.offer(hit(label), shuffle.hash_one(label));
    }
    best.finish().into()
}

fn order_value(value: &Json) -> Option<Number> {
    value.as_number().or_else(|| Some(Number::Int(value.as_datetime()?.0.into())))
}

/// Reads the payload of every point that passes.
pub fn by_value(view: &View, node: &Node, order: &OrderBy, deadline: Deadline) -> Result<Ranked> {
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
    let read = |labels: &[Label]| -> Result<_> {
        check_deadline(deadline)?;
        let mut entries = Vec::new();
        values::each(view, labels, &order.key, |at, values| {
            let values = values.iter().filter_map(|value| order_value(value));
            entries.extend(values.map(|value| (value, labels[at])).filter(is_reached));
            if entries.len() > 2 * node.k() + values::STEP {
                keep_first(&mut entries);
            }
            Ok(())
        })?;
        Ok(entries)
    };
    let join = |mut entries: Vec<_>, more| {
        entries.extend::<Vec<_>>(more);
        if entries.len() > 2 * node.k() {
            keep_first(&mut entries);
        }
        Ok(entries)
    };
    let mut entries =
        view.labels_passing(filter(node)).par_chunks(values::STEP).map(read).try_reduce(Vec::new, join)?;
    keep_first(&mut entries);
    let (order_values, hits) = entries.into_iter().map(|(value, label)| (value, hit(label))).unzip();
    Ok(Ranked { hits, order_values })
}
