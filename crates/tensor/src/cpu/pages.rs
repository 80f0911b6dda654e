//! Asking the system for large pages.
#![allow(unsafe_code)]

/// A smaller buffer seldom holds a whole large page.
const LEAST_BYTES: usize = 2 << 20;

/// Advises large pages for a new buffer. With small ones, a pass over a large tensor spends much of
/// its time on page faults and on translating addresses. Many systems give them only when asked.
#[inline]
pub(crate) fn advise_large(words: &mut [u64]) {
    if size_of_val(words) >= LEAST_BYTES {
        advise(words);
    }
}

#[cfg(target_os = "linux")]
#[cold]
fn advise(words: &mut [u64]) {
    /// A multiple of the small page on every processor.
    const PAGE: usize = 64 << 10;
    let (start, bytes) = (words.as_mut_ptr().cast::<u8>(), size_of_val(words));
    let skipped = start.align_offset(PAGE);
    // SAFETY: the range lies inside the buffer, and the advice changes no contents. If it is refused,
    // the pages stay small.
    unsafe {
        libc::madvise(
            start.add(skipped).cast(),
            (bytes - skipped) / PAGE * PAGE,
            libc::MADV_HUGEPAGE,
        )
    };
}

#[cfg(not(target_os = "linux"))]
fn advise(_: &mut [u64]) {}
