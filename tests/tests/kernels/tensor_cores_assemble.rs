//! Passes the tensor-core kernels through `ptxas`, and checks which one a product gets.

use std::fs;
use std::process::Command;

use registry_tests::dependency;

use crate::generator::choice::TILINGS;
use crate::generator::{self, Chip, Element, Family, Major, Sizes, Variant};

const LAYOUTS: [[Major; 2]; 4] =
    [[Major::K; 2], [Major::K, Major::Outer], [Major::Outer, Major::K], [Major::Outer; 2]];
const H100: Chip = Chip { wgmma: true, multiprocessors: 132, shared_bytes: 227 << 10, cluster: 8 };
const RTX_4090: Chip =
    Chip { wgmma: false, multiprocessors: 128, shared_bytes: 99 << 10, cluster: 1 };

fn assemble(variant: &Variant, architecture: &str) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kernel.ptx");
    fs::write(&path, generator::ptx(variant)).unwrap();
    let mut ptxas = Command::new(dependency("nvcc/nvidia/cuda_nvcc/bin/ptxas"));
    ptxas.args(["--verbose", "--warning-as-error", "-arch", architecture]).arg(&path);
    let done = ptxas.arg("-o").arg(path.with_extension("cubin")).output().unwrap();
    let log = String::from_utf8_lossy(&done.stderr);
    // A `wgmma` pipeline that has to be serialised is only remarked on.
    let is_fast = log.contains(" 0 bytes stack frame") && !log.contains("Performance Loss");
    assert!(done.status.success() && is_fast, "{variant:?} on {architecture}: {log}");
}

/// Every tiling in every layout, taking turns at the elements and architectures.
fn assemble_family(family: Family, elements: &[Element], architectures: &[&str]) {
    let tilings = TILINGS.into_iter().filter(|(tiling, _)| tiling.family == family);
    let mut architectures = architectures.iter().cycle();
    for (first, (tiling, _)) in tilings.enumerate() {
        for (majors, &element) in LAYOUTS.into_iter().zip(elements.iter().cycle().skip(first)) {
            assemble(&Variant { element, majors, tiling }, architectures.next().unwrap());
        }
    }
}

#[test]
fn wgmma_kernels_assemble_and_stay_in_registers() {
    assemble_family(Family::Wgmma, &[Element::F16, Element::Bf16], &["sm_90a"]);
}

#[test]
fn mma_kernels_assemble_and_stay_in_registers() {
    let elements = [Element::F16, Element::Bf16, Element::Tf32];
    assemble_family(
        Family::Mma,
        &elements,
        &["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"],
    );
}

fn choice(chip: Chip, element: Element, [m, n, k]: [u32; 3]) -> Option<(Family, [u32; 2])> {
    let chosen = chip.choose(element, Sizes { m, n, k, batches: [1, 1] });
    chosen.map(|(tiling, _)| (tiling.family, tiling.tile))
}

#[test]
fn the_tiling_suits_the_chip_and_the_product() {
    assert_eq!(choice(H100, Element::Bf16, [4096; 3]), Some((Family::Wgmma, [128, 256])));
    assert_eq!(choice(H100, Element::F16, [512; 3]), Some((Family::Wgmma, [64, 64])));
    assert_eq!(choice(H100, Element::Tf32, [4096; 3]).unwrap().0, Family::Mma);
    assert_eq!(choice(RTX_4090, Element::F16, [4096; 3]), Some((Family::Mma, [128, 128])));
}

#[test]
fn products_that_would_not_gain_or_would_overflow_are_declined() {
    let too_many_tiles = [1 << 30, 1 << 30, 8];
    for sizes in [[1, 4096, 4096], [4096, 8, 4096], [32; 3], [64, 64, 1 << 16], too_many_tiles] {
        assert_eq!(choice(H100, Element::F16, sizes), None, "{sizes:?}");
    }
}
