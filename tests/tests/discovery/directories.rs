//! Where plugins are found, and what becomes of files that aren't sound.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use registry_tests::{Machine, Run, binary, c_library, entry};
use serde_json::{Value, json};

use crate::script::{Plugin, gpu, machine, plugin_bytes, reporting, state};

fn one_gpu() -> Value {
    reporting([gpu(0, json!({}))])
}

fn bad_plugin(machine: &Machine, name: &str, flags: &[&str]) {
    c_library("stand-ins/bad_plugin.c", &machine.plugin_dir().join(name), flags);
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

#[test]
fn removing_a_file_uninstalls_its_backend_and_returning_it_restores_it() {
    let machine = machine();
    let plugin = Plugin::install(&machine, "cuda", one_gpu());
    assert_eq!(entry(&machine.list(), "cuda:0")["plugin"], json!(plugin.0));
    fs::rename(&plugin.0, machine.path("aside")).unwrap();
    let report = machine.list();
    let states = ["cpu:0", "cuda", "wgpu", "pjrt"].map(|id| state(&report, id));
    assert_eq!(states, ["ready", "not-installed", "not-installed", "not-installed"]);
    fs::rename(machine.path("aside"), &plugin.0).unwrap();
    assert_eq!(state(&machine.list(), "cuda:0"), "ready");
}

#[test]
fn damaged_files_are_refused_unrun_and_the_rest_still_load() {
    let machine = machine();
    let path = |name| machine.plugin_dir().join(name);
    let whole = plugin_bytes("", "");
    let mut foreign = whole.clone();
    // `e_machine`, set to s390.
    foreign[18..20].copy_from_slice(&22u16.to_le_bytes());
    fs::write(path("empty.so"), "").unwrap();
    fs::write(path("half.so"), &whole[..whole.len() / 2]).unwrap();
    fs::write(path("header.so"), &whole[..40]).unwrap();
    fs::write(path("zeroed.so"), vec![0; 65536]).unwrap();
    fs::write(path("foreign.so"), foreign).unwrap();
    fs::write(path("nameless.so"), plugin_bytes("kind=scripted", "kind=../x")).unwrap();
    fs::write(path("future.so"), plugin_bytes("abi=1", "abi=2")).unwrap();
    fs::write(path("README.txt"), "not a library").unwrap();
    fs::create_dir(path("folder.so")).unwrap();
    symlink("nowhere", path("dangling.so")).unwrap();
    assert!(Command::new("mkfifo").arg(path("fifo.so")).status().unwrap().success());
    bad_plugin(&machine, "plain.so", &[]);
    Plugin::install(&machine, "good", one_gpu());

    let report = machine.list();
    for (id, says) in [
        ("empty.so", "is empty"),
        ("half.so", "truncated"),
        ("header.so", "truncated"),
        ("zeroed.so", "not a shared library"),
        ("foreign.so", "was built for S390"),
        ("nameless.so", "damaged plugin metadata"),
        ("folder.so", "not a regular file"),
        ("fifo.so", "not a regular file"),
        ("dangling.so", "link to a file that doesn't exist"),
        ("plain.so", "without plugin metadata"),
    ] {
        assert_eq!(state(&report, id), "not-a-plugin", "{id}");
        let message = entry(&report, id)["status"]["message"].as_str().unwrap();
        assert!(message.contains(says) && message.contains(id), "{message}");
    }
    assert_eq!(
        entry(&report, "scripted")["status"]["details"],
        json!({"found": "2", "expected": "1"})
    );
    assert_eq!(report["selected"]["id"], "good:0");
    assert!(!report.to_string().contains("README"));
    assert!(!machine.path("ran").exists());
}

#[test]
fn plugins_that_fail_as_they_load_each_get_their_reason() {
    let machine = machine();
    let gone = machine.path("libgone.so");
    c_library("stand-ins/bad_plugin.c", &gone, &["-Wl,-soname,libgone.so"]);
    let linked = ["-DKIND=\"needy\"", "-Wl,--no-as-needed", gone.to_str().unwrap()];
    bad_plugin(&machine, "a.so", &linked);
    bad_plugin(&machine, "b.so", &["-DKIND=\"unbound\"", "-DNEEDS_SYMBOL"]);
    bad_plugin(&machine, "c.so", &["-DKIND=\"crashes\"", "-DCRASH"]);
    bad_plugin(&machine, "d.so", &["-DKIND=\"rootless\""]);
    Plugin::install(&machine, "good", one_gpu());

    let report = machine.list();
    let states = ["needy", "unbound", "crashes", "rootless", "good:0"].map(|id| state(&report, id));
    assert_eq!(states, ["load-failed", "load-failed", "probe-crashed", "abi-mismatch", "ready"]);
    assert_eq!(entry(&report, "needy")["status"]["details"]["missing"], "libgone.so");
    assert_eq!(entry(&report, "unbound")["status"]["details"]["missing"], "acme_absent");
    machine.run(&["doctor", "--device", "needy"]).exits(3).complains("libgone.so");
}

#[test]
fn a_hanging_constructor_is_timed_out() {
    let machine = machine();
    bad_plugin(&machine, "a.so", &["-DKIND=\"hangs\"", "-DHANG"]);
    let report = machine.run(&["list", "--json", "--timeout", "0.5"]).exits(0).json();
    assert_eq!(state(&report, "hangs"), "probe-timed-out");
}

#[test]
fn the_first_plugin_of_a_kind_wins_and_a_link_to_it_is_no_rival() {
    let machine = machine();
    let first = Plugin::at(&machine.path("first/libz.so"), "acme", one_gpu());
    let second = Plugin::install(&machine, "acme", one_gpu());
    symlink(&first.0, machine.plugin_dir().join("libalias.so")).unwrap();
    let mut list = machine.program(binary());
    list.args(["list", "--json", "--plugin-dir", "first", "--plugin-dir", "plugins"]);
    let report = Run::of(&mut list).exits(0).json();
    assert_eq!(entry(&report, "acme:0")["plugin"], json!(first.0));
    assert_eq!(entry(&report, "acme@libacme.so")["status"]["details"]["by"], json!(first.0));
    assert!(second.calls("discover").is_empty());
    assert!(!report.to_string().contains("libalias"));
}

#[test]
fn a_file_overrides_its_linked_twin_even_when_it_is_broken() {
    let machine = machine();
    let plugin = Plugin::at(&machine.plugin_dir().join("libregistry_cpu.so"), "cpu", one_gpu());
    let report = machine.list();
    assert_eq!(entry(&report, "cpu:0")["plugin"], json!(plugin.0));
    assert_eq!(state(&report, "cpu@linked"), "shadowed");
    fs::write(&plugin.0, "").unwrap();
    let report = machine.list();
    assert_eq!([state(&report, "cpu"), state(&report, "cpu@linked")], ["not-a-plugin", "shadowed"]);
    assert_eq!(report["selected"], Value::Null);
}

#[test]
fn a_plugin_that_anyone_could_replace_is_refused() {
    let machine = machine();
    let plugin = Plugin::install(&machine, "acme", one_gpu());
    for (open, mode, safe) in [(&plugin.0, 0o666, 0o644), (&machine.plugin_dir(), 0o777, 0o1777)] {
        chmod(open, mode);
        let report = machine.list();
        assert_eq!(state(&report, "acme"), "unsafe-permissions");
        assert_eq!(entry(&report, "acme")["status"]["details"]["path"], json!(open));
        chmod(open, safe);
    }
    assert!(plugin.calls("discover").is_empty());
    assert_eq!(state(&machine.list(), "acme:0"), "ready");
}

#[test]
fn a_bare_library_goes_to_the_backend_that_adopts_it() {
    let machine = machine();
    bad_plugin(&machine, "bare.so", &["-DADOPTABLE"]);
    bad_plugin(&machine, "open.so", &["-DADOPTABLE"]);
    chmod(&machine.plugin_dir().join("open.so"), 0o666);
    assert_eq!(state(&machine.list(), "bare.so"), "not-a-plugin");
    let plugin = Plugin::install(&machine, "acme", one_gpu());
    assert_eq!(state(&machine.list(), "open.so"), "unsafe-permissions");
    assert_eq!(json!(plugin.calls("adopted")), json!([machine.plugin_dir().join("bare.so")]));
}

#[test]
fn the_variable_and_the_standard_directories_are_searched_but_never_the_working_one() {
    let machine = machine();
    Plugin::at(&machine.path("libhere.so"), "here", one_gpu());
    Plugin::at(&machine.path("listed/liba.so"), "listed", one_gpu());
    Plugin::at(&machine.path(".local/share/registry-host/plugins/liba.so"), "users", one_gpu());
    Plugin::at(&machine.path("tree/lib/registry-host/plugins/liba.so"), "installed", one_gpu());
    let program = machine.path("tree/bin/registry-host");
    assert!(
        Command::new("install").arg("-D").arg(binary()).arg(&program).status().unwrap().success()
    );

    let path = format!(":{}:", machine.path("listed").display());
    let machine = machine.env("REGISTRY_HOST_PLUGIN_PATH", path);
    let kinds = |flags: &[&str]| {
        let report = Run::of(machine.program(&program).args(["list", "--json"]).args(flags)).json();
        let has = |kind| report["entries"].as_array().unwrap().iter().any(|it| it["kind"] == kind);
        ["here", "listed", "users", "installed"].map(has)
    };
    assert_eq!(kinds(&[]), [false, true, true, true]);
    assert_eq!(kinds(&["--no-default-plugins"]), [false, true, false, false]);
}

#[test]
fn inspect_reads_a_file_without_running_it() {
    let machine = machine();
    bad_plugin(&machine, "a.so", &["-DKIND=\"crashes\"", "-DCRASH"]);
    let sound = machine.run(&["inspect", "plugins/a.so", "--json"]).exits(0).json();
    assert_eq!([&sound["kind"], &sound["abi"]], [&json!("crashes"), &json!(1)]);
    assert!(!machine.path("ran").exists());
    fs::write(machine.path("future.so"), plugin_bytes("abi=1", "abi=2")).unwrap();
    assert!(machine.run(&["inspect", "future.so"]).exits(1).stdout.contains("no: abi-mismatch"));
    machine.run(&["inspect", "absent.so"]).exits(2).complains("absent.so");
}

#[test]
fn the_newest_plugin_of_a_directory_serves_whatever_its_name() {
    let machine = machine();
    let install = |path: &str, version: &str| {
        let path = machine.path(path);
        Plugin::at(&path, "scripted", reporting([gpu(0, json!({}))]));
        std::fs::write(&path, plugin_bytes("version=0.1.0", &format!("version={version}")))
            .unwrap();
        json!(path)
    };
    install("plugins/libregistry_scripted-0.1.0.so", "0.1.0");
    install("plugins/libregistry_scripted-0.9.0.so", "0.9.0");
    install("plugins/a.so", "0.10.0-rc.1");
    let newest = install("plugins/libregistry_scripted-0.2.0.so", "0.10");
    let report = machine.list();
    assert_eq!(entry(&report, "scripted:0")["plugin"], newest);
    assert_eq!(state(&report, "scripted@libregistry_scripted-0.9.0.so"), "shadowed");

    // An earlier directory is the user's choice, and comes first whatever its version.
    let chosen = install("first/libold.so", "0.0.1");
    let report = machine.run(&["list", "--json", "--plugin-dir", "first"]).exits(0).json();
    assert_eq!(entry(&report, "scripted:0")["plugin"], chosen);
}
