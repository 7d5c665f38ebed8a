//! Functions of trusted sources that stand for an instruction which WGSL can't name.

use naga::Function;

use super::{Lowering, Result, Scalars, Value};
use crate::ptx::Ty;

const FIRST_SM_WITH_CLUSTERS: u32 = 90;

impl Lowering<'_> {
    /// Writes a call of `function` as its instruction. `None` if it is an ordinary function.
    pub(super) fn intrinsic(
        &mut self,
        function: &Function,
        arguments: &[Value],
    ) -> Option<Result<Option<Scalars>>> {
        let name = function.name.as_deref().filter(|_| self.trusted)?;
        let opcode = match name {
            "hardware_exp2" => "ex2.approx.ftz.f32",
            "hardware_reciprocal" => "rcp.approx.ftz.f32",
            "cluster_barrier" => return Some(self.cluster_barrier().map(|()| None)),
            _ => return None,
        };
        Some(match arguments {
            [Value::Data(x)] if x.len() == 1 && x[0].ty == Ty::F32 => {
                Ok(Some([self.code.op(opcode, Ty::F32, x)].into()))
            }
            _ => Err(self.error(format!("`{name}` takes one f32"))),
        })
    }

    /// Waits for the cluster's threads that haven't returned, and orders their accesses to memory.
    fn cluster_barrier(&mut self) -> Result<()> {
        if self.target.sm < FIRST_SM_WITH_CLUSTERS {
            return Err(self.error(format!("clusters need sm_{FIRST_SM_WITH_CLUSTERS} or newer")));
        }
        self.clustered = true;
        self.code.effect("barrier.cluster.arrive".into());
        self.code.effect("barrier.cluster.wait".into());
        Ok(())
    }
}
