//! The keys and values of the positions that a decoder has already seen.

use gradwright::{Tensor, cat, graph};

/// The axis of the positions in `[batch, heads, positions, width]`.
const POSITIONS: usize = 2;

/// One attention layer's keys and values so far, as `[batch, heads, positions, width]`.
///
/// Outside a pass it appends in place, provided that what the last call returned has been dropped.
/// Inside one it joins copies, so that gradients reach every position.
///
/// ```
/// # use gradwright_autodiff::*;
/// # use gradwright_nn::*;
/// let heads = AttentionHeads::new(4).key_heads(2).causal(true).align(Align::Last);
/// let mut cache = KvCache::with_capacity(100);
/// for new in [7, 1, 1] {
///     let [q, k, v] = [4, 2, 2].map(|heads| Tensor::randn([1, heads, new, 8]));
///     let (k, v) = cache.append(&k, &v);
///     assert_eq!(heads.attend_heads(&q, &k, &v, None, None).shape(), [1, new, 32]);
/// }
/// assert_eq!(cache.len(), 9);
/// ```
#[derive(Clone, Debug, Default)]
pub struct KvCache {
    /// The keys and the values, each with room after its first `len` positions. Empty at first.
    room: Vec<Tensor>,
    len: usize,
    /// The least room that is made.
    capacity: usize,
}

impl KvCache {
    /// An empty cache, which grows by half whenever it is full.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty cache that makes room for exactly this many positions, and grows only beyond them.
    pub fn with_capacity(positions: usize) -> Self {
        Self { capacity: positions, ..Self::default() }
    }

    /// The number of positions so far.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Forgets every position, for another sequence.
    pub fn clear(&mut self) {
        *self = Self::with_capacity(self.capacity);
    }

    #[track_caller]
    fn expect_shapes(&self, given @ [k, v]: [&[usize]; 2]) {
        assert!(
            k.len() == 4 && v.len() == 4 && k[..3] == v[..3],
            "KvCache: keys {k:?} and values {v:?} are not [B, H, T, D] and [B, H, T, E]"
        );
        for (held, new) in self.room.iter().map(Tensor::shape).zip(given) {
            assert!(
                held[..2] == new[..2] && held[3] == new[3],
                "KvCache: holds [{}, {}, T, {}], and cannot take {new:?}. Call `clear` before \
                 another batch",
                held[0],
                held[1],
                held[3]
            );
        }
    }

    #[track_caller]
    fn write_in_place(&mut self, both: [&Tensor; 2]) {
        let (len, needed) = (self.len, self.len + both[0].size(POSITIONS));
        if self.room.first().is_none_or(|room| room.size(POSITIONS) < needed) {
            let positions =
                if needed <= self.capacity { self.capacity } else { needed.max(len + len / 2) };
            let mut old = std::mem::take(&mut self.room).into_iter();
            for new in both {
                let shape = [new.size(0), new.size(1), positions, new.size(3)];
                let mut room = new.new_zeros(shape);
                if let Some(old) = old.next() {
                    room.overwrite(POSITIONS, 0, &old.narrow(POSITIONS, 0, len));
                }
                self.room.push(room);
            }
        }
        for (room, new) in self.room.iter_mut().zip(both) {
            room.overwrite(POSITIONS, len, new);
        }
    }
}

#[graph]
impl KvCache {
    /// Adds the keys and values of new positions, and returns those of all positions so far.
    #[track_caller]
    pub fn append(&mut self, k: &Tensor, v: &Tensor) -> (Tensor, Tensor) {
        self.expect_shapes([k.shape(), v.shape()]);
        if !gradwright::__private::is_recording() {
            self.write_in_place([k, v]);
        } else if self.room.is_empty() {
            self.room = vec![k.clone(), v.clone()];
        } else {
            let (keys, values) = self.so_far();
            self.room = vec![cat(&[&keys, k], POSITIONS), cat(&[&values, v], POSITIONS)];
        }
        self.len += k.size(POSITIONS);
        self.so_far()
    }

    #[track_caller]
    fn so_far(&self) -> (Tensor, Tensor) {
        (self.room[0].narrow(POSITIONS, 0, self.len), self.room[1].narrow(POSITIONS, 0, self.len))
    }
}
