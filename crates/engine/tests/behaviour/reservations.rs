//! A request is charged for what it holds at once: no less, and no more.

use std::sync::Arc;

use serde_json::json;
use truenear_core::filter::Key;
use truenear_core::work::{Budgets, ByteBudget, Flow, Work};
use truenear_core::{Bm25, Code, Metric, Query, QueryRequest, Rank, TextRank, WriteMode};

use crate::support::*;
use crate::tenants::docs_of;

async fn within_a_mebibyte<F: Future>(request: F) -> F::Output {
    let budgets = Budgets { work: ByteBudget::new(1 << 20), replies: ByteBudget::new(1 << 20) };
    Work::new(Flow::default(), Arc::new(budgets)).scope(request).await
}

#[tokio::test]
async fn each_query_of_a_batch_gives_back_its_lists_and_bitmaps() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    docs.upsert(numbered(1, 1, vec![1.0; 5000]), WriteMode::Upsert, None).await.unwrap();
    let tenant = docs_of(&rig, "a");
    put(&tenant, &[(0, &[1.0], r#"{"body":"fox"}"#)]).await;
    let text = TextRank { key: Key::parse("body").unwrap(), text: "fox".into(), bm25: Bm25::default() };
    for (collection, rank, count) in [(&docs, Rank::Random, 100), (&tenant, Rank::Text(text), 400)] {
        let request: QueryRequest = listed(vec![(rank, top(1)); count]);
        let hits = within_a_mebibyte(collection.query(request, None)).await.unwrap();
        assert_eq!(hits.scores.len(), count);
    }
}

#[tokio::test]
async fn the_words_of_text_conditions_are_reserved() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    put(&docs, &[(0, &[1.0], r#"{"t":"fox"}"#)]).await;
    let words = Vec::from_iter((0..1000).map(|word| word.to_string())).join(" ");
    let search = |conditions| {
        let should = vec![json!({"key": "t", "match": {"text_any": words}}); conditions];
        within_a_mebibyte(
            docs.query(Query { filter: Some(filter(json!({"should": should}))), ..top(1) }, None),
        )
    };
    assert!(search(2).await.unwrap().scores.is_empty());
    assert_refused(search(20).await, Code::LimitExceeded, &["--work-memory"]);
}
