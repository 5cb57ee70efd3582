//! Declared indexes, ranking by text, and the columns that are ready after a restart.

use std::collections::BTreeMap;

use rand::prelude::*;
use serde_json::{Value, json};
use truenear_core::filter::{Key, Term};
use truenear_core::{Bm25, Code, Facet, Metric, OrderBy, PointId, Query, Rank, Selector, TextRank};
use truenear_engine::{Collection, IndexKind, PayloadIndex, Result};

use crate::erasure::{compact, holds};
use crate::support::*;
use crate::tenants::docs_of;

fn text_index(options: Value) -> PayloadIndex {
    PayloadIndex { text: serde_json::from_value(options).unwrap(), ..IndexKind::Text.into() }
}

fn has(key: &str, words: &str) -> Value {
    json!({"must": {"key": key, "match": {"text": words}}})
}

fn by_text(text: &str) -> Rank {
    Rank::Text(TextRank { key: Key::parse("t").unwrap(), text: text.into(), bm25: Bm25::default() })
}

fn by_number() -> Rank {
    Rank::OrderBy(OrderBy { key: Key::parse("n").unwrap(), descending: false, start_from: None, after: None })
}

async fn scored(docs: &Collection, query: Query) -> Result<Vec<(u64, f32)>> {
    let hits = docs.query(query, None).await?;
    let id = |id| if let PointId::Int(id) = id { id } else { panic!("{id} was never written") };
    Ok(hits.points.ids.iter().map(id).zip(hits.scores.iter().copied()).collect())
}

async fn found(docs: &Collection, rank: Rank, condition: Value) -> Vec<u64> {
    let query = Query { rank, filter: Some(filter(condition)), ..top(1000) };
    scored(docs, query).await.unwrap().into_iter().map(|(id, _)| id).collect()
}

async fn facet(docs: &Collection, key: &str) -> Vec<(Term, u64)> {
    docs.facet(Facet { key: Key::parse(key).unwrap(), filter: None, limit: 1000 }, None).await.unwrap()
}

async fn write(docs: &Collection, payloads: impl IntoIterator<Item = (u64, Value)>) {
    let texts: Vec<_> = payloads.into_iter().map(|(id, payload)| (id, payload.to_string())).collect();
    put(docs, &texts.iter().map(|(id, text)| (*id, &[1.0][..], &**text)).collect::<Vec<_>>()).await;
}

#[tokio::test]
async fn a_declaration_changes_how_its_key_is_read_until_it_is_forgotten() {
    for filter_bytes_max in [1 << 30, 0] {
        let mut rig = Rig::with(|config| config.filter_bytes_max = filter_bytes_max);
        let docs = rig.docs(1, Metric::Dot).await;
        let payload = |text| json!({"t": text, "other": text, "parts": [{"t": text}]});
        write(&docs, [(1, payload("Running foxes")), (2, payload("a fox"))]).await;
        let nested = json!({"must": {"nested": {"key": "parts", "filter": has("t", "fox")}}});
        let conditions = [has("t", "fox"), nested, has("other", "fox")];
        let counts = async |docs: &Collection| {
            let mut counts = Vec::new();
            for condition in &conditions {
                counts.push(found(docs, Rank::ById, condition.clone()).await.len());
            }
            counts
        };
        assert_eq!(counts(&docs).await, [1, 1, 1]);
        let stemmed = text_index(json!({"stemmer": "english"}));
        let tenant = PayloadIndex { is_tenant: true, ..IndexKind::Keyword.into() };
        let declared = BTreeMap::from([("t", &stemmed), ("parts[].t", &stemmed), ("owner", &tenant)]);
        for (key, &index) in &declared {
            docs.declare_index(key, index.clone()).await.unwrap();
        }
        assert_eq!(counts(&docs).await, [2, 2, 1]);

        rig.restart();
        let docs = rig.engine.collection("docs").unwrap();
        assert!(docs.payload_indexes().unwrap().iter().map(|(key, it)| (&**key, it)).eq(declared));
        assert_eq!(counts(&docs).await, [2, 2, 1]);
        docs.forget_index("\"t\"").await.unwrap();
        assert_eq!(counts(&docs).await, [1, 2, 1]);
    }
}

#[tokio::test]
async fn ranking_by_a_key_that_the_callers_points_lack_is_refused_unless_it_is_declared() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    let (a, b) = (docs_of(&rig, "a"), docs_of(&rig, "b"));
    let search = async |docs: &Collection, key| {
        let text = TextRank { key: Key::parse(key).unwrap(), text: "wolf".into(), bm25: Bm25::default() };
        scored(docs, Query { rank: Rank::Text(text), ..top(1) }).await
    };
    assert_eq!(search(&docs, "body").await.unwrap(), []);
    write(&a, [(1, json!({"body": "fox"}))]).await;
    assert_eq!((search(&a, "body").await.unwrap(), search(&b, "body").await.unwrap()), (vec![], vec![]));
    assert_refused(search(&docs, "text").await, Code::InvalidRequest, &["`text`", "declare"]);
    write(&b, [(2, json!({"title": "fox"}))]).await;
    assert_refused(search(&b, "body").await, Code::InvalidRequest, &["`body`"]);
    docs.declare_index("body", IndexKind::Text.into()).await.unwrap();
    assert_eq!(search(&b, "body").await.unwrap(), []);
}

#[tokio::test]
async fn a_bad_declaration_is_refused_and_changes_nothing() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    let elvish = text_index(json!({"stopwords": "elvish"}));
    assert_refused(docs.declare_index("t", elvish).await, Code::InvalidRequest, &["elvish", "english"]);
    assert_refused(docs.declare_index("a..b", IndexKind::Geo.into()).await, Code::InvalidRequest, &["a..b"]);
    assert!(docs.payload_indexes().unwrap().is_empty());
}

#[tokio::test]
async fn a_text_of_stop_words_is_refused_for_a_write() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    docs.declare_index("t", text_index(json!({"stopwords": "english"}))).await.unwrap();
    let check = |key, words| docs.check_texts(&filter(json!({"must_not": has(key, words)})));
    assert!(check("t", "the fox").is_ok() && check("other", "the").is_ok());
    assert_refused(check("t", "of the"), Code::InvalidRequest, &["left out"]);
}

#[tokio::test]
async fn declared_and_used_columns_are_built_before_the_first_request() {
    let mut rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    write(&docs, (0..50).map(|n| (n, json!({"t": format!("w{n}"), "n": n, "a.b": n % 2, "declared": "x"}))))
        .await;
    docs.declare_index("declared", IndexKind::Keyword.into()).await.unwrap();
    for is_restarted in [false, true, true] {
        let (docs, builds) =
            (rig.engine.collection("docs").unwrap(), rig.engine.stats().unwrap().filter_builds);
        assert_eq!(found(&docs, by_number(), has("t", "w7")).await, [7]);
        assert_eq!((facet(&docs, "\"a.b\"").await.len(), facet(&docs, "declared").await.len()), (2, 1));
        assert_eq!(
            (builds, rig.engine.stats().unwrap().filter_builds),
            (if is_restarted { 4 } else { 1 }, 4)
        );
        rig.restart();
    }
}

#[tokio::test]
async fn an_erasure_takes_the_name_of_a_deleted_key_off_the_disk() {
    let mut rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    write(&docs, [(1, json!({"secret key": "secret word"})), (2, json!({"t": "kept"}))]).await;
    assert_eq!(found(&docs, by_text("kept"), json!({"must_not": has("secret key", "secret")})).await, [2]);
    rig.restart();
    let docs = rig.engine.collection("docs").unwrap();
    assert_eq!(rig.engine.stats().unwrap().filter_builds, 2);
    docs.delete(by_ids([1]), None).await.unwrap();
    compact(&rig, &docs);
    assert!(!holds(rig.dir.path(), b"secret"));
}

#[tokio::test]
async fn without_room_for_columns_only_ranking_by_text_is_refused() {
    let rig = Rig::with(|config| config.filter_bytes_max = 0);
    let docs = rig.docs(1, Metric::Dot).await;
    write(&docs, [(1, json!({"t": "a", "n": 5})), (2, json!({"t": "a", "n": [3, 7]}))]).await;
    assert_eq!(found(&docs, by_number(), has("t", "a")).await, [2, 1, 2]);
    assert_eq!(facet(&docs, "t").await, [(Term::Keyword("a".into()), 2)]);
    let refused = scored(&docs, Query { rank: by_text("a"), ..top(1) }).await;
    assert_refused(refused, Code::MemoryFull, &["--filter-memory"]);
}

/// The words and the number of each point.
type Model = BTreeMap<u64, (Vec<u32>, u64)>;

fn bm25(model: &Model, query: [u32; 2], corpus_from: u64) -> Vec<(u64, f32)> {
    let corpus = || model.values().filter(|(_, number)| *number >= corpus_from).map(|(words, _)| words);
    let (count, length) = (corpus().count() as f64, corpus().map(Vec::len).sum::<usize>() as f64);
    let rarity = query.map(|term| {
        let having = corpus().filter(|words| words.contains(&term)).count() as f64;
        (term, (1.0 + (count - having + 0.5) / (having + 0.5)).ln())
    });
    let score = |words: &Vec<u32>| {
        let shares = rarity.map(|(term, idf)| {
            let times = words.iter().filter(|&&word| word == term).count() as f64;
            idf * times * 2.2 / (times + 1.2 * (0.25 + 0.75 * words.len() as f64 * count / length))
        });
        (shares[0] + shares[1]) as f32
    };
    let mut scores: Vec<_> = model.iter().map(|(&id, (words, _))| (id, score(words))).collect();
    scores.sort_by(|a, b| b.1.total_cmp(&a.1));
    scores.into_iter().take_while(|&(_, score)| score > 0.0).take(15).collect()
}

#[tokio::test]
async fn every_index_agrees_with_a_model_through_writes_compaction_and_restarts() {
    let (mut rig, mut model, rng) = (Rig::new(), Model::new(), &mut StdRng::seed_from_u64(1));
    let mut docs = rig.docs(1, Metric::Dot).await;
    let spelt = |words: &[u32]| words.iter().map(|word| format!("w{word} ")).collect::<String>();
    for round in 0..24 {
        let mut point = |_| {
            let words = (0..rng.random_range(1..6)).map(|_| rng.random_range(0..12)).collect();
            (rng.random_range(0..300), (words, rng.random_range(0..20)))
        };
        let written: Model = (0..[1, 5, 150][round % 3]).map(&mut point).collect();
        write(&docs, written.iter().map(|(&id, (words, n))| (id, json!({"t": spelt(words), "n": n})))).await;
        model.extend(written);
        let (doomed, edited) = ([0; 2].map(|_| rng.random_range(0..12)), rng.random_range(0..20));
        docs.delete(Selector::Filter(filter(has("t", &spelt(&doomed)))), None).await.unwrap();
        model.retain(|_, (words, _)| !doomed.iter().all(|word| words.contains(word)));
        docs.edit_payloads(Selector::Filter(matching("n", edited)), set(r#"{"t":"w0"}"#), None)
            .await
            .unwrap();
        model.values_mut().filter(|(_, n)| *n == edited).for_each(|(words, _)| *words = vec![0]);
        if round % 5 == 3 {
            compact(&rig, &docs);
        } else if round % 5 == 4 {
            rig.restart();
            docs = rig.engine.collection("docs").unwrap();
        }

        let (query, corpus_from) = ([rng.random_range(0..6), rng.random_range(6..12)], [0, 10][round % 2]);
        let corpus = (corpus_from > 0).then(|| filter(json!({"must": {"key": "n", "range": {"gte": 10}}})));
        let best = scored(&docs, Query { rank: by_text(&spelt(&query)), corpus, ..top(15) }).await.unwrap();
        assert_eq!(best, bm25(&model, query, corpus_from), "round {round}");

        let mut having: Vec<u64> =
            model.keys().copied().filter(|id| model[id].0.contains(&query[0])).collect();
        let condition = has("t", &spelt(&query[..1]));
        let few = scored(&docs, Query { filter: Some(filter(condition.clone())), ..top(2) }).await.unwrap();
        assert!(few.iter().map(|(id, _)| id).eq(having.iter().take(2)));
        having.sort_by_key(|id| model[id].1);
        assert_eq!(found(&docs, by_number(), condition).await, having);

        let count = |n| (Term::Int(n), model.values().filter(|it| i128::from(it.1) == n).count() as u64);
        let mut counts: Vec<_> = (0..20).map(count).filter(|&(_, count)| count > 0).collect();
        counts.sort_by_key(|&(_, count)| !count);
        assert_eq!(facet(&docs, "n").await, counts);
    }
}
