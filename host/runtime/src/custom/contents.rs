//! Lays out what a caller gives for a variable, by the type that the kernel declares.

use registry_core::DType;
use registry_core::wgsl::{Interface, Member, Parts, Scalar, Variable};

use super::KernelValue;
use super::tensors::bytes_of;
use crate::Result;
use crate::attrs::Attrs;
use crate::device::Device;
use crate::scalars::{KernelScalar, Types};
use crate::tensor::Tensor;

/// Far more than anyone gives as numbers, so that a huge member for padding can't exhaust the memory.
const MOST_BYTES: usize = 1 << 30;

/// A variable's bytes.
pub struct Contents {
    /// A whole number of words.
    pub bytes: Vec<u8>,
    /// The members that were given as tensors: each one's offset and type, and the tensor.
    pub tensors: Vec<(usize, DType, Tensor)>,
    /// That of the nested lists that it was given as.
    shape: Vec<usize>,
}

impl Contents {
    /// An error says what is wrong, and names the part at fault.
    pub fn of(
        interface: &Interface,
        variable: &Variable,
        value: &KernelValue,
    ) -> Result<Self, String> {
        let (types, name) = (Types(interface), &variable.name);
        let lists = std::iter::successors(Some(value), |it| as_list(it)?.first());
        let shape = lists.filter_map(|it| Some(as_list(it)?.len())).collect();
        let mut contents = Self { bytes: Vec::new(), tensors: Vec::new(), shape };
        let declared = &interface.types[variable.ty];
        match value {
            KernelValue::Bytes(bytes) if bytes.len() < types.filled_bytes(variable.ty) => {
                let (ty, needed, given) = (&declared.name, declared.bytes, bytes.len());
                return Err(format!(
                    "`{name}` is {ty}, which takes {needed} bytes, but {given} were given"
                ));
            }
            KernelValue::Bytes(bytes) => contents.bytes.clone_from(bytes),
            _ => contents.write(types, variable.ty, value, name, 0)?,
        }
        // The padding that ends it, and the last element of its runtime-sized array.
        let end = match types.runtime_array(variable.ty) {
            Some((start, stride)) if !matches!(value, KernelValue::Bytes(_)) => {
                start + contents.bytes.len().saturating_sub(start).next_multiple_of(stride)
            }
            _ => 0,
        };
        contents.reach(
            end.max(declared.bytes as usize).max(contents.bytes.len()).next_multiple_of(4),
            name,
        )?;
        Ok(contents)
    }

    fn reach(&mut self, end: usize, name: &str) -> Result<(), String> {
        if end > MOST_BYTES {
            return Err(format!("`{name}` reaches past {MOST_BYTES} bytes: give it a tensor"));
        }
        self.bytes.resize(self.bytes.len().max(end), 0);
        Ok(())
    }

    fn write(
        &mut self,
        types: Types<'_>,
        ty: usize,
        value: &KernelValue,
        name: &str,
        offset: usize,
    ) -> Result<(), String> {
        let declared = &types.0.types[ty];
        let mut numbers = Vec::new();
        if flatten(value, &mut numbers) {
            return self.write_numbers(types, ty, &numbers, name, offset);
        }
        match (&declared.parts, value) {
            (Parts::Members(members), KernelValue::Fields(fields)) => {
                let listed =
                    || members.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(", ");
                let is_member = |given: &str| members.iter().any(|member| member.name == given);
                if let Some((unknown, _)) = fields.iter().find(|(given, _)| !is_member(given)) {
                    return Err(format!("`{name}` has no member `{unknown}`, only {}", listed()));
                }
                for member in members {
                    match fields.iter().find(|(given, _)| *given == member.name) {
                        Some((_, value)) => {
                            self.write_member(types, member, value, name, offset)?
                        }
                        None if member.name.starts_with('_') => {}
                        None => {
                            let ty = &types.0.types[member.ty].name;
                            return Err(format!(
                                "`{name}.{}` needs a value: it is {ty}",
                                member.name
                            ));
                        }
                    }
                }
            }
            (Parts::Members(members), KernelValue::List(items)) if items.len() == members.len() => {
                for (member, value) in members.iter().zip(items) {
                    self.write_member(types, member, value, name, offset)?;
                }
            }
            (&Parts::Elements { count: Some(count), .. }, KernelValue::Fields(fields))
                if declared.name.starts_with("vec") =>
            {
                let is_colour = fields.iter().any(|(given, _)| given == "r");
                let letters = if is_colour { ["r", "g", "b", "a"] } else { ["x", "y", "z", "w"] };
                let letters = &letters[..4.min(count as usize)];
                let find = |letter: &&str| fields.iter().find(|(given, _)| given == letter);
                let items = letters.iter().filter_map(find).map(|(_, value)| value.clone());
                let items: Vec<_> = items.collect();
                if items.len() != letters.len() || fields.len() != letters.len() {
                    let (ty, letters) = (&declared.name, letters.join(", "));
                    return Err(format!("`{name}` is {ty}, so its members by name are {letters}"));
                }
                self.write(types, ty, &KernelValue::List(items), name, offset)?;
            }
            (&Parts::Elements { ty, count, stride }, KernelValue::List(items))
                if count.is_none_or(|count| count as usize == items.len()) =>
            {
                for (at, item) in items.iter().enumerate() {
                    let offset = offset.saturating_add(at.saturating_mul(stride as usize));
                    self.write(types, ty, item, &format!("{name}[{at}]"), offset)?;
                }
            }
            (_, KernelValue::Tensor(tensor)) => {
                self.write_tensor(types, ty, tensor, name, offset)?
            }
            (_, KernelValue::Zeros(dtype, shape)) => {
                let (bytes, least) = (bytes_of(*dtype, shape), declared.bytes as usize);
                let (start, stride) = types.runtime_array(ty).unwrap_or((least, 0));
                if bytes < least || !(bytes - start).is_multiple_of(stride) {
                    let (ty, each) =
                        (&declared.name, if stride > 0 { " for each element" } else { "" });
                    return Err(format!(
                        "`{name}` is {ty}, which takes {least} bytes{each}, but its zeros take {bytes}"
                    ));
                }
                self.reach(offset.saturating_add(bytes), name)?;
            }
            _ => {
                return Err(format!(
                    "`{name}` is {}, and needs {}",
                    declared.name,
                    types.wanted(ty)
                ));
            }
        }
        Ok(())
    }

    fn write_member(
        &mut self,
        types: Types<'_>,
        member: &Member,
        value: &KernelValue,
        whole: &str,
        offset: usize,
    ) -> Result<(), String> {
        let (name, offset) =
            (format!("{whole}.{}", member.name), offset.saturating_add(member.offset as usize));
        self.write(types, member.ty, value, &name, offset)
    }

    fn write_numbers(
        &mut self,
        types: Types<'_>,
        ty: usize,
        numbers: &[KernelScalar],
        name: &str,
        offset: usize,
    ) -> Result<(), String> {
        let Some(fields) = types.fields(ty, name, numbers.len()) else {
            let (declared, wanted, given) =
                (&types.0.types[ty].name, types.wanted(ty), numbers.len());
            return Err(format!(
                "`{name}` is {declared}, and needs {wanted}, not {given} number(s)"
            ));
        };
        for (field, number) in fields.iter().zip(numbers) {
            let (start, size) = (offset.saturating_add(field.offset), field.scalar.bytes());
            self.reach(start.saturating_add(size), name)?;
            self.bytes[start..][..size]
                .copy_from_slice(&field.encode(*number)?.to_le_bytes()[..size]);
        }
        Ok(())
    }

    fn write_tensor(
        &mut self,
        types: Types<'_>,
        ty: usize,
        tensor: &Tensor,
        name: &str,
        offset: usize,
    ) -> Result<(), String> {
        let (declared, (fixed, each)) = (&types.0.types[ty], types.scalars(ty));
        let is_dense = fixed.saturating_add(each).saturating_mul(4) == declared.bytes as usize;
        let dtype = match types.only_scalar(ty) {
            Some(Scalar::F32) if is_dense => DType::F32,
            Some(Scalar::I32) if is_dense => DType::I32,
            Some(Scalar::U32) if is_dense => DType::U32,
            _ => {
                return Err(format!(
                    "`{name}` is {}: a tensor can give the whole variable, or a part with one type of 32-bit numbers and no padding",
                    declared.name
                ));
            }
        };
        let (given, shape, len) = (tensor.dtype(), tensor.shape(), tensor.len());
        let is_exact = given.size() <= 4 && (dtype.is_float() || !given.is_float());
        let fills = if each > 0 { len > 0 && len.is_multiple_of(each) } else { len == fixed };
        if !is_exact || !fills {
            return Err(format!(
                "`{name}` is {}, but its tensor is {given} {shape:?}",
                declared.name
            ));
        }
        self.tensors.push((offset, dtype, tensor.clone()));
        self.reach(offset.saturating_add(4 * len), name)
    }

    /// The same as a tensor, whose dtype is that of all its scalars, or else `u32`.
    pub fn into_tensor(self, device: &Device, scalar: Option<Scalar>) -> Result<Tensor> {
        let dtype = scalar.and_then(Scalar::dtype).unwrap_or(DType::U32);
        let Self { bytes, mut tensors, shape } = self;
        let len = bytes.len() / dtype.size();
        if tensors.is_empty() {
            let count: usize = shape.iter().product();
            // An odd number of `f16` has been rounded up to a word.
            let fits =
                !shape.is_empty() && (count * dtype.size()).next_multiple_of(4) == bytes.len();
            let (shape, len) = match shape[..] {
                _ if fits => (shape, count),
                // Padding has made the rows longer.
                [rows, _] if rows > 0 && len.is_multiple_of(rows) => (vec![rows, len / rows], len),
                _ => (vec![len], len),
            };
            return device.upload_bytes(dtype, shape, &bytes[..len * dtype.size()]);
        }
        tensors.sort_by_key(|(offset, ..)| *offset);
        let upload = |bytes: &[u8]| device.upload_bytes(dtype, [bytes.len() / 4], bytes);
        let (mut pieces, mut done) = (Vec::new(), 0);
        for (offset, declared, tensor) in tensors {
            pieces.extend((offset > done).then(|| upload(&bytes[done..offset])).transpose()?);
            let bits = device.run(
                "bitcast",
                &[&tensor.cast(declared)?],
                &Attrs::new().with("to", dtype),
            )?;
            pieces.push(bits[0].reshape([tensor.len()])?);
            done = offset + 4 * tensor.len();
        }
        pieces.extend((bytes.len() > done).then(|| upload(&bytes[done..])).transpose()?);
        Tensor::concat(&pieces.iter().collect::<Vec<_>>(), 0)
    }
}

fn as_list(value: &KernelValue) -> Option<&[KernelValue]> {
    if let KernelValue::List(items) = value { Some(items) } else { None }
}

/// Adds the numbers of nested lists, and says whether they hold nothing else.
fn flatten(value: &KernelValue, numbers: &mut Vec<KernelScalar>) -> bool {
    match value {
        KernelValue::Number(number) => numbers.push(*number),
        KernelValue::List(items) => return items.iter().all(|item| flatten(item, numbers)),
        _ => return false,
    }
    true
}
