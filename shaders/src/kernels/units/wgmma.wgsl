// Starts to add `a * b` to a warpgroup's sums, or without `keep` to replace them. An operand in
// workgroup memory is the low word of its descriptor. The high word says that groups of eight lines are
// 1,024 bytes apart, and swizzled over 128.
fn {{name}}(sums: ptr<private, array<vec4<f32>, {{columns // 8}}>>, a: {{"vec4<u32>" if in_registers else "u32"}}, b: u32, keep: u32) {
    //> .reg .b64 left, right;
    #if not in_registers
        //> mov.b64 left, {$a, 0x40000040};
    #endif
    //> mov.b64 right, {$b, 0x40000040};
    //> wgmma.mma_async.sync.aligned.m64n{{columns}}k{{depth}}.f32.{{element}}.{{element}} $sums, {{"$a" if in_registers else "left"}}, right, $keep, 1, 1{{transposed}};
}
