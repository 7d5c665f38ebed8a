//! Translates WGSL compute shaders to PTX.
