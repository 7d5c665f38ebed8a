//! Prefix sums, sorting, selection and `nonzero`.

use registry_core::DType::{self, Bool, F16, F32, I32};

use super::{INFINITY, NAN, Set, label};
use crate::array::{Array, Value, each_index};
use crate::call::call;
use crate::case::Case;
use crate::compare::verify_exact;
use crate::input::{extremes, input};
use crate::layout::Layout;

pub fn add(set: &mut Set) {
    cumsum(set);
    sorting(set);
    nonzero(set);
}

fn cumsum(set: &mut Set) {
    for &dtype in DType::ALL {
        set.add(call("cumsum", [input(dtype, &[3, 13])]).int("axis", -1).case("values"));
    }
    let columns = input(F32, &[2, 301, 3]).laid(Layout::Transposed);
    let backwards = call("cumsum", [columns]).int("axis", 1).flag("reverse", true);
    set.add(backwards.flag("exclusive", true).case("exclusive-reverse"));
    let spoilt = input(F32, &[2, 48]).plant([20], NAN).plant([48 + 15], INFINITY);
    set.add(call("cumsum", [spoilt]).int("axis", 1).flag("exclusive", true).case("non-finite"));
    set.add(call("cumsum", [input(F32, &[7, 10_001]).cycle(&[0.1])]).case("long"));
    set.add(call("cumsum", [input(F16, &[1, 0])]).case("empty"));
}

fn sorting(set: &mut Set) {
    for &dtype in DType::ALL {
        let mut x = extremes(dtype, 0);
        x.shape = vec![3, 45];
        set.add(call("sort", [x.clone()]).case("values"));
        set.add(call("argsort", [x.clone()]).flag("descending", true).case("values"));
        set.add(call("topk", [x]).int("k", 5).case("values"));
    }
    // Past 64 elements there is another method, with a step for each of its stages.
    for dtype in set.either(&[F32], DType::ALL) {
        let mut x = extremes(dtype, 0);
        x.shape = vec![2, 67, 3];
        set.add(call("argsort", [x.clone()]).int("axis", 1).case("long"));
        set.add(call("topk", [x]).int("axis", -2).int("k", 3).case("long"));
    }
    let tied = |shape: &[usize]| [input(I32, shape).between(-9.0, 9.0).laid(Layout::Reversed)];
    set.add(call("topk", tied(&[3, 301])).int("k", 1).flag("largest", false).case("one"));
    set.add(call("topk", tied(&[3, 5])).int("k", 0).case("none"));
    set.add(call("sort", tied(&[4, 1])).case("4x1"));
    if set.full {
        for shape in [&[128][..], &[3, 1025], &[50_021]] {
            set.add(call("argsort", tied(shape)).flag("descending", true).case(label(shape)));
            set.add(call("topk", [input(F32, shape)]).int("k", 50).case(label(shape)));
        }
    }
}

fn nonzero(set: &mut Set) {
    let inputs = [
        input(F32, &[3, 5, 7]).cycle(&[0.0, NAN, -0.0, 0.0, 2.0, -1.0]).laid(Layout::Transposed),
        input(Bool, &[301]),
        input(I32, &[2, 3]).cycle(&[0.0]),
        input(I32, &[]).cycle(&[4.0]),
        input(F32, &[2, 0]),
    ];
    for x in inputs {
        let name = format!("nonzero/{}/{}", x.dtype, label(&x.shape));
        set.add(Case::new(name, &[x.dtype], move |trial| {
            let (array, mut found) = (x.generate(&mut trial.random), Vec::new());
            each_index(&x.shape, |index| {
                found.extend(array.at(index).is_true().then(|| index.to_vec()))
            });
            let shape = [x.shape.len(), found.len()];
            let expected = Array::from_fn(I32, &shape, |at| Value::Int(found[at[1]][at[0]] as i64));
            verify_exact("the coordinates", &expected, &x.layout.upload(trial, &array)?.nonzero()?)
        }));
    }
}
