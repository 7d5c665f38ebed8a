//! What a WGSL source declares.
//!
//! The host has no parser. It prepares the op [`QUESTION`] with the source attached, and the backend
//! puts an [`Interface`], as JSON, in [`Prepared::answer`](crate::Prepared::answer).

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::DType;

/// The op that asks for a source's [`Interface`]. It is prepared and never run.
pub const QUESTION: &str = "wgsl_interface";
/// In a launch that binds by name, each variable that the scalars fill starts at a multiple of this.
pub const VALUE_ALIGNMENT: u32 = 32;

/// The entry points, variables and overrides of a source, each in the order of their declarations.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Interface {
    /// Its `@compute` functions.
    pub entry_points: Vec<EntryPoint>,
    /// The variables that a caller binds.
    pub variables: Vec<Variable>,
    /// Its `override` declarations.
    pub overrides: Vec<Override>,
    /// The types of those variables. A type comes after the ones that it is made of.
    pub types: Vec<Type>,
}

/// A `@compute` function.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct EntryPoint {
    /// Its name.
    pub name: String,
    /// Its `@workgroup_size` along each axis.
    pub workgroup_size: [Extent; 3],
    /// The variables that it uses.
    pub uses: Vec<String>,
    /// Those of them that it may change.
    pub writes: Vec<String>,
}

/// A workgroup's size along one axis.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Extent {
    /// A number.
    Fixed(u32),
    /// An expression of overrides, as the source has it.
    Overridable(String),
}

/// A variable at module scope that gets its contents from the caller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// Its address space and access.
    pub space: Space,
    /// Its `@group`, which a `var<immediate>` lacks.
    pub group: Option<u32>,
    /// Its `@binding`, likewise.
    pub binding: Option<u32>,
    /// The position of its type in [`Interface::types`].
    #[serde(rename = "type")]
    pub ty: usize,
}

/// A variable's address space and access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Space {
    /// `var<storage, read>`
    Read,
    /// `var<storage, read_write>`
    ReadWrite,
    /// `var<uniform>`
    Uniform,
    /// `var<immediate>`
    Immediate,
    /// A texture, a sampler or the like, which can't be bound.
    #[default]
    #[serde(other)]
    Handle,
}

/// A constant that the caller may set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Override {
    /// Its name.
    pub name: String,
    /// Its `@id`.
    pub id: Option<u16>,
    /// Its type.
    #[serde(rename = "type")]
    pub ty: Scalar,
    /// Its initializer, as the source has it.
    pub default: Option<String>,
}

/// A type, and how it lies in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Type {
    /// How WGSL writes it.
    pub name: String,
    /// Its size, counting one element of a runtime-sized array.
    pub bytes: u32,
    /// What it is made of.
    pub parts: Parts,
}

/// What a type is made of. The numbers named `ty` are positions in [`Interface::types`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Parts {
    /// One number, which may be atomic.
    Scalar(Scalar),
    /// A vector's components, a matrix's columns or an array's elements.
    Elements {
        /// The type of each.
        #[serde(rename = "type")]
        ty: usize,
        /// How many there are, unless the array is runtime-sized.
        count: Option<u32>,
        /// The bytes from one to the next.
        stride: u32,
    },
    /// A struct's members.
    Members(Vec<Member>),
    /// Nothing that lies in a buffer.
    #[default]
    Opaque,
}

/// A member of a struct.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Member {
    /// Its name.
    pub name: String,
    /// Its bytes from the start of the struct.
    pub offset: u32,
    /// The position of its type in [`Interface::types`].
    #[serde(rename = "type")]
    pub ty: usize,
}

/// One of WGSL's scalar types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names say it")]
pub enum Scalar {
    Bool,
    I32,
    #[default]
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
}

impl Interface {
    /// Reads a backend's answer, and checks that each type refers only to earlier ones.
    pub fn from_json(json: &str) -> Result<Self, String> {
        let interface: Self = serde_json::from_str(json).map_err(|error| error.to_string())?;
        let is_ordered = interface.types.iter().enumerate().all(|(at, ty)| match &ty.parts {
            Parts::Elements { ty, .. } => *ty < at,
            Parts::Members(members) => members.iter().all(|member| member.ty < at),
            _ => true,
        });
        let has_types = interface.variables.iter().all(|it| it.ty < interface.types.len());
        if is_ordered && has_types { Ok(interface) } else { Err("a type is missing".into()) }
    }

    /// The entry point named `wanted`, or else the only one.
    pub fn entry_point(&self, wanted: Option<&str>) -> Result<&EntryPoint, String> {
        let names: Vec<&str> = self.entry_points.iter().map(|entry| entry.name.as_str()).collect();
        choose_entry_point(&names, wanted).map(|at| &self.entry_points[at])
    }
}

/// The position of `wanted` among the names of a source's entry points, or else that of the only one.
pub fn choose_entry_point(names: &[&str], wanted: Option<&str>) -> Result<usize, String> {
    let listed = || names.join(", ");
    match (wanted, names) {
        (_, []) => Err("the source has no `@compute` entry point".to_owned()),
        (None, [_]) => Ok(0),
        (None, _) => Err(format!("say which entry point to run with `entry`: {}", listed())),
        (Some(wanted), _) => (names.iter().position(|&name| name == wanted))
            .ok_or_else(|| format!("the source has no entry point `{wanted}`, only {}", listed())),
    }
}

impl Scalar {
    /// Its size in a buffer.
    pub fn bytes(self) -> usize {
        match self {
            Self::F16 => 2,
            Self::Bool | Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// The dtype that a variable of it commits to. Unsigned words may view any tensor.
    pub fn dtype(self) -> Option<DType> {
        match self {
            Self::F16 => Some(DType::F16),
            Self::F32 => Some(DType::F32),
            Self::F64 => Some(DType::F64),
            Self::I32 => Some(DType::I32),
            Self::I64 => Some(DType::I64),
            Self::Bool | Self::U32 | Self::U64 => None,
        }
    }
}

impl Default for Extent {
    fn default() -> Self {
        Self::Fixed(1)
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Overridable(expression) => expression.fmt(f),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "var<storage, read>",
            Self::ReadWrite => "var<storage, read_write>",
            Self::Uniform => "var<uniform>",
            Self::Immediate => "var<immediate>",
            Self::Handle => "var",
        })
    }
}
