// Fused robust attention on the CPU: the forward pass in float32, behind a C ABI, without torch.
// This file shares the work among threads. Results do not depend on their number.

#include <atomic>
#include <memory>
#include <new>
#include <system_error>
#include <thread>
#include <vector>

#include "problem.h"
#include "row.h"
#include "tile.h"

namespace {

constexpr int kFewQueries = 3;  // up to this many queries go row by row

// One thread's share of a call. Its memory is linear in the number of keys.
class Worker {
 public:
  explicit Worker(const Problem& p) : p(p) {
    const bool tiled = p.queries > kFewQueries;
    scratch.reset(new Vec[tiled ? Tile<kTileVectors>::scratch_vectors(p) : Row::scratch_vectors(p)]);
    // Widely strided rows would evict each other from L1.
    if (tiled && p.value.row != p.value_size) packed.reset(new float[p.keys * p.value_size]);
  }

  // Every `parts`-th tile of one head, so that the parts of a causal head cost about the same.
  void attend(Head head, i64 part, i64 parts) {
    if (p.queries <= kFewQueries) {
      for (i64 query = 0; query < p.queries; ++query) Row(head, query, scratch.get()).attend();
      return;
    }
    if (packed) pack_values(head);
    for (i64 first = part * kTileQueries; first < p.queries; first += parts * kTileQueries) {
      const Range queries{first, std::min(first + kTileQueries, p.queries)};
      if (queries.size() <= kWidth) Tile<1>(head, queries, scratch.get()).attend();
      else Tile<kTileVectors>(head, queries, scratch.get()).attend();
    }
  }

 private:
  const Problem& p;
  std::unique_ptr<Vec[]> scratch;
  std::unique_ptr<float[]> packed;
  const float* packed_from = nullptr;

  void pack_values(Head& head) {
    if (packed_from != head.values)
      for (i64 j = 0; j < p.keys; ++j)
        std::copy_n(head.values + j * p.value.row, p.value_size, packed.get() + j * p.value_size);
    packed_from = head.values;
    head.values = packed.get();
    head.value_stride = p.value_size;
  }
};

template <class Work>
void in_parallel(i64 threads, const Work& work) {
  if (threads <= 1) return work();
#ifdef _OPENMP
  // torch has loaded libgomp already, so this runs on its pool instead of fighting it.
#pragma omp parallel num_threads(threads)
  work();
#else
  std::vector<std::thread> pool;
  try {
    while (i64(pool.size()) < threads - 1) pool.emplace_back(work);
  } catch (const std::exception&) {  // the threads that did start take over the work
  }
  work();
  for (std::thread& thread : pool) thread.join();
#endif
}

i64 useful_threads(const Problem& p, i64 tasks) {
#ifdef _OPENMP
  return tasks > 1 ? p.threads : 1;  // libgomp rebuilds its pool whenever the count changes
#else
  const i64 products = p.batch * p.heads * p.queries * p.keys * p.value_size;
  return std::min({p.threads, tasks, products >> 19});  // each must repay its start
#endif
}

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

// Lets the loader refuse a library that was built from other sources.
EXPORT int robust_attention_problem_size() { return sizeof(Problem); }

// Returns 0, or 1 if scratch memory could not be allocated.
EXPORT int robust_attention_forward(const void* packed_problem) {
  Problem p;
  std::memcpy(&p, packed_problem, sizeof p);
  const i64 heads = p.batch * p.heads, tiles = (p.queries + kTileQueries - 1) / kTileQueries;
  if (heads == 0 || tiles == 0) return 0;
  const i64 parts = std::min(tiles, (8 * p.threads + heads - 1) / heads), tasks = heads * parts;
  std::atomic<i64> next_task{0};
  std::atomic<int> status{0};
  in_parallel(useful_threads(p, tasks), [&] {
    try {
      Worker worker(p);
      for (i64 task = next_task++; task < tasks; task = next_task++)
        worker.attend(Head(p, task / parts), task % parts, parts);
    } catch (const std::bad_alloc&) {
      status = 1;
    }
  });
  return status;
}
