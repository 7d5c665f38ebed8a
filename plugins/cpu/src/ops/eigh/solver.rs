//! The symmetric eigenproblem, by Householder tridiagonalisation and then the implicit QR algorithm with
//! Wilkinson's shift. Eigenvectors are kept as rows, so that every inner loop is contiguous.

use pulp::Arch;

use crate::loops::vectorised;

/// QR steps for each eigenvalue, of which two or three are usual.
const MOST_STEPS: usize = 30;
/// Where the diagonal is smaller than this, in a matrix whose norm is at least 1, it counts as zero.
const LEAST_SCALE: f64 = f64::EPSILON * f64::EPSILON;

/// The ascending eigenvalues of the matrix whose lower triangle is in `a`, and a row for the eigenvector
/// of each. It is `None` if the matrix isn't finite or the iteration doesn't converge.
pub fn solve(arch: Arch, a: &mut [f64], n: usize) -> Option<(Vec<f64>, Vec<f64>)> {
    for (row, column) in (0..n).flat_map(|row| (0..row).map(move |column| (row, column))) {
        a[column * n + row] = a[row * n + column];
    }
    if !a.iter().all(|value| value.is_finite()) {
        return None;
    }
    // With the largest element at 1, no square overflows, and one that underflows doesn't matter.
    let scale = a.iter().fold(f64::MIN_POSITIVE, |most, value| most.max(value.abs()));
    a.iter_mut().for_each(|value| *value /= scale);
    let (values, vectors) = vectorised(
        arch,
        #[inline(always)]
        || {
            let (mut diagonal, mut beside) = tridiagonalise(a, n);
            let mut vectors = basis(a, n);
            diagonalise(&mut diagonal, &mut beside, &mut vectors).then_some((diagonal, vectors))
        },
    )?;
    let mut order: Vec<usize> = (0..n).collect();
    order.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
    let rows = order.iter().flat_map(|&at| &vectors[at * n..][..n]).copied().collect();
    Some((order.iter().map(|&at| values[at] * scale).collect(), rows))
}

#[inline(always)]
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest), mut lanes) =
        (a.as_chunks::<16>(), b.as_chunks::<16>(), [0.0; 16]);
    for (a, b) in a.iter().zip(b) {
        for at in 0..16 {
            lanes[at] += a[at] * b[at];
        }
    }
    lanes.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f64>()
}

#[inline(always)]
fn subtract(from: &mut [f64], factor: f64, values: &[f64]) {
    for (out, value) in from.iter_mut().zip(values) {
        *out -= factor * value;
    }
}

/// Gives the diagonal of `Qᵀ a Q`, and the elements beside it. `Q` is a product of reflections
/// `I - v vᵀ`, and each row of `a` is left with its `v` to the right of the diagonal.
#[inline(always)]
fn tridiagonalise(a: &mut [f64], n: usize) -> (Vec<f64>, Vec<f64>) {
    let (mut diagonal, mut beside, mut w) = (vec![0.0; n], vec![0.0; n], vec![0.0; n]);
    for step in 0..n {
        let (row, below) = a[step * n..].split_at_mut(n);
        diagonal[step] = row[step];
        let (v, w) = (&mut row[step + 1..], &mut w[step + 1..]);
        let Some(&first) = v.first() else { break };
        let rest = dot(&v[1..], &v[1..]);
        if rest < f64::EPSILON.powi(4) {
            beside[step] = first;
            v.fill(0.0);
            continue;
        }
        beside[step] = -(first * first + rest).sqrt().copysign(first);
        v[0] -= beside[step];
        let factor = (2.0 / (v[0] * v[0] + rest)).sqrt();
        v.iter_mut().for_each(|value| *value *= factor);

        for (w, row) in w.iter_mut().zip(below.chunks(n)) {
            *w = dot(&row[step + 1..], v);
        }
        subtract(w, dot(w, v) / 2.0, v);
        for (at, row) in below.chunks_mut(n).enumerate() {
            // One sum of both products keeps the matrix exactly symmetric.
            for ((out, v_j), w_j) in row[step + 1..].iter_mut().zip(&*v).zip(&*w) {
                *out -= v[at] * w_j + w[at] * v_j;
            }
        }
    }
    (diagonal, beside)
}

/// `Qᵀ`, from the reflections that [`tridiagonalise`] left in `a`.
#[inline(always)]
fn basis(a: &[f64], n: usize) -> Vec<f64> {
    let mut rows = vec![0.0; n * n];
    for (at, row) in rows.chunks_mut(n).enumerate() {
        row[at] = 1.0;
        for step in (0..at).rev() {
            let (v, row) = (&a[step * n + step + 1..(step + 1) * n], &mut row[step + 1..]);
            subtract(row, dot(row, v), v);
        }
    }
    rows
}

/// Rotates the tridiagonal matrix until it is diagonal, and the rows of `vectors` with it. It says
/// whether that happened.
#[inline(always)]
fn diagonalise(diagonal: &mut [f64], beside: &mut [f64], vectors: &mut [f64]) -> bool {
    let n = diagonal.len();
    let mut last = n - 1;
    for _ in 0..MOST_STEPS * n {
        // The neighbours set the scale, so that small eigenvalues survive beside a huge one.
        let is_negligible = |at: usize| {
            beside[at].abs()
                <= f64::EPSILON * (diagonal[at].abs() + diagonal[at + 1].abs()).max(LEAST_SCALE)
                    / 2.0
        };
        while last > 0 && is_negligible(last - 1) {
            last -= 1;
        }
        if last == 0 {
            return true;
        }
        let first = (0..last).rfind(|&at| is_negligible(at)).map_or(0, |at| at + 1);
        let (gap, off) = ((diagonal[last - 1] - diagonal[last]) / 2.0, beside[last - 1]);
        let shift = diagonal[last] - off * off / (gap + gap.hypot(off).copysign(gap));
        // Each rotation turns `(kept, bulge)` into `(length, 0)`, and makes a bulge one row further down.
        let (mut kept, mut bulge) = (diagonal[first] - shift, beside[first]);
        for at in first..last {
            let length = kept.hypot(bulge);
            let (cos, sin) =
                if length == 0.0 { (1.0, 0.0) } else { (kept / length, bulge / length) };
            if at > first {
                beside[at - 1] = length;
            }
            let turned = sin * (diagonal[at + 1] - diagonal[at]) + 2.0 * cos * beside[at];
            diagonal[at] += sin * turned;
            diagonal[at + 1] -= sin * turned;
            beside[at] = cos * turned - beside[at];
            if at + 1 < last {
                (kept, bulge) = (beside[at], sin * beside[at + 1]);
                beside[at + 1] *= cos;
            }
            let (upper, lower) = vectors[at * n..][..2 * n].split_at_mut(n);
            for (x, y) in upper.iter_mut().zip(lower) {
                (*x, *y) = (cos * *x + sin * *y, cos * *y - sin * *x);
            }
        }
    }
    false
}
