// Which work a Hopper block takes at each of its turns.
// A team is the blocks that multicast to each other. A cluster is one team, or one for each slice of K.
constexpr int TEAM = CLUSTER_M * CLUSTER_N, CLUSTER = TEAM * CLUSTER_K;
using Order = TileOrder<OUT_TILE_M * CLUSTER_M, OUT_TILE_N * CLUSTER_N>;

DEVICE int team_rank() { return u32(block_index()) % TEAM; }
DEVICE int team_leader() { return u32(block_index()) % CLUSTER - team_rank(); }  // its rank in the cluster

// Teams take the order's entries in rotation. With STREAM_K, the first tiles are instead dealt out by the K tile, in
// equal runs: as many as would be left over, and one wave more, so that no tile is cut twice unless there are few.
struct Turns {
  Order order;
  u32 team, teams, streamed_tiles = 0, streamed_turns = 0, run = 0, longer_runs = 0;

  DEVICE Turns(const Order& order) : order(order), team(u32(block_index()) / TEAM), teams(u32(block_count()) / TEAM) {
    if (!STREAM_K || order.count % teams == 0) return;
    streamed_tiles = lesser(order.count, order.count % teams + teams);
    run = streamed_tiles * order.k_tiles / teams, longer_runs = streamed_tiles * order.k_tiles % teams;
    streamed_turns = (run_start(team + 1) - 1) / order.k_tiles - run_start(team) / order.k_tiles + 1;
  }

  DEVICE u32 run_start(u32 of_team) const { return of_team * run + lesser(of_team, longer_runs); }
  DEVICE u32 team_with(u32 k_tile) const {
    const bool longer = k_tile < longer_runs * (run + 1);
    return (longer ? k_tile : k_tile - longer_runs) / (run + longer);
  }

  DEVICE u32 index(u32 turn) const {
    if (turn < streamed_turns) return run_start(team) / order.k_tiles + turn;
    return streamed_tiles + team + (turn - streamed_turns) * teams;
  }
  DEVICE bool has(u32 turn) const { return index(turn) < order.count; }

  // This block's tile within its team's. It may lie wholly outside the matrix: its loads then feed its partners.
  DEVICE Work operator[](u32 turn) const {
    Work work = order[index(turn)];
    work.row += team_rank() % CLUSTER_M * OUT_TILE_M;
    work.column += team_rank() / CLUSTER_M * OUT_TILE_N;
    if (turn < streamed_turns) {
      const int start = work.tile * order.k_tiles, end = start + order.k_tiles, first_team = team_with(start);
      work.first_k_tile = greater(run_start(team), start) - start;
      work.k_tiles = lesser(run_start(team + 1), end) - start - work.first_k_tile;
      work.split = team - first_team, work.splits = team_with(end - 1) - first_team + 1;
      work.first_slice = first_team + work.tile;  // each slice moves on to another team or another tile
    }
    return work;
  }
};
