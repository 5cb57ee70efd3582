use crate::{column, complaint, report};

#[test]
fn tiers_and_cache_refuse_a_device_that_cannot_spill() {
    assert!(complaint("cache --rows=10 --dimension=8").contains("it needs a GPU"));
    assert!(complaint("tiers --rows=10 --dimension=8").contains("with --device-memory"));
}

#[test]
#[ignore = "needs a wgpu adapter; scripts/test runs it where there is one"]
fn tiers_and_cache_measure_rows_that_are_on_the_host_on_wgpu() {
    let tiers = report(
        "tiers --device=wgpu:0 --device-memory=32MiB --rows=4100 --dimension=1024 --batch=2 --check=1",
    );
    let split = column(&tiers, "tiers", "split_pct");
    assert!(split.len() == 4 && split[0] == 0.0 && split[1] > 20.0, "{tiers}");
    let (ratios, medians) = (column(&tiers, "tiers", "ratio"), column(&tiers, "tiers", "p50_ms"));
    assert_eq!([ratios[1], ratios[3]], [medians[1] / medians[0], medians[3] / medians[1]]);

    let cache = report("cache --device=wgpu:0 --rows=2000 --dimension=16 --bags=8x4");
    assert_eq!(column(&cache, "cache", "cached_pct")[0], 0.0);
    assert!(column(&cache, "cache", "cached_pct")[1] <= 10.0);
}

#[test]
fn scale_stores_blends_and_checks_them_against_float64() {
    let scale = report(
        "scale --rows=50 --blends=700 --dimension=24 --storage=f16 --batch=1,8 --recall=1,0.9 --check=3",
    );
    assert_eq!(scale["setup"]["rows"], 700);
    assert_eq!(column(&scale, "scale", "wanted"), [1.0, 1.0, 0.9, 0.9]);
    assert_eq!(column(&scale, "scale", "checked"), [3.0; 4]);
    assert_eq!(column(&scale, "scale", "recall"), [1.0; 4]);
}

#[test]
fn multivectors_are_searched_and_reranked_and_checked_against_float64() {
    for metric in ["dot", "l2"] {
        let shape = "--rows=603 --dimension=8 --point-vectors=6 --query-vectors=3 --candidates=20";
        let found = report(&format!("multivectors {shape} --metric={metric} --batch=1,4 --check=3"));
        assert_eq!(column(&found, "multivectors", "candidates"), [100.0, 100.0, 20.0, 20.0]);
        assert_eq!(column(&found, "multivectors", "checked"), [3.0; 4]);
    }
}
