//! The Hopper kernel: one thread has the copy engine fill stages, and warpgroups multiply them.
//!
//! Each stage has two barriers. *Full* completes when its bytes have arrived, and *empty* when every
//! warp that reads them, in the whole cluster, has finished. Both sides walk the stages in a ring
//! that carries on from tile to tile, flipping `%phase` at each lap.

use super::code::{Code, emit, vector};
use super::variant::Side;
use super::{LINE, Major, STEP, STEPS_PER_STAGE, Tiling, Variant, schedule, store};

/// The two barriers of a stage. All barriers come after all stages.
pub const BARRIER_BYTES: u32 = 16;
/// Where the empty barrier lies after the full one.
const EMPTY: u32 = 8;
/// The lines in one copy, and the rows of one `wgmma`. Copies are square, whichever axis is major.
pub const PANEL: u32 = 64;
const PANEL_BYTES: u32 = PANEL * LINE;
const WARPS_PER_GROUP: u32 = 4;

pub fn body(code: &mut Code, variant: &Variant) {
    let tiling = &variant.tiling;
    let Tiling { stages, cluster, .. } = *tiling;
    let (warps, all_stages) = (tiling.warps(), stages * tiling.stage_bytes());
    emit!(
        code,
        ".reg .u32 %barriers, %barrier, %stage, %phase, %depth, %rank, %clusters;
         add.u32 %barriers, %shared, {all_stages};
         mov.u32 %stage, 0;
         mov.u32 %phase, 0;
         mov.u32 %x, %ctaid.x;
         div.u32 %tile, %x, {cluster};
         rem.u32 %rank, %x, {cluster};
         mov.u32 %x, %nctaid.x;
         div.u32 %clusters, %x, {cluster};
         setp.eq.u32 %p, %thread, 0;"
    );
    let readers = warps * cluster;
    for full in (0..stages).map(|stage| stage * BARRIER_BYTES) {
        emit!(
            code,
            "@%p mbarrier.init.shared::cta.b64 [%barriers + {full}], 1;
             @%p mbarrier.init.shared::cta.b64 [%barriers + {}], {readers};",
            full + EMPTY
        );
    }
    let meet = if cluster > 1 { "barrier.cluster.arrive;\nbarrier.cluster.wait;" } else { "" };
    emit!(
        code,
        "fence.mbarrier_init.release.cluster;
         fence.proxy.async.shared::cta;
         bar.sync 0;
         {meet}
         setp.lt.u32 %p, %warp, {warps};
         @%p bra.uni multiply;
         elect.sync _|%p, -1;
         @!%p bra finish;"
    );
    copy_tiles(code, variant);
    emit!(code, "bra finish;\nmultiply:");
    multiply_tiles(code, variant);
    // A block must outlive its partners' arrivals at its barriers.
    emit!(code, "finish:\n{meet}");
}

fn begin_tile(code: &mut Code, tiling: &Tiling, role: &str) {
    emit!(code, "{role}_tile:");
    schedule::locate(code, tiling);
    emit!(code, "mad.lo.u32 %top, %rank, {}, %top;\nmov.u32 %depth, 0;", tiling.tile[0]);
}

fn end_tile(code: &mut Code, role: &str) {
    emit!(
        code,
        "add.u32 %tile, %tile, %clusters;
         setp.lt.u32 %p, %tile, %tiles;
         @%p bra {role}_tile;"
    );
}

/// Points `%barrier` at the stage's barriers, and waits for the one at `offset`.
fn begin_stage(code: &mut Code, role: &str, offset: u32) {
    emit!(
        code,
        "{role}_stage:
         mad.lo.u32 %barrier, %stage, {BARRIER_BYTES}, %barriers;
         {role}_wait:
         mbarrier.try_wait.parity.shared::cta.b64 %p, [%barrier + {offset}], %phase;
         @!%p bra {role}_wait;"
    );
}

fn end_stage(code: &mut Code, tiling: &Tiling, role: &str) {
    let stages = tiling.stages;
    emit!(
        code,
        "add.u32 %stage, %stage, 1;
         setp.eq.u32 %p, %stage, {stages};
         @%p mov.u32 %stage, 0;
         @%p xor.b32 %phase, %phase, 1;
         add.u32 %depth, %depth, {PANEL};
         setp.lt.u32 %p, %depth, %k;
         @%p bra {role}_stage;"
    );
}

fn copy_tiles(code: &mut Code, variant: &Variant) {
    let (tiling, sides) = (&variant.tiling, variant.sides());
    for Side { name, .. } in sides {
        emit!(
            code,
            ".reg .u64 %{name}_map;
             .reg .u32 %{name}_inner, %{name}_outer;
             mov.u64 %{name}_map, {name};
             cvta.param.u64 %{name}_map, %{name}_map;"
        );
    }
    // A new barrier counts the phase before its first as complete, so the first lap doesn't wait.
    emit!(code, "mov.u32 %phase, 1;");
    begin_tile(code, tiling, "copy");
    for Side { name, .. } in sides {
        // A map gives a broadcast axis an extent of 1.
        for axis in ["inner", "outer"] {
            emit!(
                code,
                "ld.param.u64 %wide, [{name}_{axis}];
                 setp.eq.u64 %p, %wide, 0;
                 selp.u32 %{name}_{axis}, 0, %{axis}_batch, %p;"
            );
        }
    }
    begin_stage(code, "copy", EMPTY);
    // Copies count their full size even past an edge, and a partner's count here too.
    let stage_bytes = tiling.stage_bytes();
    emit!(
        code,
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%barrier], {stage_bytes};
         mad.lo.u32 %z, %stage, {stage_bytes}, %shared;"
    );
    copy_operand(code, sides[0], tiling.tile[0], 1);
    copy_operand(code, sides[1], tiling.tile[1], tiling.cluster);
    end_stage(code, tiling, "copy");
    end_tile(code, "copy");
}

/// Copies a tile into the stage at `%z`. Each of `sharers` blocks sends its share to them all.
fn copy_operand(code: &mut Code, side: Side, extent: u32, sharers: u32) {
    let Side { name, start, offset, .. } = side;
    let share = extent / sharers;
    let (rank, multicast, receivers) = match sharers {
        1 => ("0", "", String::new()),
        _ => ("%rank", ".multicast::cluster", format!(", {}", (1 << sharers) - 1)),
    };
    let position = if side.major == Major::K { "%depth, %x" } else { "%x, %depth" };
    for first in (0..share).step_by(PANEL as usize) {
        emit!(
            code,
            "mad.lo.u32 %x, {rank}, {share}, {first};
             mad.lo.u32 %y, %x, {LINE}, %z;
             add.u32 %x, %x, {start};
             cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes{multicast} \
             [%y + {offset}], [%{name}_map, {{{position}, %{name}_inner, %{name}_outer}}], \
             [%barrier]{receivers};"
        );
    }
}

fn multiply_tiles(code: &mut Code, variant: &Variant) {
    let tiling = &variant.tiling;
    let (sums, cluster) = (tiling.sums(), tiling.cluster);
    emit!(
        code,
        ".reg .f32 %sum<{sums}>;
         .reg .u32 %previous, %a_first, %b_first;
         .reg .u64 %a_matrix, %b_matrix;
         .reg .pred %started, %signals;
         // Lane i tells block i of the cluster.
         setp.lt.u32 %signals, %lane, {cluster};
         // Descriptors hold 18 bits of an address, in units of 16 bytes.
         bfe.u32 %b_first, %shared, 4, 14;
         div.u32 %x, %warp, {WARPS_PER_GROUP};
         mad.lo.u32 %a_first, %x, {PANEL_BYTES} / 16, %b_first;"
    );
    begin_tile(code, tiling, "multiply");
    begin_stage(code, "multiply", 0);
    multiply_stage(code, variant);
    // This stage's instructions stay in flight while the one before is handed back.
    emit!(code, "wgmma.wait_group.sync.aligned 1;\nand.pred %p, %signals, %started;");
    release_previous(code, cluster, "%p");
    emit!(code, "mov.u32 %previous, %barrier;");
    end_stage(code, tiling, "multiply");
    emit!(code, "wgmma.wait_group.sync.aligned 0;");
    release_previous(code, cluster, "%signals");
    emit!(code, "mad.lo.u32 %top, %warp, {}, %top;", tiling.warp[0]);
    store::sums(code, variant);
    end_tile(code, "multiply");
}

fn multiply_stage(code: &mut Code, variant: &Variant) {
    let (tiling, element) = (&variant.tiling, variant.element.name());
    let (columns, sums) = (tiling.tile[1], vector("sum", 0..tiling.sums()));
    let [transpose_a, transpose_b] = variant.majors.map(|major| u32::from(major == Major::Outer));
    emit!(code, "setp.ne.u32 %started, %depth, 0;\nwgmma.fence.sync.aligned;");
    for step in 0..STEPS_PER_STAGE {
        for side in variant.sides() {
            describe(code, variant, side, step);
        }
        // A tile's first instruction overwrites the sums, so they are never cleared.
        let accumulate = if step == 0 { "%started" } else { "1" };
        emit!(
            code,
            "wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{element}.{element} {sums}, \
             %a_matrix, %b_matrix, {accumulate}, 1, 1, {transpose_a}, {transpose_b};"
        );
    }
    emit!(code, "wgmma.commit_group.sync.aligned;");
}

/// Sets the operand's matrix descriptor for one step of the stage.
fn describe(code: &mut Code, variant: &Variant, side: Side, step: u32) {
    /// The high word: eight lines from one group of eight to the next, and the 128-byte swizzle.
    const HIGH: u32 = (8 * LINE / 16) | (1 << 30);
    // The leading offset leads to the next panel, and is unused when `k` is major.
    let (step_bytes, leading) = match side.major {
        Major::K => (STEP, 16),
        Major::Outer => (STEP / variant.element.bytes() * LINE, PANEL_BYTES),
    };
    let low = (side.offset + step * step_bytes) / 16 + ((leading / 16) << 16);
    let (name, stage_units) = (side.name, variant.tiling.stage_bytes() / 16);
    emit!(
        code,
        "mad.lo.u32 %x, %stage, {stage_units}, %{name}_first;
         add.u32 %x, %x, {low};
         mov.b64 %{name}_matrix, {{%x, {HIGH}}};"
    );
}

/// Where `guard` holds, arrives at the empty barrier of the stage at `%previous`.
fn release_previous(code: &mut Code, cluster: u32, guard: &str) {
    if cluster == 1 {
        emit!(code, "@{guard} mbarrier.arrive.shared::cta.b64 _, [%previous + {EMPTY}];");
    } else {
        emit!(
            code,
            "@{guard} mapa.shared::cluster.u32 %x, %previous, %lane;
             @{guard} mbarrier.arrive.shared::cluster.b64 _, [%x + {EMPTY}];"
        );
    }
}
