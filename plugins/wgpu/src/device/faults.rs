//! Brings the device's fault flag to the host.

use std::collections::VecDeque;

use registry_core::sync::Mutex;
use registry_core::{DeviceError, Faults};
use wgpu::MapMode;

use super::gpu::{Gpu, Ticket};
use super::queue::Queue;
use super::staging::{FreeList, Staging};

const FLAG_BYTES: usize = 4;

/// Copies of the flag. They outlive a wait that times out, so no fault is lost.
pub struct FaultReader {
    free_list: FreeList,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    on_the_way: VecDeque<Staging>,
    arrived: u32,
}

impl FaultReader {
    pub fn new() -> Self {
        Self { free_list: FreeList::new(MapMode::Read, FLAG_BYTES), state: Mutex::default() }
    }

    /// Submits the queue's work, with a copy of the flag at its end if that work could set it.
    pub fn drain(&self, gpu: &Gpu, queue: &mut Queue) -> Result<Ticket, DeviceError> {
        if !queue.may_have_faults() {
            return queue.drain();
        }
        let mut staging = self.free_list.take(gpu)?;
        queue.move_faults(&staging.raw);
        let ticket = queue.drain()?;
        staging.map(MapMode::Read, FLAG_BYTES, ticket);
        let mut state = self.state.lock();
        self.collect(gpu, &mut state)?;
        state.on_the_way.push_back(staging);
        Ok(ticket)
    }

    /// Reports and clears the faults of the submissions that have been waited for.
    pub fn raise(&self, gpu: &Gpu) -> Result<(), DeviceError> {
        let mut state = self.state.lock();
        self.collect(gpu, &mut state)?;
        Faults(std::mem::take(&mut state.arrived)).into_result()
    }

    fn collect(&self, gpu: &Gpu, state: &mut State) -> Result<(), DeviceError> {
        while let Some(mut staging) = state.on_the_way.pop_front_if(|copy| copy.has_arrived(gpu)) {
            state.arrived |= staging.read(gpu, FLAG_BYTES, bytemuck::pod_read_unaligned::<u32>)?;
            self.free_list.give_back(staging);
        }
        Ok(())
    }
}
