//! Users' WGSL on lavapipe, through the command.

use registry_tests::{Machine, Run};

/// Runs `body` once for each element of `x`, as the function that gives that element of `y`.
fn run(machine: &Machine, declarations: &str, body: &str, x: &str, scalars: &[&str]) -> Run {
    let source = format!(
        "{declarations}
         @group(0) @binding(0) var<storage> xs: array<i32>;
         @group(0) @binding(1) var<storage, read_write> ys: array<i32>;
         fn y(x: i32) -> i32 {{ {body} }}
         @compute @workgroup_size(width) fn main(@builtin(global_invocation_id) id: vec3u) {{
             if id.x >= arrayLength(&xs) {{ return; }}
             ys[id.x] = y(xs[id.x]);
         }}
         override width = 16;"
    );
    std::fs::write(machine.path("kernel.wgsl"), source).unwrap();
    let mut command =
        machine.command(&["run", "kernel.wgsl", &format!("i32:{x}"), "--device", "wgpu"]);
    Run::of(command.args(scalars.iter().map(|scalar| format!("--attr=scalar={scalar}"))))
}

#[track_caller]
fn gives(run: Run, expected: &str) {
    assert_eq!(run.exits(0).stdout.trim(), format!("i32:{expected}"));
}

#[test]
fn a_pointer_to_a_part_of_a_variable_may_be_passed() {
    let declarations = "
        struct Pair { first: i32, rest: array<i32, 3> }
        var<private> kept: array<i32, 2>;
        fn add_twice(to: ptr<function, i32>, from_: ptr<function, i32>) { *to += *from_; *to += *from_; }
        fn inner(all: ptr<function, array<i32, 3>>, i: i32) -> i32 {
            add_twice(&(*all)[i], &(*all)[0]);
            return (*all)[i];
        }
        fn store(to: ptr<private, i32>, value: i32) { *to = value; }";
    let body = "
        var v = array(Pair(), Pair(0, array(1, 10, 100)));
        store(&kept[x % 2], inner(&v[1].rest, x));
        add_twice(&v[0].first, &v[1].rest[2]);
        return kept[x % 2] + 1000 * v[0].first;";
    // With x = 0 both pointers reach one element, which doubles twice.
    let machine = Machine::new().with_lavapipe();
    gives(run(&machine, declarations, body, "[0,1,2]", &[]), "[200004, 200012, 204102]");
}

#[test]
fn loops_that_the_driver_cuts_short_are_an_error() {
    let machine = Machine::new().with_lavapipe();
    let count = "var n = 0; for (var i = 0; i < x; i++) { n += 1 + xs[i & 1] / 1000000; }";
    let run = |body: String, x| run(&machine, "", &body, x, &[]);
    gives(run(format!("{count} return n;"), "[65000,3]"), "[65000, 3]");
    let nested = format!("var m = 0; for (var j = 0; j < x; j++) {{ {count} m += n; }} return m;");
    gives(run(nested.clone(), "[200,3]"), "[40000, 9]");
    for (body, x) in [(format!("{count} return n;"), "[3,100000]"), (nested, "[300,3]")] {
        run(body, x).exits(1).complains("65,535 trips");
    }
}

#[test]
fn deep_branches_give_the_right_answer_or_the_limit() {
    let machine = Machine::new().with_lavapipe();
    let each = |count: i32, line: fn(i32) -> String| (0..count).map(line).collect::<String>();
    let chain = each(300, |i| format!("if x == {i} {{ n = xs[0] + {}; }} else ", 2 * i));
    let body = format!("var n = 0; {chain} {{ n = -1; }} return n;");
    gives(run(&machine, "", &body, "[0,99,299,300]", &[]), "[0, 198, 598, -1]");

    let nested = |count| {
        let opening = each(count, |i| format!("if x > {i} {{ n += xs[n & 1] + 1;"));
        format!("var n = 0; {opening} {} return n;", "}".repeat(count as usize))
    };
    gives(run(&machine, "", &nested(70), "[0,0,69,99]", &[]), "[0, 0, 69, 70]");
    // The driver gives a wrong answer for each of these.
    let returns = each(120, |i| format!("if x == {i} {{ return xs[0] + {i}; }}"));
    let cases = each(120, |i| format!("case {i} {{ return xs[0] + {i}; }}"));
    let continues = each(120, |i| format!("if x == {i} {{ continue; }} n += xs[n & 1] + 1;"));
    for body in [
        nested(100),
        format!("{returns} return -1;"),
        format!("switch x {{ {cases} default {{ return -1; }} }}"),
        format!("var n = 0; for (var j = 0; j < x; j++) {{ {continues} }} return n;"),
    ] {
        run(&machine, "", &body, "[0]", &[]).exits(2).complains("levels of branches");
    }
}

#[test]
fn a_source_that_is_too_deep_is_refused() {
    let machine = Machine::new().with_lavapipe();
    let sum = |terms| format!("return x{};", " + x".repeat(terms));
    gives(run(&machine, "", &sum(3999), "[2]", &[]), "[8000]");
    run(&machine, "", &sum(20_000), "[2]", &[]).exits(1).complains("line 4").complains("4096");
}

#[test]
fn scalars_take_their_declared_types_in_a_padded_struct() {
    let machine = Machine::new().with_lavapipe();
    let body = "return x * i32(p.scale) + p.shift.z + i32(p.count) + i32(p.wide >> 32);";
    for space in ["@group(0) @binding(2) var<uniform>", "var<immediate>"] {
        let declarations =
            format!("struct P {{ scale: f32, shift: vec3i, count: u32, wide: u64 }} {space} p: P;");
        let run = |scalars: &[&str]| run(&machine, &declarations, body, "[1,2]", scalars);
        gives(run(&["10", "0", "0", "-3.0", "1e2", "18446744073709551615"]), "[106, 116]");
        run(&["10", "0", "0", "0", "-1", "0"]).exits(2).complains("-1 doesn't fit `p.count`");
        run(&["10"]).exits(2).complains("takes 6: p.scale, p.shift.x");
    }
}

#[test]
fn subgroups_may_be_enabled() {
    let machine = Machine::new().with_lavapipe();
    gives(run(&machine, "enable subgroups;", "return subgroupAdd(x);", "[1,2]", &[]), "[3, 3]");
}
