// The coordinate of an entry at one level of a scatter's sums, or all ones if it holds nothing.
//
// An entry stands for `p.pitch` sorted ones. It holds a carry only if its run had begun by the
// previous entry of every lower level, which together reach `p.back` sorted entries back.
fn key_of(entry: u32) -> u32 {
    let at = entry * p.pitch;
    let key = entries[at].y;
    let earlier = entries[max(at, p.back) - p.back].y;
    return select(0xffffffffu, key, (at >= p.back) & (earlier == key));
}
