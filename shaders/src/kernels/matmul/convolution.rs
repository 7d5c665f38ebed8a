//! Convolution as a product of its windows and its filters.

use registry_core::{DType, DeviceError, OpSpec};

use super::windows::{CHANNELS, Windows};
use super::{A, B, MOST_PART_LENGTH, OUT, Product, plan_dense};
use crate::Target;
use crate::kernels::epilogue::Epilogue;
use crate::kernels::images::Images;
use crate::kernels::spec;
use crate::kernels::units::{can_repack, is_chunked, per_chunk, repack};
use crate::recorder::Recorder;
use crate::space::{Space, View};

/// The axis `h'` of a product that is still `[images, groups, 1, h', w', filters, k]`.
const ROWS: usize = 3;

fn with_strides(view: &View, strides: &[i64]) -> View {
    View { strides: strides.to_vec(), ..view.clone() }
}

/// Plans the convolution of `images` with `weight`, a view of `[out, channels, kh, kw]`.
pub(in crate::kernels) fn convolve(
    recorder: &mut Recorder<'_>,
    op: &OpSpec,
    images: &Images,
    (weight, groups): (&View, u64),
    epilogue: &Epilogue,
) -> Result<(), DeviceError> {
    let (sliding, [count, all_channels, height, width]) = (images.sliding, images.shape);
    let (channels, filters) = (all_channels / groups, images.channels / groups);
    let [image, channel, row, column] = [0, 1, 2, 3].map(|axis| images.x.strides[axis]);
    let [filter, weight_channel, down, across] = [0, 1, 2, 3].map(|axis| weight.strides[axis]);
    let (group, weight_group) = (channel * channels as i64, filter * filters as i64);
    let rounds = weight.dtype != DType::F32;
    let product = |pixels: View, weight: &View, [group, filter, step]: [i64; 3], k| {
        let space = space_of(
            images,
            groups,
            [pixels, with_strides(weight, &[0, group, 0, 0, 0, filter, step])],
            k,
        )?;
        Some(Product { space, epilogue: epilogue.clone(), rounds, windows: None })
    };

    // A pointwise convolution is a plain product, if its pixels are evenly spaced.
    if sliding.taps == [1, 1] && sliding.before == [0, 0] {
        let [y, x] = sliding.stride.map(|stride| stride as i64);
        let pixels = with_strides(&images.x, &[image, group, 0, row * y, column * x, 0, channel]);
        if let Some(mut product) =
            product(pixels, weight, [weight_group, filter, weight_channel], channels)
        {
            orient(&mut product.space);
            return plan_dense(recorder, product);
        }
    }

    let mut x = Space {
        shape: vec![1, groups, count, height, width, channels],
        views: vec![with_strides(&images.x, &[0, group, image, row, column, channel])],
    };
    let mut weights = Space {
        shape: vec![groups, filters, sliding.taps[0], sliding.taps[1], channels],
        views: vec![with_strides(weight, &[weight_group, filter, down, across, weight_channel])],
    };
    if has_units(weight.dtype, recorder.target) {
        make_chunked(recorder, &mut x, &mut weights)?;
    }
    let Some(channels_inner) = join_taps(&mut weights) else {
        return spec::decline(op, "weights whose taps are unevenly spaced");
    };
    let (weight, k) = (&weights.views[0], weights.shape[4]);
    let absent = View { resource: None, ..with_strides(weight, &[0; 7]) };
    let Some(mut product) = product(absent, weight, [0, 1, 4].map(|axis| weight.strides[axis]), k)
    else {
        return spec::decline(op, "an epilogue whose pixels are unevenly spaced");
    };
    if k.div_ceil(MOST_PART_LENGTH) > product.most_parts(recorder.target)
        || !weight.fits(&weights.shape, recorder.target)
    {
        return spec::decline(op, "a window of this size");
    }
    if product.space.shape[0] > 1 {
        x.permute(&[2, 1, 0, 3, 4, 5]);
    }
    let side = orient(&mut product.space);
    product.windows = Some(Windows { side, images: x, sliding, channels_inner });
    product.plan(recorder)
}

fn has_units(dtype: DType, target: &Target) -> bool {
    dtype != DType::F32 && super::tilings::any_for(dtype, target)
}

/// The product's space, `[images, groups, pixels, filters, k]`. Its pixels take in the images if the
/// views allow. `None` if they don't even allow joining the rows.
fn space_of(images: &Images, groups: u64, operands: [View; 2], k: u64) -> Option<Space> {
    let (filters, [rows, columns]) = (images.channels / groups, images.sliding.places);
    let results = images.results.iter().map(|view| {
        let [image, channel, row, column] = [0, 1, 2, 3].map(|axis| view.strides[axis]);
        with_strides(view, &[image, channel * filters as i64, 0, row, column, channel, 0])
    });
    let shape = vec![images.shape[0], groups, 1, rows, columns, filters, k];
    let mut space = Space { shape, views: operands.into_iter().chain(results).collect() };
    if !space.join(ROWS) {
        return None;
    }
    space.remove_axis(ROWS);
    space.permute(&[2, 1, 0, 3, 4, 5]);
    if !space.join(2) {
        space.permute(&[2, 1, 0, 3, 4, 5]);
    }
    space.remove_axis(2);
    Some(space)
}

/// Makes `n` the axis along which the output runs, and gives the side that the pixels are then on.
fn orient(space: &mut Space) -> usize {
    let runs_along_filters = space.views[OUT].strides[3] == 1 && space.shape[3] > 1;
    if runs_along_filters || space.shape[2] == 1 {
        return A;
    }
    space.views.swap(A, B);
    space.move_axis(3, 2);
    B
}

/// Gives the images and the weights whole chunks of channels, by copying those that lack them.
fn make_chunked(
    recorder: &mut Recorder<'_>,
    x: &mut Space,
    weights: &mut Space,
) -> Result<(), DeviceError> {
    let (channels, target) = (x.shape[CHANNELS], recorder.target);
    let padded = channels.next_multiple_of(per_chunk(x.views[0].dtype));
    let is_ready = |space: &Space| {
        channels == padded && is_chunked(&space.views[0], &space.shape, space.rank() - 1)
    };
    let ready = [is_ready(x), is_ready(weights) && join_taps(&mut weights.clone()) == Some(true)];
    let fits = |space: &Space| can_repack(&space.views[0], &space.shape, space.rank() - 1, target);
    // A copy doesn't repeat what its source does, so the taps of such weights would stay uneven.
    let repeats = (2..4).any(|axis| weights.shape[axis] > 1 && weights.views[0].strides[axis] == 0);
    if repeats || !fits(x) || !fits(weights) {
        return Ok(());
    }
    for (space, is_ready) in [x, weights].into_iter().zip(ready) {
        let axis = space.rank() - 1;
        if !is_ready {
            space.views[0] = repack(recorder, &space.views[0], &space.shape, axis)?;
        }
        space.shape[axis] = padded;
    }
    Ok(())
}

/// Joins the taps and the channels of `[groups, filters, kh, kw, channels]` in its last axis, and says
/// whether the channels are the inner ones.
fn join_taps(weights: &mut Space) -> Option<bool> {
    [(true, [0, 1, 2, 3, 4]), (false, [0, 1, 4, 2, 3])].into_iter().find_map(
        |(channels_inner, order)| {
            let mut joined = weights.clone();
            joined.permute(&order);
            (joined.join(2) && joined.join(3)).then(|| {
                *weights = joined;
                channels_inner
            })
        },
    )
}
