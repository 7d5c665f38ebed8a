//! Ops that move elements.

use registry_core::DType::{self, F16, F32, I32, I64, U8, U32};
use registry_core::Faults;

use super::{INDICES, NUMBERS, Set};
use crate::call::call;
use crate::input::{indices, input, list, scalar};
use crate::layout::Layout;

const OUT_OF_RANGE: Faults = Faults::INDEX_OUT_OF_RANGE;

pub fn add(set: &mut Set) {
    every_dtype(set);
    views(set);
    assembly(set);
    indexing(set);
}

fn every_dtype(set: &mut Set) {
    for &dtype in DType::ALL {
        let x = || input(dtype, &[5, 7]);
        let part = || input(dtype, &[5, 3]);
        set.add(
            call("reshape", [x().laid(Layout::Transposed)]).ints("shape", &[7, -1]).case("values"),
        );
        set.add(call("transpose", [input(dtype, &[35, 67])]).case("values"));
        let wider = call("broadcast_to", [input(dtype, &[5, 1])]).ints("shape", &[2, 5, 3]);
        set.add(wider.case("values"));
        let constant = call("full", []).ints("shape", &[5, 7]).text("dtype", dtype.name());
        set.add(constant.int("value", 1).case("values"));
        let inner = call("slice", [x()]).ints("start", &[1, 1]).ints("stop", &[4, 6]);
        set.add(inner.ints("step", &[1, 2]).case("values"));
        set.add(call("update_slice", [x(), part()]).ints("start", &[0, 3]).case("values"));
        let padded = call("pad", [part()]).ints("before", &[0, 3]).ints("after", &[0, 1]);
        set.add(padded.int("value", 1).case("values"));
        set.add(call("concat", [part(), input(dtype, &[5, 4])]).int("axis", 1).case("values"));
        set.add(call("gather", [x(), indices(I32, &[9], 5)]).case("values"));
        set.add(call("take_along_axis", [x(), indices(I32, &[5, 9], 7)]).case("values"));
        set.add(
            call("scatter", [x(), indices(I32, &[9], 5), input(dtype, &[9, 7])]).case("values"),
        );
    }
    for &dtype in NUMBERS {
        let operands = [input(dtype, &[5, 7]), indices(I32, &[23], 5), input(dtype, &[23, 7])];
        set.add(call("scatter_add", operands).case("values"));
    }
}

fn views(set: &mut Set) {
    let x = || [input(F32, &[4, 5, 6])];
    set.add(call("reshape", x()).ints("shape", &[2, -1, 3]).case("contiguous"));
    set.add(call("reshape", [input(F32, &[1, 1])]).ints("shape", &[]).case("to-0-d"));
    set.add(call("reshape", [input(F32, &[0, 4])]).ints("shape", &[2, 0]).case("empty"));
    set.add(
        call("reshape", [input(F32, &[4, 6]).laid(Layout::Broadcast)])
            .ints("shape", &[-1])
            .case("broadcast"),
    );
    set.add(call("transpose", x()).ints("perm", &[1, -1, 0]).case("perm"));
    set.add(
        call("transpose", [input(F32, &[3, 64, 96])]).ints("perm", &[0, 2, 1]).case("whole-tiles"),
    );
    set.add(call("transpose", [input(F16, &[2, 3, 2, 3, 2, 3])]).case("six-axes"));
    let slice = |axis, start, stop, step| {
        let bounds = call("slice", x()).ints("start", &[start]).ints("stop", &[stop]);
        bounds.ints("step", &[step]).ints("axes", &[axis])
    };
    set.add(slice(-1, -2, -99, -2).case("backwards"));
    set.add(slice(1, -3, 99, 1).case("clamped"));
    set.add(slice(0, 3, 1, 1).case("empty"));
    let moving = |dtype, start| {
        call("slice", x()).ints("axes", &[1]).tensor("start", dtype, start).int("length", 2)
    };
    for &dtype in INDICES {
        set.add(moving(dtype, 3.0).case(format!("{dtype}-start")));
    }
    set.add(moving(I32, 4.0).faults("start", OUT_OF_RANGE));
}

fn assembly(set: &mut Set) {
    let update = |values: &[usize]| {
        call("update_slice", [input(F32, &[2, 9, 4]), input(F32, values)]).ints("axes", &[1])
    };
    for &dtype in INDICES {
        set.add(update(&[2, 2, 4]).tensor("start", dtype, 7.0).case(format!("{dtype}-start")));
    }
    set.add(update(&[2, 2, 4]).tensor("start", I32, 8.0).faults("start", OUT_OF_RANGE));
    set.add(update(&[2, 0, 4]).ints("start", &[3]).case("empty"));
    let views =
        [input(U8, &[9, 11]).laid(Layout::Transposed), input(U8, &[3, 5]).laid(Layout::Reversed)];
    set.add(call("update_slice", views).ints("start", &[5, 1]).case("views"));
    let whole = vec![input(F32, &[5, 5]); 2];
    set.add(call("update_slice", whole).ints("start", &[0]).aliased().case("one-tensor-twice"));

    set.add(
        call("pad", [input(F32, &[3, 4, 5])]).int("before", 1).int("after", 2).case("every-axis"),
    );
    for mode in ["edge", "reflect", "wrap"] {
        let padded = call("pad", [input(F16, &[1, 3, 4])]).ints("before", &[1, 7, 0]);
        set.add(padded.ints("after", &[0, 2, 9]).text("mode", mode).case(mode));
    }
    let nothing = call("pad", [input(F32, &[0])]).int("before", 2).int("after", 1);
    set.add(nothing.float("value", f64::NEG_INFINITY).case("empty"));
    set.add(call("concat", [3, 0, 1, 2].map(|rows| input(F32, &[rows, 5]))).case("with-empty"));
    set.add(call("concat", vec![input(U8, &[3]); 9]).case("nine-parts"));
    set.add(
        call("concat", Layout::VIEWS.map(|layout| input(F16, &[3, 3]).laid(layout)))
            .int("axis", -1)
            .case("views"),
    );
}

fn indexing(set: &mut Set) {
    let data = || input(F32, &[6, 9, 4]);
    for (dtype, axis, extent) in [(U32, 1, 9), (I64, -1, 4)] {
        let gather = call("gather", [data(), indices(dtype, &[2, 3], extent)]);
        set.add(gather.int("axis", axis).case(format!("{dtype}-indices")));
    }
    set.add(call("gather", [data(), scalar(I32, -1.0)]).case("0-d-index"));
    set.add(call("gather", [data(), indices(I32, &[0], 6)]).case("no-indices"));
    set.add(call("gather", [input(F16, &[301, 128]), indices(I32, &[77], 301)]).case("embedding"));
    set.add(call("gather", [data(), list(I32, &[0.0, 6.0])]).faults("index", OUT_OF_RANGE));

    let scatter =
        |indices, values: &[usize]| call("scatter_add", [data(), indices, input(F32, values)]);
    set.add(scatter(indices(I64, &[2, 7], 9), &[6, 2, 7, 4]).int("axis", 1).case("2-d-indices"));
    set.add(scatter(indices(U32, &[6, 11, 4], 9), &[6, 11, 4]).int("axis", 1).case("by-element"));
    set.add(scatter(indices(I32, &[0], 6), &[0, 9, 4]).case("no-indices"));
    set.add(scatter(list(I32, &[0.0, -7.0]), &[2, 9, 4]).faults("index", OUT_OF_RANGE));
    for reduction in ["add", "mul", "max", "min"] {
        for dtype in set.either(&[F32], DType::ALL) {
            let operands =
                [input(dtype, &[2, 5, 3]), indices(I32, &[11], 5), input(dtype, &[2, 11, 3])];
            set.add(
                call("scatter", operands)
                    .int("axis", 1)
                    .text("reduction", reduction)
                    .case(reduction),
            );
        }
    }
    let greatest = |indices, values: &[usize]| {
        call("scatter", [data(), indices, input(F32, values)]).text("reduction", "max")
    };
    set.add(greatest(indices(U32, &[5, 3, 4], 6), &[5, 3, 4]).case("by-element"));
    set.add(greatest(list(I32, &[0.0, -7.0]), &[2, 9, 4]).faults("index", OUT_OF_RANGE));
    let along = |indices| {
        call("take_along_axis", [input(F32, &[1, 9, 4]).laid(Layout::Transposed), indices])
    };
    set.add(along(indices(I64, &[3, 2, 1], 9)).int("axis", 1).case("broadcast"));
    set.add(along(input(I32, &[1, 9, 1]).cycle(&[0.0, 4.0])).faults("index", OUT_OF_RANGE));
    let crowded = [input(F32, &[3]), indices(I32, &[5003], 3), input(F32, &[5003])];
    set.add(call("scatter_add", crowded).case("crowded"));
}
