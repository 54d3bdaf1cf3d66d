//! `graphloop bench`. On the cpu backend its times mean nothing, and none is tested.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::{Printed, ended, graphloop, has, json, list, number, run};

fn cases(rows: &Value) -> Vec<&str> {
    list(rows).iter().map(|row| row["case"].as_str().unwrap()).collect()
}

#[test]
fn every_case_has_its_fields_and_matches_its_baseline() {
    let result = json("bench");
    assert_eq!([&result["backend"], &result["device"]], ["cpu"; 2]);
    let promised = "chain-3 chain-17 jacobi-12 jacobi-16 jacobi-22 if-skipped-large rerecord-17 \
        portable-opaque-3 portable-opaque-17 portable-guarded-3 opaque-3 opaque-17 if-taken-3 \
        if-skipped-17 short-1 short-5 nested";
    for case in promised.split(' ') {
        assert!(cases(&result["rows"]).contains(&case), "{case} is missing");
    }
    for row in list(&result["rows"]) {
        let ratio = number(&row["baseline_us"]) / number(&row["graphloop_us"]);
        assert!(ratio > 0.0 && (number(&row["speedup"]) / ratio - 1.0).abs() < 1e-9, "{row}");
        assert!(row["identical"] == true && row["lowering"].is_string(), "{row}");
    }
}

#[test]
fn cases_can_be_picked_on_any_profile() {
    let result = json("bench --profile hip --case nested --case chain-3 --no-hint --no-tuning");
    assert_eq!(cases(&result["rows"]), ["chain-3", "nested"]);
    assert!(list(&result["rows"]).iter().all(|row| row["tuning"].is_null()), "{result}");
    let table = run("bench --case short-1", 0).out;
    has(&table, &["short-1", "speedup", "Baseline: ", "measures nothing about GPUs"]);
}

#[test]
fn case_that_cannot_have_the_lowering_is_listed_with_its_reason() {
    let result = json("bench --lowering guarded");
    assert!(cases(&result["rows"]).contains(&"chain-3"));
    let skipped = list(&result["skipped"]).iter().find(|left| left["case"] == "opaque-3").unwrap();
    has(skipped["reason"].as_str().unwrap(), &["not guardable"]);
}

#[test]
fn sweep_reports_its_worst_cell() {
    let result = json("bench --sweep --no-tuning");
    let speedups: Vec<_> =
        list(&result["rows"]).iter().map(|row| number(&row["speedup"])).collect();
    assert!(speedups.len() > 20);
    assert_eq!(Some(number(&result["worst"]["speedup"])), speedups.into_iter().reduce(f64::min));
}

#[test]
fn scaling_compares_two_sizes() {
    let result = json("bench --scaling");
    let [few, many] = [0, 1].map(|row| number(&result["rows"][row]["constructs"]));
    assert!(many == 10.0 * few && number(&result["graphloop_growth"]) > 0.0, "{result}");
}

fn scratch(name: &str) -> PathBuf {
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    _ = fs::remove_file(&path);
    path
}

/// Draws the chart of a saved result, and returns it if it was written.
#[track_caller]
fn redraw(name: &str, saved: &str, code: i32) -> (Printed, Option<String>) {
    let (from, chart) = (scratch(&format!("{name}.json")), scratch(&format!("{name}.svg")));
    fs::write(&from, saved).unwrap();
    let output = graphloop("bench --from").arg(from).arg("--chart").arg(&chart).output().unwrap();
    (ended(output, code), fs::read_to_string(chart).ok())
}

#[test]
fn chart_is_drawn_from_a_saved_result_with_its_names_as_plain_text() {
    let mut result = json("bench --case short-1");
    result["rows"][0]["case"] = "<b>&".into();
    result["rows"][0]["speedup"] = 2.5.into();
    let (printed, chart) = redraw("good", &result.to_string(), 0);
    has(&printed.out, &["<b>&", "2.50"]);
    has(&chart.unwrap(), &["<svg ", ">&lt;b&gt;&amp;<", ">2.50×<"]);
}

#[test]
fn result_that_differs_from_its_baseline_fails_and_gets_no_chart() {
    let mut result = json("bench --case short-1");
    result["rows"][0]["identical"] = false.into();
    let (printed, chart) = redraw("different", &result.to_string(), 1);
    has(&printed.err, &["short-1", "differ"]);
    assert_eq!(chart, None);
}

#[test]
fn files_that_cannot_be_read_or_written_are_named() {
    for saved in ["", "{", "[1, 2]", r#"{"backend": "cpu"}"#] {
        has(&redraw("damaged", saved, 1).0.err, &["damaged.json", "not a result of"]);
    }
    let absent = scratch("absent").join("file");
    for (line, cause) in
        [("bench --from", "cannot read"), ("bench --case short-1 --chart", "cannot write")]
    {
        has(&ended(graphloop(line).arg(&absent).output().unwrap(), 1).err, &[cause, "absent/file"]);
    }
}
