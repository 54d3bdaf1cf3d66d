//! `graphloop doctor`.

use serde_json::json as value;

use crate::{PROFILES, has, json, list, run};

#[test]
fn each_backend_is_listed_and_a_missing_one_has_its_reason() {
    let found = json("doctor");
    let backends = list(&found["backends"]);
    let summary: Vec<_> = backends.iter().map(|of| [&of["name"], &of["available"]]).collect();
    assert_eq!(value!(summary), value!([["cuda", false], ["hip", false], ["cpu", true]]));
    has(backends[0]["reason"].as_str().unwrap(), &["no-such-driver.so", "GRAPHLOOP_CUDA_LIBRARY"]);
    assert_eq!(found["backend"], "cpu");
    has(&run("doctor", 0).out, &["cuda: not available", "conditional nodes", "run on cpu"]);
}

#[test]
fn features_and_lowerings_follow_the_profile() {
    for profile in PROFILES {
        let cpu = &json(&format!("doctor --profile {profile}"))["backends"][0];
        let has_nodes = matches!(profile, "cuda-12.4" | "cuda-12.8");
        let features = value!({
            "conditional_nodes": has_nodes,
            "device_updatable_nodes": has_nodes,
            "early_launch": has_nodes,
            "switch_nodes": profile == "cuda-12.8",
            "update_in_place": profile != "hip",
        });
        let lowerings = match has_nodes {
            true => value!(["native", "guarded", "switched", "host"]),
            false => value!(["guarded", "host"]),
        };
        assert_eq!((&cpu["features"], &cpu["lowerings"]), (&features, &lowerings), "{profile}");
    }
}

#[test]
fn missing_backend_that_was_asked_for_is_described_and_fails() {
    let printed = run("doctor --backend hip --json", 1);
    has(&printed.err, &["the hip backend is not available"]);
    let found: serde_json::Value = serde_json::from_str(&printed.out).unwrap();
    assert!(found["backend"].is_null() && found["backends"][0]["available"] == false, "{found}");
}
