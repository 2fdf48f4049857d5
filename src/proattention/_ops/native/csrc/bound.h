// Which keys a step may skip, with not one bit of the result changed.
//
// Huber's weight is exactly `high` within some radius of the centre. A step is then the plain sum,
// times `high`, plus a correction a (w - high) v from each key, which is exactly 0 within the
// radius. For each key we keep `reach`, an upper bound on its distance from every centre of the
// tile. It starts as |v|, the distance from 0. By the triangle inequality it grows by no more than
// the centres move, and it is reset whenever the distances are taken. A key is skipped only while
// its reach is within the radius. Attention weights play no part, so a small one hides nothing.
//
// A correction that nearly cancels the plain sum would lose precision. So a query that sees a
// value long enough to get a weight below high / 8 sums a w v afresh, and its tile skips nothing.
#pragma once

#include "softmax.h"

template <int V, class Format>
class Bound {
 public:
  Vec kept[V];  // the weight that each query takes over from its plain sum: `high` or 0

  explicit Bound(const Problem& p)
      : p(p), reaches(buffer(vectors_for(p.keys))), last_centre(buffer(p.value_size * V)) {}

  void start(const Penalty& penalty, const Softmax<V, Format>& softmax, const float* norms) {
    keys = softmax.keys;
    radius = penalty.residual_at(1) * (1 - Format::kDistanceError) - p.eps;
    skips = radius > 0;
    std::fill_n(kept, V, splat(skips ? penalty.high : 0));
    if (!skips) return;
    // A centre is a mean of the values, so none of them is over twice the longest away from it.
    const float longest = penalty.residual_at(1.f / 8) / 2;
    for (i64 j = 0; j < keys.size(); ++j) {
      if (norms[j] <= longest) continue;
      const Vec* weights = softmax.at(keys.first + j);
      for (int v = 0; v < V; ++v) kept[v] = weights[v] == 0.f ? kept[v] : Vec{};
    }
    for (int v = 0; v < V; ++v) skips = skips && all_at_most(penalty.high - kept[v], 0);
    std::copy_n(norms, keys.size(), floats(reaches.get()));
    std::fill_n(last_centre.get(), p.value_size * V, Vec{});
  }

  void follow(const Vec* centre) {
    if (!skips) return;
    Vec squared[V] = {}, most{};
    for (i64 d = 0; d < p.value_size * V; d += V)
      for (int v = 0; v < V; ++v) {
        squared[v] = add_term<Op::Distance>(squared[v], centre[d + v], last_centre[d + v]);
        last_centre[d + v] = centre[d + v];
      }
    // This leaves out a centre that is NaN, which stays so whatever is skipped.
    for (int v = 0; v < V; ++v) most = at_least(most, squared[v]);
    const float moved = std::sqrt(max_lanes(most));
    for (i64 j = 0; j < vectors_for(keys.size()); ++j) reaches[j] += moved;
  }

  // Lists the keys of the block that cannot be skipped, counted from its start. Returns how many.
  // Keys that share a word go together, so that their sums keep their order.
  int choose(Range block, int* chosen) const {
    const float* reach = floats(reaches.get()) + block.first - keys.first;
    const int last = block.size() - 1;
    int count = 0;
    for (int j = 0; j <= last; ++j) {
      const int partner = std::min(j ^ (Format::kPerWord - 1), last);
      chosen[count] = j;
      count += !skips || !((reach[j] <= radius) & (reach[partner] <= radius));
    }
    return count;
  }

  // Takes note of the distances of the chosen keys.
  void reset(Range block, const int* chosen, int count, const Vec* distances) {
    float* reach = floats(reaches.get()) + block.first - keys.first;
    for (int j = 0; skips && j < count; ++j) {
      Vec most{};
      for (int v = 0; v < V; ++v) most = at_least(most, distances[j * V + v]);
      reach[chosen[j]] = max_lanes(most);
    }
  }

 private:
  const Problem& p;
  const Buffer reaches, last_centre;
  Range keys{};
  float radius = 0;
  bool skips = false;
};
