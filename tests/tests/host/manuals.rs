//! Shell completions and man pages.

use std::fs;

use registry_tests::{Machine, Run};

#[test]
fn bash_completes_commands_and_flags() {
    let machine = Machine::new();
    fs::write(machine.path("script"), machine.run(&["completions", "bash"]).exits(0).stdout)
        .unwrap();
    let complete = |words: &[&str]| {
        let script = r#". ./script; COMP_WORDS=(registry-host "$@"); COMP_CWORD=$#
            [[ $(complete -p registry-host) =~ -F\ ([^ ]+) ]]
            "${BASH_REMATCH[1]}" registry-host "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
            echo "${COMPREPLY[@]}""#;
        Run::of(machine.program("bash").args(["-c", script, "bash"]).args(words)).exits(0).stdout
    };
    assert_eq!(complete(&["doc"]), "doctor\n");
    assert_eq!(complete(&["run", "--iso"]), "--isolate\n");
    assert_eq!(complete(&["new-plugin", "--core-g"]), "--core-git\n");

    let fish = machine.run(&["completions", "fish", "--json"]).exits(0).json();
    assert!(fish["script"].as_str().unwrap().contains("complete -c registry-host"));
    machine.run(&["completions", "tcsh"]).exits(2).complains("zsh");
}

#[test]
fn every_command_has_a_man_page() {
    let machine = Machine::new();
    let written = machine.run(&["man", "man/man1", "--json"]).exits(0).json();
    let help = machine.run(&["--help"]).exits(0).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands = listed.map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = commands.filter(|name| *name != "help").collect();
    assert_eq!(written["files"].as_array().unwrap().len(), commands.len() + 1);
    for name in commands {
        let page = machine.path(&format!("man/man1/registry-host-{name}.1"));
        assert!(fs::read_to_string(page).unwrap().contains(r"\-\-plugin\-dir"), "{name}");
    }
    machine.run(&["man", "man/man1/registry-host.1"]).exits(1).complains("can't write");
}
