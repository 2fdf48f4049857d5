// Fused robust attention on the CPU, behind a C ABI, without torch. This file shares the work among
// threads. Results do not depend on their number, and each one's memory is linear in the keys.
//
// To read the rest, start with problem.h (the call) and panel.h (what a tile is). The forward pass
// is in tile.h, or in row.h for a few queries, and the backward pass is in gradient.h.

#include <atomic>
#include <new>
#include <system_error>
#include <thread>
#include <vector>

#include "float32.h"
#include "gradient.h"
#include "row.h"
#include "tile.h"
#ifdef __AVX512BF16__
#include "bfloat16.h"
#endif

namespace {

constexpr int kFewQueries = 3;  // up to this many queries go row by row; ../launch.py has it too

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

// Each thread makes a Worker, which holds its scratch space, and runs tasks until none is left.
// Returns 0, or 1 if memory ran out.
template <class Worker, class... Arguments>
int run_tasks(i64 tasks, const Problem& p, const Arguments&... arguments) {
  std::atomic<i64> next_task{0};
  std::atomic<int> status{0};
  in_parallel(useful_threads(p, tasks), [&] {
    try {
      Worker worker(p, arguments...);
      for (i64 task = next_task++; task < tasks; task = next_task++) worker.run(task);
    } catch (const std::bad_alloc&) {
      status = 1;
    }
  });
  return status;
}

// A task is one head.
struct RowWorker {
  const Problem& p;
  const Buffer scratch = buffer(Row::scratch_vectors(p));

  explicit RowWorker(const Problem& p) : p(p) {}

  void run(i64 task) {
    const Head head(p, task);
    for (i64 query = 0; query < p.queries; ++query) Row(head, query, scratch.get()).attend();
  }
};

// A task is every `parts`-th tile of one head, so the parts of a causal head cost about the same.
template <class Format>
struct TileWorker {
  const Problem& p;
  const i64 parts;
  KeyHead<Format> key_head{p};
  Tile<1, Format> narrow{p, key_head};
  Tile<kTileVectors, Format> wide{p, key_head};

  TileWorker(const Problem& p, i64 parts) : p(p), parts(parts) {}

  void run(i64 task) {
    const Head head(p, task / parts);
    key_head.read(head);
    for (i64 first = task % parts * kTileQueries; first < p.queries;
         first += parts * kTileQueries) {
      const Range queries{first, std::min(first + kTileQueries, p.queries)};
      if (queries.size() <= kWidth) narrow.attend(head, queries);
      else wide.attend(head, queries);
    }
  }
};

// A task is one head, or all those that add to the same gradient of a bias, in order.
struct GradientWorker {
  const Problem& p;
  const Gradients& grads;
  HeadGradient gradient{p, grads};

  GradientWorker(const Problem& p, const Gradients& grads) : p(p), grads(grads) {}

  static i64 example_groups(const Problem& p, const Gradients& grads) {
    return grads.bias.data && grads.bias.batch == 0 ? 1 : p.batch;
  }

  static i64 head_groups(const Problem& p, const Gradients& grads) {
    return grads.bias.data && grads.bias.head == 0 ? 1 : p.heads;
  }

  void run(i64 task) {
    const i64 examples = example_groups(p, grads), heads = head_groups(p, grads);
    for (i64 b = task / heads; b < p.batch; b += examples)
      for (i64 h = task % heads; h < p.heads; h += heads)
        gradient.differentiate(Head(p, b * p.heads + h));
  }
};

template <class T>
T unpack(const void* packed) {
  T fields;
  std::memcpy(&fields, packed, sizeof fields);
  return fields;
}

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

// Lets the loader refuse a library that was built from other sources.
EXPORT int robust_attention_problem_size() { return sizeof(Problem); }

// torch tells the loader about AVX2 and AVX-512, but not about this.
EXPORT int robust_attention_runs_here() {
#ifdef __AVX512BF16__
  return __builtin_cpu_supports("avx512bf16") != 0;
#else
  return 1;
#endif
}

// Both passes return 0, or 1 if scratch memory could not be allocated.
EXPORT int robust_attention_forward(const void* problem) {
  const auto p = unpack<Problem>(problem);
  const i64 heads = p.batch * p.heads, tiles = (p.queries + kTileQueries - 1) / kTileQueries;
  if (heads == 0 || tiles == 0) return 0;
  const i64 parts = std::min(tiles, (8 * p.threads + heads - 1) / heads);
#ifdef __AVX512BF16__
  if (p.bfloat16) return run_tasks<TileWorker<BFloat16>>(heads * parts, p, parts);
#endif
  if (p.queries <= kFewQueries) return run_tasks<RowWorker>(heads, p);
  return run_tasks<TileWorker<Float32>>(heads * parts, p, parts);
}

EXPORT int robust_attention_backward(const void* problem, const void* gradients) {
  const auto p = unpack<Problem>(problem);
  const auto grads = unpack<Gradients>(gradients);
  const i64 tasks =
      GradientWorker::example_groups(p, grads) * GradientWorker::head_groups(p, grads);
  return run_tasks<GradientWorker>(tasks, p, grads);
}
