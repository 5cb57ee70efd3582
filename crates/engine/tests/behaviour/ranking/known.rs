//! Answers that Qdrant's own engine gave (qdrant-edge-py 0.9.0), to five places.

use truenear_core::{PayloadEdit, Strategy};

use super::*;
use crate::support::*;

/// A field, a kind of query, and its hits.
type Case = (&'static str, &'static str, &'static [(u64, f32)]);

async fn six_points(rig: &Rig) -> Collection {
    let points: [([f32; 2], Example); 6] = [
        ([1.0, 0.1], sparse(&[1, 2], &[1.0, 2.0])),
        ([0.9, 0.5], sparse(&[3, 2], &[4.0, 0.5])),
        ([-1.0, 2.0], sparse(&[1], &[3.0])),
        ([0.2, -3.0], sparse(&[], &[])),
        ([2.0, 2.5], sparse(&[2, 9], &[-1.0, 1.0])),
        ([-2.0, -0.5], sparse(&[7], &[1.0])),
    ];
    let docs = rig.create("docs", every_field(2)).await;
    let point = |(id, (values, terms)): (u64, ([f32; 2], Example))| {
        let vectors = DENSE.iter().map(|&(name, _)| (name, dense(&values)));
        (id, String::new(), vectors.chain([("idf", terms.clone()), ("plain", terms)]).collect())
    };
    upsert(&docs, batch(&docs, (0..).zip(points).map(point))).await;
    docs
}

#[tokio::test]
async fn searches_recommendations_and_mmr_score_as_qdrant_does() {
    #[rustfmt::skip]
    let cases: [Case; 22] = [
        ("cosine", "near", &[(4, 0.99388), (1, 0.96152), (0, 0.77396), (2, 0.31623)]),
        ("cosine", "best", &[(3, 0.74972), (4, 0.74923), (1, 0.7451), (0, 0.71814), (5, -0.66986), (2, -0.74342)]),
        ("cosine", "sum", &[(0, 1.30769), (3, 1.09186), (1, 0.7506), (4, 0.10258)]),
        ("cosine", "mmr", &[(4, 0.99388), (3, -0.6585), (2, 0.31623), (0, 0.77396)]),
        ("dot", "near", &[(4, 4.5), (1, 1.4), (0, 1.1), (2, 1.0)]),
        ("dot", "best", &[(3, 0.92857), (4, 0.90909), (1, 0.79167), (0, 0.7619), (5, -0.8), (2, -0.875)]),
        ("dot", "sum", &[(3, 6.4), (0, 1.8), (1, 0.8), (4, -1.0)]),
        ("dot", "mmr", &[(4, 4.5), (5, -2.5), (0, 1.1), (1, 1.4)]),
        ("l2", "near", &[(1, 0.5099), (0, 0.9), (4, 1.80278), (2, 2.23607)]),
        ("l2", "best", &[(1, 0.39683), (0, 0.27624), (3, 0.2451), (4, 0.11765), (5, -0.11765), (2, -0.25)]),
        ("l2", "sum", &[(3, -0.24), (0, -1.41), (1, -3.46), (5, -14.25)]),
        ("l2", "mmr", &[(1, 0.5099), (5, 3.3541), (4, 1.80278), (2, 2.23607)]),
        ("manhattan", "near", &[(1, 0.6), (0, 0.9), (4, 2.5), (2, 3.0)]),
        ("manhattan", "best", &[(1, 0.3125), (0, 0.26316), (3, 0.22727), (4, 0.14286), (5, -0.14286), (2, -0.25)]),
        ("manhattan", "sum", &[(3, -0.8), (0, -1.1), (1, -1.6), (4, -4.5)]),
        ("manhattan", "mmr", &[(1, 0.6), (2, 3.0), (4, 2.5), (5, 4.5)]),
        ("idf", "near", &[(0, 3.03145), (2, 2.62641), (1, 0.539), (4, -1.07799)]),
        ("idf", "best", &[(0, 0.87598), (4, 0.86747), (2, 0.86212), (3, -0.5), (5, -0.70469), (1, -0.92361)]),
        ("idf", "sum", &[(0, 3.03145), (2, 2.62641), (4, 1.6946), (3, 0.0)]),
        ("plain", "near", &[(0, 5.0), (2, 3.0), (1, 1.0), (4, -2.0)]),
        ("plain", "best", &[(0, 0.91667), (2, 0.875), (4, 0.83333), (3, -0.5), (5, -0.66667), (1, -0.9)]),
        ("plain", "sum", &[(0, 5.0), (2, 3.0)]),
    ];
    let rig = Rig::new();
    let docs = six_points(&rig).await;
    for (using, kind, expected) in cases {
        let [target, second, negative] = match using {
            "idf" | "plain" => {
                [sparse(&[1, 2], &[1.0, 2.0]), sparse(&[9], &[2.0]), sparse(&[3, 7], &[1.0, 0.5])]
            }
            _ => [dense(&[1.0, 1.0]), dense(&[0.0, -2.0]), dense(&[-1.0, 1.0])],
        };
        let rank = match kind {
            "near" => Rank::Nearest(target),
            "mmr" => Rank::Mmr { target, diversity: 0.7, candidates: Some(5) },
            _ => {
                let strategy = if kind == "best" { Strategy::BestScore } else { Strategy::SumScores };
                Rank::Recommend { positive: vec![target, second], negative: vec![negative], strategy }
            }
        };
        let found = ranked(&docs, stage(using, rank, expected.len() as u64)).await;
        assert_ranks(&found, expected, &format!("{using} {kind}"));
    }
}

#[tokio::test]
async fn prefetches_fuse_and_rescore_as_in_qdrant() {
    let rig = Rig::new();
    let docs = six_points(&rig).await;
    let prefetch = vec![
        stage("l2", Rank::Nearest(dense(&[1.0, 1.0])), 4),
        stage("idf", Rank::Nearest(sparse(&[1, 2], &[1.0, 2.0])), 4),
    ];
    for (rank, expected) in [
        (
            Rank::Rrf { k: 5, weights: Some(vec![1.0, 2.5]) },
            [(0, 0.39394), (1, 0.39231), (2, 0.33333), (4, 0.32143)],
        ),
        // Qdrant's figures, but with the distances negated.
        (Rank::Dbsf { weights: None }, [(0, 1.24939), (1, 1.11409), (2, 0.93415), (4, 0.70237)]),
        (Rank::Nearest(dense(&[-1.0, 0.0])), [(2, 1.0), (1, -0.9), (0, -1.0), (4, -2.0)]),
    ] {
        let case = format!("{rank:?}");
        assert_ranks(
            &ranked(&docs, Query { prefetch: prefetch.clone(), ..stage("dot", rank, 9) }).await,
            &expected,
            &case,
        );
    }
}

#[test]
fn nested_edits_change_what_qdrant_changes() {
    const BEFORE: &str = r#"{"a":{"b":1,"c":[{"d":1},2,{"d":3,"e":4}]},"n":5}"#;
    let set = |at: Option<&str>| PayloadEdit::merge(br#"{"d":null,"n":6}"#, at.map(key)).unwrap();
    let remove = |at| PayloadEdit::remove(vec![key(at)]).unwrap();
    for (edit, after) in [
        (set(None), r#"{"a":{"b":1,"c":[{"d":1},2,{"d":3,"e":4}]},"n":6}"#),
        (set(Some("a")), r#"{"a":{"b":1,"c":[{"d":1},2,{"d":3,"e":4}],"n":6},"n":5}"#),
        (set(Some("a.b")), r#"{"a":{"b":{"n":6},"c":[{"d":1},2,{"d":3,"e":4}]},"n":5}"#),
        (set(Some("a.c[]")), r#"{"a":{"b":1,"c":[{"n":6},{"n":6},{"e":4,"n":6}]},"n":5}"#),
        (set(Some("a.c[0]")), r#"{"a":{"b":1,"c":[{"n":6},2,{"d":3,"e":4}]},"n":5}"#),
        (set(Some("a.c[7]")), BEFORE),
        (set(Some("x.y")), r#"{"a":{"b":1,"c":[{"d":1},2,{"d":3,"e":4}]},"n":5,"x":{"y":{"n":6}}}"#),
        (set(Some("n[]")), r#"{"a":{"b":1,"c":[{"d":1},2,{"d":3,"e":4}]},"n":[]}"#),
        (set(Some("a.c.d")), r#"{"a":{"b":1,"c":{"d":{"n":6}}},"n":5}"#),
        (set(Some("z[0].k")), r#"{"a":{"b":1,"c":[{"d":1},2,{"d":3,"e":4}]},"n":5,"z":[]}"#),
        (remove("n"), r#"{"a":{"b":1,"c":[{"d":1},2,{"d":3,"e":4}]}}"#),
        (remove("a.b"), r#"{"a":{"c":[{"d":1},2,{"d":3,"e":4}]},"n":5}"#),
        (remove("a.c[].d"), r#"{"a":{"b":1,"c":[{},2,{"e":4}]},"n":5}"#),
        (remove("a.c[2].d"), r#"{"a":{"b":1,"c":[{"d":1},2,{"e":4}]},"n":5}"#),
        (remove("a.c[]"), r#"{"a":{"b":1,"c":[]},"n":5}"#),
        (remove("a.c[0]"), BEFORE),
        (remove("a.c.d"), BEFORE),
        (remove("x.y"), BEFORE),
    ] {
        let edited = edit.apply(&truenear_core::Payload::parse(BEFORE.as_bytes()).unwrap()).unwrap();
        assert_eq!(str::from_utf8(edited.json()).unwrap(), after, "{edit:?}");
    }
}
