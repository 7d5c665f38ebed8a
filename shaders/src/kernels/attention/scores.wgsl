// What both attention kernels do with scores.

// How many of the first `keys` keys a query sees. `p.causal_queries` counts the queries from this
// launch's first to the op's last, and is zero if the op isn't causal.
fn visible_keys(query: u32, keys: u32) -> u32 {
    let later_queries = max(p.causal_queries, query + 1u) - (query + 1u);
    return keys - min(later_queries, keys);
}

fn hide(scores: vec4<f32>, seen: vec4<bool>) -> vec4<f32> {
    return select(vec4(-infinity_f32()), scores, seen);
}

// The scores of a query's dot products with four keys. It sees none from `end` on.
fn scores_of(dots: vec4<f32>, head: u32, query: u32, keys: vec4<u32>, end: u32) -> vec4<f32> {
    let scores = masked(dots * bitcast<f32>(p.scale), head, query, confine(keys, p.n, false));
    return hide(scores, keys < vec4(end));
}
