//! `gather`, `update` and their faults.

use registry_core::{
    DType, DeviceError, Faults, OpSpec, OperandSpec, Place, Primitive, UpdateMode,
};

use super::rig::{Rig, Seeded, assert_close, dense, read};

const OUT_OF_RANGE: Result<bool, DeviceError> = Err(DeviceError::Fault(Faults::INDEX_OUT_OF_RANGE));

pub fn update(mode: UpdateMode, place: Place, inputs: Vec<OperandSpec>) -> OpSpec {
    let mut output = inputs[0].clone();
    output.in_place = Some(0);
    OpSpec::of_primitive(Primitive::Update { mode, place }, inputs, output)
}

#[test]
fn a_bad_index_gathers_zeros_and_raises_one_fault() {
    let rig = Rig::cpu();
    let inputs = vec![dense(DType::U8, &[2, 3]), dense(DType::I64, &[4])];
    let op = OpSpec::of_primitive(Primitive::Gather { axis: 1 }, inputs, dense(DType::U8, &[2, 4]));
    let (data, output) =
        (rig.upload(DType::U8, &[1u8, 2, 3, 4, 5, 6]), rig.0.alloc(DType::U8, 8).unwrap());
    let (bad, good) =
        (rig.upload(DType::I64, &[-1i64, 1 << 32, 0, -4]), rig.upload(DType::I64, &[0i64; 4]));

    rig.submit(&op, &[&data, &bad], &output, &[]).unwrap();
    rig.submit(&op, &[&data, &good], &rig.0.alloc(DType::U8, 8).unwrap(), &[]).unwrap();
    assert_eq!(rig.0.wait(None), OUT_OF_RANGE);
    assert_eq!(read::<u8>(&output), [3, 0, 1, 0, 6, 0, 4, 0]);
    assert_eq!(rig.run::<u8>(&op, &[&data, &good]), [1, 1, 1, 1, 4, 4, 4, 4]);
}

#[test]
fn equal_indices_add_up_or_the_last_wins() {
    let (rig, mut random) = (Rig::cpu(), Seeded(3));
    for (mode, count) in [UpdateMode::Set, UpdateMode::Add]
        .into_iter()
        .flat_map(|mode| [1, 2, 33, 256].map(|count| (mode, count)))
    {
        let inputs = vec![
            dense(DType::F32, &[2, 5]),
            dense(DType::F32, &[2, count]),
            dense(DType::I32, &[count]),
        ];
        let (start, values) = (random.floats(10), random.floats(2 * count));
        let mut indices: Vec<_> = (0..count).map(|_| random.below(10) as i32 - 5).collect();
        if count == 33 {
            indices[7] = 5;
        }
        let mut expected: Vec<_> = start.iter().map(|&x| f64::from(x)).collect();
        for (at, &value) in values.iter().enumerate().filter(|(at, _)| indices[at % count] < 5) {
            let cell = &mut expected[at / count * 5 + indices[at % count].rem_euclid(5) as usize];
            *cell = f64::from(value) + if mode == UpdateMode::Add { *cell } else { 0.0 };
        }

        let target = rig.upload(DType::F32, &start);
        let buffers =
            [&target, &rig.upload(DType::F32, &values), &rig.upload(DType::I32, &indices)];
        rig.submit(&update(mode, Place::Indices { axis: 1 }, inputs), &buffers, &target, &[])
            .unwrap();
        assert_eq!(rig.0.wait(None), if count == 33 { OUT_OF_RANGE } else { Ok(true) });
        assert_close(&read(&target), &expected);
    }
}

#[test]
fn a_region_is_written_whole_or_not_at_all() {
    let rig = Rig::cpu();
    let inputs =
        vec![dense(DType::I32, &[2, 4]), dense(DType::I32, &[1, 2]), dense(DType::I64, &[])];
    let op = update(UpdateMode::Add, Place::Region { start: vec![1, 1], dynamic: vec![1] }, inputs);
    let (target, values) = (rig.upload(DType::I32, &[0; 8]), rig.upload(DType::I32, &[1, 10]));
    for (shift, fits) in
        [(-1i64, true), (0, true), (1, true), (2, false), (-2, false), (i64::MAX, false)]
    {
        rig.submit(&op, &[&target, &values, &rig.upload(DType::I64, &[shift])], &target, &[])
            .unwrap();
        assert_eq!(rig.0.wait(None), if fits { Ok(true) } else { OUT_OF_RANGE });
    }
    assert_eq!(read::<i32>(&target), [0, 0, 0, 0, 1, 11, 11, 10]);
}
