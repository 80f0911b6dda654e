//! Grouping micro-batches into optimizer steps.

/// Pairs each micro-batch with whether it ends a window of `size`, and so is the time to step.
///
/// The last micro-batch always ends a window, however short. Only one is read ahead.
///
/// ```
/// let ends: Vec<bool> = gradwright_hooks::windows(0..5, 2).map(|(_, ends)| ends).collect();
/// assert_eq!(ends, [false, true, false, true, true]);
/// ```
#[track_caller]
pub fn windows<I: IntoIterator>(batches: I, size: usize) -> impl Iterator<Item = (I::Item, bool)> {
    assert!(size > 0, "windows: a window needs at least 1 micro-batch, not 0");
    let mut batches = batches.into_iter().zip(1_usize..).peekable();
    std::iter::from_fn(move || {
        let (batch, number) = batches.next()?;
        Some((batch, number.is_multiple_of(size) || batches.peek().is_none()))
    })
}
