//! Which card is behind each of ROCm's device numbers, for libraries that give only the number.

use super::{Access, System};

/// Where AMD's compute driver describes its nodes, in the order that ROCm numbers them.
const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";

/// The variables that choose and reorder ROCm's devices.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Masks {
    /// `ROCR_VISIBLE_DEVICES`, which is applied first.
    runtime: Option<String>,
    /// `HIP_VISIBLE_DEVICES`, or else `CUDA_VISIBLE_DEVICES`, which HIP reads too.
    hip: Option<String>,
}

impl Masks {
    /// Those of this process.
    pub fn from_environment() -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        Self {
            runtime: variable("ROCR_VISIBLE_DEVICES"),
            hip: variable("HIP_VISIBLE_DEVICES").or_else(|| variable("CUDA_VISIBLE_DEVICES")),
        }
    }
}

/// A GPU node: a whole card, or one partition of a card.
#[derive(Clone)]
struct Node {
    address: String,
    /// As the masks spell it: `GPU-` and 16 hexadecimal digits.
    uuid: String,
    is_partition: bool,
}

impl System {
    /// The PCI address of each device that ROCm shows this process, in order. A partition has none,
    /// since it is not the whole card. The result is `None` if the kernel doesn't say.
    pub fn rocm_addresses(&self, masks: &Masks) -> Option<Vec<Option<String>>> {
        let mut numbers: Vec<u32> =
            self.names_in(NODES).iter().filter_map(|name| name.parse().ok()).collect();
        numbers.sort_unstable();
        let mut nodes: Vec<Node> = numbers.into_iter().filter_map(|at| self.gpu_node(at)).collect();
        if nodes.is_empty() {
            return None;
        }
        for at in 0..nodes.len() {
            let sharing = nodes.iter().filter(|node| node.address == nodes[at].address).count();
            nodes[at].is_partition |= sharing > 1;
        }
        for mask in [&masks.runtime, &masks.hip].into_iter().flatten() {
            // The list ends at the first item that names no device.
            let find = |item: &str| match item.trim().parse::<usize>() {
                Ok(number) => nodes.get(number).cloned(),
                Err(_) => nodes.iter().find(|node| node.uuid.eq_ignore_ascii_case(item)).cloned(),
            };
            nodes = mask.split(',').map_while(find).collect();
        }
        Some(nodes.into_iter().map(|node| (!node.is_partition).then_some(node.address)).collect())
    }

    /// `None` for a processor's node, and for a card that this process can't open.
    fn gpu_node(&self, number: u32) -> Option<Node> {
        let properties = self.read(format!("{NODES}/{number}/properties"))?;
        let property = |name: &str| {
            let value =
                |line: &str| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<u64>().ok();
            properties.lines().find_map(value)
        };
        property("simd_count").filter(|&count| count > 0)?;
        let render_node = format!("/dev/dri/renderD{}", property("drm_render_minor")?);
        if self.access(&render_node) != Access::Granted {
            return None;
        }
        // The bus and slot are packed as PCI packs them. Kernels put a partition's number either in
        // place of the function, which is 0 for a GPU, or above the bus.
        let (domain, location) = (property("domain").unwrap_or(0), property("location_id")?);
        let (bus, slot) = (location >> 8 & 0xff, location >> 3 & 0x1f);
        Some(Node {
            address: format!("{domain:04x}:{bus:02x}:{slot:02x}.0"),
            uuid: format!("GPU-{:016x}", property("unique_id").unwrap_or(0)),
            is_partition: location & !0xfff8 != 0,
        })
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::super::tests::machine;
    use super::*;

    #[test]
    fn devices_follow_the_nodes_order_then_each_mask() {
        let node = |number: u32, simds: u32, location: u32| {
            let minor = 128 + number;
            let text = format!(
                "simd_count {simds}\nlocation_id {location}\ndomain 0\n\
                 drm_render_minor {minor}\nunique_id {number}\n"
            );
            (format!("{NODES}/{number}/properties"), text)
        };
        // A processor, a card of another container, two cards, and a card in two partitions.
        let mut files = vec![node(0, 0, 0), node(1, 4, 0x0100), node(2, 4, 0xc300)];
        files.extend([node(10, 4, 0x0308), node(11, 4, 0x0500), node(12, 4, 0x0501)]);
        files.extend([130, 138, 139, 140].map(|it| (format!("/dev/dri/renderD{it}"), "".into())));
        let files: Vec<_> = files.iter().map(|(path, text)| (&**path, &**text)).collect();
        let (system, _root) = machine(&files);
        let addresses = |runtime: Option<&str>, hip: Option<&str>| {
            let masks = Masks { runtime: runtime.map(Into::into), hip: hip.map(Into::into) };
            let all = system.rocm_addresses(&masks).unwrap().into_iter();
            all.map(Option::unwrap_or_default).collect::<Vec<_>>()
        };
        assert_eq!(addresses(None, None), ["0000:c3:00.0", "0000:03:01.0", "", ""]);
        assert_eq!(addresses(None, Some("1,9,0")), ["0000:03:01.0"]);
        assert_eq!(addresses(Some("1,GPU-0000000000000002"), Some("1")), ["0000:c3:00.0"]);
        assert_eq!(machine(&[]).0.rocm_addresses(&Masks::default()), None);
    }
}
