//! The driver API. One lock guards the whole machine, so calls from several threads take turns.

#![allow(unsafe_code, non_snake_case)]

mod device;
mod launch;
mod memory;
mod pinned;
mod stream;

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

pub use device::uuid;
pub use stream::Reach;

use crate::counts::Counts;
use crate::cublas::Blas;
use crate::error::{Code, Error, Result, describe, refuse, report};
use crate::memory::{Clock, Global};

#[derive(Default)]
pub struct Machine {
    /// Empty until `cuInit`.
    devices: Vec<device::Device>,
    streams: Handles<stream::Stream, 1>,
    events: Handles<stream::Event, 2>,
    modules: Handles<launch::Module, 3>,
    functions: Handles<launch::Function, 4>,
    pub blas: Handles<Blas, 5>,
    pub cudnn: Handles<crate::cudnn::Object, 9>,
    pub nccl: crate::nccl::Traffic,
    /// The work that the host has seen finish.
    host: Clock,
    pinned: pinned::Pinned,
    pub global: Global,
    pub counts: Counts,
}

pub fn machine() -> MutexGuard<'static, Machine> {
    static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(Mutex::default);
    MACHINE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Objects of one kind. A handle is never given out twice, and holds the kind, so that no two can be mixed up.
pub struct Handles<T, const KIND: usize>(Vec<Option<T>>);

impl<T, const KIND: usize> Default for Handles<T, KIND> {
    fn default() -> Self {
        Handles(Vec::new())
    }
}

impl<T, const KIND: usize> Handles<T, KIND> {
    pub fn add(&mut self, object: T) -> usize {
        self.0.push(Some(object));
        KIND << 32 | (self.0.len() - 1)
    }

    fn index(handle: usize) -> usize {
        handle ^ KIND << 32
    }

    pub fn get(&mut self, handle: usize) -> Result<&mut T> {
        match self.0.get_mut(Self::index(handle)) {
            Some(Some(object)) => Ok(object),
            Some(None) => refuse!(InvalidHandle, "the handle {handle:#x} was destroyed"),
            None => refuse!(InvalidHandle, "{handle:#x} is no handle of this kind"),
        }
    }

    pub fn remove(&mut self, handle: usize) -> Result {
        self.get(handle)?;
        self.0[Self::index(handle)] = None;
        Ok(())
    }

    fn remove_if(&mut self, doomed: impl Fn(&T) -> bool) {
        for slot in &mut self.0 {
            slot.take_if(|object| doomed(object));
        }
    }

    fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten()
    }
}

/// A C pointer to a result.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

pub fn give<T>(out: Out<T>, value: T) -> Result {
    let Some(out) = out else { return refuse!(InvalidValue, "the pointer for a result is null") };
    out.write(value);
    Ok(())
}

thread_local!(static LAST_ERROR: RefCell<Option<Error>> = const { RefCell::new(None) });

/// Runs one call of the API, and gives its `CUresult`.
fn call(name: &str, body: impl FnOnce(&mut Machine) -> Result) -> u32 {
    let outcome = body(&mut machine());
    crate::nccl::hang_if_stuck();
    let Err(error) = outcome else { return 0 };
    // A correct program meets these too, and a sticky error was printed when it arose.
    use Code::*;
    let is_quiet = matches!(error.code, NotReady | NoBinaryForGpu | NoDevice | OutOfMemory);
    if !is_quiet && !matches!(error.code, IllegalAddress | MisalignedAddress | LaunchFailed) {
        report(format_args!("{name}: {}", error.message));
    }
    let code = error.code as u32;
    // The thread may be ending, and dropping device memory that it kept in its own locals.
    let _ = LAST_ERROR.try_with(|last| last.replace(Some(error)));
    code
}

/// Exports functions of the driver API. Each body gets the machine under the name in brackets.
macro_rules! export {
    ($($(#[$meta:meta])* fn $name:ident[$machine:pat_param]($($argument:ident: $ty:ty),* $(,)?) $body:block)*) => {$(
        $(#[$meta])*
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $ty),*) -> u32 {
            $crate::driver::call(stringify!($name), |$machine| $body)
        }
    )*};
}
use export;

export! {
    fn cuGetErrorName[_](code: u32, name: Out<*const c_char>) {
        let Some((text, _)) = describe(code) else { return refuse!(InvalidValue, "unknown error {code}") };
        give(name, text.as_ptr())
    }

    /// Adds the emulator's message, if `code` is the last error of this thread.
    fn cuGetErrorString[_](code: u32, string: Out<*const c_char>) {
        let Some((_, text)) = describe(code) else { return refuse!(InvalidValue, "unknown error {code}") };
        let last = LAST_ERROR.try_with(|last| last.borrow().clone()).ok().flatten();
        let last = last.filter(|error| error.code as u32 == code);
        let full = last.and_then(|error| CString::new(format!("{} ({})", text.to_string_lossy(), error.message)).ok());
        // The caller may keep the string for ever.
        give(string, full.map_or(text.as_ptr(), |full| full.into_raw().cast_const()))
    }
}
