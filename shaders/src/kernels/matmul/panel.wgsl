// One operand's way into workgroup memory. It is included twice, with `a` and `b` for the side.
//
// A panel is `DEPTH` steps of `k`, each a row of vectors along the output. There are two, so that one
// is filled while the other is read. Invocations are laid along whichever axis the operand runs in
// memory, and each gathers whole vectors, so a transposed operand costs no scattered stores.

// The spare vector spreads a column over the memory banks.
const {{SIDE}}_PITCH = {{SIDE}}_WIDTH + 1u;
var<workgroup> {{side}}_panels: array<vec4<f32>, 2u * DEPTH * {{SIDE}}_PITCH>;
var<private> {{side}}_fetched: array<vec4<f32>, {{SIDE}}_LOADS>;

// Where this invocation loads, stashes and reads. They are carried round the loop, since a
// compiler would rather derive them afresh on every trip than keep them in registers.
var<private> {{side}}_sources: array<vec4<u32>, {{SIDE}}_LOADS>;
var<private> {{side}}_stash_at: u32;
var<private> {{side}}_read_at: u32;

// The vector and the step that an invocation moves in one of its turns.
fn {{side}}_cell(thread: u32, turn: u32) -> vec2<u32> {
    if {{SIDE}}_ALONG_K {
        return vec2(thread / DEPTH + turn * (THREADS / DEPTH), thread % DEPTH);
    }
    return vec2(thread % {{SIDE}}_WIDTH, thread / {{SIDE}}_WIDTH + turn * (THREADS / {{SIDE}}_WIDTH));
}

// The output's rows or columns that one vector of a tile stands for.
fn {{side}}_indices(tile: u32, vector: u32) -> vec4<u32> {
    return vector_indices(tile, vector, {{SIDE}}_WIDTH, {{SIDE}}_ADJACENT);
}

// Fills the first panel from the position `start`. It takes the odd ones of all the `steps`, padded
// with zeros, which leaves the loop with no edge to check. Past the edge at `end` it repeats other
// elements, whose products are never written.
fn {{side}}_begin(thread: u32, start: u32, tile: u32, end: u32, steps: u32, first_vector: u32) {
    let odd_steps = (steps - 1u) % DEPTH + 1u;
    #filter unroll("turn", LOADS)
        let cell = {{side}}_cell(thread, turn);
        let indices = confine({{side}}_indices(tile, cell.x), end, {{SIDE}}_ADJACENT);
        let own = min(cell.y, odd_steps - 1u);
        let vector = {{side}}_load(start + own * p.{{side}}_k, indices);
        {{side}}_fetched[turn] = or_zero(vector, vec4(cell.y < odd_steps));
        // A whole panel before the next step to load, if there is one.
        let step = select(own, odd_steps + cell.y - DEPTH, steps > DEPTH);
        {{side}}_sources[turn] = {{side}}_positions(start + step * p.{{side}}_k, indices);
    #endfilter
    {{side}}_stash_at = {{side}}_place({{side}}_cell(thread, 0u));
    {{side}}_read_at = first_vector;
    {{side}}_stash();
    {{side}}_fetch(select(0u, DEPTH, steps > DEPTH));
}

fn {{side}}_place(cell: vec2<u32>) -> u32 {
    return cell.y * {{SIDE}}_PITCH + cell.x;
}

fn {{side}}_fetch(advance: u32) {
    #filter unroll("turn", LOADS)
        {{side}}_sources[turn] += advance * p.{{side}}_k;
        {{side}}_fetched[turn] = {{side}}_gather({{side}}_sources[turn]);
    #endfilter
}

fn {{side}}_stash() {
    #filter unroll("turn", LOADS)
        {{side}}_panels[{{side}}_stash_at + {{side}}_place({{side}}_cell(0u, turn))] = {{side}}_fetched[turn];
    #endfilter
}

// Moves to the other panel, which is one or minus one panel on.
fn {{side}}_swap(direction: u32) {
    {{side}}_stash_at += direction * (DEPTH * {{SIDE}}_PITCH);
    {{side}}_read_at += direction * (DEPTH * {{SIDE}}_PITCH);
}

// One step's vectors for an invocation, which lie `gap` apart.
fn {{side}}_fragment(step: u32, gap: u32) -> array<vec4<f32>, {{SIDE}}_VECTORS> {
    var vectors: array<vec4<f32>, {{SIDE}}_VECTORS>;
    #filter unroll("i", VECTORS)
        vectors[i] = {{side}}_panels[{{side}}_read_at + (step * {{SIDE}}_PITCH + i * gap)];
    #endfilter
    return vectors;
}
