// One operand's way into workgroup memory. It is included twice, with `a` and `b` for the side.
//
// A panel is `DEPTH` steps of `k`, each a row of quads along the output. There are two, so that one
// is filled while the other is read. Invocations are laid along whichever axis the operand runs in
// memory, and each gathers whole quads, so a transposed operand costs no scattered stores.

// The spare quad spreads a column over the memory banks.
const SIDE_PITCH = SIDE_WIDTH + 1u;
var<workgroup> side_panels: array<vec4<f32>, 2u * DEPTH * SIDE_PITCH>;
var<private> side_fetched: array<vec4<f32>, SIDE_LOADS>;

// Where this invocation loads, stashes and reads. They are carried round the loop, since a
// compiler would rather derive them afresh on every trip than keep them in registers.
var<private> side_sources: array<vec4<u32>, SIDE_LOADS>;
var<private> side_stash_at: u32;
var<private> side_read_at: u32;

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

// Fills the first panel from the position `start`. It takes the odd ones of all the `steps`, padded
// with zeros, which leaves the loop with no edge to check. Past the edge at `end` it repeats other
// elements, whose products are never written.
fn side_begin(thread: u32, start: u32, tile: u32, end: u32, steps: u32, first_quad: u32) {
    let odd_steps = (steps - 1u) % DEPTH + 1u;
    for (var turn = 0u; turn < SIDE_LOADS; turn++) {
        let cell = side_cell(thread, turn);
        let indices = confine(side_indices(tile, cell.x), end, SIDE_ADJACENT);
        let own = min(cell.y, odd_steps - 1u);
        let quad = side_quad(start + own * p.side_k, indices);
        side_fetched[turn] = or_zero(quad, vec4(cell.y < odd_steps));
        // A whole panel before the next step to load, if there is one.
        let step = select(own, odd_steps + cell.y - DEPTH, steps > DEPTH);
        side_sources[turn] = side_positions(start + step * p.side_k, indices);
    }
    side_stash_at = side_place(side_cell(thread, 0u));
    side_read_at = first_quad;
    side_stash();
    side_fetch(select(0u, DEPTH, steps > DEPTH));
}

fn side_place(cell: vec2<u32>) -> u32 {
    return cell.y * SIDE_PITCH + cell.x;
}

fn side_fetch(advance: u32) {
    for (var turn = 0u; turn < SIDE_LOADS; turn++) {
        side_sources[turn] += advance * p.side_k;
        side_fetched[turn] = side_gather(side_sources[turn]);
    }
}

fn side_stash() {
    for (var turn = 0u; turn < SIDE_LOADS; turn++) {
        side_panels[side_stash_at + side_place(side_cell(0u, turn))] = side_fetched[turn];
    }
}

// Moves to the other panel, which is one or minus one panel on.
fn side_swap(direction: u32) {
    side_stash_at += direction * (DEPTH * SIDE_PITCH);
    side_read_at += direction * (DEPTH * SIDE_PITCH);
}

// One step's quads for an invocation, which lie `gap` apart.
fn side_fragment(step: u32, gap: u32) -> array<vec4<f32>, SIDE_QUADS> {
    var quads: array<vec4<f32>, SIDE_QUADS>;
    for (var i = 0u; i < SIDE_QUADS; i++) {
        quads[i] = side_panels[side_read_at + (step * SIDE_PITCH + i * gap)];
    }
    return quads;
}
