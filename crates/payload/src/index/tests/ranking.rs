//! Text conditions, BM25, sparse vectors, facets and orders at sizes that make the indexes merge and prune, each
//! against a plain evaluation.

use std::collections::{BTreeMap, BTreeSet};

use truenear_core::filter::{Key, Number, Term};
use truenear_core::{Bm25, OrderBy, SparseField, SparseVector, TextRank};

use super::*;
use crate::{Search, SparseView};

/// Low numbers are common, as words are.
fn skewed(rng: &mut StdRng) -> u32 {
    400_f64.powf(rng.random()) as u32
}

fn words(rng: &mut StdRng, len_max: usize) -> String {
    let words: Vec<_> = (0..rng.random_range(1..=len_max)).map(|_| format!("w{}", skewed(rng))).collect();
    words.join(" ")
}

fn payload(rng: &mut StdRng) -> Value {
    let text = match rng.random_range(0..200) {
        0..5 => json!(null),
        5..10 => json!([words(rng, 8), 7, "?", words(rng, 8)]),
        10 => json!(words(rng, 2) + &" w1".repeat(rng.random_range(250..300))),
        _ => json!(words(rng, 20)),
    };
    let value = |rng: &mut StdRng| match rng.random_range(0..8) {
        0 => json!(u64::MAX - u64::from(skewed(rng))),
        1 => json!(f64::from(skewed(rng)) / 2.0),
        2 => json!(rng.random_bool(0.5)),
        3 => json!(words(rng, 1)),
        _ => json!(skewed(rng) * [1, 1000][rng.random_range(0..2)]),
    };
    let values: Vec<_> = (0..[1, 1, 1, 0, 2, 20][rng.random_range(0..6)]).map(|_| value(rng)).collect();
    json!({"t": text, "n": rng.random_range(0..100), "v": values, "k": words(rng, 1)})
}

/// Calls `check` after each of some writes of all sizes.
fn through_writes(seed: u64, mut check: impl FnMut(&Fixture, &[Value], &mut StdRng)) {
    let rng = &mut StdRng::seed_from_u64(seed);
    let mut model: Vec<Value> = (0..2500).map(|_| payload(rng)).collect();
    let mut fixture = Fixture::roomy(model.len(), |i| model[i].clone());
    for (writes, len) in [(0, 0), (30, 1), (12, 40), (2, 1200)] {
        for _ in 0..writes {
            let labels: BTreeSet<usize> = (0..len).map(|_| rng.random_range(0..model.len())).collect();
            labels.iter().for_each(|&label| model[label] = payload(rng));
            fixture.write(labels, |i| model[i].clone());
        }
        check(&fixture, &model, rng);
    }
}

/// No filter, or one that passes few, some or most, and the same as a test of payloads.
fn filter(fixture: &Fixture, rng: &mut StdRng) -> (Option<Predicate>, impl Fn(&Value) -> bool + use<>) {
    let least = [0, 0, 20, 90, 99][rng.random_range(0..5)];
    let lower =
        || fixture.index.lower(&fixture.rows, &[&must(&from("n", least))], &NamedLabels::default(), None);
    ((least > 0).then(|| lower().unwrap().remove(0)), move |payload: &Value| {
        payload["n"].as_u64() >= Some(least)
    })
}

fn idf(documents: usize, having: usize) -> f64 {
    (1.0 + (documents as f64 - having as f64 + 0.5) / (having as f64 + 0.5)).ln()
}

fn assert_best(found: &[truenear_device::Hit], mut expected: Vec<(f32, u64, Label)>, k: usize) {
    expected.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    expected.truncate(k);
    let found: Vec<_> = found.iter().map(|hit| (hit.label, hit.score)).collect();
    assert_eq!(found, expected.iter().map(|&(score, _, label)| (label, score)).collect::<Vec<_>>());
}

#[test]
fn text_conditions_agree_with_a_test_of_every_payload() {
    through_writes(1, |fixture, _, rng| {
        for mode in ["text", "text_any", "phrase"].repeat(4) {
            fixture.lower(&json!({"key": "t", "match": {mode: words(rng, 3)}}));
        }
        fixture.lower(&json!([text("w1 w2"), {"key": "t", "match": {"phrase": "w1 w1 w2"}}, text("w1 w2")]));
    });
}

#[test]
fn prefixes_and_substrings_agree_with_a_test_of_every_payload_among_few_strings_and_many() {
    for distinct in [50, 6000] {
        let payload = |i: usize| match i % 100 {
            0 => json!({"path": Vec::from_iter((i..i + 20).map(|it| format!("/long/{}", it % distinct)))}),
            1 => json!({"path": [7, format!("/a/{}", i % distinct), "/b"]}),
            _ => json!({"path": format!("/a/{}", i % distinct)}),
        };
        let mut fixture = Fixture::roomy(6000, payload);
        for round in 0..2 {
            for (kind, part) in [("prefix", "/a/1"), ("prefix", "7"), ("substring", "21"), ("substring", "/")]
            {
                fixture.lower(&json!({"key": "path", "match": {kind: part}}));
            }
            fixture.write(0..300, |i| payload(i + 1 + round));
        }
    }
}

#[test]
fn bm25_gives_the_exact_best() {
    through_writes(2, |fixture, model, rng| {
        let texts: Vec<Vec<&str>> = Vec::from_iter(model.iter().map(|payload| {
            let strings = payload["t"].as_array().map_or(std::slice::from_ref(&payload["t"]), Vec::as_slice);
            strings
                .iter()
                .filter_map(Value::as_str)
                .flat_map(|it| it.split(' '))
                .filter(|&it| it != "?")
                .collect()
        }));
        for _ in 0..25 {
            let ((filter, passes), (corpus, counts)) = (filter(fixture, rng), filter(fixture, rng));
            let bm25 =
                [Bm25::default(), Bm25 { k: 0.0, b: 0.0 }, Bm25 { k: 5.0, b: 1.0 }][rng.random_range(0..3)];
            let rank = TextRank { key: Key::parse("t").unwrap(), text: words(rng, 6), bm25 };
            let (k, threshold) = ([1, 10, 200][rng.random_range(0..3)], rng.random_bool(0.2).then_some(3.0));
            let search = Search { filter: filter.as_ref(), threshold, k, deadline: None };
            let found = fixture.index.rank_text(&fixture.rows, &rank, corpus.as_ref(), search).unwrap();

            let counted =
                || texts.iter().zip(model).filter(|(it, payload)| !it.is_empty() && counts(payload));
            let documents = counted().count();
            let mean = counted().map(|(text, _)| text.len()).sum::<usize>() as f64 / documents as f64;
            let rarity = |word| idf(documents, counted().filter(|(text, _)| text.contains(&word)).count());
            let terms: BTreeMap<&str, f64> = rank.text.split(' ').map(|word| (word, rarity(word))).collect();
            let score = |text: &[&str]| {
                let share = |(word, idf): (&&str, &f64)| {
                    let count = text.iter().filter(|&other| other == word).count() as f64;
                    let norm = bm25.k * (1.0 - bm25.b + bm25.b * text.len() as f64 / mean);
                    (count > 0.0).then(|| idf * count * (bm25.k + 1.0) / (count + norm))
                };
                terms.iter().filter_map(share).reduce(|a, b| a + b).map(|sum| sum as f32)
            };
            let scored = (0..model.len()).filter(|&at| passes(&model[at]));
            let scored = scored.filter_map(|at| Some((score(&texts[at])?, !at as u64, at as Label)));
            assert_best(&found, scored.filter(|hit| hit.0 >= threshold.unwrap_or(0.0)).collect(), k);
        }
    });
}

#[test]
fn sparse_vectors_give_the_exact_best_with_either_sign() {
    let vector = |rng: &mut StdRng, len_max: usize| {
        let least = if rng.random_bool(0.03) { -4.0 } else { 0.0 };
        let len = rng.random_range(0..len_max);
        let terms: BTreeMap<u32, f32> =
            (0..len).map(|_| (skewed(rng), rng.random_range(least..4.0))).collect();
        let (indices, values): (Vec<_>, Vec<_>) = terms.into_iter().unzip();
        SparseVector::new(&indices, &values).unwrap()
    };
    let mut view = SparseView::new(SparseField { idf: true });
    through_writes(3, |fixture, model, rng| {
        for _ in 0..20 {
            (0..80).for_each(|_| view.set(rng.random_range(0..2500), vector(rng, 20)));
            view.clear(rng.random_range(0..2500));
            view.update_index();
        }
        let stored =
            || (0..2500).filter_map(|label| Some((label, view.vector(label)?, &model[label as usize])));
        for _ in 0..25 {
            let ((filter, passes), (corpus, counts)) = (filter(fixture, rng), filter(fixture, rng));
            let (query, k) = (vector(rng, 8), [1, 10, 2000][rng.random_range(0..3)]);
            let search = Search { filter: filter.as_ref(), threshold: None, k, deadline: None };
            let counted = || stored().filter(|(_, vector, payload)| !vector.is_empty() && counts(payload));
            let having =
                |index| counted().filter(|(_, it, _)| it.indices().any(|other| other == index)).count();
            let weigh = |(index, value)| (index, f64::from(value) * idf(counted().count(), having(index)));
            let weights: BTreeMap<u32, f64> = query.iter().map(weigh).collect();
            let scored = stored().filter(|(.., payload)| passes(payload)).filter_map(|(label, vector, _)| {
                let shares =
                    vector.iter().filter_map(|(index, it)| Some(weights.get(&index)? * f64::from(it)));
                Some((shares.reduce(|a, b| a + b)? as f32, view.ordinal(label), label))
            });
            assert_best(&view.search(&query, corpus.as_ref(), &search).unwrap(), scored.collect(), k);
        }
    });
}

/// The values under a key, as filters read them.
fn values<T: Ord>(payload: &Value, key: &str, read: impl Fn(&Json) -> Option<T>) -> BTreeSet<T> {
    let text = payload[key].to_string();
    Json::of_stored(text.as_bytes(), &|_| true).elements().iter().filter_map(read).collect()
}

#[test]
fn facets_agree_with_a_count_of_every_payload() {
    through_writes(4, |fixture, model, rng| {
        for (key, limit) in [("v", 9999), ("v", 30), ("k", 30), ("k", 9999), ("k", 100), ("n", 1)] {
            let (filter, passes) = filter(fixture, rng);
            let mut counts = BTreeMap::<Term, u64>::new();
            let terms =
                model.iter().filter(|it| passes(it)).flat_map(|it| values(it, key, |it| it.as_term()));
            terms.for_each(|term| *counts.entry(term).or_default() += 1);
            let mut expected = Vec::from_iter(counts);
            expected.sort_by_key(|&(_, count)| !count);
            expected.truncate(limit);
            let (key, filter) = (Key::parse(key).unwrap(), filter.unwrap_or(Predicate::Const(true)));
            assert_eq!(fixture.index.facet(&fixture.rows, &key, &filter, limit, None), Ok(Some(expected)));
        }
    });
}

#[test]
fn pages_agree_with_a_sort_of_every_value() {
    through_writes(5, |fixture, model, rng| {
        let entries = (0..).zip(model).flat_map(|(label, payload)| {
            values(payload, "v", |it| it.as_number())
                .into_iter()
                .map(move |it| (it, fixture.rows.id(label), label))
        });
        let mut sorted: Vec<(Number, PointId, Label)> = entries.collect();
        sorted.sort();
        for round in 0..60 {
            sorted.reverse();
            let ((filter, passes), descending) = (filter(fixture, rng), round % 2 == 0);
            let (at, k) = (rng.random_range(0..sorted.len()), [1, 20, 9999][rng.random_range(0..3)]);
            let (start_from, after, first) = match round % 3 {
                0 => (None, None, 0),
                1 => (Some(sorted[at].0), None, sorted.iter().position(|it| it.0 == sorted[at].0).unwrap()),
                _ => (Some(sorted[at].0), Some(sorted[at].1.clone()), at + 1),
            };
            let order = OrderBy { key: Key::parse("v").unwrap(), descending, start_from, after };
            let search = Search { filter: filter.as_ref(), threshold: None, k, deadline: None };
            let expected = sorted[first..].iter().filter(|it| passes(&model[it.2 as usize])).take(k);
            let expected = expected.map(|it| (it.0, it.2)).collect();
            assert_eq!(fixture.index.ordered(&fixture.rows, &order, search), Ok(Some(expected)));
        }
    });
}
