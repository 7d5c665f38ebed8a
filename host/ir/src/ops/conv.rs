//! Convolution. Its decomposition is im2col: the windows are unfolded into a matrix, which the weights
//! then multiply.

use registry_core::{Attr, Reducer};

use super::matmul::product;
use super::window::{
    AFTER, BEFORE, CHANNELS_LAST, DILATION, STRIDE, Window, output_order, spatial_rank,
};
use super::{Attribute, Call, Form, Op, Signature, list};
use crate::layout::Shape;
use crate::program::{Builder, Offer, Val};
use crate::{Result, Type};

pub(super) const GROUPS: Attribute = Attribute::new("groups", "1");
const BASE: Op = Op {
    inputs: &["x", "weight", "bias?"],
    sample: "1x8x16x16 8x8x3x3",
    form: Form::Renamed(normal_form),
    decompose,
    ..Op::BASE
};

pub(super) const OPS: &[Op] = &[
    Op {
        name: "conv2d",
        summary: "Cross-correlation as in PyTorch: `x [n, c, h, w]` or `[c, h, w]` with \
                  `weight [out, c / groups, kh, kw]`, or two plain matrices. `stride`, `padding` and \
                  `dilation` are one number or two. `channels_last` is as for `conv`.",
        attributes: &[STRIDE, Attribute::new("padding", "0"), DILATION, GROUPS, CHANNELS_LAST],
        shape: |signature| {
            let (x, weight) = (&signature.inputs[0].shape, &signature.inputs[1].shape);
            if !matches!((x.len(), weight.len()), (2, 2) | (3 | 4, 4)) {
                return Err(signature.shape_error(format!(
                    "x {x:?} and weight {weight:?} must be NCHW and OIHW, or both matrices"
                )));
            }
            shape(signature)
        },
        ..BASE
    },
    Op {
        name: "conv",
        summary: "Cross-correlation of `x [n, c, ..]` with `weight [out, c / groups, ..]` over 1 to 3 spatial \
                  axes, which are padded with zeros `before` and `after`. Each of those two, `stride` and \
                  `dilation` is one number, or one for each spatial axis. With `channels_last` the output \
                  is `[n, .., out]`, and the inputs are as without it.",
        attributes: &[STRIDE, DILATION, GROUPS, BEFORE, AFTER, CHANNELS_LAST],
        shape: |signature| expect_kernel(signature).and_then(|()| shape(signature)),
        ..BASE
    },
];

/// The most elements of unfolded windows to store at a time for the sake of a matrix product.
pub(super) const MAX_UNFOLDED: usize = 1 << 27;

/// A convolution whose operands have all their axes.
struct Geometry {
    window: Window,
    groups: usize,
    /// The output's shape, `[n, out, ..]`.
    output: Shape,
}

/// Checks that `x` has 1 to 3 spatial axes, and that the weight has as many.
pub(super) fn expect_kernel(signature: &Signature<'_>) -> Result<()> {
    let (x, weight) = (&signature.inputs[0].shape, &signature.inputs[1].shape);
    if weight.len() == 2 + spatial_rank(signature)? {
        return Ok(());
    }
    Err(signature.shape_error(format!("x {x:?} and weight {weight:?} must have as many axes")))
}

fn shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let (dtype, output) =
        (signature.shared_dtype(signature.inputs)?, Geometry::new(signature)?.output);
    if let Some(bias) = signature.inputs.get(2) {
        signature.expect_shape("bias", bias, &output[1..2])?;
    }
    // The axes that `x` lacks are the images, and then the channels.
    let lacking = output.len() - signature.inputs[0].rank();
    let order = output_order(signature, output.len())?.into_iter().filter(|&axis| axis >= lacking);
    Ok(vec![Type { dtype, shape: order.map(|axis| output[axis]).collect() }])
}

impl Geometry {
    fn new(signature: &Signature<'_>) -> Result<Self> {
        let rank = if signature.op.name == "conv2d" { 4 } else { signature.inputs[0].rank() };
        let [x, weight] = [0, 1].map(|input| {
            let shape = &signature.inputs[input].shape;
            [&vec![1; rank - shape.len()][..], shape].concat()
        });
        let (window, groups) =
            (Window::new(signature, &weight[2..])?, signature.at_least("groups", 1)?);
        if weight[1].checked_mul(groups) != Some(x[1]) || !weight[0].is_multiple_of(groups) {
            return Err(signature.shape_error(format!(
                "the channels of x {x:?} don't suit weight {weight:?} in {groups} groups"
            )));
        }
        let mut output = window.places(signature, &x[2..], false)?;
        output.insert_from_slice(0, &[x[0], weight[0]]);
        Ok(Self { window, groups, output })
    }

    /// `x` and the weight, with all their axes.
    fn operands(&self, call: &Call<'_>) -> [Val; 2] {
        let whole = |val: &Val| {
            (val.rank()..self.output.len()).fold(val.clone(), |val, _| val.insert_axis(0))
        };
        call.first().map(whole)
    }

    /// `x` with `before` and `after` zeros on its spatial axes.
    fn padded(builder: &Builder<'_>, x: &Val, before: &[usize], after: &[usize]) -> Result<Val> {
        let mut shape = Shape::from_slice(x.shape());
        (0..before.len()).for_each(|axis| shape[2 + axis] += before[axis] + after[axis]);
        // An image whose channels are adjacent stays so.
        let turn = usize::from(x.layout.strides[1] == 1 && shape[1] > 1);
        let (mut corner, mut order) =
            ([&[0, 0], before].concat(), (0..x.rank()).collect::<Vec<_>>());
        [&mut shape[1..], &mut corner[1..], &mut order[1..]]
            .into_iter()
            .for_each(|it| it.rotate_left(turn));
        let padded = builder.padded(&x.permute(&order), &corner, &shape, 0.0)?;
        order[1..].rotate_right(2 * turn);
        Ok(padded.permute(&order))
    }

    /// The name and the form under which a backend is offered the convolution without its bias.
    ///
    /// One or two spatial axes make a `conv2d`, for which the padding that only one side has is stored.
    fn offer(&self, builder: &Builder<'_>, [x, weight]: [Val; 2]) -> Result<(&'static str, Offer)> {
        let (window, groups) = (&self.window, ("groups", Attr::Int(self.groups as i64)));
        let mut output = Type::new(x.dtype, &self.output);
        if window.rank() == 3 {
            let attrs = [window.attrs(), vec![groups]].concat();
            return Ok(("conv", Offer { inputs: vec![x, weight], attrs, outputs: vec![output] }));
        }
        let even: Shape =
            window.before.iter().zip(&window.after).map(|(&a, &b)| a.min(b)).collect();
        let [before, after] = [&window.before, &window.after]
            .map(|side| side.iter().zip(&even).map(|(side, even)| side - even).collect::<Shape>());
        let mut inputs = vec![Self::padded(builder, &x, &before, &after)?, weight];
        if window.rank() == 1 {
            inputs.iter_mut().for_each(|input| *input = input.insert_axis(2));
            output.shape.insert(2, 1);
        }
        let pair = |sizes: &[usize], height| list(&[&[height], sizes].concat()[sizes.len() - 1..]);
        let attrs = vec![
            ("stride", pair(&window.stride, 1)),
            ("padding", pair(&even, 0)),
            ("dilation", pair(&window.dilation, 1)),
            groups,
        ];
        Ok(("conv2d", Offer { inputs, attrs, outputs: vec![output] }))
    }

    /// The convolution without its bias, by im2col.
    fn unfolded(&self, builder: &Builder<'_>, [x, weight]: &[Val; 2]) -> Result<Val> {
        let (window, groups, rank) = (&self.window, self.groups, self.window.rank());
        if x.is_empty() || weight.is_empty() {
            return builder.zeros(x.dtype, &self.output);
        }
        let x = Self::padded(builder, x, &window.before, &window.after)?;
        // `[n, c, places.., taps..]`
        let windows = (0..rank).fold(x, |x, axis| window.unfold(&x, axis, self.output[2 + axis]));
        let (filters, channels) = (self.output[1] / groups, weight.shape()[1]);
        if filters < 4 {
            let (images, rest) = (self.output[0], &windows.shape()[2..]);
            let windows =
                builder.reshape(&windows, &[&[images, groups, 1, channels], rest].concat())?;
            let weight = builder.reshape(
                weight,
                &[&[groups, filters, channels], &vec![1; rank][..], &window.taps].concat(),
            )?;
            let shape = [&[images, groups, filters, channels], rest].concat();
            let summed: Vec<usize> = std::iter::once(3).chain(4 + rank..shape.len()).collect();
            let term = builder.load(&windows) * builder.load(&weight);
            let sums = builder.reduce(Reducer::Sum, weight.dtype, &shape, &summed, term)?;
            return builder.reshape(&sums, &self.output);
        }
        let inner = weight.len() / self.output[1];
        let weight = builder.reshape(weight, &[groups, filters, inner])?;
        let order: Vec<usize> = (0..2).chain(2 + rank..2 + 2 * rank).chain(2..2 + rank).collect();
        let axes: Vec<usize> = std::iter::once(0).chain(2..2 + rank).collect();
        in_pieces(builder, &windows, &axes, MAX_UNFOLDED, &|windows| {
            let (images, places) = (windows.shape()[0], &windows.shape()[2..2 + rank]);
            let shape = [images, groups, inner, places.iter().product()];
            let columns = builder.reshape(&windows.permute(&order), &shape)?;
            let shape = [&[images, self.output[1]], places].concat();
            builder.reshape(&product(builder, &weight, &columns, false)?, &shape)
        })
    }
}

/// `f` of `x`, taken in pieces of at most `most` elements where cuts along `axes` allow that.
///
/// `f` keeps the place and the length of each of `axes`.
pub(super) fn in_pieces(
    builder: &Builder<'_>,
    x: &Val,
    axes: &[usize],
    most: usize,
    f: &dyn Fn(&Val) -> Result<Val>,
) -> Result<Val> {
    let Some((&axis, inner)) = axes.split_first().filter(|_| x.len() > most) else { return f(x) };
    let extent = x.shape()[axis];
    let most_each = (most / (x.len() / extent)).max(1);
    let each = extent.div_ceil(extent.div_ceil(most_each));
    let piece = |start: usize| {
        in_pieces(builder, &x.narrow(axis, start, each.min(extent - start)), inner, most, f)
    };
    let first = piece(0)?;
    let (mut shape, mut corner) = (Shape::from_slice(first.shape()), vec![0; first.rank()]);
    shape[axis] = extent;
    (each..extent).step_by(each).try_fold(
        builder.padded(&first, &corner, &shape, 0.0)?,
        |whole, start| {
            corner[axis] = start;
            builder.paste(&whole, &piece(start)?, corner.clone())
        },
    )
}

/// The bias, repeated over an output `[n, out, ..]`.
pub(super) fn bias(call: &Call<'_>, output: &[usize]) -> Result<Option<Val>> {
    let spread = |bias: &Val| {
        call.broadcast(
            &output[2..].iter().fold(bias.clone(), |bias, _| bias.insert_axis(1)),
            output,
        )
    };
    call.inputs.get(2).map(spread).transpose()
}

fn normal_form(call: &Call<'_>) -> Result<(&'static str, Offer)> {
    let (name, mut offer) = channels_first_form(call)?;
    if call.signature.flag("channels_last")? {
        let output = &mut offer.outputs[0];
        let order = output_order(call.signature, output.rank())?;
        output.shape[1..].rotate_left(1);
        offer.inputs[2..].iter_mut().for_each(|bias| *bias = bias.permute(&order));
        offer.attrs.push(("channels_last", Attr::Bool(true)));
    }
    Ok((name, offer))
}

fn channels_first_form(call: &Call<'_>) -> Result<(&'static str, Offer)> {
    let geometry = Geometry::new(call.signature)?;
    let (name, mut offer) = geometry.offer(call, geometry.operands(call))?;
    if let Some(bias) = bias(call, &offer.outputs[0].shape)? {
        offer.attach("bias", bias);
    }
    Ok((name, offer))
}

fn decompose(call: &Call<'_>) -> Result<Vec<Val>> {
    let geometry = Geometry::new(call.signature)?;
    let mut claimed = None;
    if call.signature.flag("channels_last")? {
        let (name, offer) = channels_first_form(call)?;
        claimed = call.offer(name, offer)?;
    }
    let result = match claimed {
        Some(claimed) => call.reshape(&claimed[0], &geometry.output)?,
        None => channels_first(call, &geometry)?,
    };
    let ordered = call.packed(&result.permute(&output_order(call.signature, result.rank())?))?;
    Ok(vec![call.reshape(&ordered, call.shape())?])
}

/// The output as `[n, out, ..]`, on a backend that has declined the op with its bias.
fn channels_first(call: &Call<'_>, geometry: &Geometry) -> Result<Val> {
    let [x, weight] = geometry.operands(call);
    let Some(bias) = bias(call, &geometry.output)? else {
        return geometry.unfolded(call, &[x, weight]);
    };
    // The bias joins the sum before that is rounded to a half type.
    let wide = x.dtype.widened();
    let operands = [call.cast(&x, wide)?, call.cast(&weight, wide)?];
    let (name, offer) = geometry.offer(call, operands.clone())?;
    let sums = match call.offer(name, offer)? {
        Some(claimed) => call.reshape(&claimed[0], &geometry.output)?,
        None => geometry.unfolded(call, &operands)?,
    };
    call.store(x.dtype, &geometry.output, call.load(&sums) + call.load(&bias))
}
