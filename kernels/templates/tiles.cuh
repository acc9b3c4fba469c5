// The order in which blocks take their work.
// A gated B has two parts, gate and up, and a tile takes half of its side from each.
constexpr int ROW_PARTS = SWAP ? B_PARTS : 1, COLUMN_PARTS = SWAP ? 1 : B_PARTS;
constexpr int OUT_TILE_M = TILE_M / ROW_PARTS, OUT_TILE_N = TILE_N / COLUMN_PARTS;

// One slice of K of one tile. `tile` numbers the tiles of the whole batch, and `first_slice` their slices.
struct Work { int batch, row, column, first_k_tile, k_tiles, tile, split, splits, first_slice; };

template <int ROWS, int COLUMNS>
struct TileOrder {
  u32 tiles_m, tiles_n, k_tiles, splits, band, count;

  DEVICE TileOrder(int rows, int columns, int k, int batch, int split_k, int band_rows)
      : tiles_m(cdiv(rows, ROWS)), tiles_n(cdiv(columns, COLUMNS)), k_tiles(cdiv(k, TILE_K)),
        splits(SPLIT_K ? split_k : 1), band(band_rows), count(batch * tiles_m * tiles_n * splits) {}

  // Tiles go down a band of tile rows, then across it, so that blocks running together share operands in L2.
  DEVICE Work operator[](u32 index) const {
    const u32 tile = index / splits, split = index % splits;
    const u32 batch = tile / (tiles_m * tiles_n), in_matrix = tile % (tiles_m * tiles_n);
    const u32 top = in_matrix / (band * tiles_n) * band, in_band = in_matrix - top * tiles_n;
    const u32 height = lesser(band, tiles_m - top);
    const u32 first = k_tiles * split / splits, end = k_tiles * (split + 1) / splits;
    return {int(batch), int(top + in_band % height) * ROWS, int(in_band / height) * COLUMNS,
            int(first), int(end - first), int(tile), int(split), int(splits), int(tile * splits)};
  }
};
