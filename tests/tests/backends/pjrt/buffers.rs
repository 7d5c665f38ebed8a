//! Slots, ranged transfers, views and the order of the queue.

use registry_core::expr::{Binary, Node};
use registry_core::{DType, DeviceError, OpSpec};

use super::rig::{FACTORY, Rig, Seeded, cpu_request, dense, map, read};

#[test]
fn ranged_transfers_work_on_written_and_unwritten_slots() {
    let rig = Rig::cpu();
    for len in [11, 1 << 20] {
        let buffer = rig.0.alloc(DType::U32, len).unwrap();
        let mut expected = read::<u32>(&buffer);
        for (start, values) in [(2, [1u32, 2, 3]), (len - 3, [4, 5, 6]), (3, [7, 8, 9])] {
            buffer.write(4 * start, bytemuck::cast_slice(&values)).unwrap();
            expected[start..start + 3].copy_from_slice(&values);
        }
        assert!(read::<u32>(&buffer) == expected);
        let mut part = [0u32; 4];
        buffer.read(8, bytemuck::cast_slice_mut(&mut part)).unwrap();
        assert_eq!(part, [1, 7, 8, 9]);
    }
    assert_eq!(read::<u8>(&rig.upload::<u8>(DType::U8, &[])), [0; 0]);
}

#[test]
fn an_output_shorter_than_its_buffer_keeps_the_tail() {
    let rig = Rig::cpu();
    let mut output = dense(DType::I32, &[2]);
    output.buffer_len = 4;
    let buffer = rig.upload(DType::I32, &[5, 6, 7, 8]);
    rig.submit(&map(&[Node::Index(DType::I32, 0)], vec![], output), &[], &buffer, &[]).unwrap();
    assert_eq!(read::<i32>(&buffer), [0, 1, 7, 8]);
}

#[test]
fn views_of_any_strides_give_the_right_elements() {
    let (rig, mut random) = (Rig::cpu(), Seeded(2));
    for _ in 0..120 {
        let shape: Vec<_> = (0..random.below(4)).map(|_| 1 + random.below(4)).collect();
        let mut view = dense(DType::U32, &shape);
        for stride in &mut view.strides {
            *stride =
                [0, 1, 1, 2, 3, 4, 5, 12, 20, 61][random.below(10)] * [1, 1, -1][random.below(3)];
        }
        let mut places = vec![0];
        for (&extent, &stride) in shape.iter().zip(&view.strides) {
            let along = |base: isize| (0..extent as isize).map(move |step| base + step * stride);
            places = places.into_iter().flat_map(along).collect();
        }
        view.offset = places.iter().min().unwrap().unsigned_abs() + random.below(7);
        let expected: Vec<_> =
            places.iter().map(|place| (place + view.offset as isize) as u32).collect();
        view.buffer_len = *expected.iter().max().unwrap() as usize + 1 + random.below(3);

        let buffer = rig.upload(DType::U32, &(0..view.buffer_len as u32).collect::<Vec<_>>());
        let op = map(&[Node::Input(0)], vec![view.clone()], dense(DType::U32, &shape));
        assert_eq!(rig.run::<u32>(&op, &[&buffer]), expected, "{view:?}");
    }
}

/// Adds 1 in place.
fn increment(len: usize) -> OpSpec {
    let mut output = dense(DType::U32, &[len]);
    output.in_place = Some(0);
    let nodes = [Node::Input(0), Node::Const(DType::U32, 1), Node::Binary(Binary::Add, 0, 1)];
    map(&nodes, vec![dense(DType::U32, &[len])], output)
}

#[test]
fn threads_that_update_and_read_one_buffer_see_whole_steps() {
    let (rig, op) = (Rig::cpu(), increment(20_000));
    let (buffer, kernel) =
        (rig.upload(DType::U32, &vec![0u32; 20_000]), rig.0.prepare(&op).unwrap().kernel);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for done in 1..=50 {
                    rig.launch(&kernel, &op, &[&buffer], &[&buffer], &[]).unwrap();
                    let seen = read::<u32>(&buffer);
                    assert!(seen[0] >= done && seen[0] == seen[19_999]);
                }
            });
        }
    });
    assert_eq!(read::<u32>(&buffer)[0], 200);
}

#[test]
fn a_write_leaves_queued_work_its_input() {
    let rig = Rig::cpu();
    let spec = dense(DType::U32, &[1 << 20]);
    let (input, copy) =
        (rig.upload(DType::U32, &vec![1u32; 1 << 20]), rig.0.alloc(DType::U32, 1 << 20).unwrap());
    rig.submit(&map(&[Node::Input(0)], vec![spec.clone()], spec), &[&input], &copy, &[]).unwrap();
    input.write(0, &[0; 64]).unwrap();
    drop(input);
    assert!(read::<u32>(&copy).iter().all(|&value| value == 1));
}

#[test]
fn the_memory_limit_holds_and_the_device_works_on() {
    let mut request = cpu_request();
    request.memory_limit = Some(1000);
    let device = FACTORY.open(&request).unwrap();
    let held = device.alloc(DType::F32, 200).unwrap();
    let refused = device.alloc(DType::F32, 100).err();
    assert_eq!(refused, Some(DeviceError::OutOfMemory { requested: 400, free: Some(200) }));
    drop(held);
    device.alloc(DType::F32, 100).unwrap().write(0, &[0; 400]).unwrap();
    let metrics = device.sample().unwrap();
    assert_eq!(
        (metrics.pool_used, metrics.pool_peak, metrics.mem_total),
        (Some(0), Some(800), None)
    );

    let unlimited = Rig::cpu().0.alloc(DType::U8, 1 << 50).err();
    assert!(matches!(unlimited, Some(DeviceError::OutOfMemory { .. })));
}
