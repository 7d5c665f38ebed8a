//! `gather` and `update`.

use fastrand::Rng;
use registry_core::{DType, DeviceError, Faults, OperandSpec, Place, Primitive, UpdateMode};

use crate::harness::{Array, Outcome, coordinates, encode, open, primitive, random_shape, run};

fn small(rng: &mut Rng) -> f64 {
    rng.u8(..100).into()
}

/// Indices into an axis of `len`, and where each leads. Some cases have ones out of range.
fn indices(rng: &mut Rng, count: usize, len: usize) -> (Array, Vec<Option<usize>>) {
    let (len, reach) = (len as i32, len as i32 + i32::from(rng.bool()));
    let dtype = [DType::I32, DType::U32, DType::I64][rng.usize(..3)];
    let array = Array::random(rng, dtype, &[count], |rng| rng.i32(-reach..reach).into());
    let lead = |index: i32| (-len..len).contains(&index).then(|| index.rem_euclid(len) as usize);
    let leads = (0..count).map(|at| lead(array.value(&[at]) as i32)).collect();
    (array, leads)
}

fn check(outcome: Outcome, want: &[u64], faulty: bool, case: usize) {
    assert!(outcome.bits == want, "case {case}");
    assert_eq!(outcome.fault, faulty.then_some(DeviceError::Fault(Faults::INDEX_OUT_OF_RANGE)));
}

#[test]
fn gather_reads_any_layout_and_gives_zeros_out_of_range() {
    let (device, rng) = (open(3, None), &mut Rng::with_seed(5));
    for case in 0..120 {
        let (dtype, listed) = (DType::STORED[case % 9], random_shape(rng, 1 + case % 4, 5000));
        let (axis, mut shape) = (rng.usize(..listed.len()), listed.clone());
        shape[axis] = rng.usize(1..6);
        let (indices, leads) = indices(rng, listed[axis], shape[axis]);
        let data = Array::random(rng, dtype, &shape, small);
        let read = |mut place: Vec<usize>| {
            place[axis] = leads[place[axis]]?;
            Some(data.at(&place))
        };
        let want: Vec<u64> = coordinates(&listed).map(|place| read(place).unwrap_or(0)).collect();
        let (op, output) = (Primitive::Gather { axis }, OperandSpec::contiguous(dtype, &listed));
        let outcome = run(&device, primitive(op), &[data, indices], output, &[]);
        check(outcome, &want, leads.contains(&None), case);
    }
}

/// Updates a random target, and compares with writing each value where `lead` says.
fn check_update(
    case: usize,
    shapes: [&[usize]; 2],
    place: Place,
    positions: Array,
    lead: impl Fn(Vec<usize>) -> Option<Vec<usize>>,
) {
    let rng = &mut Rng::with_seed(case as u64);
    let dtype = DType::STORED[case % 9];
    let adds = dtype == dtype.widened() && dtype != DType::Bool && rng.bool();
    let target =
        Array::packed(dtype, shapes[0], coordinates(shapes[0]).map(|_| encode(dtype, small(rng))));
    let values = Array::random(rng, dtype, shapes[1], small);
    let (mut want, mut faulty) = (target.clone(), false);
    for from in coordinates(shapes[1]) {
        let Some(to) = lead(from.clone()) else {
            faulty = true;
            continue;
        };
        let number = to.iter().zip(shapes[0]).fold(0, |number, (at, len)| number * len + at);
        want.bits[number] =
            encode(dtype, values.value(&from) + if adds { want.value(&to) } else { 0.0 });
    }
    let mut output = target.spec.clone();
    output.in_place = Some(0);
    let mode = if adds { UpdateMode::Add } else { UpdateMode::Set };
    let op = primitive(Primitive::Update { mode, place });
    check(
        run(&open(3, None), op, &[target, values, positions], output, &[]),
        &want.bits,
        faulty,
        case,
    );
}

#[test]
fn updates_at_equal_indices_apply_in_order() {
    let rng = &mut Rng::with_seed(6);
    for case in 0..120 {
        let listed = random_shape(rng, 1 + case % 4, 5000);
        let (axis, mut shape) = (rng.usize(..listed.len()), listed.clone());
        shape[axis] = rng.usize(1..6);
        let (indices, leads) = indices(rng, listed[axis], shape[axis]);
        check_update(case, [&shape, &listed], Place::Indices { axis }, indices, |mut place| {
            place[axis] = leads[place[axis]]?;
            Some(place)
        });
    }
}

#[test]
fn a_region_is_written_whole_or_not_at_all() {
    let rng = &mut Rng::with_seed(7);
    for case in 0..120 {
        let region = random_shape(rng, 1 + case % 4, 2000);
        let start: Vec<usize> = region.iter().map(|_| rng.usize(..2)).collect();
        let shape: Vec<usize> =
            region.iter().zip(&start).map(|(len, at)| len + at + rng.usize(..2)).collect();
        let (axis, shift) = (rng.usize(..region.len()), rng.isize(-1..=1));
        let corner =
            start[axis].checked_add_signed(shift).filter(|at| at + region[axis] <= shape[axis]);
        let place = Place::Region { start: start.clone(), dynamic: vec![axis] };
        let shift = Array::packed(DType::I64, &[], [shift as u64]);
        check_update(case, [&shape, &region], place, shift, |place| {
            let mut to: Vec<usize> =
                place.iter().zip(&start).map(|(at, start)| at + start).collect();
            to[axis] = place[axis] + corner?;
            Some(to)
        });
    }
}
