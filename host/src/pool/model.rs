//! Running a model on all the members.

use super::{DevicePool, Joined, Split};
use crate::{Error, Model, Result, Tensor};

impl DevicePool {
    /// [`map`](Self::map) with a model, which may be on any device. The outputs are in its order.
    ///
    /// The inputs are split, except that each shard gets a 0-d input whole. The first job copies the
    /// weights to each member, and the model keeps those copies until it is dropped.
    pub fn run_model(
        &self,
        model: &Model,
        inputs: &[(&str, &Tensor)],
        split: Split,
    ) -> Result<Joined> {
        inputs.iter().try_for_each(|(name, _)| model.input(name).map(drop))?;
        let (whole, batched): (Vec<_>, Vec<_>) =
            inputs.iter().copied().partition(|(_, tensor)| tensor.shape().is_empty());
        let known_losses = self.losses().len();
        let members = self.each(|_, device| {
            let copies = whole.iter().map(|(_, tensor)| tensor.to_device(device));
            Ok((model.replica_on(device)?, copies.collect::<Result<Vec<_>>>()?))
        })?;
        let batch: Vec<&Tensor> = batched.iter().map(|(_, tensor)| *tensor).collect();
        let joined = self.map(&batch, split, |member, shard| {
            let lost = || Error::argument("DevicePool::run_model", "a lost member was given work");
            let (model, copies) = members[member].as_ref().ok_or_else(lost)?;
            let names = batched.iter().chain(&whole).map(|(name, _)| *name);
            let outputs = model.run(&names.zip(shard.iter().chain(copies)).collect::<Vec<_>>())?;
            Ok(outputs.into_iter().map(|(_, tensor)| tensor).collect())
        })?;
        Ok(Joined { losses: self.losses().split_off(known_losses), ..joined })
    }
}
