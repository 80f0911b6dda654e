//! Choosing vector instructions at run time, and keeping denormals out of kernels.
#![allow(unsafe_code)]

/// Runs `kernel` compiled for the widest vectors that this processor has, with denormals flushed.
///
/// Only code that is inlined gains: mark the closure, and all that it calls, `#[inline(always)]`.
#[inline(always)]
pub(crate) fn vectorized<R>(kernel: impl FnOnce() -> R) -> R {
    let _flush = FlushDenormals::new();
    pulp::Arch::new().dispatch(kernel)
}

/// While this lives, the thread's arithmetic reads and writes denormal floats as zero.
///
/// Gradients and optimizer moments decay into that range in a long run, and on many processors
/// each such operation costs as much as a hundred others.
pub(crate) struct FlushDenormals {
    /// The caller's flags, unless they flushed already.
    restore: Option<control::Flags>,
}

impl FlushDenormals {
    #[inline]
    pub fn new() -> Self {
        let flags = control::read();
        let restore = (flags | control::FLUSH != flags).then_some(flags);
        if restore.is_some() {
            control::write(flags | control::FLUSH);
        }
        Self { restore }
    }
}

impl Drop for FlushDenormals {
    #[inline]
    fn drop(&mut self) {
        if let Some(flags) = self.restore {
            control::write(flags);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub type Flags = u32;
    /// MXCSR's flush-to-zero and denormals-are-zero bits.
    pub const FLUSH: Flags = 1 << 15 | 1 << 6;

    #[inline(always)]
    pub fn read() -> Flags {
        let mut flags: Flags = 0;
        // SAFETY: every x86-64 has the instruction, and it writes four bytes to a live `u32`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut flags, options(nostack)) };
        flags
    }

    #[inline(always)]
    pub fn write(flags: Flags) {
        // SAFETY: the flags came from `read` and differ at most in `FLUSH`, so no reserved bit is
        // set and no trap is unmasked. The compiler assumes the default mode, so it may fold a
        // denormal that the processor would flush; no index or length depends on such a value.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const flags, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    pub type Flags = u64;
    /// FPCR's flush-to-zero bit.
    pub const FLUSH: Flags = 1 << 24;

    #[inline(always)]
    pub fn read() -> Flags {
        let flags: Flags;
        // SAFETY: user code may always read FPCR, and doing so has no effect.
        unsafe { asm!("mrs {}, fpcr", out(reg) flags, options(nostack)) };
        flags
    }

    #[inline(always)]
    pub fn write(flags: Flags) {
        // SAFETY: the flags came from `read` and differ at most in `FLUSH`, so no trap is enabled.
        // The compiler assumes the default mode, so it may fold a denormal that the processor
        // would flush; no index or length depends on such a value.
        unsafe { asm!("msr fpcr, {}", in(reg) flags, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub type Flags = u32;
    pub const FLUSH: Flags = 0;

    pub fn read() -> Flags {
        0
    }

    pub fn write(_: Flags) {}
}
