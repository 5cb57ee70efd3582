//! Random histories on a sharded collection, through deaths, moves, splits, restarts and restores. Each reply must
//! equal that of a node which holds everything, bit for bit, and match the model.

use rand::RngExt;
use serde_json::json;
use truenear_core::{BagShape, Detail, Dialect, Grouping, Missing, Pool, PoolMode};
use truenear_engine::Sharding;

use super::histories::{History, IDS};
use super::*;
use crate::cluster::Cluster;
use crate::support::*;

/// Native searches with all that names rows or ids, and some that are refused.
fn native(history: &mut History) -> QueryRequest {
    let one = |_| {
        let using = DENSE[history.rng.random_range(0..4)].0;
        let mut some = |count| Vec::from_iter((0..count).map(|_| history.rng.random_range(0..IDS)));
        let (liked, excluded, named) = (some(3), some(40), some(150));
        let filters =
            [json!({"must": [{"has_id": named}]}), json!({"must": [{"key": "n", "range": {"gt": 7.25}}]})];
        let rank = match history.rng.random_range(0..6) {
            0 | 1 => Rank::Like(bag(json!({"ids": liked, "weights": [1, 0.3, 2], "missing": "skip"}))),
            2 => vec![0.0; 3].into(),
            _ => Rank::Nearest(history.vector(using)),
        };
        Query {
            exclude: ids(excluded.into_iter().filter(|_| history.rng.random())),
            filter: filters.get(history.rng.random_range(0..4)).cloned().map(filter),
            threshold: history.rng.random_bool(0.2).then_some(0.5),
            offset: history.rng.random_range(0..20),
            with_payload: true,
            with_vector: history.rng.random(),
            ..stage(using, rank, 25)
        }
    };
    QueryRequest { isolates_faults: true, ..QueryRequest::batch((0..8).map(one).collect()) }
}

async fn compare(history: &mut History, sharded: &Collection, whole: &Collection, case: &str) {
    for request in [QueryRequest::qdrant((0..8).map(|_| history.stage(2)).collect()), native(history)] {
        let expected = whole.query(request.clone(), None).await.unwrap();
        assert_eq!(sharded.query(request, None).await.unwrap(), expected, "{case}");
    }
    let (query, grouping) = (history.stage(1), Grouping { key: key("g"), groups: 8, size: 2 });
    let rest = (0..IDS).filter(|_| history.rng.random());
    let (chosen, mut replies) = (ids(rest), Vec::new());
    let bags = [(PoolMode::Mean, chosen.len() - 9), (PoolMode::Sum, 0), (PoolMode::Concat, 9)];
    let bags = bags.map(|(mode, len)| BagShape { len: len as u32, mode, missing: Missing::Skip }).to_vec();
    let pool = Pool { field: "cosine".into(), bags, ids: chosen.clone(), weights: None };
    for docs in [sharded, whole] {
        let groups = docs.query_groups(query.clone(), Dialect::Qdrant, grouping.clone(), None).await.unwrap();
        let pooled = docs.pool(pool.clone(), None).await.unwrap();
        let points = docs.get(chosen.clone(), Detail::FULL, None).await.unwrap();
        let matrix =
            docs.distance_matrix("l2".into(), Some(matching("even", true)), IDS, 2, None).await.unwrap();
        replies.push((groups.groups, groups.hits, matrix.entries, pooled.matrix, pooled.rows, points));
    }
    assert!(replies[0] == replies[1], "{case}");
}

#[tokio::test]
async fn a_sharded_collection_answers_as_one_node_does() {
    let seeds = std::env::var("TRUENEAR_RANKING_SEEDS").map_or(2, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut cluster = Cluster::new(4, 1 << 30);
        let whole = cluster.add_whole();
        let sharding = Sharding { shards: Some(4 + seed as u32 % 4), replicas: None };
        cluster.engine(0).create_sharded_collection("docs", every_field(3), sharding).await.unwrap();
        let (mut history, mut live) = (History::new(seed), vec![0, 1, 2, 3]);
        history.upsert(&cluster.docs(0), (0..300).collect()).await;
        for step in 0..14 {
            for count in [1, 5, 120] {
                history.write(&cluster.docs(0), count).await;
            }
            match step {
                1 => cluster.set_silent(&[live.remove(history.rng.random_range(1..4))]),
                // Its shards are placed anew, and are searched before anybody has loaded them.
                2 => {
                    cluster.set_members(&live);
                    cluster.place().await;
                }
                3 | 6 | 9 => cluster.settle().await,
                4 => {
                    live.push(cluster.add(1 << 30));
                    cluster.place().await;
                }
                5 => {
                    let write = async || {
                        for count in [120, 3, 40] {
                            history.write(&cluster.docs(0), count).await;
                        }
                        history.upsert(&cluster.docs(0), (280..320).collect()).await;
                    };
                    cluster.move_shards_beside(live[3], write).await;
                }
                7 => {
                    cluster.checkpoint(4);
                    let split = Sharding { shards: Some(13), replicas: Some(1) };
                    cluster.docs(0).change_sharding(split).await.unwrap();
                }
                8 => cluster.move_shards(live[1]).await,
                10 => live.iter().for_each(|&node| cluster.engine(node).maintain().unwrap()),
                11 => live[..3].iter().for_each(|&node| cluster.restart(node)),
                12 => {
                    let mut file = Vec::new();
                    cluster.docs(live[2]).snapshot().unwrap().write_to(&mut file).unwrap();
                    cluster.engine(0).drop_collection("docs").await.unwrap();
                    cluster.engine(0).restore("docs", &file[..]).unwrap();
                }
                _ => {}
            }
            let reader = if step == 5 { 3 } else { history.rng.random_range(0..live.len()) };
            let (docs, asked) = (cluster.docs(live[reader]), cluster.questions());
            let case = format!("seed {seed}, step {step}");
            compare(&mut history, &docs, &cluster.docs(whole), &case).await;
            history.check_queries(&docs, &case).await;
            history.check_groups(&docs, &case).await;
            assert!(cluster.questions() > asked, "{case}");
            let copies = [(0, 2), (3, 2), (6, 2), (9, 1), (13, 1)].into_iter().find(|&(at, _)| at == step);
            if let Some((_, copies)) = copies {
                let held: u64 = live.iter().map(|&node| cluster.rows(node)).sum();
                assert_eq!(held, copies * cluster.rows(whole), "{case}");
            }
        }
    }
}
