//! Operators that choose some of their input's elements. How many may depend on the data.

use registry_core::DType;
use registry_runtime::{Attrs, Tensor};

use super::call::required;
use super::cast::ordered;
use super::tensors::{count, dims, length, moved, padded, part, picked, positions, unsqueezed};
use super::{Call, Operator, Outputs, operator};
use crate::ElementType;
use crate::stop::{Result, invalid};

pub(super) const OPERATORS: &[Operator] = &[
    operator("TopK", "axis k largest sorted", top_k).exact(),
    operator("NonZero", "", |c| {
        c.driven()?;
        c.give_as(ElementType::I64, c.tensor(0)?.nonzero()?)
    })
    .exact(),
    operator("Compress", "axis", |c| {
        c.driven()?;
        let (x, axis) = flat_unless_axis(c)?;
        c.give(op!("gather", x, true_positions(&c.tensor(1)?)?; axis = axis))
    })
    .exact(),
    operator("Unique", "axis sorted", unique).exact(),
    operator("NonMaxSuppression", "center_point_box=0|1", non_max_suppression),
];

fn flat_unless_axis(c: &Call<'_>) -> Result<(Tensor, usize)> {
    let x = c.tensor(0)?;
    Ok(if c.maybe_int("axis")?.is_some() { (x, c.axis(0)?) } else { (x.reshape([x.len()])?, 0) })
}

fn true_positions(vector: &Tensor) -> Result<Tensor> {
    dims::<1>(vector)?;
    picked(&vector.nonzero()?, 0, 0)
}

fn top_k(c: &Call<'_>) -> Outputs {
    let (element, k) = (c.element(0)?, required(c.maybe_integer(1)?.or(c.maybe_int("k")?), "K")?);
    let attrs = Attrs::new()
        .with("k", k)
        .with("axis", c.axis(-1)?)
        .with("largest", c.flag("largest", true)?);
    let found = c.device().run("topk", &[&ordered(element, c.tensor(0)?)?], &attrs)?;
    Ok(vec![
        c.like(ordered(element, found[0].clone())?)?,
        c.typed(ElementType::I64, found[1].clone())?,
    ])
}

fn unique(c: &Call<'_>) -> Outputs {
    c.driven()?;
    let (x, axis) = flat_unless_axis(c)?;
    let (len, slices) = (x.shape()[axis], moved(&x, axis, 0)?);
    let rows = ordered(c.element(0)?, slices.reshape([len, count(&slices.shape()[1..])])?)?;
    let none = c.device().zeros(DType::I32, [0])?;
    let [mut firsts, mut inverse, mut counts] = [none.clone(), none.clone(), none];
    if len > 0 {
        // Stable sorts from the last column to the first put the rows in lexicographic order.
        let mut order = positions(c.device(), len, 0, 1)?;
        for column in (0..rows.shape()[1]).rev() {
            order =
                order.gather(&op!("argsort", picked(&rows, 1, column)?.gather(&order, 0)?), 0)?;
        }
        let sorted = rows.gather(&order, 0)?;
        let changes = part(&sorted, 0, 1, len - 1)?.not_equal(&part(&sorted, 0, 0, len - 1)?)?;
        let begins = padded(&op!("gt", changes.sum_axes(&[1], false)?, 0), 0, [1, 0], 1.0)?;
        let (starts, groups) = (
            true_positions(&begins)?,
            op!("sub", op!("cumsum", begins.cast(DType::I32)?; axis = 0), 1),
        );
        firsts = order.gather(&starts, 0)?;
        inverse = groups.gather(&op!("argsort", order), 0)?;
        counts =
            part(&padded(&starts, 0, [0, 1], len as f64)?, 0, 1, starts.len())?.sub(&starts)?;
    }
    if len > 0 && !c.flag("sorted", true)? {
        let by_first = op!("argsort", firsts);
        inverse = op!("argsort", by_first).gather(&inverse, 0)?;
        (firsts, counts) = (firsts.gather(&by_first, 0)?, counts.gather(&by_first, 0)?);
    }
    let values = c.like(op!("gather", x, firsts; axis = axis));
    [values]
        .into_iter()
        .chain([firsts, inverse, counts].map(|it| c.typed(ElementType::I64, it)))
        .collect()
}

/// The device sorts the boxes and measures their overlaps, and the host walks down each class's list.
fn non_max_suppression(c: &Call<'_>) -> Outputs {
    c.driven()?;
    let (boxes, scores) = (c.tensor(0)?, c.tensor(1)?);
    let [batches, classes, len] = dims(&scores)?;
    if boxes.shape() != [batches, len, 4] {
        return invalid(format!(
            "the boxes {:?} don't suit the scores {:?}",
            boxes.shape(),
            scores.shape()
        ));
    }
    let most = length(c.maybe_integer(2)?.unwrap_or(0).clamp(0, len as i64))?;
    let threshold = |input, default| c.optional(input).map_or(Ok(default), |_| c.number(input));
    let (most_overlap, least_score) = (threshold(3, 0.0)?, threshold(4, f64::NEG_INFINITY)?);
    let (first, second) = (part(&boxes, 2, 0, 2)?, part(&boxes, 2, 2, 2)?);
    let (low, high) = match c.flag("center_point_box", false)? {
        true => (map!("a - b / 2", first, second), map!("a + b / 2", first, second)),
        false => (first.minimum(&second)?, first.maximum(&second)?),
    };
    let orders = op!("argsort", scores; axis = 2, descending = true);
    let passing = op!("gt", scores, least_score).sum_axes(&[2], false)?.to_vec::<u32>()?;
    let mut chosen: Vec<i32> = Vec::new();
    for (list, &passing) in
        passing.iter().enumerate().filter(|(_, passing)| most > 0 && **passing > 0)
    {
        let (batch, class) = (list / classes, list % classes);
        let order = part(&picked(&picked(&orders, 0, batch)?, 0, class)?, 0, 0, passing as usize)?;
        let corners = [
            picked(&low, 0, batch)?.gather(&order, 0)?,
            picked(&high, 0, batch)?.gather(&order, 0)?,
        ];
        let order = order.to_vec::<i32>()?;
        let kept = survivors(&corners, most_overlap, most)?;
        chosen.extend(kept.into_iter().flat_map(|at| [batch as i32, class as i32, order[at]]));
    }
    c.give_as(ElementType::I64, c.device().upload(&chosen, [chosen.len() / 3, 3])?)
}

/// The positions of the first `most` boxes that no earlier survivor overlaps too much.
fn survivors([low, high]: &[Tensor; 2], most_overlap: f64, most: usize) -> Result<Vec<usize>> {
    /// How many boxes are compared with all the others at once.
    const BLOCK: usize = 128;
    let len = low.shape()[0];
    let (areas, mut suppressed, mut kept) =
        (op!("prod", high.sub(low)?; axes = 1), vec![false; len], Vec::new());
    for start in (0..len).step_by(BLOCK) {
        let rows = |x: &Tensor| unsqueezed(&part(x, 0, start, BLOCK.min(len - start))?, 1);
        let shared = op!("prod", map!("max(min(a, b) - max(c, d), 0)", rows(high)?, high, rows(low)?, low); axes = 2);
        let overlaps =
            map!("a > 0 && a / (b + c - a) > d", shared, rows(&areas)?, areas, most_overlap);
        for (at, row) in (start..).zip(overlaps.to_vec::<bool>()?.chunks(len)) {
            if !suppressed[at] {
                kept.push(at);
                suppressed
                    .iter_mut()
                    .zip(row)
                    .for_each(|(suppressed, overlaps)| *suppressed |= overlaps);
            }
            if kept.len() == most {
                return Ok(kept);
            }
        }
    }
    Ok(kept)
}
