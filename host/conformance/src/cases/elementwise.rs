//! Activations and elementwise ops.

use registry_core::DType::{self, BF16, Bool, F16, F32, I32, U8};

use super::{FLOATS, INTEGERS, NUMBERS, Set, label};
use crate::array::{Array, Value};
use crate::call::call;
use crate::input::{extremes, input};
use crate::layout::Layout;
use crate::reference::{sigmoid, zip};
use crate::tolerance::{Estimate, Expected};

pub fn add(set: &mut Set) {
    values(set);
    attributes(set);
    shapes(set);
    expressions(set);
}

/// Each op on each of its dtypes, with special values and a wide spread.
fn values(set: &mut Set) {
    let bits = [INTEGERS, &[Bool]].concat();
    let families = [
        ("leaky_relu elu sigmoid tanh silu gelu exp log sqrt erf sin cos", 1, FLOATS),
        ("floor ceil round trunc isnan isinf log1p expm1", 1, FLOATS),
        ("tan asin acos atan sinh cosh asinh acosh atanh", 1, FLOATS),
        ("relu neg abs sign", 1, NUMBERS),
        ("sub div pow floor_divide remainder fmod", 2, NUMBERS),
        ("bitwise_not", 1, &bits),
        ("bitwise_and bitwise_or bitwise_xor", 2, &bits),
        ("left_shift right_shift", 2, INTEGERS),
        ("add mul maximum minimum eq ne lt le gt ge", 2, DType::ALL),
    ];
    for (ops, operands, dtypes) in families {
        for op in ops.split(' ') {
            for &dtype in dtypes {
                set.add(call(op, (0..operands).map(|nth| extremes(dtype, nth))).case("values"));
            }
        }
    }
    for &dtype in NUMBERS {
        let alike = NUMBERS.iter().filter(|to| to.size() == dtype.size());
        for to in alike {
            let bitcast = call("bitcast", [input(dtype, &[77])]).text("to", to.name());
            set.add(bitcast.case(format!("to-{to}")));
        }
    }
    for op in ["sinh", "cosh"] {
        set.add(call(op, [input(F32, &[99]).between(88.0, 89.4)]).case("near-overflow"));
    }
    for &dtype in DType::ALL {
        let (a, b) = (extremes(dtype, 0), extremes(dtype, 1));
        set.add(call("where", [input(Bool, &a.shape), a.clone(), b]).case("values"));
        for to in DType::ALL {
            set.add(call("cast", [a.clone()]).text("to", to.name()).case(format!("to-{to}")));
        }
    }
}

fn attributes(set: &mut Set) {
    let x = |dtype| [extremes(dtype, 0)];
    for &dtype in NUMBERS {
        let low = if dtype.is_float() { -0.5 } else { 2.0 };
        set.add(call("clip", x(dtype)).float("min", low).float("max", 33.0).case("values"));
    }
    for dtype in set.either(&[F32, F16], FLOATS) {
        set.add(call("gelu", x(dtype)).text("approximate", "tanh").case("approximate"));
    }
    set.add(call("clip", x(F32)).float("min", 1.0).case("min-only"));
    set.add(call("clip", x(I32)).int("max", -2).case("max-only"));
    set.add(call("leaky_relu", x(F32)).float("alpha", 0.25).case("alpha"));
    set.add(call("elu", x(F32)).float("alpha", 1.5).case("alpha"));
    set.add(call("swish", x(F32)).case("values"));
    let (base, exponent) = (input(F32, &[999]).between(0.0, 30.0), input(F32, &[999]));
    set.add(call("pow", [base, exponent.between(-20.0, 20.0)]).case("large-results"));
}

fn shapes(set: &mut Set) {
    let shapes: [&[usize]; _] =
        [&[], &[0], &[3, 0, 2], &[1], &[3], &[4, 256], &[2, 1, 3, 2, 1, 2, 3, 2]];
    let pairs: [[&[usize]; 2]; _] =
        [[&[5, 7], &[]], [&[5, 8], &[8]], [&[5, 1, 3], &[7, 1]], [&[0, 3], &[1]]];
    for dtype in set.either(&[F32, F16, U8], NUMBERS) {
        for shape in shapes {
            set.add(call("add", [input(dtype, shape), input(dtype, shape)]).case(label(shape)));
        }
        for [a, b] in pairs {
            let name = format!("{}-by-{}", label(a), label(b));
            set.add(call("sub", [input(dtype, a), input(dtype, b)]).case(name));
        }
        for layout in Layout::VIEWS {
            let x = input(dtype, &[35, 68]);
            set.add(call("sub", [x.clone().laid(layout), x]).case(layout.name()));
        }
        let x = input(dtype, &[1025]);
        set.add(call("mul", [x.clone(), x]).aliased().case("one-tensor-twice"));
    }
    let mixed =
        [Layout::Transposed, Layout::Reversed].map(|layout| input(BF16, &[3, 5, 7]).laid(layout));
    set.add(call("lt", mixed).case("mixed-views"));
    set.add(
        call("where", [input(Bool, &[5, 1]), input(F32, &[7]), input(F32, &[])]).case("broadcast"),
    );
    set.add(call("gelu", [input(F32, &[300, 257])]).case("300x257"));
    set.add(
        call("cast", [input(F32, &[77]).laid(Layout::Unaligned)])
            .text("to", "f16")
            .case("unaligned"),
    );
    set.add(
        call("cast", [input(U8, &[77]).laid(Layout::Unaligned)])
            .text("to", "f32")
            .case("unaligned"),
    );
}

/// Applies a formula that gives a value and its magnitude.
fn formula(inputs: &[Array], f: impl Fn(&[f64]) -> (f64, f64)) -> Expected {
    zip(inputs[0].dtype, inputs, |values| {
        let (value, magnitude) = f(&values.iter().map(|value| value.float()).collect::<Vec<_>>());
        Estimate::new(value, magnitude)
    })
}

fn expressions(set: &mut Set) {
    let map =
        |dtype, count, text| call("map", vec![input(dtype, &[19, 21]); count]).text("expr", text);
    for &dtype in FLOATS {
        let gated = map(dtype, 2, "silu(a)*b+a").expecting(|inputs| {
            formula(inputs, |x| (x[0] * sigmoid(x[0]) * x[1] + x[0], x[0] * (1.0 + x[1].abs())))
        });
        set.add(gated.case("gated"));
    }
    for &dtype in NUMBERS.iter().filter(|dtype| dtype.is_int()) {
        let polynomial = map(dtype, 2, "a * b + 3 - a").expecting(|inputs| {
            let dtype = inputs[0].dtype;
            zip(dtype, inputs, |x| {
                let (a, b) = (x[0].int(), x[1].int());
                let value = a.wrapping_mul(b).wrapping_add(3).wrapping_sub(a);
                Estimate::exact(Value::Int(value).cast(dtype))
            })
        });
        set.add(polynomial.case("wrapping"));
    }
    let logic = map(Bool, 2, "a && !b").expecting(|inputs| {
        zip(Bool, inputs, |x| {
            Estimate::exact(Value::Int((x[0].is_true() && !x[1].is_true()).into()))
        })
    });
    set.add(logic.case("logic"));
    let seven = map(F32, 7, "a + b*c - d/2 + e*(f - g)").expecting(|inputs| {
        formula(inputs, |x| (x[0] + x[1] * x[2] - x[3] / 2.0 + x[4] * (x[5] - x[6]), 4.0))
    });
    set.add(seven.case("seven-inputs"));
    let choice =
        map(F32, 2, "where(a > 0 && !(b >= 1) || a < -1, -a**2, floor(b))").expecting(|inputs| {
            formula(inputs, |x| {
                let first = x[0] > 0.0 && x[1] < 1.0 || x[0] < -1.0;
                if first { (-x[0] * x[0], x[0] * x[0]) } else { (x[1].floor(), 0.0) }
            })
        });
    set.add(choice.case("precedence"));
}
