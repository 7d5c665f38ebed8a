// One `f16` operand's way into workgroup memory. It is included twice, with `a` and `b` for the side.
//
// A panel is a tile's side by `DEPTH` steps of `k`, in lines that run as the operand does in memory.
// There are two, so that one is filled while the other is read.

const SIDE_LINE = select(TILE, DEPTH, SIDE_ALONG_K) / 4u;
// The spare quads spread a fragment over the memory banks, and keep each line aligned to 16 bytes.
const SIDE_PITCH = SIDE_LINE + 2u;
const SIDE_PANEL = select(DEPTH, TILE, SIDE_ALONG_K) * SIDE_PITCH;
var<workgroup> side_panels: array<vec4<f16>, 2u * SIDE_PANEL>;
var<private> side_fetched: array<vec4<f16>, LOADS>;

// Loads the panel that begins `first` steps of `k` after the position `start`. Steps from `steps` on
// are zero. Past the edge at `end` it repeats other elements, whose products are never written.
fn side_fetch(thread: u32, start: u32, tile: u32, end: u32, first: u32, steps: u32) {
    for (var turn = 0u; turn < LOADS; turn++) {
        let line = thread / SIDE_LINE + turn * (THREADS / SIDE_LINE);
        let along = thread % SIDE_LINE * 4u;
        let step = first + select(line, along, SIDE_ALONG_K);
        let last = end - select(4u, 1u, SIDE_ALONG_K);
        let index = min(tile * TILE + select(along, line, SIDE_ALONG_K), last);
        side_fetched[turn] = vec4<f16>();
        if step < steps {
            side_fetched[turn] = side_data[(start + index * p.side_step + step * p.side_k) >> 2u];
        }
    }
}

fn side_stash(thread: u32, panel: u32) {
    for (var turn = 0u; turn < LOADS; turn++) {
        let line = thread / SIDE_LINE + turn * (THREADS / SIDE_LINE);
        side_panels[panel * SIDE_PANEL + line * SIDE_PITCH + thread % SIDE_LINE] = side_fetched[turn];
    }
}

// The `index`th fragment along the tile's side, in the `slice`th 16 steps of a panel.
fn side_fragment(panel: u32, index: u32, slice: u32) -> coop_mat16x16<f16, SIDE> {
    let line = 16u * select(slice, index, SIDE_ALONG_K);
    let at = panel * SIDE_PANEL + line * SIDE_PITCH + 4u * select(index, slice, SIDE_ALONG_K);
    return coopLoad<coop_mat16x16<f16, SIDE>>(&side_panels[at], SIDE_PITCH);
}
