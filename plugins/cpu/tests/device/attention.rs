//! Attention against its definition in `f64`, with every instruction set that this processor has.

use fastrand::Rng;
use registry_core::Attr;
use registry_core::DType::{BF16, Bool, F16, F32, I32};

use crate::harness::{
    Array, assert_near, compute, coordinates, decode, each_instruction_set, encode, epsilon, named,
};

#[test]
fn any_mix_of_masks_groups_and_caches() {
    let (devices, rng) = (each_instruction_set(3), &mut Rng::with_seed(40));
    let signed = |rng: &mut Rng| 2.0 * rng.f64() - 1.0;
    for case in 0..72 {
        let (m, n) = ([1, 1, 2, 4, 17, 70][case % 6], [3, 64, 131, 300][rng.usize(..4)]);
        let (groups, in_group) =
            (rng.usize(1..3), if m > 17 { 1 } else { [1, 3, 7][rng.usize(..3)] });
        let ([d, e], heads) = ([(); 2].map(|()| [1, 16, 21][rng.usize(..3)]), groups * in_group);
        let [dtype, cached] =
            [[F32, F32], [F32, F16], [F32, F32], [BF16, BF16], [F32, BF16]][case % 5];
        let (is_causal, is_heads_last, keys) =
            (rng.bool(), rng.bool(), if rng.bool() { n } else { rng.usize(..n) });
        let q = Array::random(rng, dtype, &[2, heads, m, d], signed);
        let [k, v] = [d, e].map(|width| match rng.bool() {
            true => Array::random(rng, cached, &[2, groups, n, width], signed),
            false => {
                // What is past the length, and now and then an element before it, is NaN.
                let mut cache = Array::dense(rng, cached, &[2, groups, n, width], signed);
                let spoilt = if rng.u8(..4) == 0 { rng.usize(..n * width) } else { usize::MAX };
                let bits = cache.bits.iter_mut().enumerate();
                let bits = bits.filter(|(at, _)| at / width % n >= keys || *at == spoilt);
                bits.for_each(|(_, bits)| *bits = encode(cached, f64::NAN));
                cache
            }
        });
        let shift =
            |rng: &mut Rng| if rng.u8(..3) == 0 { f64::NEG_INFINITY } else { 4.0 * signed(rng) };
        let mask = match rng.u8(..4) {
            0 => Some(Array::random(rng, Bool, &[2, heads, m, n], |rng| rng.u8(..2).into())),
            1 => Some(Array::random(rng, dtype, &[2, heads, m, n], shift)),
            2 => Some(Array::random(rng, dtype, &[2, 1, 1, n], shift).broadcast(&[2, heads, m, n])),
            _ => None,
        };

        let shape = if is_heads_last { [2, m, heads, e] } else { [2, heads, m, e] };
        let mut expected = Vec::new();
        for mut place in coordinates(&shape[..3]) {
            place.swap(1, 1 + usize::from(is_heads_last));
            let (batch, head, query, group) = (place[0], place[1], place[2], place[1] / in_group);
            let weight = |key: usize| {
                let shift = mask.as_ref().map_or(0.0, |mask| {
                    match mask.value(&[batch, head, query, key]) {
                        attends if mask.spec.dtype == Bool => attends.ln(),
                        shift => shift,
                    }
                });
                let term =
                    |at| q.value(&[batch, head, query, at]) * k.value(&[batch, group, key, at]);
                let is_seen = shift.is_finite() && (!is_causal || key + m <= query + keys);
                is_seen.then(|| (key, (0.7 * (0..d).map(term).sum::<f64>() + shift).exp()))
            };
            let weights: Vec<_> = (0..keys).filter_map(weight).collect();
            let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
            let mixed = |at| {
                weights
                    .iter()
                    .map(|(key, weight)| weight / total * v.value(&[batch, group, *key, at]))
                    .sum::<f64>()
            };
            expected.extend((0..e).map(mixed));
        }

        let mut op = named("attention")
            .with("scale", Attr::Float(0.7))
            .with("causal", Attr::Bool(is_causal));
        op = op.with("kv_len", Attr::Input(3)).with("heads_last", Attr::Bool(is_heads_last));
        op.attrs.extend(mask.as_ref().map(|_| ("mask".into(), Attr::Input(4))));
        let inputs: Vec<_> =
            [q, k, v, Array::packed(I32, &[], [keys as u64])].into_iter().chain(mask).collect();
        for (name, device) in &devices {
            for (got, &want) in
                compute(device, op.clone(), &inputs, dtype, &shape).into_iter().zip(&expected)
            {
                assert_near(decode(dtype, got), want, epsilon(dtype) + 1e-6, (name, case));
            }
        }
    }
}
