//! Discovery, feedback, formulas, rounds of groups and distance matrices: their part of the model, and their own cases.

use std::sync::Arc;

use rand::RngExt;
use serde_json::json;
use truenear_core::filter::Term;
use truenear_core::formula::{Expression, Formula};
use truenear_core::{Dialect, Feedback, Grouping};

use super::histories::History;
use super::model::{self, Model, Terms, similarity};
use super::*;
use crate::support::*;

pub fn rank(history: &mut History, using: &str) -> Rank {
    let (count, target) = (history.rng.random_range(0..4), history.example(using));
    match history.rng.random_range(0..3) {
        2 => {
            let examples = (0..count).map(|_| history.example(using)).collect();
            let scores = (0..count).map(|_| history.rng.random_range(0..3) as f32).collect();
            let a = [1.0, 0.5, -1.0][history.rng.random_range(0..3)];
            Rank::Feedback(Box::new(Feedback { target, examples, scores, a, b: 2.0, c: 0.25 }))
        }
        kind => {
            let pairs = (0..count).map(|_| [history.example(using), history.example(using)]).collect();
            if kind == 0 { Rank::Discover { target, pairs } } else { Rank::Context(pairs) }
        }
    }
}

pub fn score(stage: &Query, examples: &[Terms], row: &Terms) -> f64 {
    let near: Vec<_> = examples.iter().map(|example| similarity(&stage.field, example, row)).collect();
    let sigmoid = |x: f64| x / (1.0 + x.abs());
    match &stage.rank {
        Rank::Discover { .. } => {
            let side = |pair: &[f64]| f64::from(pair[0].partial_cmp(&pair[1]).unwrap() as i8);
            near[1..].chunks(2).map(side).sum::<f64>() + 0.5 * (sigmoid(near[0]) + 1.0)
        }
        Rank::Feedback(feedback) => {
            let mut total = f64::from(feedback.a) * near[0];
            for (better, near_better) in feedback.scores.iter().zip(&near[1..]) {
                for (worse, near_worse) in feedback.scores.iter().zip(&near[1..]).filter(|it| it.0 < better) {
                    total += f64::from((better - worse).powf(feedback.b) * feedback.c)
                        * (near_better - near_worse);
                }
            }
            total
        }
        _ => near.chunks(2).map(|pair| sigmoid((pair[0] - pair[1] - f64::from(f32::EPSILON)).min(0.0))).sum(),
    }
}

pub fn boost() -> Rank {
    let large =
        json!({"must": [{"key": "n", "range": {"gte": 0}}, {"key": "n", "values_count": {"lte": 1}}]});
    let even = json!({"key": "even", "match": {"value": true}});
    let expression =
        json!({"sum": ["$score", {"mult": [-2, "$score[1]", even]}, {"mult": [large, "n", 0.125]}]});
    let expression = Expression::parse(&expression.to_string()).unwrap();
    Rank::Formula(Arc::new(Formula::new(expression, Some(r#"{"$score[1]":3}"#)).unwrap()))
}

/// What [`boost`] gives.
pub fn boosted(model: &Model, stage: &Query, sources: &[model::Hits]) -> model::Hits {
    let mut hits = model::Hits::new();
    for &(id, _) in sources.iter().flatten() {
        let score = |at: usize| Some(f64::from(sources.get(at)?.iter().find(|hit| hit.0 == id)?.1));
        let payload = &model.points[&id].payload;
        let second = if payload["even"] == true { -2.0 * score(1).unwrap_or(3.0) } else { 0.0 };
        let total =
            (score(0).unwrap_or(0.0) + second + payload["n"].as_f64().unwrap_or(0.0) / 8.0) as f32 + 0.0;
        if hits.iter().all(|hit| hit.0 != id) && stage.threshold.is_none_or(|least| total >= least) {
            hits.push((id, total));
        }
    }
    hits.sort_by(|a, b| b.1.total_cmp(&a.1));
    hits
}

/// Point `i` lies at `[values[i]]` in every dense field, and is in the group `groups[i]`.
async fn line(rig: &Rig, values: &[f32], groups: &str) -> Collection {
    let docs = rig.create("docs", every_field(1)).await;
    let point = |((&value, group), id): ((&f32, char), u64)| {
        (id, json!({"g": group}).to_string(), DENSE.map(|(name, _)| (name, dense(&[value]))).to_vec())
    };
    upsert(&docs, batch(&docs, values.iter().zip(groups.chars().cycle()).zip(0..).map(point))).await;
    docs
}

#[tokio::test]
async fn qdrants_groups_ask_a_prefetch_again_and_native_ones_do_not() {
    let rig = Rig::new();
    let docs = line(&rig, &[3.0, 2.0, 1.0], "aba").await;
    let nearest = |k| stage("dot", vec![1.0].into(), k);
    for (dialect, expected) in [(Dialect::Qdrant, &[(0, 3.0), (2, 1.0)][..]), (Dialect::Native, &[(0, 3.0)])]
    {
        let query = Query { prefetch: vec![nearest(1)], ..nearest(1) };
        let grouping = Grouping { key: key("g"), groups: 1, size: 2 };
        let found = docs.query_groups(query, dialect, grouping, None).await.unwrap();
        assert_eq!(found.groups, [(Term::Keyword("a".into()), 0..expected.len())]);
        assert_eq!(scored(&found.hits), expected);
    }
}

#[tokio::test]
async fn a_discovery_finds_the_best_however_far_from_the_target_they_are() {
    let rig = Rig::new();
    let docs = line(&rig, &Vec::from_iter((0..3000).map(|at| at as f32)), "a").await;
    for first in [20, 200, 2900] {
        let pairs = vec![[dense(&[first as f32]), dense(&[first as f32 - 1.0])]];
        for rank in [Rank::Discover { target: dense(&[0.0]), pairs: pairs.clone() }, Rank::Context(pairs)] {
            let found = ranked(&docs, stage("manhattan", rank, 3)).await;
            assert_eq!(Vec::from_iter(found.iter().map(|hit| hit.0)), [first, first + 1, first + 2]);
        }
    }
}

#[tokio::test]
async fn a_distance_matrix_has_each_sampled_points_nearest_among_the_others() {
    let rig = Rig::new();
    let docs = line(&rig, &[0.0, 0.5, 1.0, 2.0, 5.0, 9.0], "ab").await;
    let matrix = |filter, sample, k| docs.distance_matrix("l2".into(), filter, sample, k, None);
    let found = matrix(Some(matching("g", "a")), 10, 1).await.unwrap();
    assert_eq!((found.ids, found.entries), (ids([0, 2, 4]), vec![(0, 1, 1.0), (1, 0, 1.0), (2, 1, 4.0)]));
    let found = matrix(None, 4, u64::MAX).await.unwrap();
    assert_eq!((found.ids.len(), found.entries.len()), (4, 12));
    assert!(matrix(Some(matching("g", "c")), 4, 1).await.unwrap().ids.is_empty());
}
