// Copies many dense tensors, each to a place of its own.

constexpr int LANES = 16 / sizeof(OUT);

struct Entry {
  u64 first_block, count;
  const T *from;
  OUT *to;
};

struct Args {
  Entry entries[ENTRIES];
};

#if WIDENS
INLINE OUT copied(T x) { return convert<OUT>(x); }
#else
INLINE OUT copied(T x) { return x; }
#endif

ENTRY {
  const Entry &entry = args.entries[entry_of_block(args.entries)];
  const u64 start = (blockIdx.x - entry.first_block) * CHUNK;
  const u32 count = min((u64)CHUNK, entry.count - start);
  const T *from = entry.from + start;
  OUT *to = entry.to + start;
  const bool is_aligned = (u64)from % alignof(Lanes<T, LANES>) == 0 && (u64)to % 16 == 0;
  const u32 in_lanes = is_aligned ? count / LANES * LANES : 0;
  for (u32 at = threadIdx.x * LANES; at < in_lanes; at += THREADS * LANES) {
    const Lanes<T, LANES> some = lanes<T, LANES>((u64)from, at);
    Lanes<OUT, LANES> copies;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) copies.at[lane] = copied(some.at[lane]);
    store((u64)to, at, copies);
  }
  for (u32 at = in_lanes + threadIdx.x; at < count; at += THREADS) to[at] = copied(from[at]);
}
