// One operand's way into workgroup memory. It is included twice, with `a` and `b` for the side.
//
// A panel is `DEPTH` steps of `k`, each a row of quads along the output. There are two, so that one
// is filled while the other is read. Invocations are laid along whichever axis the operand runs in
// memory, and each gathers whole quads, so a transposed operand costs no scattered stores.

// The spare quad spreads a column over the memory banks.
const SIDE_PITCH = SIDE_WIDTH + 1u;
var<workgroup> side_panels: array<vec4<f32>, 2u * DEPTH * SIDE_PITCH>;
var<private> side_fetched: array<vec4<f32>, SIDE_LOADS>;

// The quad and the step that an invocation moves in one of its turns.
fn side_cell(thread: u32, turn: u32) -> vec2<u32> {
    if SIDE_ALONG_K {
        return vec2(thread / DEPTH + turn * (THREADS / DEPTH), thread % DEPTH);
    }
    return vec2(thread % SIDE_WIDTH, thread / SIDE_WIDTH + turn * (THREADS / SIDE_WIDTH));
}

// The output's rows or columns that one quad of a tile stands for.
fn side_indices(tile: u32, quad: u32) -> vec4<u32> {
    return quad_indices(tile, quad, SIDE_WIDTH, SIDE_ADJACENT);
}

// Loads `steps` steps from the position `start`, and pads them with zeros. Past the edge at `end`
// it repeats other elements, whose products are never written.
fn side_fetch(thread: u32, start: u32, tile: u32, end: u32, steps: u32) {
    for (var turn = 0u; turn < SIDE_LOADS; turn++) {
        let cell = side_cell(thread, turn);
        let indices = confine(side_indices(tile, cell.x), end, SIDE_ADJACENT);
        let live = steps == DEPTH || cell.y < steps;
        let quad = side_quad(start + select(0u, cell.y, live) * p.side_k, indices);
        side_fetched[turn] = or_zero(quad, vec4(live));
    }
}

fn side_stash(thread: u32, panel: u32) {
    for (var turn = 0u; turn < SIDE_LOADS; turn++) {
        let cell = side_cell(thread, turn);
        side_panels[(panel * DEPTH + cell.y) * SIDE_PITCH + cell.x] = side_fetched[turn];
    }
}

// One step's quads for an invocation: from `first`, `gap` apart.
fn side_fragment(panel: u32, step: u32, first: u32, gap: u32) -> array<vec4<f32>, SIDE_QUADS> {
    let start = panel * (DEPTH * SIDE_PITCH) + first;
    var quads: array<vec4<f32>, SIDE_QUADS>;
    for (var i = 0u; i < SIDE_QUADS; i++) {
        quads[i] = side_panels[start + (step * SIDE_PITCH + i * gap)];
    }
    return quads;
}
