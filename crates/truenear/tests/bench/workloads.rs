use crate::{bench, column, report};

#[test]
fn search_reports_each_batch_k_and_client_count() {
    let report = report("search --rows=600 --dimension=19 --batch=1,5 --k=3,700 --clients=1,2");
    assert_eq!(column(&report, "search", "batch"), [1, 5, 1, 5, 1, 5, 1, 5].map(f64::from));
    assert_eq!(column(&report, "search", "k"), [3, 3, 700, 700, 3, 3, 700, 700].map(f64::from));
    assert_eq!(column(&report, "search", "clients"), [1, 1, 1, 1, 2, 2, 2, 2].map(f64::from));
    assert_eq!(column(&report, "search", "checked"), [3.0; 8]);
    assert_eq!(column(&report, "search", "recall"), [1.0; 8]);
    for figure in ["p50_ms", "p99_ms", "queries_per_s", "device_ms", "rescored", "device_mib"] {
        assert!(column(&report, "search", figure).iter().all(|&value| value > 0.0), "{figure}: {report}");
    }
    assert_eq!((&report["setup"]["device"], &report["setup"]["through"]), (&"cpu".into(), &"engine".into()));
}

#[test]
fn every_metric_storage_and_distribution_passes_the_check() {
    for options in ["--metric=dot --storage=f16", "--metric=l2 --data=clustered", "--storage=f16 --serve"] {
        let report = report(&format!("search pool --rows=400 --dimension=9 --batch=4 --bags=3x7 {options}"));
        assert_eq!(column(&report, "search", "recall"), [1.0]);
    }
}

#[test]
fn filters_pass_the_shares_that_their_cases_name() {
    for through in ["", "--serve"] {
        let report = report(&format!("filters --rows=400 --dimension=4 {through}"));
        let passing = column(&report, "filters", "passing");
        assert_eq!(passing, [400, 1, 4, 200, 396, 400, 400, 200, 200, 400, 398, 400].map(f64::from));
        let (ratios, medians) = (column(&report, "filters", "ratio"), column(&report, "filters", "p50_ms"));
        assert_eq!([ratios[8], ratios[11]], [medians[8] / medians[0], medians[11] / medians[9]]);
    }
}

#[test]
fn qdrant_queries_are_checked_and_set_against_native_ones() {
    let report = report("qdrant --rows=300 --dimension=8 --clients=2");
    assert_eq!(report["results"]["qdrant"][1]["protocol"], "qdrant");
    assert_eq!(column(&report, "qdrant", "recall"), [1.0; 2]);
    let rates = column(&report, "qdrant", "queries_per_s");
    assert_eq!(column(&report, "qdrant", "ratio"), [1.0, rates[1] / rates[0]]);
}

#[test]
fn ivf_reaches_each_recall_with_more_probes_for_the_higher() {
    let found = report("ivf --rows=12000 --dimension=6 --lists=60 --batch=8 --recall=0.5,0.9");
    let (probes, recalls) = (column(&found, "ivf", "probes"), column(&found, "ivf", "recall"));
    assert!(
        probes[0] < probes[1] && (0.5..0.9).contains(&recalls[0]) && recalls[1] >= 0.9,
        "{probes:?}: {recalls:?}"
    );
    assert_eq!(column(&found, "ivf", "probed")[0], 1.0);
    let served = report("ivf --rows=300 --dimension=6 --batch=512 --recall=1 --serve");
    assert_eq!([column(&served, "ivf", "lists"), column(&served, "ivf", "recall")], [[16.0], [1.0]]);
}

#[test]
fn search_seals_and_calibrates_before_it_times_a_recall() {
    let found =
        report("search --rows=33000 --dimension=1024 --storage=f16 --clusters=40 --batch=8 --recall=1,0.8");
    assert_eq!(
        (column(&found, "search", "wanted"), column(&found, "search", "cells")),
        (vec![1.0, 0.8], vec![256.0; 2])
    );
    let recalls = column(&found, "search", "recall");
    assert!(recalls[0] == 1.0 && recalls[1] >= 0.8, "{recalls:?}");
    assert!(
        column(&found, "search", "sealing_s")[1] > 0.0 && column(&found, "search", "probed")[1] > 0.5,
        "{found}"
    );
}

#[test]
fn pool_checks_every_bag_of_a_call() {
    let report = report("pool --rows=200 --dimension=128 --bags=5x1,40x9 --pool-mode=mean");
    assert_eq!(column(&report, "pool", "checked"), [5.0, 40.0]);
    assert!(column(&report, "pool", "kernel_ms").iter().all(|&ms| ms > 0.0));
}

#[test]
fn write_workloads_find_what_they_wrote() {
    let report =
        report("ingest writers mixed --rows=500 --dimension=8 --write-batch=64 --batch=1,4 --writers=1,8");
    assert_eq!(column(&report, "ingest", "points"), [500.0; 2]);
    assert!(column(&report, "ingest", "disk_mb_per_s").iter().all(|&rate| rate > 0.0));
    assert_eq!(column(&report, "writers", "writers"), [1.0, 8.0]);
    assert_eq!(column(&report, "mixed", "points"), [500.0, 692.0]);
    assert_eq!(column(&report, "mixed", "added"), [192.0; 2]);
}

#[test]
fn lifecycle_workloads_search_restarted_servers() {
    let report = report("restart growth collections --rows=300 --dimension=4 --collections=12");
    assert_eq!(column(&report, "restart", "points"), [300.0; 3]);
    assert_eq!(column(&report, "growth", "points"), [30.0, 150.0, 300.0]);
    assert!(column(&report, "growth", "disk_mib").is_sorted_by(|less, more| less < more));
    assert_eq!(column(&report, "collections", "checked"), [1.0, 12.0]);
    if cfg!(target_os = "linux") {
        assert!(column(&report, "collections", "threads").iter().all(|&threads| threads > 1.0));
        assert!(report["results"]["growth"][2]["restarted_point_bytes"].is_number());
    }
}

#[test]
fn small_collections_and_tenants_are_searched_and_checked() {
    let served = report("small tenants --rows=300 --dimension=4 --collections=12 --tenants=5 --batch=1");
    assert_eq!(column(&served, "small", "points"), [25.0]);
    assert!(["small", "tenants"].iter().all(|name| column(&served, name, "checked")[0] > 0.0));
    let grouped = report("tenants --rows=2000 --dimension=4 --tenants=20 --batch=1,3");
    assert_eq!(column(&grouped, "tenants", "ranged"), [1.0; 2]);
}

#[test]
fn the_table_has_a_cell_under_each_heading() {
    let output = bench("--rows=100 --dimension=3 --batch=1,2");
    let text = String::from_utf8(output.stdout).unwrap();
    let (setup, table) = text.split_once("\nsearch\n").unwrap();
    assert!(setup.contains("rows: 100\n"), "{text}");
    let lines: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    let starts: Vec<_> = lines.iter().map(|line| line[..3].join(" ")).collect();
    assert_eq!(starts, ["clients batch k", "1 1 10", "1 2 10"]);
    assert!(lines.iter().all(|line| line.len() == lines[0].len()), "{text}");
}

#[test]
fn overload_meets_no_error_but_refusals_and_checks_answers_afterwards() {
    let report = report("overload --rows=2000 --dimension=16 --batch=8");
    for figure in ["sustainable_per_s", "offered_x", "answered_per_s", "answered_p99_ms", "after_p50_ms"] {
        assert!(column(&report, "overload", figure)[0] > 0.0, "{figure}: {report}");
    }
}

#[test]
fn isolation_times_a_light_client_beside_each_abuser() {
    let report = report("isolation --rows=500 --dimension=16");
    let ratios = column(&report, "isolation", "p99_ratio");
    assert_eq!((ratios.len(), ratios[0]), (9, 1.0));
}

#[test]
fn clients_get_true_answers_in_every_form_of_request() {
    let report = report(
        "clients --rows=300 --dimension=8 --protocol=grpc,rest --batch=1,2 --clients=1,3 --generators=2",
    );
    assert_eq!(report["results"]["clients"][7]["protocol"], "rest");
    assert_eq!(column(&report, "clients", "batch"), [1, 1, 2, 2, 1, 1, 2, 2].map(f64::from));
    assert_eq!(column(&report, "clients", "checked"), [3.0; 8]);
    assert_eq!(column(&report, "clients", "recall"), [1.0; 8]);
}

#[test]
fn a_rate_holds_only_within_the_stated_p99() {
    let arrivals = |options: &str| {
        let report = report(&format!("arrivals --rows=300 --dimension=8 --batch=1 --generators=2 {options}"));
        let [offered] = column(&report, "arrivals", "offered_per_s")[..] else { panic!("{report}") };
        let row = &report["results"]["arrivals"][0];
        (row["holds"].as_bool().unwrap(), offered / row["saturated_per_s"].as_f64().unwrap_or(1.0))
    };
    assert_eq!(arrivals("--rate=50 --p99-ms=60000 --protocol=rest"), (true, 50.0));
    let ((easy, highest), (hard, lowest)) = (arrivals("--p99-ms=60000"), arrivals("--p99-ms=0"));
    assert!(easy && highest > 1.0 && !hard && lowest < 0.02, "{easy} {highest} {hard} {lowest}");
}

#[test]
fn the_recommender_is_checked_while_its_spare_points_are_deleted() {
    let report = report("recommender --rows=3000 --dimension=4 --write-batch=100 --garbage=0.6 --rate=40,80");
    assert_eq!(column(&report, "recommender", "deleted"), [900.0, 900.0, 0.0, 0.0]);
    assert_eq!(column(&report, "recommender", "checked"), [3.0; 4]);
    assert!(column(&report, "recommender", "upserts_per_s").iter().all(|&rate| rate > 0.0));
}

#[test]
fn clusters_imply_clustered_data() {
    let report = report("search --rows=300 --dimension=8 --batch=2 --clusters=2 --spread=0.05");
    let setup = &report["setup"];
    assert_eq!(
        serde_json::json!([setup["data"], setup["clusters"], setup["spread"]]),
        serde_json::json!(["clustered", 2, 0.05])
    );
}

#[test]
fn text_cases_get_true_answers_at_both_sizes() {
    let report = report("text --rows=400 --dimension=8 --write-batch=150");
    assert_eq!(column(&report, "text", "rows"), [[40.0; 10], [400.0; 10]].concat());
}

#[test]
fn replies_with_payloads_and_groups_are_true() {
    let report = report("replies --rows=4000 --dimension=4");
    assert_eq!(column(&report, "replies", "rows"), [4000.0; 4]);
}
