//! Compiled modules, and running them.

use pjrt_sys as sys;

use super::event::Event;
use super::table::Padded;
use super::{Buffer, Code, Device, Error};

/// A compiled module. Work that runs it keeps its code alive.
pub struct Executable {
    device: Device,
    raw: *mut sys::PJRT_LoadedExecutable,
    results: usize,
}

// SAFETY: PJRT's executables are thread-safe.
unsafe impl Send for Executable {}
// SAFETY: as above.
unsafe impl Sync for Executable {}

impl Device {
    /// Compiles MLIR text. `options` is a `CompileOptionsProto` that asks for a portable executable.
    ///
    /// # Safety
    ///
    /// The module's `@main` returns exactly `results` tensors: each run makes room for that many.
    pub unsafe fn compile(
        &self,
        module: &str,
        results: usize,
        options: &[u8],
    ) -> Result<Executable, Error> {
        const FORMAT: &str = "mlir";
        // SAFETY: the program begins with its size, and the library only reads what it points to.
        let compiled = unsafe {
            let mut program = Padded::new(sys::PJRT_Program {
                code: module.as_ptr().cast_mut().cast(),
                code_size: module.len(),
                format: FORMAT.as_ptr().cast(),
                format_size: FORMAT.len(),
                ..Default::default()
            });
            call!(
                self.client.api,
                PJRT_Client_Compile,
                PJRT_Client_Compile_Args {
                    client: self.client.raw,
                    program: program.as_ptr(),
                    compile_options: options.as_ptr().cast(),
                    compile_options_size: options.len(),
                }
            )
        }?;
        let raw = Error::non_null("PJRT_Client_Compile", compiled.executable)?;
        let executable = Executable { device: self.clone(), raw, results };
        match executable.stated_results() {
            Some(stated) if stated != results => Err(Error {
                entry: "PJRT_Client_Compile",
                code: Code::INVALID_ARGUMENT,
                message: format!("the module returns {stated} tensors, not the {results} of @main"),
            }),
            _ => Ok(executable),
        }
    }
}

impl Executable {
    /// How many results the library says there are, if it can say.
    fn stated_results(&self) -> Option<usize> {
        let (api, loaded_executable) = (self.device.client.api, self.raw);
        // SAFETY: the loaded executable is live, and the handle that it gives is ours to destroy.
        unsafe {
            let got = call!(
                api,
                PJRT_LoadedExecutable_GetExecutable,
                PJRT_LoadedExecutable_GetExecutable_Args { loaded_executable }
            );
            let executable = got.ok().filter(|got| !got.executable.is_null())?.executable;
            let counted = call!(
                api,
                PJRT_Executable_NumOutputs,
                PJRT_Executable_NumOutputs_Args { executable }
            );
            drop(call!(api, PJRT_Executable_Destroy, PJRT_Executable_Destroy_Args { executable }));
            counted.ok().map(|counted| counted.num_outputs)
        }
    }

    /// Queues one run. The library checks the arguments' number and sizes.
    pub fn execute(&self, arguments: &[&Buffer]) -> Result<(Vec<Buffer>, Event), Error> {
        let (client, entry) = (&self.device.client, "PJRT_LoadedExecutable_Execute");
        let arguments: Vec<_> = arguments.iter().map(|buffer| buffer.raw).collect();
        let mut results = vec![std::ptr::null_mut(); self.results];
        let (argument_list, result_list) = (arguments.as_ptr(), results.as_mut_ptr());
        let mut event = std::ptr::null_mut();
        // SAFETY: there is one device, so one list of each sort and one event, with room for all.
        unsafe {
            let mut options = Padded::new(sys::PJRT_ExecuteOptions::default());
            call!(
                client.api,
                PJRT_LoadedExecutable_Execute,
                PJRT_LoadedExecutable_Execute_Args {
                    executable: self.raw,
                    options: options.as_ptr(),
                    argument_lists: &argument_list,
                    num_devices: 1,
                    num_args: arguments.len(),
                    output_lists: &result_list,
                    device_complete_events: &mut event,
                    execute_device: self.device.raw,
                }
            )
        }?;
        let done = Event { api: client.api, entry, raw: event };
        let own = |raw| Ok(Buffer { client: client.clone(), raw: Error::non_null(entry, raw)? });
        Ok((results.into_iter().map(own).collect::<Result<_, Error>>()?, done))
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        let (api, executable) = (self.device.client.api, self.raw);
        // SAFETY: the executable is ours. If this fails, it only leaks.
        drop(unsafe {
            call!(
                api,
                PJRT_LoadedExecutable_Destroy,
                PJRT_LoadedExecutable_Destroy_Args { executable }
            )
        });
    }
}
