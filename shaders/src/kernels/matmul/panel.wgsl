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
#if windows
// Its turns have their own pixels if it lies along `k`, and else their own taps.
var<private> {{side}}_pixels: array<array<Pixel, 4>, select(1u, {{SIDE}}_LOADS, {{SIDE}}_ALONG_K)>;
var<private> {{side}}_taps: array<vec3<u32>, select({{SIDE}}_LOADS, 1u, {{SIDE}}_ALONG_K)>;
#else
var<private> {{side}}_sources: array<vec4<u32>, {{SIDE}}_LOADS>;
#endif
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

// Fills the first panel from step `first` of the matrix at `start`. It takes the odd ones of all the
// `steps`, padded with zeros, which leaves the loop with no edge to check. Past the edge at `end` it
// repeats other elements, whose products are never written.
fn {{side}}_begin(thread: u32, start: u32, first: u32, tile: u32, end: u32, steps: u32, first_vector: u32) {
    let odd_steps = (steps - 1u) % DEPTH + 1u;
    #filter unroll("turn", LOADS)
        let cell = {{side}}_cell(thread, turn);
        let indices = confine({{side}}_indices(tile, cell.x), end, {{"false" if windows else SIDE ~ "_ADJACENT"}});
        let own = first + min(cell.y, odd_steps - 1u);
        // The next step to load, if there is one.
        let next = select(own, first + odd_steps + cell.y, steps > DEPTH);
        #if windows
            var pixels: array<Pixel, 4>;
            #filter unroll("lane", 4)
                pixels[lane] = pixel_of(start, indices[lane]);
            #endfilter
            let vector = {{side}}_window_vector(pixels, tap_of(own));
            {{side}}_pixels[select(0u, turn, {{SIDE}}_ALONG_K)] = pixels;
            {{side}}_taps[select(turn, 0u, {{SIDE}}_ALONG_K)] = tap_of(next);
        #else
            let vector = {{side}}_load(start + own * p.{{side}}_k, indices);
            {{side}}_sources[turn] = {{side}}_positions(start + next * p.{{side}}_k, indices);
        #endif
        {{side}}_fetched[turn] = or_zero(vector, vec4(cell.y < odd_steps));
    #endfilter
    {{side}}_stash_at = {{side}}_place({{side}}_cell(thread, 0u));
    {{side}}_read_at = first_vector;
    {{side}}_stash();
    {{side}}_fetch(0u);
}

fn {{side}}_place(cell: vec2<u32>) -> u32 {
    return cell.y * {{SIDE}}_PITCH + cell.x;
}

#if windows
fn {{side}}_window_vector(pixels: array<Pixel, 4>, tap: vec3<u32>) -> vec4<f32> {
    var vector: vec4<f32>;
    #filter unroll("lane", 4)
        if is_inside(pixels[lane], tap) {
            vector[lane] = {{side}}_get(pixels[lane].at + tap_offset(tap));
        }
    #endfilter
    return vector;
}
#endif

// Moves on by `advance` steps, which is `DEPTH` or none, and loads a panel.
fn {{side}}_fetch(advance: u32) {
    #filter unroll("turn", LOADS)
        #if windows
            const own = select(turn, 0u, {{SIDE}}_ALONG_K);
            if own == turn {
                {{side}}_taps[own] = select({{side}}_taps[own], tap_after({{side}}_taps[own]), advance != 0u);
            }
            {{side}}_fetched[turn] = {{side}}_window_vector({{side}}_pixels[turn - own], {{side}}_taps[own]);
        #else
            {{side}}_sources[turn] += advance * p.{{side}}_k;
            {{side}}_fetched[turn] = {{side}}_gather({{side}}_sources[turn]);
        #endif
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
