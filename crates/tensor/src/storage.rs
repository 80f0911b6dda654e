//! Element buffers, and the pool that recycles them.

use std::cell::RefCell;

use crate::dtype::{DType, Raw};

const CACHE_LINE_WORDS: usize = 8;
/// The most that one thread's pool holds while nothing uses it.
const POOL_LIMIT_BYTES: usize = 1 << 30;

/// A cache-line aligned buffer. A new one holds stale but initialised values.
pub(crate) struct Storage {
    words: Vec<u64>,
    start: usize,
    bytes: usize,
    dtype: DType,
}

impl Storage {
    pub fn new(dtype: DType, len: usize) -> Self {
        let bytes = len.checked_mul(dtype.bytes()).expect("a tensor's size overflows");
        let capacity = size_class(bytes.div_ceil(8) + CACHE_LINE_WORDS);
        let words = POOL
            .try_with(|pool| pool.borrow_mut().take(capacity))
            .ok()
            .flatten()
            .unwrap_or_else(|| vec![0; capacity]);
        let start = words.as_ptr().align_offset(8 * CACHE_LINE_WORDS) % CACHE_LINE_WORDS;
        Self { words, start, bytes, dtype }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn slice<T: Raw>(&self) -> &[T] {
        assert_eq!(T::DTYPE, self.dtype);
        &bytemuck::cast_slice(&self.words[self.start..])[..self.bytes / size_of::<T>()]
    }

    pub fn slice_mut<T: Raw>(&mut self) -> &mut [T] {
        assert_eq!(T::DTYPE, self.dtype);
        &mut bytemuck::cast_slice_mut(&mut self.words[self.start..])[..self.bytes / size_of::<T>()]
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        let words = std::mem::take(&mut self.words);
        // A thread that is ending has no pool, and the buffer is simply freed.
        let _ = POOL.try_with(|pool| pool.borrow_mut().give(words));
    }
}

/// Rounds up to one of eight sizes per doubling, so that similar shapes share buffers.
fn size_class(words: usize) -> usize {
    words.next_multiple_of((words.next_power_of_two() / 16).max(CACHE_LINE_WORDS))
}

#[derive(Default)]
struct Pool {
    idle: std::collections::BTreeMap<usize, Vec<Vec<u64>>>,
    idle_bytes: usize,
}

impl Pool {
    fn take(&mut self, capacity: usize) -> Option<Vec<u64>> {
        let words = self.idle.get_mut(&capacity)?.pop()?;
        self.idle_bytes -= 8 * capacity;
        Some(words)
    }

    fn give(&mut self, words: Vec<u64>) {
        if self.idle_bytes + 8 * words.len() <= POOL_LIMIT_BYTES {
            self.idle_bytes += 8 * words.len();
            self.idle.entry(words.len()).or_default().push(words);
        }
    }
}

thread_local! {
    static POOL: RefCell<Pool> = RefCell::default();
}
