//! Every source compiles or is refused with its limit, even when the caller's stack is tiny.

use registry_wgsl::{Capabilities, Error, Size, limits, with_shader};

fn compile_for(capabilities: Capabilities, source: String) -> Result<Size, Error> {
    let work = move || {
        let compiled = with_shader(&source, None, capabilities, |shader| {
            (shader.size, shader.into_portable(Some(1), true))
        });
        // wgpu keeps the module, and drops it on whichever thread drops the kernel.
        compiled.map(|(size, _module)| size)
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(work).unwrap().join().unwrap()
}

/// Compiles a source with `declarations` from line 1, and `body` on the line after them.
fn compile(declarations: &str, body: &str) -> Result<Size, Error> {
    let source = format!(
        "{declarations}\n@compute @workgroup_size(1) fn main() {{ var x = out[0]; {body} }}
         @group(0) @binding(0) var<storage, read_write> out: array<i32>;"
    );
    compile_for(Capabilities::all(), source)
}

#[track_caller]
fn refused(outcome: Result<Size, Error>, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.message.contains(words) && error.message.len() < 2000, "{error}");
}

/// `line(1)` to `line(count)`.
fn lines(count: usize, line: impl Fn(usize, usize) -> String) -> String {
    (1..=count).map(|at| line(at, at - 1) + "\n").collect()
}

#[test]
fn chains_of_any_operator_compile_up_to_the_limit() {
    let chains: [fn(usize) -> String; 8] = [
        |n| format!("x = x{};", "+x".repeat(n)),
        |n| format!("x = x{};", "*x/*;,*/".repeat(n)),
        |n| format!("x = {}x;", "- ".repeat(n)),
        |n| format!("x = {}x;", "~".repeat(n)),
        |n| format!("if {}(x > 0) {{}}", "!".repeat(n)),
        |n| format!("x = {}x;", "*&".repeat(n / 2)),
        |n| format!("x = vec2(x){}.x;", ".yx".repeat(n)),
        |n| format!("let b = x > 0; if b{} {{}}", "&&b".repeat(n)),
    ];
    for chain in chains {
        compile("", &chain(limits::EXPRESSION_DEPTH - 8)).unwrap();
        let error = compile("", &chain(50_000)).unwrap_err();
        assert!(error.message.contains("4096 operators") && error.line == Some(2), "{error}");
    }
}

#[test]
fn a_chain_can_not_hide_from_the_count() {
    let sum = |term: &str| compile("", &format!("x = x{};", format!("+{term}").repeat(20_000)));
    for term in ["array<i32, 1>(x)[0]", "max(x, x)", "0x1e", "x // ;\r", "x/* /* */ ; */"] {
        refused(sum(term), "4096 operators");
    }
    let inner = "+x".repeat(3000);
    refused(compile("", &format!("x = ((x{inner}){inner}){inner};")), "4096 operators");
    refused(compile(&format!("const c = {}1;", "- ".repeat(50_000)), ""), "4096 operators");
    refused(compile("", "debugPrintf(\"/*\");"), "string");
}

#[test]
fn a_table_is_no_chain() {
    let table = "-1 + 2 * (1 << 3) - 1, ".repeat(2000);
    compile(&format!("const table = array<i32, 2000>({table});"), "x = table[x];").unwrap();
    compile("", &"if x == 1 { x = 2; } else { x = 3; }".repeat(5000)).unwrap();
}

#[test]
fn a_long_else_chain_becomes_shallow() {
    let chain = |count| "if x == 1 { x = 2; } else ".repeat(count) + "{}";
    assert!(compile("", &chain(limits::ELSE_BRANCHES)).unwrap().nesting < 8);
    refused(compile("", &chain(10_000)), "4096 `else`");
}

#[test]
fn nesting_is_bounded() {
    let nested = |open: &str, close: &str| format!("{}{}", open.repeat(9999), close.repeat(9999));
    refused(compile("", &nested("{", "}")), "nest");
    refused(compile("", &format!("x = {};", nested("(", ")"))), "4096 operators");
    refused(compile(&format!("alias T = {};", nested("array<", ">")), ""), "4096 operators");
    refused(compile(&" ".repeat(5 << 20), ""), "4194304");

    let calls = lines(20_000, |at, before| format!("fn f{before}() {{ f{at}(); }}"));
    refused(compile(&(calls + "fn f20000() {}"), "f0();"), "1024 deep");
    let types = lines(5000, |at, before| format!("alias T{before} = array<T{at}, 1>;"));
    refused(compile(&(types + "alias T5000 = i32;"), ""), "255 deep");
    let constants = lines(30_000, |at, before| format!("const c{before} = c{at} + c{at} - c{at};"));
    compile(&(constants + "const c30000 = 1;"), "x = c0;").unwrap();
}

#[test]
fn doubling_is_refused_before_it_is_done() {
    let calls = lines(60, |at, before| format!("fn f{at}() {{ f{before}(); f{before}(); }}"));
    let calls = calls + "fn f0() { out[0] += 1; }";
    refused(compile(&calls, "f60();"), "1000000 operations");
    compile(&calls, "f8();").unwrap();

    let arrays = |keyword: &str| {
        let line = |at, before| format!("{keyword} a{at} = array(a{before}, a{before});");
        format!("{keyword} a0 = 1;{}", lines(26, line))
    };
    refused(compile(&arrays("const"), "x = a26[0][0];"), "4194304 elements");
    refused(compile("", &arrays("const")), "4194304 elements");
    refused(compile("", &arrays("let")), "16384");
    let structs = lines(27, |at, before| format!("struct S{at} {{ a: S{before}, b: S{before} }}"));
    refused(compile(&(structs + "alias S0 = i32;"), "_ = -S27();"), "65536 members");
    refused(compile("", "var big: array<i32, 100000000>; big[x] = 1;"), "65536");
    refused(compile("var<private> big: array<i32, 20000>;", "big[x] = 1;"), "65536");
}

#[test]
fn subgroups_may_be_enabled_as_browsers_require() {
    let body = "x = subgroupAdd(x); _ = f16(x);";
    for directives in [
        "enable subgroups; enable f16;",
        "enable f16, subgroups;",
        "diagnostic(off, derivative_uniformity); enable /**/ subgroups, f16,;",
    ] {
        compile(directives, body).unwrap();
    }
    let source = "\nenable subgroups; @compute @workgroup_size(1) fn main() {}";
    let error = compile_for(Capabilities::empty(), source.into()).unwrap_err();
    assert!(error.message.contains("lacks: subgroups") && error.line == Some(2), "{error}");
}

#[test]
fn only_what_the_entry_point_uses_must_suit_the_device() {
    let source = |call| {
        format!("fn wide() {{ var a = 1li; }} @compute @workgroup_size(1) fn main() {{ {call} }}")
    };
    compile_for(Capabilities::empty(), source("")).unwrap();
    refused(compile_for(Capabilities::empty(), source("wide();")), "this device lacks");
}

#[test]
fn a_zero_value_counts_its_declared_length() {
    for declarations in [
        "const z = array<u32, 500000000>();",
        "const z = array<array<vec2<u32>, 0x8000,>, 30000u,>();",
        "const z = A(); alias A = array<u32, N * (N - 1)>; const N: u32 = 1 << 14;",
        "const z = S().b; struct S { a: u32, b: array<u32, u32(1000000000 / 2)> }",
        "const N = 4; fn f() { const N = 500000000; _ = array<u32, N>()[3]; }",
    ] {
        refused(compile(declarations, "_ = z[3];"), "4194304 elements");
    }
    let uses = "x += z[3];".repeat(40);
    refused(compile("const z = array<i32, 1000000>();", &uses), "4194304 elements");
    refused(compile("", "x = array<i32, 200000000>()[3];"), "4194304 elements");
    for length in ["vec2<u32>(500000000).x", "(1u - 2u) / 16u", "u32(HALF * 500000000)"] {
        let body = format!("x = array<i32, {length}>()[3];");
        refused(compile("const HALF: f32 = 1 / 2;", &body), "without arguments");
    }

    let small = "const N = 4u; alias A = array<i32, 2 * N + 1>; struct S { a: A } const z = S();";
    compile(small, "x = z.a[3] + A()[x] + array<i32, N>()[1];").unwrap();
    compile("", "var a: array<i32, max(2, 4)>; x = a[x];").unwrap();
    compile("@group(0) @binding(1) var<storage> big: array<i32, 100000000>;", "x = big[x];")
        .unwrap();
}
