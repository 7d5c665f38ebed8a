//! The messages of `onnx.proto`, as far as running a model needs them. Fields go by their numbers there.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::wire::{Field, Reader};
use super::{MAX_DEPTH, Problem};
use crate::{Dim, ElementType};

type Result<T> = std::result::Result<T, Problem>;

/// The version of each operator set, by domain. The default domain is the empty one.
pub(crate) type Opsets = BTreeMap<String, i64>;

pub(crate) struct Model {
    pub opsets: Opsets,
    pub graph: Graph,
    pub functions: Vec<Function>,
}

#[derive(Debug, Default)]
pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    pub weights: Vec<Arc<Weight>>,
    pub inputs: Vec<Declared>,
    pub outputs: Vec<Declared>,
}

#[derive(Default)]
pub(crate) struct Function {
    /// Its domain, name and overload.
    pub key: [String; 3],
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub defaults: Vec<(String, Attribute)>,
    pub nodes: Vec<Node>,
    pub opsets: Opsets,
}

#[derive(Debug, Default)]
pub(crate) struct Node {
    pub name: String,
    /// The domain, name and overload of its operator.
    pub key: [String; 3],
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<(String, Attribute)>,
}

#[derive(Clone, Debug)]
pub(crate) enum Attribute {
    Float(f32),
    Int(i64),
    Text(Arc<str>),
    Floats(Arc<[f32]>),
    Ints(Arc<[i64]>),
    Texts(Arc<[String]>),
    Tensor(Arc<Weight>),
    Graph(Arc<Graph>),
    /// The attribute of this name of the function that the node is in.
    Reference(String),
    /// A kind that no operator here takes.
    Other,
}

/// A tensor in the file.
#[derive(Debug, Default)]
pub(crate) struct Weight {
    pub name: String,
    pub code: i64,
    pub dims: Vec<i64>,
    /// Where its elements are.
    pub pieces: Vec<Range<u64>>,
    pub is_varints: bool,
    pub is_sparse: bool,
    pub is_external: bool,
    /// The `location`, `offset` and `length` of external data.
    pub external: BTreeMap<String, String>,
}

/// An input or an output of a graph.
#[derive(Debug, Default)]
pub(crate) struct Declared {
    pub name: String,
    pub has_type: bool,
    /// `None` unless its type is that of a tensor.
    pub element: Option<ElementType>,
    pub shape: Option<Vec<Dim>>,
}

pub(super) fn model(r: &mut Reader<'_>) -> Result<Model> {
    let (mut opsets, mut main, mut functions) = (Opsets::new(), None, Vec::new());
    r.message(&(0..r.len()), |r, f| {
        match f.number {
            7 => main = Some(graph(r, f, 0)?),
            8 => opset(r, f, &mut opsets)?,
            25 => functions.push(function(r, f)?),
            _ => {}
        }
        Ok(())
    })?;
    let graph = main.ok_or("it has no graph")?;
    if opsets.is_empty() {
        return Err("it names no operator set".into());
    }
    Ok(Model { opsets, graph, functions })
}

fn domain(r: &mut Reader<'_>, field: &Field) -> Result<String> {
    Ok(Some(r.text(field)?).filter(|domain| domain != "ai.onnx").unwrap_or_default())
}

fn opset(r: &mut Reader<'_>, field: &Field, opsets: &mut Opsets) -> Result<()> {
    let (mut name, mut version) = (String::new(), 0);
    r.message(&field.bytes, |r, f| {
        match f.number {
            1 => name = domain(r, f)?,
            2 => version = r.int(f)?,
            _ => {}
        }
        Ok(())
    })?;
    opsets.insert(name, version);
    Ok(())
}

fn graph(r: &mut Reader<'_>, field: &Field, depth: usize) -> Result<Graph> {
    if depth > MAX_DEPTH {
        return Err(format!("its subgraphs nest more than {MAX_DEPTH} deep"));
    }
    let mut graph = Graph::default();
    r.message(&field.bytes, |r, f| {
        match f.number {
            1 => graph.nodes.push(node(r, f, depth)?),
            5 => graph.weights.push(Arc::new(weight(r, f)?)),
            11 => graph.inputs.push(declared(r, f)?),
            12 => graph.outputs.push(declared(r, f)?),
            15 => within(r, f, 1, |r, f| {
                graph.weights.push(Arc::new(Weight { is_sparse: true, ..weight(r, f)? }));
                Ok(())
            })?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(graph)
}

/// Calls `each` on those fields of the message in `field` that have this number.
fn within<'a>(
    r: &mut Reader<'a>,
    field: &Field,
    number: u64,
    mut each: impl FnMut(&mut Reader<'a>, &Field) -> Result<()>,
) -> Result<()> {
    r.message(&field.bytes, |r, f| if f.number == number { each(r, f) } else { Ok(()) })
}

fn function(r: &mut Reader<'_>, field: &Field) -> Result<Function> {
    let mut function = Function::default();
    r.message(&field.bytes, |r, f| {
        match f.number {
            1 => function.key[1] = r.text(f)?,
            4 => function.inputs.push(r.text(f)?),
            5 => function.outputs.push(r.text(f)?),
            7 => function.nodes.push(node(r, f, 0)?),
            9 => opset(r, f, &mut function.opsets)?,
            10 => function.key[0] = domain(r, f)?,
            11 => function.defaults.push(attribute(r, f, 0)?),
            13 => function.key[2] = r.text(f)?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(function)
}

fn node(r: &mut Reader<'_>, field: &Field, depth: usize) -> Result<Node> {
    let mut node = Node::default();
    r.message(&field.bytes, |r, f| {
        match f.number {
            1 => node.inputs.push(r.text(f)?),
            2 => node.outputs.push(r.text(f)?),
            3 => node.name = r.text(f)?,
            4 => node.key[1] = r.text(f)?,
            5 => node.attributes.push(attribute(r, f, depth)?),
            7 => node.key[0] = domain(r, f)?,
            8 => node.key[2] = r.text(f)?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(node)
}

fn attribute(r: &mut Reader<'_>, field: &Field, depth: usize) -> Result<(String, Attribute)> {
    let (mut name, mut reference, mut kind, mut single) = (String::new(), String::new(), 0, None);
    let (mut floats, mut ints, mut texts) = (Vec::new(), Vec::new(), Vec::new());
    r.message(&field.bytes, |r, f| {
        match f.number {
            1 => name = r.text(f)?,
            2 => single = Some(Attribute::Float(r.float(f)?)),
            3 => single = Some(Attribute::Int(r.int(f)?)),
            4 => single = Some(Attribute::Text(r.text(f)?.into())),
            5 => single = Some(Attribute::Tensor(Arc::new(weight(r, f)?))),
            6 => single = Some(Attribute::Graph(Arc::new(graph(r, f, depth + 1)?))),
            7 => r.floats(f, &mut floats)?,
            8 => r.ints(f, &mut ints)?,
            9 => texts.push(r.text(f)?),
            20 => kind = r.int(f)?,
            21 => reference = r.text(f)?,
            _ => {}
        }
        Ok(())
    })?;
    // A writer may leave out a value that is zero or empty.
    let value = match kind {
        _ if !reference.is_empty() => Attribute::Reference(reference),
        1 => single.unwrap_or(Attribute::Float(0.0)),
        2 => single.unwrap_or(Attribute::Int(0)),
        3 => single.unwrap_or_else(|| Attribute::Text("".into())),
        6 => Attribute::Floats(floats.into()),
        7 => Attribute::Ints(ints.into()),
        8 => Attribute::Texts(texts.into()),
        _ => single.unwrap_or(Attribute::Other),
    };
    Ok((name, value))
}

fn weight(r: &mut Reader<'_>, field: &Field) -> Result<Weight> {
    let mut weight = Weight::default();
    r.message(&field.bytes, |r, f| {
        match f.number {
            1 => r.ints(f, &mut weight.dims)?,
            2 => weight.code = r.int(f)?,
            4 | 5 | 7 | 9 | 10 | 11 if !f.bytes.is_empty() => {
                let is_varints = matches!(f.number, 5 | 7 | 11);
                if !weight.pieces.is_empty() && is_varints != weight.is_varints {
                    return Err(format!("the tensor at byte {} has data twice", field.bytes.start));
                }
                weight.is_varints = is_varints;
                weight.pieces.push(f.bytes.clone());
            }
            8 => weight.name = r.text(f)?,
            13 => {
                let (mut key, mut value) = (String::new(), String::new());
                within(r, f, 1, |r, f| r.text(f).map(|text| key = text))?;
                within(r, f, 2, |r, f| r.text(f).map(|text| value = text))?;
                weight.external.insert(key, value);
            }
            14 => weight.is_external = r.int(f)? == 1,
            _ => {}
        }
        Ok(())
    })?;
    Ok(weight)
}

fn declared(r: &mut Reader<'_>, field: &Field) -> Result<Declared> {
    let mut declared = Declared::default();
    within(r, field, 1, |r, f| r.text(f).map(|name| declared.name = name))?;
    within(r, field, 2, |r, any_type| {
        declared.has_type = !any_type.bytes.is_empty();
        within(r, any_type, 1, |r, tensor| {
            within(r, tensor, 1, |r, f| {
                r.int(f).map(|code| declared.element = Some(ElementType::from_code(code)))
            })?;
            within(r, tensor, 2, |r, shape| {
                let dims = declared.shape.insert(Vec::new());
                within(r, shape, 1, |r, f| dim(r, f).map(|dim| dims.push(dim)))
            })
        })
    })?;
    Ok(declared)
}

/// Exporters write a length that they don't know as `?`, -1 or 0, or as nothing.
fn dim(r: &mut Reader<'_>, field: &Field) -> Result<Dim> {
    let mut dim = Dim::Any;
    r.message(&field.bytes, |r, f| {
        dim = match f.number {
            1 => usize::try_from(r.int(f)?).ok().filter(|&it| it > 0).map_or(Dim::Any, Dim::Fixed),
            2 => Some(r.text(f)?)
                .filter(|it| !matches!(&**it, "" | "?"))
                .map_or(Dim::Any, Dim::Named),
            _ => return Ok(()),
        };
        Ok(())
    })?;
    Ok(dim)
}
