//! Resampling. The filters are separable, so each axis is resized in turn, with positions and weights
//! that the host works out.

mod sampling;

use registry_core::{DType, Reducer};
use sampling::{COORDINATES, Filter, ROUNDINGS, Sampling};

use super::indexing::with_axis;
use super::{Attribute, Call, Op, Signature, Types};
use crate::program::{Offer, Term, Val};
use crate::{Result, Type};

pub(super) const OPS: &[Op] = &[Op {
    name: "resize",
    summary: "`x` resampled to `shape` as ONNX's `Resize` does it. `mode` is `nearest`, or for floats `linear` \
              or `cubic`. See [resizing](#resizing).",
    attributes: &[
        Attribute::bare("shape"),
        Attribute::new("mode", "nearest"),
        Attribute::new("coordinates", "half_pixel"),
        Attribute::new("rounding", "round_prefer_floor"),
        Attribute::new("cubic_a", "-0.75"),
        Attribute::new("exclude_outside", "false"),
        Attribute::new("antialias", "false"),
        Attribute::bare("scales"),
        Attribute::bare("roi"),
        Attribute::new("extrapolation_value", "0"),
    ],
    types: Types::All,
    sample: "8x64 shape=16,128",
    shape,
    view: Some(|signature, x, _| {
        Ok(samplings(signature)?.iter().all(Sampling::is_identity).then(|| x.clone()))
    }),
    decompose: resize,
    ..Op::BASE
}];

/// The most weights that the host works out for one axis.
const MOST_WEIGHTS: usize = 1 << 27;

fn samplings(signature: &Signature<'_>) -> Result<Vec<Sampling>> {
    let (x, shape) = (signature.inputs[0], signature.shape("shape")?);
    let rank = x.rank();
    if shape.len() != rank {
        let problem =
            format!("the shape {shape:?} must have an entry for each axis of {:?}", x.shape);
        return Err(signature.shape_error(problem));
    }
    let rounding = signature.choice("rounding", ROUNDINGS)?;
    let cubic_a = signature.float_where("cubic_a", "a finite number", f64::is_finite)?;
    let filter = match signature.choice("mode", &["nearest", "linear", "cubic"])? {
        "nearest" => Filter::Nearest(rounding),
        mode if !x.dtype.is_float() => {
            let problem = format!("the mode `{mode}` takes floats, not {}: `cast` first", x.dtype);
            return Err(signature.dtype_error(problem));
        }
        "linear" => Filter::Linear,
        _ => Filter::Cubic(cubic_a),
    };
    let coordinates = signature.choice("coordinates", COORDINATES)?;
    let list = |name, count| signature.has(name).then(|| signature.floats(name, count)).transpose();
    let (scales, roi) = (list("scales", rank)?, list("roi", 2 * rank)?);
    if scales.iter().flatten().any(|&scale| scale <= 0.0) {
        return Err(signature.argument_error("`scales` must be positive"));
    }
    let roi = roi.filter(|_| coordinates == "tf_crop_and_resize");
    let (exclude_outside, antialias) =
        (signature.flag("exclude_outside")?, signature.flag("antialias")?);
    let sampling = |axis: usize| Sampling {
        from: x.shape[axis],
        to: shape[axis],
        scale: scales.as_ref().map(|scales| scales[axis]),
        region: roi.as_ref().map_or([0.0, 1.0], |roi| [roi[axis], roi[rank + axis]]),
        coordinates,
        filter,
        exclude_outside,
        antialias,
    };
    Ok((0..rank).map(sampling).collect())
}

fn shape(signature: &Signature<'_>) -> Result<Vec<Type>> {
    let (x, samplings) = (signature.inputs[0], samplings(signature)?);
    let output = Type { dtype: x.dtype, shape: signature.shape("shape")? };
    signature.element("extrapolation_value", x.dtype)?;
    if x.is_empty() && !output.is_empty() {
        let problem = format!("{:?} has no elements to make {:?} from", x.shape, output.shape);
        return Err(signature.shape_error(problem));
    }
    for sampling in
        samplings.iter().filter(|sampling| !sampling.is_identity() && !output.is_empty())
    {
        let Sampling { from, to, .. } = *sampling;
        signature.expect_i32_positions(from)?;
        if sampling.tap_count().saturating_mul(to) > MOST_WEIGHTS {
            let problem =
                format!("an axis from {from} to {to} needs more than {MOST_WEIGHTS} weights");
            return Err(signature.shape_error(problem));
        }
    }
    Ok(vec![output])
}

fn resize(call: &Call<'_>) -> Result<Vec<Val>> {
    let mut axes: Vec<_> = samplings(call.signature)?.into_iter().enumerate().collect();
    axes.retain(|(_, sampling)| !sampling.is_identity());
    // What shrinks most goes first, so that nothing between is larger than both ends. Of equals the
    // innermost goes first, since it is the dearest to gather along.
    let growth = |sampling: &Sampling| sampling.to as f64 / sampling.from as f64;
    axes.sort_by(|(a, first), (b, second)| growth(first).total_cmp(&growth(second)).then(b.cmp(a)));

    let (mut x, dtype) = (call.inputs[0].clone(), call.outputs[0].dtype);
    let (rank, mut masks) = (x.rank(), Vec::new());
    for (axis, sampling) in axes {
        // A table of `shape`, which ends at `axis` of the result.
        let table = |words: Vec<u32>, shape: &[usize]| {
            call.reshape(&call.table(words)?, &[shape, &vec![1; rank - axis - 1]].concat())
        };
        let (taps, shape) = (sampling.taps(), [sampling.tap_count(), sampling.to]);
        if taps.inside.contains(&0) {
            masks.push(table(taps.inside, &shape[1..])?);
        }
        let positions = call.table(taps.positions)?;
        if !matches!(sampling.filter, Filter::Nearest(_))
            && let Some(claimed) =
                resampled(call, &x, axis, &call.reshape(&positions, &shape)?, &taps.weights)?
        {
            x = claimed;
            continue;
        }
        let picked = call.gather(&x, &positions, axis)?;
        if matches!(sampling.filter, Filter::Nearest(_)) {
            x = picked;
            continue;
        }
        let picked = call.reshape(&picked, &with_axis(x.shape(), axis, &shape))?;
        let weight = exactly(call, taps.weights, dtype.widened(), |words| table(words, &shape))?;
        // An infinity that has no weight must not make NaN.
        let term = weight.ne(0.0).select(weight * call.load(&picked), 0.0);
        x = call
            .reduce(Reducer::Sum, term.dtype, picked.shape(), &[axis], term)?
            .without_axes(&[axis]);
    }
    for mask in masks {
        let outside = call.number_term("extrapolation_value", x.dtype)?;
        x =
            call.store(x.dtype, x.shape(), call.raw(&mask).ne(0.0).select(call.raw(&x), outside))?;
    }
    Ok(vec![call.cast(&x, dtype)?])
}

/// `x` with one axis interpolated, if the backend claims that as `resample`.
fn resampled(
    call: &Call<'_>,
    x: &Val,
    axis: usize,
    positions: &Val,
    weights: &[f64],
) -> Result<Option<Val>> {
    if x.dtype != DType::F32 {
        return Ok(None);
    }
    let weights = call.table(weights.iter().map(|&weight| (weight as f32).to_bits()).collect())?;
    let (rows, to) = (call.around(x, axis)?, &positions.shape()[1..]);
    let outputs = vec![Type::new(x.dtype, &with_axis(rows.shape(), 1, to))];
    let inputs = vec![rows, positions.clone(), call.reshape(&weights, positions.shape())?];
    let claimed = call.offer("resample", Offer { inputs, attrs: Vec::new(), outputs })?;
    claimed.map(|claimed| call.reshape(&claimed[0], &with_axis(x.shape(), axis, to))).transpose()
}

/// `numbers` in `dtype`. A table holds 32-bit words, so an `f64` is the sum of three `f32`.
fn exactly<'c>(
    call: &'c Call<'c>,
    mut numbers: Vec<f64>,
    dtype: DType,
    table: impl Fn(Vec<u32>) -> Result<Val>,
) -> Result<Term<'c>> {
    let mut part = || {
        let take = |number: &mut f64| {
            let taken = *number as f32;
            *number -= f64::from(taken);
            taken.to_bits()
        };
        let words = table(numbers.iter_mut().map(take).collect());
        words.map(|words| call.raw(&words).bitcast(DType::F32).cast(dtype))
    };
    if dtype == DType::F64 { Ok(part()? + part()? + part()?) } else { part() }
}
