//! The options that modules are compiled with.

use pjrt_sys::protos::xla::option_override_proto::Value;
use pjrt_sys::protos::xla::{
    CompileOptionsProto, ExecutableBuildOptionsProto, OptionOverrideProto,
};
use prost::Message;

use crate::discovery::Family;

/// One of XLA's flags. Flags go by name: a `DebugOptions` message would replace all the library's
/// defaults with zeros, and its field numbers change between releases.
#[derive(Clone)]
pub struct Flag {
    pub name: &'static str,
    value: Value,
    /// Whether it only turns autotuning off.
    pub skips_tuning: bool,
}

/// The flags for a library, less those that the user sets in `xla_flags`.
pub fn flags(family: Family, xla_flags: &str) -> Vec<Flag> {
    let off = |name| Flag { name, value: Value::BoolField(false), skips_tuning: false };
    // Without the first, a cast to a half type and back is dropped. The others lose NaN.
    let mut flags = vec![off("xla_allow_excess_precision")];
    if family == Family::Cpu {
        flags.push(off("xla_cpu_enable_fast_min_max"));
    }
    if family.is_gpu() {
        flags.extend([
            off("xla_gpu_enable_fast_min_max"),
            // Triton's products are fast only once tuned, which takes seconds for each shape. The
            // vendor's BLAS picks a good kernel at once.
            off("xla_gpu_enable_triton_gemm"),
            Flag { name: "xla_gpu_autotune_level", value: Value::IntField(0), skips_tuning: true },
        ]);
    }
    flags.retain(|flag| !xla_flags.contains(flag.name));
    flags
}

/// A `CompileOptionsProto`. XLA aborts on one without replica and partition counts, and only a
/// portable executable can run on a device other than the first.
pub fn encode(device_ordinal: i64, flags: &[Flag]) -> Vec<u8> {
    let by_name =
        |flag: &Flag| (flag.name.into(), OptionOverrideProto { value: Some(flag.value.clone()) });
    let build = ExecutableBuildOptionsProto {
        device_ordinal,
        num_replicas: 1,
        num_partitions: 1,
        ..Default::default()
    };
    let options = CompileOptionsProto {
        executable_build_options: Some(build),
        compile_portable_executable: true,
        env_option_overrides: flags.iter().map(by_name).collect(),
        ..Default::default()
    };
    options.encode_to_vec()
}
