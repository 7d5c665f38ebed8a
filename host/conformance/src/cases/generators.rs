//! Ops that make numbers from their attributes.

use registry_core::DType::{self, F32, I32, I64, U32};

use super::{FLOATS, NUMBERS, Set};
use crate::call::call;

pub fn add(set: &mut Set) {
    let range = |dtype: DType, start, stop, step| {
        let bounds = call("arange", []).int("start", start).int("stop", stop);
        bounds.int("step", step).text("dtype", dtype.name())
    };
    for &dtype in NUMBERS {
        set.add(range(dtype, 120, 2, -7).case("values"));
    }
    set.add(range(I32, -2_000_000_000, 2_100_000_000, 4_000_000_000).case("wide-step"));
    set.add(range(I64, i64::MAX - 5, i64::MAX, 2).case("large"));
    set.add(range(I32, 3, 3, 1).case("empty"));
    set.add(range(F32, -1, 2, 1).float("step", 0.01).case("fractions"));

    let random =
        |op, dtype: DType| call(op, []).ints("shape", &[7, 45]).text("dtype", dtype.name());
    for op in ["random_uniform", "random_normal"] {
        for &dtype in FLOATS {
            set.add(random(op, dtype).int("seed", 0x1234_5678_9abc).case("values"));
        }
    }
    for (dtype, seed) in [(I32, -3.0), (U32, 4e9), (I64, 1e15)] {
        set.add(
            random("random_uniform", F32).tensor("seed", dtype, seed).case(format!("{dtype}-seed")),
        );
    }
}
