//! Reductions. XLA combines one axis in a fixed tree, so long sums are accurate and repeatable.

use registry_core::{DType, Reducer};

use super::expr::range;
use super::module::{Module, Type, array};
use super::value::Value;
use super::view::index_type;

/// XLA may add the elements of several axes one after another. A float sum of more than this many
/// goes one axis at a time.
const LONGEST_JOINT_SUM: usize = 128;

/// The value that `reducer` leaves others unchanged with.
fn identity(module: &Module, reducer: Reducer, dtype: DType) -> Value<'_> {
    let zero = module.bits(dtype, 0);
    let (least, greatest) = range(dtype);
    let (float, int) = match reducer {
        Reducer::Sum => return zero,
        Reducer::Product => (1.0, 1),
        Reducer::Max => (f64::NEG_INFINITY, least),
        Reducer::Min => (f64::INFINITY, greatest),
    };
    if dtype.is_float() { zero.float(float) } else { zero.int(int) }
}

impl Value<'_> {
    /// Combines along `axes` with the binary op `name`.
    pub fn reduce(self, name: &str, identity: Self, axes: &[usize]) -> Self {
        if axes.is_empty() {
            return self;
        }
        let (module, scalar) = (self.module, identity.ty());
        let body =
            module.region(&[scalar.clone(), scalar], |pair| vec![pair[0].binary(name, pair[1])]);
        let shape = self.shape();
        let kept: Vec<_> = self.other_axes(axes).into_iter().map(|axis| shape[axis]).collect();
        let result = vec![Type::new(self.dtype(), &kept)];
        module.op_with("reduce", &[self, identity], &[body], &array("dimensions", axes), result)[0]
    }

    pub fn combine(self, reducer: Reducer, axes: &[usize]) -> Self {
        let name = match reducer {
            Reducer::Sum => "add",
            Reducer::Product => "multiply",
            Reducer::Max => "maximum",
            Reducer::Min => "minimum",
        };
        let start = identity(self.module, reducer, self.dtype());
        let shape = self.shape();
        let is_long = axes.iter().map(|&axis| shape[axis]).product::<usize>() > LONGEST_JOINT_SUM;
        match axes.iter().copied().max_by_key(|&axis| shape[axis]) {
            Some(longest)
                if axes.len() > 1 && is_long && name == "add" && self.dtype().is_float() =>
            {
                let others = axes.iter().filter(|&&axis| axis != longest);
                let others: Vec<_> =
                    others.map(|&axis| axis - usize::from(axis > longest)).collect();
                self.reduce(name, start, &[longest]).opaque().combine(reducer, &others)
            }
            _ => self.reduce(name, start, axes),
        }
    }

    /// Repeats a total over `axes` of `whole`, to give it that value's shape.
    pub fn spread(self, whole: Self, axes: &[usize]) -> Self {
        self.broadcast(&whole.shape(), &whole.other_axes(axes))
    }

    fn other_axes(self, axes: &[usize]) -> Vec<usize> {
        self.axes().into_iter().filter(|axis| !axes.contains(axis)).collect()
    }
}

/// The position of the first NaN along `axis`, or else of the first greatest value.
pub fn argmax(x: Value<'_>, axis: usize) -> Value<'_> {
    let x = if x.dtype() == DType::Bool { x.convert(DType::U32) } else { x.widen() };
    let (module, mut shape) = (x.module, x.shape());
    let positions = module.iota(index_type(shape[axis]), &shape, axis);
    let start = [(Reducer::Max, x), (Reducer::Min, positions)]
        .map(|(reducer, of)| identity(module, reducer, of.dtype()));
    let body = module.region(
        &[start, start].concat().iter().map(|value| value.ty()).collect::<Vec<_>>(),
        |pairs| {
            let (a, a_at, b, b_at) = (pairs[0], pairs[1], pairs[2], pairs[3]);
            let (a_nan, b_nan) = (a.is_nan(), b.is_nan());
            let greater = a.compare("GT", b) | (a_nan & !b_nan);
            let tied = a.compare("EQ", b) | (a_nan & b_nan);
            let wins = greater | (tied & a_at.compare("LT", b_at));
            vec![wins.select(a, b), wins.select(a_at, b_at)]
        },
    );
    shape.remove(axis);
    let results = start.iter().map(|value| Type::new(value.dtype(), &shape)).collect();
    let operands = [x, positions, start[0], start[1]];
    module.op_with("reduce", &operands, &[body], &array("dimensions", [axis]), results)[1]
}
