//! Products that make a GPU backend choose each of its tiles. It takes the largest that leaves few
//! compute units idle, so one of their sides is in proportion to the number of those.

use registry_core::DType::{self, BF16, F16, F32};

use self::Form::{Plain, Transposed, Wide, Windows};
use super::Set;
use super::large::{PERIOD, upload_repeated, verify_repeating};
use crate::call::{Call, call};
use crate::case::{Buffers, Case};
use crate::input::input;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    /// `a` is the long operand.
    Plain,
    /// And `b` is transposed.
    Transposed,
    /// `b` is transposed, and the long one.
    Wide,
    /// A convolution of many images, of which each is one window.
    Windows,
}

/// The long side for each compute unit, the short side, and `k`, which goes round the longest pipeline.
const PRODUCTS: [(Form, [usize; 3]); 17] = [
    (Plain, [1, 24, 608]),
    (Plain, [4, 248, 608]),
    (Plain, [12, 24, 608]),
    (Plain, [24, 24, 608]),
    (Plain, [48, 120, 1184]),
    (Plain, [96, 120, 608]),
    (Plain, [96, 152, 608]),
    (Plain, [96, 184, 608]),
    (Plain, [96, 248, 608]),
    (Plain, [128, 24, 608]),
    (Transposed, [48, 56, 608]),
    (Transposed, [96, 152, 608]),
    (Transposed, [384, 248, 584]),
    (Wide, [64, 13, 1184]),
    (Windows, [48, 24, 608]),
    (Windows, [96, 120, 608]),
    (Windows, [96, 152, 608]),
];

pub fn add(set: &mut Set) {
    for dtype in [F16, BF16, F32] {
        for (form, sizes) in PRODUCTS {
            set.add(case(dtype, form, sizes));
        }
    }
}

/// The call, with one period of its long operand.
fn product(dtype: DType, form: Form, short: usize, k: usize) -> Call {
    let (a, b) = match form {
        Plain => ([PERIOD, k], [k, short]),
        Transposed => ([PERIOD, k], [short, k]),
        Wide => ([short, k], [PERIOD, k]),
        Windows => {
            return call("conv2d", [PERIOD, short].map(|it| input(dtype, &[it, k / 4, 2, 2])));
        }
    };
    let matmul = call("matmul", [input(dtype, &a), input(dtype, &b)]);
    matmul.flag("transpose_b", form != Plain).flag("tf32", dtype == F32)
}

fn case(dtype: DType, form: Form, [long, short, k]: [usize; 3]) -> Case {
    let name = format!("large/tiles/{form:?}/{long}-a-unit-by-{short}").to_lowercase();
    let case = product(dtype, form, short, 0).case_with(name, move |_, trial| {
        let entry = trial.device.entry();
        let counts = [entry.details.get("multiprocessors"), entry.limits.get("compute_units")];
        // A device that is no GPU gets a small product.
        let (units, k) = match counts.into_iter().find_map(|count| count?.as_u64()) {
            Some(units) => (units.clamp(6, 512) as usize, k),
            None => (6, 40),
        };
        let (matmul, long) = (product(dtype, form, short, k), long * (units - 2) - 3);
        let arrays = matmul.generate(trial);
        let inputs = arrays.iter().map(|array| match array.shape[0] {
            PERIOD => upload_repeated(trial, array, long),
            _ => trial.upload(array),
        });
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        let mut output = matmul.run(trial, &inputs)?.remove(0);
        let mut expected = matmul.expected(&arrays).remove(0);
        if form == Wide {
            output = output.transpose(&[1, 0])?;
            expected = expected.permuted(&[1, 0]);
        }
        verify_repeating(&expected, &output, matmul.tolerance())
    });
    case.on(Buffers::Plain)
}
