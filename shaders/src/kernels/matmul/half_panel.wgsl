// One `f16` operand's way into workgroup memory. It is included twice, with `a` and `b` for the side.
//
// A panel is a tile's side by `DEPTH` steps of `k`, in lines that run as the operand does in memory.
// There are two, so that one is filled while the other is read.

const {{SIDE}}_LINE = select(TILE, DEPTH, {{SIDE}}_ALONG_K) / 4u;
// The spare vectors spread a fragment over the memory banks, and keep each line aligned to 16 bytes.
const {{SIDE}}_PITCH = {{SIDE}}_LINE + 2u;
const {{SIDE}}_PANEL = select(DEPTH, TILE, {{SIDE}}_ALONG_K) * {{SIDE}}_PITCH;
var<workgroup> {{side}}_panels: array<vec4<f16>, 2u * {{SIDE}}_PANEL>;
var<private> {{side}}_fetched: array<vec4<f16>, LOADS>;

// Loads the panel that begins `first` steps of `k` after the position `start`. Steps from `steps` on
// are zero. Past the edge at `end` it repeats other elements, whose products are never written.
fn {{side}}_fetch(thread: u32, start: u32, tile: u32, end: u32, first: u32, steps: u32) {
    #filter unroll("turn", LOADS)
        let line = thread / {{SIDE}}_LINE + turn * (THREADS / {{SIDE}}_LINE);
        let along = thread % {{SIDE}}_LINE * 4u;
        let step = first + select(line, along, {{SIDE}}_ALONG_K);
        let last = end - select(4u, 1u, {{SIDE}}_ALONG_K);
        let index = min(tile * TILE + select(along, line, {{SIDE}}_ALONG_K), last);
        {{side}}_fetched[turn] = vec4<f16>();
        if step < steps {
            {{side}}_fetched[turn] = {{side}}_data[(start + index * p.{{side}}_step + step * p.{{side}}_k) >> 2u];
        }
    #endfilter
}

fn {{side}}_stash(thread: u32, panel: u32) {
    #filter unroll("turn", LOADS)
        let line = thread / {{SIDE}}_LINE + turn * (THREADS / {{SIDE}}_LINE);
        {{side}}_panels[panel * {{SIDE}}_PANEL + line * {{SIDE}}_PITCH + thread % {{SIDE}}_LINE] = {{side}}_fetched[turn];
    #endfilter
}

// The `index`th fragment along the tile's side, in the `slice`th 16 steps of a panel.
fn {{side}}_fragment(panel: u32, index: u32, slice: u32) -> coop_mat16x16<f16, {{SIDE}}> {
    let line = 16u * select(slice, index, {{SIDE}}_ALONG_K);
    let at = panel * {{SIDE}}_PANEL + line * {{SIDE}}_PITCH + 4u * select(index, slice, {{SIDE}}_ALONG_K);
    return {{"coopLoadT" if by_rows else "coopLoad"}}<coop_mat16x16<f16, {{SIDE}}>>(&{{side}}_panels[at], {{SIDE}}_PITCH);
}
