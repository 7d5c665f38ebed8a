//! Reads a `matmul` op spec, and declines the layouts that the kernels can't load.

use registry_core::{DType, OpSpec, OperandSpec};

use super::generator::{CHUNK, Element, Major, Sizes};

/// A tensor map's strides are below this many bytes.
const STRIDE_LIMIT: u64 = 1 << 40;

#[derive(Debug, PartialEq)]
pub struct Product {
    pub element: Element,
    pub sizes: Sizes,
    /// `a` and `b`.
    pub operands: [Operand; 2],
}

/// An operand whose contiguous runs are whole chunks, and start on one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand {
    pub major: Major,
    /// The elements in a contiguous run, and the runs in a matrix.
    pub extents: [u32; 2],
    /// The bytes between runs, inner batches and outer batches. A broadcast batch axis has 0.
    pub strides: [u64; 3],
    /// In bytes.
    pub offset: u64,
}

/// An extent and its stride in elements.
type Axis = (usize, isize);

impl Product {
    pub fn of(op: &OpSpec) -> Option<Self> {
        let ("matmul", [a, b], [output]) = (op.name.as_str(), &op.inputs[..], &op.outputs[..])
        else {
            return None;
        };
        op.only_attrs(&["tf32"]).ok()?;
        let element = match output.dtype {
            DType::F16 => Element::F16,
            DType::BF16 => Element::Bf16,
            DType::F32 if op.flag("tf32") => Element::Tf32,
            _ => return None,
        };
        let (batch, &[m, n]) = output.shape.split_last_chunk()?;
        let (&k, (a_batch, &[a_rows, a_depth]), (b_batch, &[b_depth, b_columns])) =
            (a.shape.last()?, a.strides.split_last_chunk()?, b.strides.split_last_chunk()?);
        let is_normal = [a.dtype, b.dtype] == [output.dtype; 2]
            && a.shape == [batch, &[m, k]].concat()
            && b.shape == [batch, &[k, n]].concat()
            && output.is_contiguous()
            && output.offset == 0
            && output.in_place.is_none();
        if !is_normal {
            return None;
        }

        let [inner, outer] = batch_axes(batch, a_batch, b_batch)?;
        let batch_strides = |side: usize| [inner.strides[side], outer.strides[side]];
        let operands = [
            Operand::of(a, (m, a_rows), (k, a_depth), batch_strides(0))?,
            Operand::of(b, (n, b_columns), (k, b_depth), batch_strides(1))?,
        ];
        let [m, n, k, inner, outer] =
            [m, n, k, inner.extent, outer.extent].map(|size| u32::try_from(size).ok());
        let sizes = Sizes { m: m?, n: n?, k: k?, batches: [inner?, outer?] };
        Some(Self { element, sizes, operands })
    }
}

impl Operand {
    fn of(spec: &OperandSpec, outer: Axis, depth: Axis, batches: [isize; 2]) -> Option<Self> {
        let (major, along, (runs, pitch)) = match (outer, depth) {
            (_, (along, 1)) => (Major::K, along, outer),
            ((along, 1), _) => (Major::Outer, along, depth),
            _ => return None,
        };
        let whole_chunks = |elements: isize| {
            let bytes = u64::try_from(elements).ok()?.checked_mul(spec.dtype.size() as u64)?;
            (bytes.is_multiple_of(CHUNK.into()) && bytes < STRIDE_LIMIT).then_some(bytes)
        };
        // Runs that overlap, as a broadcast row's do, make no valid tensor map.
        if whole_chunks(pitch)? < whole_chunks(along.try_into().ok()?)? {
            return None;
        }
        Some(Self {
            major,
            extents: [along.try_into().ok()?, runs.try_into().ok()?],
            strides: [whole_chunks(pitch)?, whole_chunks(batches[0])?, whole_chunks(batches[1])?],
            offset: whole_chunks(spec.offset.try_into().ok()?)?,
        })
    }
}

#[derive(Clone, Copy)]
struct BatchAxis {
    extent: usize,
    /// Of `a` and `b`.
    strides: [isize; 2],
}

/// The inner and the outer batch axis, if merging neighbours leaves no more.
fn batch_axes(extents: &[usize], a: &[isize], b: &[isize]) -> Option<[BatchAxis; 2]> {
    let mut axes: Vec<BatchAxis> = Vec::new();
    let all = extents.iter().zip(a.iter().zip(b)).rev();
    for (&extent, (&a, &b)) in all.filter(|(extent, _)| **extent != 1) {
        let continues = |inner: &BatchAxis| {
            inner.strides.map(|stride| stride.checked_mul(inner.extent as isize))
                == [a, b].map(Some)
        };
        match axes.last_mut() {
            Some(inner) if continues(inner) => inner.extent = inner.extent.checked_mul(extent)?,
            _ => axes.push(BatchAxis { extent, strides: [a, b] }),
        }
    }
    axes.resize(axes.len().max(2), BatchAxis { extent: 1, strides: [0; 2] });
    axes.try_into().ok()
}

#[cfg(test)]
mod tests {
    use registry_core::Attr;

    use super::*;

    /// `[batch.., 40, 64]` times `[batch.., 64, 24]`, after `change` has been made to `a`.
    fn product(dtype: DType, batch: &[usize], change: impl Fn(&mut OperandSpec)) -> OpSpec {
        let [mut a, b, output] = [[40, 64], [64, 24], [40, 24]]
            .map(|matrix| OperandSpec::contiguous(dtype, &[batch, &matrix].concat()));
        change(&mut a);
        OpSpec::new("matmul", vec![a, b], vec![output])
    }

    fn with_strides(batch: &[usize], strides: &[isize]) -> Option<Product> {
        Product::of(&product(DType::F16, batch, |a| a.strides = strides.to_vec()))
    }

    #[test]
    fn either_axis_may_be_the_contiguous_one() {
        let [a, b] = with_strides(&[], &[72, 1]).unwrap().operands;
        assert_eq!((a.major, a.extents, a.strides), (Major::K, [64, 40], [144, 0, 0]));
        assert_eq!((b.major, b.extents, b.strides), (Major::Outer, [24, 64], [48, 0, 0]));
        let [a, _] = with_strides(&[], &[1, 40]).unwrap().operands;
        assert_eq!((a.major, a.extents, a.strides), (Major::Outer, [40, 64], [80, 0, 0]));
    }

    #[test]
    fn batch_axes_merge_down_to_two() {
        let merged = with_strides(&[2, 1, 3, 5], &[0, 7, 12800, 2560, 64, 1]).unwrap();
        assert_eq!(merged.sizes, Sizes { m: 40, n: 24, k: 64, batches: [15, 2] });
        assert_eq!(merged.operands.map(|x| x.strides), [[128, 5120, 0], [48, 3072, 46080]]);
        assert_eq!(with_strides(&[2, 3, 5], &[12800, 0, 2560, 64, 1]), None);
    }

    #[test]
    fn layouts_that_break_chunks_are_declined() {
        for strides in [[2560, 68, 1], [2564, 64, 1], [2560, -64, 1], [2560, 0, 1], [0, 128, 2]] {
            assert_eq!(with_strides(&[2], &strides), None, "{strides:?}");
        }
        let at = |offset| Product::of(&product(DType::BF16, &[], |a| a.offset = offset));
        assert_eq!((at(4), at(8).unwrap().operands[0].offset), (None, 16));
    }

    #[test]
    fn f32_needs_leave_to_lose_precision() {
        let op = product(DType::F32, &[], |_| {});
        assert_eq!(Product::of(&op), None);
        assert_eq!(Product::of(&op.with("tf32", Attr::Bool(true))).unwrap().element, Element::Tf32);
    }
}
