// A Hopper block's shared memory: a ring of stages, the epilogue's staging buffers, and the ring's barriers.
// X gives the tile's rows and Y its columns: A and B, or with SWAP, B and A.
constexpr int TILE_GROUPS = WARPS_M / 4;  // the warpgroups that share one tile
constexpr int CONSUMER_GROUPS = PINGPONG ? 2 : TILE_GROUPS;
constexpr int ELEMENT_BYTES = bytes_of(1);
// A stage is one or more layers, each X and then Y, as deep along K as the widest swizzle.
constexpr int LAYER_K = 128 / ELEMENT_BYTES, LAYERS = TILE_K / LAYER_K;
constexpr int LAYER_BYTES = (TILE_M + TILE_N) * 128, STAGE_BYTES = LAYERS * LAYER_BYTES;
constexpr int STORE_COLUMNS = STORE_SWIZZLE / (STORE_STAGED ? OUT_BYTES : 2);
constexpr int WARP_ROWS = 16, STORE_BYTES = WARP_ROWS * STORE_SWIZZLE;  // one staging buffer; each warp has two
constexpr int STAGING_OFFSET = STAGES * STAGE_BYTES;
constexpr int BARRIER_OFFSET = STAGING_OFFSET + (STORE_STAGED ? CONSUMER_GROUPS * 4 * 2 * STORE_BYTES : 0);
static_assert(BARRIER_OFFSET + STAGES * 16 == SHARED_BYTES, "the launch plan must agree with this layout");

// A K-major layer is one slab of 128-byte rows for each part. Otherwise a slab is LAYER_K lines of SWIZZLE bytes.
// SHARERS blocks need the same layer: each loads a share of its lines and multicasts it.
template <int EXTENT, int PARTS, bool K_MAJOR, int SWIZZLE, int SHARERS>
struct Operand {
  static constexpr int BYTES = EXTENT * 128;
  static constexpr int PART_EXTENT = EXTENT / PARTS, SLAB_EXTENT = K_MAJOR ? PART_EXTENT : SWIZZLE / ELEMENT_BYTES;
  static constexpr int SLAB_BYTES = SLAB_EXTENT * 128;
  static constexpr int OWN_LINES = (K_MAJOR ? PART_EXTENT : LAYER_K) / SHARERS;

  const TensorMap& map;
  int size, batch_step;  // the step is 0 where one matrix serves the whole batch
  int share;
  u16 blocks;
  u64 policy;

  // Visits this block's boxes of one stage: the offset in the stage, and the place in the tensor.
  template <class Visit>
  DEVICE void each_box(int origin, int k_tile, Visit visit) const {
#pragma unroll
    for (int layer = 0; layer < LAYERS; ++layer)
#pragma unroll
      for (int slab = 0; slab < EXTENT / SLAB_EXTENT; ++slab) {
        const int outer = origin + slab * SLAB_EXTENT % PART_EXTENT + slab * SLAB_EXTENT / PART_EXTENT * size;
        const int k = k_tile * TILE_K + layer * LAYER_K;
        visit(layer * LAYER_BYTES + slab * SLAB_BYTES + share * OWN_LINES * SWIZZLE,
              K_MAJOR ? k : outer, (K_MAJOR ? outer : k) + share * OWN_LINES);
      }
  }

  DEVICE void load(u32 tile, int origin, int k_tile, int batch, u32 full) const {
    each_box(origin, k_tile, [&](u32 offset, int column, int row) {
      if (SHARERS == 1) tma_load(tile + offset, map, column, row, batch * batch_step, full, policy);
      else tma_multicast(tile + offset, map, column, row, batch * batch_step, full, blocks, policy);
    });
  }

  DEVICE void prefetch(int origin, int k_tile, int batch) const {
    each_box(origin, k_tile, [&](u32, int column, int row) { tma_prefetch(map, column, row, batch * batch_step); });
  }

  // The fields count 16-byte units: the start, the distance between slabs, and that between groups of eight lines.
  static DEVICE u64 descriptor(u32 start) {
    constexpr u64 LEADING = K_MAJOR ? 16 : SLAB_BYTES, STRIDE = 8 * SWIZZLE;
    constexpr u64 MODE = SWIZZLE == 128 ? 1 : SWIZZLE == 64 ? 2 : 3;
    return (start & 0x3FFFF) / 16 | LEADING / 16 << 16 | STRIDE / 16 << 32 | MODE << 62;
  }

  // What to add to a descriptor to reach a row that is a multiple of 64, at one step of K.
  static DEVICE constexpr int advance(int row, int step) {
    const int layer = step * MMA_K / LAYER_K, k = step * MMA_K % LAYER_K;
    return (layer * LAYER_BYTES + row * 128 + k * (K_MAJOR ? ELEMENT_BYTES : SWIZZLE)) / 16;
  }
};
using X = Operand<TILE_M, ROW_PARTS, X_K_MAJOR, X_SWIZZLE, CLUSTER_N>;
using Y = Operand<TILE_N, COLUMN_PARTS, Y_K_MAJOR, Y_SWIZZLE, CLUSTER_M>;

// A position in the ring of stages. TMA completes a stage's `full` barrier; the consumers complete its `empty` one.
struct Ring {
  u32 shared, stage = 0, parity = 0;

  DEVICE u32 tile() const { return shared + stage * STAGE_BYTES; }
  DEVICE u32 full() const { return shared + BARRIER_OFFSET + stage * 16; }
  DEVICE u32 empty() const { return full() + 8; }
  DEVICE void step() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
  DEVICE void skip(u32 count) {
    parity ^= (stage + count) / STAGES % 2;
    stage = (stage + count) % STAGES;
  }
};
