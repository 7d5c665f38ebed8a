//! Pooling.

use registry_core::DType;
use registry_runtime::Tensor;

use super::call::required;
use super::tensors::{count, lengths, positions};
use super::window::{Window, spatial};
use super::{Call, Operator, Outputs, operator};
use crate::ElementType;
use crate::stop::{Result, unsupported};

macro_rules! attributes {
    ($own:literal) => {
        concat!("auto_pad=|NOTSET|VALID|SAME_UPPER|SAME_LOWER ceil_mode dilations kernel_shape pads strides ", $own)
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    operator("MaxPool", attributes!("storage_order=0|1"), max_pool),
    operator("AveragePool", attributes!("count_include_pad"), |c| {
        let pool = Pool::of(c)?;
        let counts_padding = c.flag("count_include_pad", false)?;
        let overhangs = pool.shape[2..] != pool.window.places(&c.shape(0)?[2..], false)?;
        // ONNX's reference counts what such a window has past the padding, and ONNX Runtime doesn't.
        if counts_padding && overhangs && pool.window.dilation.iter().any(|&step| step > 1) {
            return unsupported(
                "`count_include_pad` is ambiguous with both `ceil_mode` and `dilations`",
            );
        }
        let attrs = pool.attrs().with("count_padding", counts_padding);
        c.give(c.tensor(0)?.apply("avg_pool", &[], &attrs)?)
    }),
    operator("LpPool", attributes!("p"), |c| {
        let pool = Pool::of(c)?;
        let (values, _, inside) = pool.gathered(&c.wide(0)?)?;
        c.give(norm(c, &op!("where", inside, values, 0), vec![2])?.reshape(pool.shape)?)
    }),
    operator("GlobalAveragePool", "", |c| {
        c.give(op!("mean", c.tensor(0)?; axes = image_axes(c)?, keepdims = true))
    })
    .since(1),
    operator("GlobalMaxPool", "", |c| {
        c.give(op!("max", c.tensor(0)?; axes = image_axes(c)?, keepdims = true))
    })
    .since(1),
    operator("GlobalLpPool", "p", |c| c.give(norm(c, &c.wide(0)?, image_axes(c)?)?)),
    operator("MaxUnpool", "kernel_shape pads strides", unpool),
];

fn image_axes(c: &Call<'_>) -> Result<Vec<usize>> {
    Ok((2..c.shape(0)?.len()).collect())
}

fn norm(c: &Call<'_>, x: &Tensor, axes: Vec<usize>) -> Result<Tensor> {
    let p = c.positive("p", Some(2))? as f64;
    Ok(op!("pow", op!("sum", map!("abs(a) ** b", x, p); axes = axes, keepdims = true), 1.0 / p))
}

fn kernel_shape(c: &Call<'_>) -> Result<Vec<usize>> {
    lengths(&required(c.ints("kernel_shape")?, "kernel_shape")?)
}

struct Pool {
    window: Window,
    rounds_up: bool,
    /// The shape of the output.
    shape: Vec<usize>,
}

impl Pool {
    fn of(c: &Call<'_>) -> Result<Self> {
        let image = spatial(c.shape(0)?)?;
        let window = Window::over(c, &kernel_shape(c)?, image)?;
        let rounds_up =
            c.flag("ceil_mode", false)? && matches!(c.text("auto_pad", "")?, "" | "NOTSET");
        let shape = [&c.shape(0)?[..2], &window.places(image, rounds_up)?].concat();
        Ok(Self { window, rounds_up, shape })
    }

    fn attrs(&self) -> registry_runtime::Attrs {
        self.window.attrs().with("window", &self.window.size[..]).with("ceil_mode", self.rounds_up)
    }

    /// The elements under each window as `[batch, channels, taps, places]`, then [`Window::taps`].
    fn gathered(&self, x: &Tensor) -> Result<(Tensor, Tensor, Tensor)> {
        let image = &x.shape()[2..];
        let (at, inside) = self.window.taps(x.device(), image, &self.shape[2..])?;
        Ok((x.reshape([self.shape[0], self.shape[1], count(image)])?.gather(&at, 2)?, at, inside))
    }
}

fn max_pool(c: &Call<'_>) -> Outputs {
    let (pool, x) = (Pool::of(c)?, c.tensor(0)?);
    let x = if x.dtype().is_float() { x } else { x.cast(DType::F32)? };
    let greatest = x.apply("max_pool", &[], &pool.attrs())?;
    if !c.wants(1) {
        return c.give(greatest);
    }
    let ((values, at, inside), image) = (pool.gathered(&x)?, &x.shape()[2..]);
    let (batch, channels) = (pool.shape[0], pool.shape[1]);
    let wins = map!(
        "a && (b == c || b != b)",
        inside,
        values,
        greatest.reshape([batch, channels, 1, at.shape()[1]])?
    );
    let first = op!("argmax", wins; axis = 2, keepdims = true);
    let mut found = op!("take_along_axis", at.broadcast_to(wins.shape())?, first; axis = 2);
    if c.flag("storage_order", false)? {
        let reversed: Vec<usize> = image.iter().rev().copied().collect();
        let column_major =
            op!("transpose", positions(c.device(), count(image), 0, 1)?.reshape(reversed)?);
        found = column_major.reshape([count(image)])?.gather(&found, 0)?;
    }
    let dtype = c.held(ElementType::I64)?;
    let planes = positions(c.device(), batch * channels, 0, 1)?.reshape([batch, channels, 1, 1])?;
    let found = map!("a + b * c", found.cast(dtype)?, planes.cast(dtype)?, count(image));
    Ok(vec![c.like(greatest)?, c.typed(ElementType::I64, found.reshape(pool.shape)?)?])
}

fn unpool(c: &Call<'_>) -> Outputs {
    let x = c.tensor(0)?;
    let image = spatial(x.shape())?;
    let window = Window::explicit(c, &kernel_shape(c)?, image.len())?;
    let whole = |axis: usize| {
        let covered = image[axis].saturating_sub(1) * window.stride[axis] + window.size[axis];
        covered.saturating_sub(window.before[axis] + window.after[axis])
    };
    let shape = match c.optional(2) {
        Some(_) => lengths(&c.integers(2)?)?,
        None => x.shape()[..2].iter().copied().chain((0..image.len()).map(whole)).collect(),
    };
    let (zeros, at) =
        (c.device().zeros(x.dtype(), [count(&shape)])?, c.tensor(1)?.reshape([x.len()])?);
    c.give(op!("scatter", zeros, at, x.reshape([x.len()])?; reduction = "none").reshape(shape)?)
}
