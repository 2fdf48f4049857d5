// The forward pass for one tile of queries: the plain mean, and the reweighting steps from it.
#pragma once

#include "bound.h"

template <int V, class Format>
class Tile {
 public:
  Softmax<V, Format> softmax;
  const Buffer centre, sum;  // in lanes: z, and the weighted sum of the values in the last step
  Vec total[V];              // the sum of the weights in the last step
  Vec plain_total[V];

  Tile(const Problem& p, const KeyHead<Format>& key_head)
      : softmax(p, key_head), centre(buffer(p.value_size * V)), sum(buffer(p.value_size * V)), p(p),
        key_head(key_head), format(p.value_size), bound(p), plain_sum(buffer(p.value_size * V)),
        chosen_values(buffer(kBlock * vectors_for(p.value_size))) {}

  void attend(const Head& head, Range queries) {
    start(head, queries);
    for (i64 i = 0; i < p.steps; ++i) step(head.penalty, nullptr);
    if (p.sinks)
      for (int v = 0; v < V; ++v) {
        const Vec share = mass(head, v);
        for (i64 d = v; d < p.value_size * V; d += V) centre[d] *= share;
      }
    Format::narrow(centre.get(), p.value_size, V);
    float* out = p.out.at(head.b, head.h, queries.first);
    from_lanes(centre.get(), V, queries.size(), p.value_size / Format::kPerWord, out, p.out.row);
  }

  // Puts the centre at the plain mean.
  void start(const Head& head, Range queries) {
    softmax.score(head, queries);
    std::fill_n(plain_total, V, Vec{});
    std::fill_n(plain_sum.get(), p.value_size * V, Vec{});
    for_each_block(softmax.keys, [&](Range block) {
      softmax.exponentiate(block);
      format.template add_weighted<V>(key_head.values(block), softmax.at(block.first),
                                      plain_sum.get(), plain_total);
    });
    move_centre(plain_sum.get(), plain_total, 1);
    if (p.steps > 0) bound.start(head.penalty, softmax, key_head.value_norms(softmax.keys));
  }

  // One reweighting step. Unless `record` is null, it receives the distances, in lanes. A skipped
  // key's is given as 0, which has the same weight.
  void step(const Penalty& penalty, Vec* record) {
    bound.follow(centre.get());
    format.measure_from(centre.get(), V);
    for (int v = 0; v < V; ++v) {
      const Vec kept = bound.kept[v];
      total[v] = kept * plain_total[v];
      for (i64 d = v; d < p.value_size * V; d += V)
        sum[d] = kept == 0.f ? kept : kept * plain_sum[d];
    }
    for_each_block(softmax.keys, [&](Range block) {
      add_block(penalty, block, record ? record + (block.first - softmax.keys.first) * V : nullptr);
    });
    move_centre(sum.get(), total, penalty.step_size);
  }

  // The share of each query's attention that a sink leaves to the keys.
  Vec mass(const Head& head, int v) const {
    Vec share{};
    for (int i = 0; i < kWidth; ++i) share[i] = head.mass(plain_total[v][i], softmax.top[v][i]);
    return share;
  }

 private:
  const Problem& p;
  const KeyHead<Format>& key_head;
  Format format;
  Bound<V, Format> bound;
  const Buffer plain_sum, chosen_values;

  void add_block(const Penalty penalty, Range block, Vec* record) {
    int chosen[kBlock];
    const int count = bound.choose(block, chosen);
    if (record && count < block.size()) std::fill_n(record, block.size() * V, Vec{});
    if (count == 0) return;
    Rows values = key_head.values(block);
    float norms[kBlock];
    for (int j = 0; j < count; ++j) norms[j] = key_head.value_norms(block)[chosen[j]];
    if (count < block.size()) values = gather(values, chosen, count);

    Vec work[kBlock * V];  // distances, and then weights
    take_distances(values, norms, work);
    bound.reset(block, chosen, count, work);
    const Vec* const attention = softmax.at(block.first);
    const float eps = p.eps;
    for (int j = 0; j < count; ++j)
      for (int v = 0; v < V; ++v) {
        Vec& x = work[j * V + v];
        if (record) record[chosen[j] * V + v] = x;
        x = attention[chosen[j] * V + v] * (penalty.weight(reciprocal(x + eps)) - bound.kept[v]);
      }
    format.template add_weighted<V>(values, work, sum.get(), total);
  }

  Rows gather(Rows values, const int* chosen, int count) {
    Vec* to = chosen_values.get();
    for (int j = 0; j < count; ++j)
      for (i64 d = 0; d < values.stride; d += kWidth) *to++ = load(values[chosen[j]] + d);
    return {floats(chosen_values.get()), count, values.size, values.stride};
  }

  void take_distances(Rows values, const float* norms, Vec* to) const {
    format.squared_distances(values, norms, V, to);
    for (i64 i = 0; i < values.count * V; ++i) {
      const bool in_range = all_at_most(to[i], kLargestSquare);
      to[i] = in_range ? root(to[i]) : wide_root(to[i], values[i / V], i % V);
    }
  }

  NOINLINE Vec wide_root(Vec squared, const float* value, int v) const {
    Vec distance = root(squared);
    for (int i = 0; i < kWidth; ++i)
      if (!(squared[i] <= kLargestSquare))
        distance[i] = wide_distance(p.value_size, [&](i64 d) {
          return double(Format::feature(value, d)) - centre[d * V + v][i];
        });
    return distance;
  }

  void move_centre(const Vec* weighted, const Vec* weights, float step_size) {
    for (int v = 0; v < V; ++v) {
      const Vec share = weights[v] == 0.f ? Vec{} : step_size / weights[v];
      for (i64 d = v; d < p.value_size * V; d += V)
        centre[d] = step_size == 1.f ? weighted[d] * share
                                     : weighted[d] * share + centre[d] * (1 - step_size);
    }
  }
};
