//! Reads and writes.

use registry_core::DType;

use super::rig::{add, calls, download, on_gpu, open, run, upload};

fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|at| ((at + seed).wrapping_mul(2_654_435_761) >> 13) as u8).collect()
}

#[test]
fn every_range_of_bytes_is_written_and_read_alone() {
    on_gpu(&[], |factory| {
        let device = open(&factory);
        // The ranges straddle a binding's alignment, and reach the buffer's odd end.
        let (first, len) = (252, 263);
        let buffer = device.alloc(DType::U8, len).unwrap();
        let mut expected = pattern(len, 0);
        buffer.write(0, &expected).unwrap();
        for start in first..=len {
            for end in start..=len {
                let data = pattern(end - start, start * end);
                buffer.write(start, &data).unwrap();
                expected[start..end].copy_from_slice(&data);
                let (mut part, mut whole) = (vec![0; data.len()], vec![0; len]);
                buffer.read(start, &mut part).unwrap();
                buffer.read(0, &mut whole).unwrap();
                assert_eq!((&part, &whole), (&data, &expected), "{start}..{end}");
            }
        }
        assert_eq!(download(&upload(&device, &[])).unwrap(), [0; 0]);
    });
}

#[test]
fn a_large_unaligned_transfer_arrives_whole() {
    on_gpu(&[], |factory| {
        let device = open(&factory);
        let data = pattern((21 << 20) + 2, 1);
        let buffer = device.alloc(DType::U8, data.len() + 6).unwrap();
        buffer.write(0, &vec![7; data.len() + 6]).unwrap();
        buffer.write(3, &data).unwrap();
        let mut back = vec![0; data.len() + 4];
        buffer.read(1, &mut back).unwrap();
        assert!(back == [&[7; 2], data.as_slice(), &[7; 2]].concat());
    });
}

#[test]
fn a_reused_buffer_is_written_after_the_work_that_still_reads_it() {
    on_gpu(&[], |factory| {
        let device = open(&factory);
        // Small and large writes take different paths.
        for len in [3, 40_000] {
            let add = add(&device, len);
            let results: Vec<_> = (0..20)
                .map(|round| {
                    let y = device.alloc(DType::U32, len).unwrap();
                    run(&device, &add, &[&upload(&device, &vec![round; len])], &y, &[100]).unwrap();
                    y
                })
                .collect();
            for (round, y) in (0..).zip(&results) {
                assert!(download(y).unwrap() == vec![round + 100; len], "round {round} of {len}");
            }
        }
    });
}

#[test]
fn a_round_trip_is_one_submit_and_one_wait() {
    on_gpu(&[], |factory| {
        let device = open(&factory);
        let (add, y) = (add(&device, 1024), device.alloc(DType::U32, 1024).unwrap());
        let before = (calls("submit"), calls("wait"));
        for round in 0..10 {
            run(&device, &add, &[&upload(&device, &[round; 1024])], &y, &[1]).unwrap();
            assert_eq!(download(&y).unwrap(), [round + 1; 1024]);
        }
        assert_eq!((calls("submit") - before.0, calls("wait") - before.1), (10, 10));
    });
}
