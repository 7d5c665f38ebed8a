//! `registry-host check` passes the CPU backend, and catches a backend that is subtly wrong.

use registry_tests::{Machine, Run, binary, example};
use serde_json::Value;

fn flawed(flaw: &str) -> Machine {
    Machine::new().with_file(&example("flawed")).env("FLAW", flaw)
}

/// The record of the flawed device, from a run that exits with `code`.
#[track_caller]
fn check(flaw: &str, args: &[&str], code: i32) -> Value {
    let run = flawed(flaw).run(&[&["check", "--json", "--device", "flawed"], args].concat());
    run.exits(code).json()["devices"][0].take()
}

fn with_status<'a>(record: &'a Value, status: &str) -> Vec<&'a Value> {
    record["cases"].as_array().unwrap().iter().filter(|case| case["status"] == status).collect()
}

#[test]
fn the_cpu_backend_passes_everything_with_and_without_its_own_kernels() {
    for mode in [&[][..], &["--decomposed"]] {
        let run = Machine::new().run(&[&["check", "--json", "--device", "cpu"], mode].concat());
        let record = run.exits(0).json()["devices"][0].take();
        assert_eq!(record["verdict"], "passed");
        assert_eq!(record["unsupported"], 0);
        assert!(record["passed"].as_u64().unwrap() > 1000);
    }
}

#[test]
fn each_flaw_fails_cases_that_pass_without_it() {
    let flaws = [
        ("fast-exp", "exp/f32/values", "elements of the output are wrong"),
        ("tf32", "matmul/f32/values", "elements of the output are wrong"),
        ("max-drops-nan", "maximum/f32/values", "elements of the output are wrong"),
        ("skips-the-tail", "add/u8/values", "3 of 2003 elements"),
        ("writes-whole-words", "add/u8/values", "past its end"),
        ("hides-faults", "gather/f32/fault/index", "did not report that an index was out of range"),
        ("no-gather", "gather/f32/values", "must run this"),
    ];
    let names = flaws.map(|(_, case, _)| case);
    let sound = check("none", &[&["--full"], &names[..]].concat(), 0);
    assert_eq!(sound["passed"], sound["cases"].as_array().unwrap().len());
    for (flaw, case, complaint) in flaws {
        let record = check(flaw, &["--full", case], 1);
        let message = with_status(&record, "failed")[0]["message"].as_str().unwrap();
        assert!(message.contains(complaint), "{flaw}: {message}");
    }
}

#[test]
fn a_backend_that_queues_work_must_keep_to_timeouts_and_call_back_when_it_is_done() {
    let cases = ["contract/timeout-under-slow-work", "contract/notify-under-slow-work"];
    assert_eq!(check("queues", &cases, 0)["passed"], 2);
    let record = check("queues-ignores-timeouts-calls-back-at-once", &cases, 1);
    let failed = with_status(&record, "failed");
    assert_eq!(failed.len(), 2, "{record}");
    for (case, complaint) in failed.iter().zip(["ignored a timeout", "called back early"]) {
        assert!(case["message"].as_str().unwrap().contains(complaint), "{case}");
    }
}

#[test]
fn a_failure_shows_the_element_and_a_command_that_repeats_it() {
    let machine = flawed("fast-exp");
    let run = machine.run(&["check", "exp", "tanh", "--device", "flawed", "--seed", "7"]).exits(1);
    let line = |run: &Run, start: &str| {
        let found = run.stdout.lines().find_map(|line| line.trim().strip_prefix(start));
        found.unwrap_or_else(|| panic!("no {start:?} in {}", run.stdout)).to_owned()
    };
    assert!(line(&run, "at [").contains(", got "));
    let command = line(&run, "rerun: registry-host ");
    let again = Run::of(machine.program(binary()).args(command.split(' '))).exits(1);
    assert_eq!(line(&again, "at ["), line(&run, "at ["));
    assert!(line(&again, "flawed:0: FAILED: ").starts_with("0 passed, 1 failed"));
    run.complains("flawed:0: failed ");
}

#[test]
fn a_dtype_that_the_device_lacks_is_unsupported_and_alone_proves_nothing() {
    let record = check("none", &["relu"], 0);
    let unsupported = with_status(&record, "unsupported");
    assert_eq!(unsupported.len(), 1);
    assert_eq!(unsupported[0]["message"], "the device has no f64");
    assert_eq!(check("none", &["relu/f64"], 3)["verdict"], "untested");
}

#[test]
fn a_lost_device_is_blamed_on_its_case_and_the_run_goes_on() {
    let record = check("dies-on-sin", &["sin/f32/values", "cos", "relu", "--jobs", "4"], 1);
    let failed = with_status(&record, "failed");
    assert_eq!(failed.len(), 1, "{failed:?}");
    assert_eq!(failed[0]["name"], "sin/f32/values");
    assert!(failed[0]["message"].as_str().unwrap().contains("this case lost the device"));
    assert_eq!(record["not_run"], 0);
}

#[test]
fn a_partial_backend_is_judged_on_what_it_claims() {
    let record = check("only-matmul", &["matmul/f32/values", "gelu/f32"], 0);
    let passed = with_status(&record, "passed");
    assert_eq!((passed.len(), &passed[0]["name"]), (1, &"matmul/f32/values".into()));
    assert_eq!(check("only-matmul", &["gelu/f32", "reshape"], 3)["verdict"], "untested");
}

#[test]
fn a_backend_that_only_reports_is_untested() {
    let machine = flawed("only-reports");
    machine.run(&["check", "relu", "--device", "flawed:0"]).exits(3);
    let report = machine.run(&["check", "relu", "--device", "all", "--json"]).exits(0).json();
    let passed =
        report["devices"].as_array().unwrap().iter().filter(|it| it["verdict"] == "passed");
    assert_eq!(passed.map(|record| &record["device"]).collect::<Vec<_>>(), ["cpu:0"]);
}

#[test]
fn one_failing_device_fails_a_run_on_all() {
    let run = flawed("max-drops-nan").run(&["check", "maximum/f32", "--device", "all"]).exits(1);
    assert!(run.stdout.contains("cpu:0: ok: 1 passed"), "{}", run.stdout);
    assert!(run.stdout.contains("flawed:0: FAILED"), "{}", run.stdout);
}

#[test]
fn filters_match_whole_parts_and_a_wrong_one_is_refused() {
    let machine = Machine::new();
    let listed = machine.run(&["check", "--list", "softmax/f16"]).exits(0).stdout;
    assert!(
        listed.lines().count() > 0 && listed.lines().all(|name| name.starts_with("softmax/f16/"))
    );
    let rest = machine.run(&["check", "--list", "relu", "--skip", "f32"]).exits(0).stdout;
    assert!(rest.contains("relu/f16/") && !rest.contains("relu/f32/"));
    machine.run(&["check", "relu", "softmux"]).exits(2).complains("no case matches `softmux`");
}
