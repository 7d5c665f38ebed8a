//! Addresses, loads, stores and atomics.

use std::rc::Rc;

use super::convert::braced;
use super::{Code, Op, Operand, Test, Ty};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global,
    /// Global memory that nothing writes while the kernel runs.
    ReadOnly,
    Shared,
    Local,
    Param,
}

impl Space {
    fn name(self) -> &'static str {
        match self {
            Self::Global | Self::ReadOnly => "global",
            Self::Shared => "shared",
            Self::Local => "local",
            Self::Param => "param",
        }
    }

    fn pointer(self) -> Ty {
        if self == Self::Shared { Ty::U32 } else { Ty::U64 }
    }
}

/// One scalar of a type in memory.
#[derive(Clone, Copy, Debug)]
pub struct Leaf {
    pub offset: u32,
    pub ty: Ty,
}

#[derive(Clone, Debug)]
enum Base {
    Symbol(Rc<str>),
    Register(Operand),
}

#[derive(Clone, Debug)]
pub struct Address {
    space: Space,
    base: Base,
    /// What `base` is a multiple of.
    align: u32,
    offset: i64,
    /// Where this is false, loads give zero and stores do nothing.
    pub guard: Operand,
    /// Whether other threads must see each access.
    pub volatile: bool,
}

impl Address {
    /// The start of a symbol that is aligned to 16.
    pub fn of(space: Space, symbol: &str) -> Self {
        let base = Base::Symbol(symbol.into());
        Self { space, base, align: 16, offset: 0, guard: Operand::TRUE, volatile: false }
    }

    pub fn plus(mut self, bytes: i64) -> Self {
        self.offset = self.offset.wrapping_add(bytes);
        self
    }

    /// How many of the first `leaves` one instruction can move.
    fn run(&self, leaves: &[Leaf]) -> usize {
        let Leaf { offset, ty } = leaves[0];
        let fits = |&count: &u32| {
            let bytes = count * ty.bytes();
            let follows = |i: u32| {
                let leaf = leaves.get(i as usize);
                leaf.is_some_and(|leaf| leaf.ty == ty && leaf.offset == offset + i * ty.bytes())
            };
            let aligned = self.offset.wrapping_add(offset.into()) % i64::from(bytes) == 0;
            ty != Ty::Bool && bytes <= self.align && aligned && (1..count).all(follows)
        };
        [4, 2].into_iter().find(fits).unwrap_or(1) as usize
    }

    /// The qualifiers of a load or store of `count` values.
    fn qualifiers(&self, load: bool, count: usize, ty: Ty) -> String {
        let order = match self.space {
            Space::Global if self.volatile => ".relaxed.gpu",
            Space::Shared if self.volatile => ".relaxed.cta",
            _ => "",
        };
        let cache = if load && self.space == Space::ReadOnly { ".nc" } else { "" };
        let vector = if count > 1 { format!(".v{count}") } else { String::new() };
        let ty = if ty == Ty::Bool { "u8" } else { ty.moved() };
        format!("{order}.{}{cache}{vector}.{ty}", self.space.name())
    }
}

impl Code {
    /// The address in a pointer parameter, which is aligned to 16.
    pub fn buffer(&mut self, space: Space, parameter: &str) -> Address {
        let generic = self.load_one(&Address::of(Space::Param, parameter), Ty::U64);
        let base = Base::Register(self.op("cvta.to.global.u64", Ty::U64, &[generic]));
        Address { base, ..Address::of(space, parameter) }
    }

    fn base_register(&mut self, address: &Address) -> Operand {
        match &address.base {
            Base::Symbol(name) => self.named(address.space.pointer(), name),
            Base::Register(register) => *register,
        }
    }

    /// An address as inline PTX names it.
    pub fn spelled_address(&mut self, address: &Address) -> String {
        if let (Space::Param, Base::Symbol(name)) = (address.space, &address.base) {
            return name.to_string();
        }
        let base = self.base_register(address);
        self.add(base, base.ty.constant(address.offset.into())).to_string()
    }

    /// Moves `address` on by `index` elements. If the index is `small`, below 2³¹, then its
    /// constant term can move into the offset: what remains is exact as a signed number.
    pub fn element(
        &mut self,
        address: Address,
        index: Operand,
        stride: u32,
        small: bool,
    ) -> Address {
        let (rest, constant) = self.split(index);
        if rest.id().is_none() {
            return address.plus(i64::from(constant) * i64::from(stride));
        }
        let separable = small && !matches!(address.space, Space::Local | Space::Param);
        let (index, constant) = match (constant as i32).checked_mul(stride as i32) {
            Some(bytes) if separable && bytes.unsigned_abs() < 1 << 22 => {
                (rest.retyped(Ty::I32), bytes)
            }
            _ => (index, 0),
        };
        let base = self.base_register(&address);
        let width = if base.ty == Ty::U32 { "lo" } else { "wide" };
        let opcode = format_args!("mad.{width}.{}", index.ty);
        let base = Base::Register(self.op(opcode, base.ty, &[index, stride.into(), base]));
        let align = address.align.min(1 << stride.trailing_zeros().min(4));
        Address { base, align, ..address }.plus(constant.into())
    }

    fn bracketed(&mut self, address: &Address, offset: u32) -> String {
        let offset = address.offset.wrapping_add(offset.into());
        match (&address.base, i32::try_from(offset)) {
            (Base::Symbol(name), Ok(offset)) => format!("[{name}+{offset}]"),
            (Base::Register(register), Ok(offset)) => format!("[{register}+{offset}]"),
            _ => {
                let base = self.base_register(address);
                format!("[{}]", self.add(base, base.ty.constant(offset.into())))
            }
        }
    }

    /// The prefix of an instruction that `address` guards, with its `results` zeroed first.
    fn guarded(&mut self, address: &Address, results: &[Operand]) -> String {
        if address.guard == Operand::TRUE {
            return String::new();
        }
        results.iter().for_each(|&result| self.assign(result, result.ty.zero()));
        format!("@{} ", self.in_register(address.guard))
    }

    pub fn load(&mut self, address: &Address, mut leaves: &[Leaf]) -> Vec<Operand> {
        let mut values = Vec::new();
        while let Some(&Leaf { offset, ty }) = leaves.first() {
            let count = address.run(leaves);
            let held = if ty == Ty::Bool { Ty::U32 } else { ty };
            let results: Vec<_> = (0..count).map(|_| self.register(held)).collect();
            let (at, guard) = (self.bracketed(address, offset), self.guarded(address, &results));
            let qualifiers = address.qualifiers(true, count, ty);
            let text = format!("{guard}ld{qualifiers} {}, {at}", braced(&results));
            if address.volatile {
                self.effect(text);
            } else {
                self.pure(count, text);
            }
            values.extend(results.into_iter().map(|result| self.convert(result, ty)));
            leaves = &leaves[count..];
        }
        values
    }

    pub fn load_one(&mut self, address: &Address, ty: Ty) -> Operand {
        self.load(address, &[Leaf { offset: 0, ty }])[0]
    }

    pub fn store(&mut self, address: &Address, mut leaves: &[Leaf], mut values: &[Operand]) {
        while let Some(&Leaf { offset, ty }) = leaves.first() {
            let count = address.run(leaves);
            let held = if ty == Ty::Bool { Ty::U32 } else { ty };
            let source = |&value: &Operand| {
                let value = self.convert(value, held);
                self.in_register(value)
            };
            let sources: Vec<_> = values[..count].iter().map(source).collect();
            let (at, guard) = (self.bracketed(address, offset), self.guarded(address, &[]));
            let qualifiers = address.qualifiers(false, count, ty);
            self.effect(format!("{guard}st{qualifiers} {at}, {}", braced(&sources)));
            (leaves, values) = (&leaves[count..], &values[count..]);
        }
    }

    /// Zeroes every `step`th 16 bytes of the `bytes` at `address`, starting with the `first`.
    pub fn clear(&mut self, address: &Address, bytes: u32, first: Operand, step: u32) {
        let (again, done) = (self.label(), self.label());
        let index = self.copy(first);
        self.place(again);
        let inside = self.compare(Test::Lt, index, bytes.div_ceil(16).into());
        self.jump_unless(inside, done);
        let at = self.element(address.clone(), index, 16, false);
        let words = [0, 4, 8, 12].map(|offset| Leaf { offset, ty: Ty::U32 });
        self.store(&at, &words, &[Ty::U32.zero(); 4]);
        let next = self.add(index, step.into());
        self.assign(index, next);
        self.jump(again);
        self.place(done);
    }

    /// Applies `op` atomically, and gives the value that was there.
    pub fn atomic(&mut self, address: &Address, op: Op, value: Operand) -> Operand {
        let ty = value.ty;
        let (op, value) = if op == Op::Sub { (Op::Add, self.negate(value)) } else { (op, value) };
        let suffix = match op {
            Op::Add if !ty.is_float() => ty.unsigned().moved(),
            Op::And | Op::Or | Op::Xor => ty.untyped(),
            _ => ty.moved(),
        };
        self.atom(address, &format!("{}.{suffix}", op.name()), &[value])
    }

    /// Stores `value` atomically, if what is there equals `expected`, and gives what was there.
    pub fn exchange(&mut self, at: &Address, expected: Option<Operand>, value: Operand) -> Operand {
        let suffix = value.ty.untyped();
        match expected {
            Some(expected) => self.atom(at, &format!("cas.{suffix}"), &[expected, value]),
            None => self.atom(at, &format!("exch.{suffix}"), &[value]),
        }
    }

    fn atom(&mut self, address: &Address, operation: &str, inputs: &[Operand]) -> Operand {
        let old = self.register(inputs[0].ty);
        let inputs: Vec<_> = inputs.iter().map(|&a| self.in_register(a).to_string()).collect();
        let (at, guard) = (self.bracketed(address, 0), self.guarded(address, &[old]));
        let (space, inputs) = (address.space.name(), inputs.join(", "));
        self.effect(format!("{guard}atom.{space}.{operation} {old}, {at}, {inputs}"));
        old
    }
}
