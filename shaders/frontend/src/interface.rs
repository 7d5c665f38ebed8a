//! Describes what a source declares, for a caller that binds it by name.

use naga::valid::{FunctionInfo, GlobalUse, ModuleInfo};
use naga::{AddressSpace, ArraySize, Expression, Handle, Module, ScalarKind, ShaderStage, Span};
use naga::{StorageAccess, TypeInner};
use registry_core::wgsl::{EntryPoint, Extent, Interface, Member, Override, Parts, Scalar};
use registry_core::wgsl::{Space, Type, Variable};
use rustc_hash::FxHashMap;

struct Describer<'a> {
    source: &'a str,
    module: &'a Module,
    types: Vec<Type>,
    /// The position of each type in `types`, and whether it holds an atomic.
    known: FxHashMap<naga::Type, (usize, bool)>,
}

pub(crate) fn describe(source: &str, module: &Module, info: &ModuleInfo) -> Interface {
    let mut describer =
        Describer { source, module, types: Vec::new(), known: FxHashMap::default() };
    let mut globals: Vec<_> = module.global_variables.iter().collect();
    // naga puts a declaration before the first one that uses it.
    globals.sort_by_key(|(handle, _)| start(module.global_variables.get_span(*handle)));
    let (mut interface, mut bound) = (Interface::default(), Vec::new());
    for (handle, global) in globals {
        let mut variable = Variable::default();
        variable.space = match global.space {
            AddressSpace::Storage { access } if access.contains(StorageAccess::STORE) => {
                Space::ReadWrite
            }
            AddressSpace::Storage { .. } => Space::Read,
            AddressSpace::Uniform => Space::Uniform,
            AddressSpace::Immediate => Space::Immediate,
            AddressSpace::Handle => Space::Handle,
            _ => continue,
        };
        let (ty, has_atomics) = describer.position(&module.types[global.ty]);
        (variable.name, variable.ty) = (global.name.clone().unwrap_or_default(), ty);
        (variable.group, variable.binding) =
            global.binding.map(|at| (at.group, at.binding)).unzip();
        bound.push((handle, variable.name.clone(), has_atomics));
        interface.variables.push(variable);
    }
    let entries = module.entry_points.iter().enumerate();
    for (position, entry) in entries.filter(|(_, entry)| entry.stage == ShaderStage::Compute) {
        let uses: &FunctionInfo = info.get_entry_point(position);
        let mut described = describer.entry_point(entry);
        for (handle, name, has_atomics) in bound.iter().filter(|it| !uses[it.0].is_empty()) {
            described.uses.push(name.clone());
            // An atomic can't be declared read-only, even if it is only read.
            if *has_atomics || uses[*handle].intersects(GlobalUse::WRITE | GlobalUse::ATOMIC) {
                described.writes.push(name.clone());
            }
        }
        interface.entry_points.push(described);
    }
    interface.overrides = describer.overrides();
    interface.types = describer.types;
    interface
}

fn start(span: Span) -> usize {
    span.to_range().map_or(0, |range| range.start)
}

/// naga's scalar type as an [`Interface`] has it, unless no kernel can declare it.
pub fn scalar(scalar: naga::Scalar) -> Option<Scalar> {
    Some(match (scalar.kind, scalar.width) {
        (ScalarKind::Bool, _) => Scalar::Bool,
        (ScalarKind::Sint, 4) => Scalar::I32,
        (ScalarKind::Uint, 4) => Scalar::U32,
        (ScalarKind::Sint, 8) => Scalar::I64,
        (ScalarKind::Uint, 8) => Scalar::U64,
        (ScalarKind::Float, 2) => Scalar::F16,
        (ScalarKind::Float, 4) => Scalar::F32,
        (ScalarKind::Float, 8) => Scalar::F64,
        _ => return None,
    })
}

impl Describer<'_> {
    fn text(&self, span: Span) -> &str {
        span.to_range().and_then(|range| self.source.get(range)).unwrap_or_default()
    }

    fn entry_point(&self, entry: &naga::EntryPoint) -> EntryPoint {
        let mut described = EntryPoint::default();
        described.name.clone_from(&entry.name);
        let extent = |expression: Option<Handle<Expression>>, size| match expression {
            None => Extent::Fixed(size),
            Some(expression) => Extent::Overridable(
                self.text(self.module.global_expressions.get_span(expression)).into(),
            ),
        };
        let expressions = entry.workgroup_size_overrides.unwrap_or_default();
        described.workgroup_size =
            [0, 1, 2].map(|axis| extent(expressions[axis], entry.workgroup_size[axis]));
        described
    }

    fn overrides(&self) -> Vec<Override> {
        let overrides = &self.module.overrides;
        let mut declared: Vec<_> = overrides.iter().collect();
        declared.sort_by_key(|(handle, _)| start(overrides.get_span(*handle)));
        // naga makes one without a name for an array's length that is an expression.
        let describe = |(handle, declared): (_, &naga::Override)| {
            let mut described = Override::default();
            (described.name, described.id) = (declared.name.clone()?, declared.id);
            described.ty = scalar(self.module.types[declared.ty].inner.scalar()?)?;
            let initializer = self.text(overrides.get_span(handle)).split_once('=');
            let initializer = initializer.map(|(_, value)| value.trim_end_matches(';').trim());
            described.default = declared.init.map(|_| initializer.unwrap_or_default().to_owned());
            Some(described)
        };
        declared.into_iter().filter_map(describe).collect()
    }

    fn unnamed(&mut self, inner: TypeInner) -> usize {
        self.position(&naga::Type { name: None, inner }).0
    }

    /// Adds a type after its parts. It gives its position, and whether it holds an atomic.
    fn position(&mut self, ty: &naga::Type) -> (usize, bool) {
        if let Some(&found) = self.known.get(ty) {
            return found;
        }
        let (module, mut has_atomics) = (self.module, matches!(ty.inner, TypeInner::Atomic(_)));
        let spelled = |of| scalar(of).map_or_else(|| format!("{of:?}"), |it| it.to_string());
        let single = |of| scalar(of).map_or(Parts::Opaque, Parts::Scalar);
        let mut described = Type::default();
        (described.name, described.parts) = match ty.inner {
            TypeInner::Scalar(of) => (spelled(of), single(of)),
            TypeInner::Atomic(of) => (format!("atomic<{}>", spelled(of)), single(of)),
            TypeInner::Vector { size, scalar: of } => {
                let (ty, count) = (self.unnamed(TypeInner::Scalar(of)), size as u32);
                let parts = Parts::Elements { ty, count: Some(count), stride: of.width.into() };
                (format!("vec{count}<{}>", spelled(of)), parts)
            }
            TypeInner::Matrix { columns, rows, scalar: of } => {
                let ty = self.unnamed(TypeInner::Vector { size: rows, scalar: of });
                let stride = (rows as u32).next_power_of_two() * u32::from(of.width);
                let parts = Parts::Elements { ty, count: Some(columns as u32), stride };
                (format!("mat{}x{}<{}>", columns as u32, rows as u32, spelled(of)), parts)
            }
            TypeInner::Array { base, size, stride } => {
                let ty;
                (ty, has_atomics) = self.position(&module.types[base]);
                let count =
                    if let ArraySize::Constant(count) = size { Some(count.get()) } else { None };
                let length = count.map(|count| format!(", {count}")).unwrap_or_default();
                (
                    format!("array<{}{length}>", self.types[ty].name),
                    Parts::Elements { ty, count, stride },
                )
            }
            TypeInner::Struct { ref members, .. } => {
                let describe = |member: &naga::StructMember| {
                    let (mut part, (ty, is_atomic)) =
                        (Member::default(), self.position(&module.types[member.ty]));
                    has_atomics |= is_atomic;
                    (part.name, part.offset, part.ty) =
                        (member.name.clone().unwrap_or_default(), member.offset, ty);
                    part
                };
                (
                    ty.name.clone().unwrap_or_default(),
                    Parts::Members(members.iter().map(describe).collect()),
                )
            }
            TypeInner::Image { .. } => ("texture".into(), Parts::Opaque),
            TypeInner::Sampler { .. } => ("sampler".into(), Parts::Opaque),
            _ => ("handle".into(), Parts::Opaque),
        };
        described.bytes = ty.inner.try_size(module.to_ctx()).unwrap_or(u32::MAX);
        self.types.push(described);
        self.known.insert(ty.clone(), (self.types.len() - 1, has_atomics));
        (self.types.len() - 1, has_atomics)
    }
}
