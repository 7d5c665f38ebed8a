// The position in the operand `name` of the `index`th point of its leading axes, which `axes` lists
// from the innermost.
fn {{name}}_start(index: u32) -> u32 {
    var at = p.{{name}}_origin;
    var rest = index;
    #for axis in axes
        #if axis == 0
            at += rest * p.{{name}}_stride0;
        #else
            at += rest % p.extent{{axis}} * p.{{name}}_stride{{axis}};
            rest /= p.extent{{axis}};
        #endif
    #endfor
    return at;
}
