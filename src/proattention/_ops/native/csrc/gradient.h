// The backward pass for one query head, in float32. Each tile runs its forward pass again, keeps
// the distances, and then undoes the steps from the last to the first.
//
// A step moves the centre z towards m = sum_j u_j v_j, where u_j = a_j w_j / sum(a w). With g the
// gradient of m, and e_j = g.(v_j - m):
//
//     dscore_j += u_j e_j      dv_j += u_j g + h_j (v_j - z)      dz += sum_j h_j (z - v_j)
//
// The pull h_j = e_j a_j w'(r_j) / (|v_j - z| sum(a w)) is the part that goes through the
// weights, so only the exact gradient has it. The plain mean is a step with w = 1.
#pragma once

#include "float32.h"
#include "tile.h"

// What the blocks of keys share while one step is undone, for each vector of queries.
struct Step {
  Penalty penalty;
  float eps;
  const Vec* distances;  // null for the plain mean
  Vec inverse_total[kTileVectors]{};  // 1 / sum(a w)
  Vec along_mean[kTileVectors]{};     // g.m
  Vec floor[kTileVectors]{};          // a distance below this is rounding noise, with no direction
  Vec pull_sum[kTileVectors]{};       // of the keys so far

  // h, from a / sum(a w) and e. It is 0 where the weight is clamped.
  INLINE Vec pull(Vec share, Vec excess, Vec distance, int v) const {
    const Vec inverse = reciprocal(distance + eps), weight = penalty.weight(inverse);
    // In this order no factor leaves float32, however far the value is.
    const Vec h = (share * (-penalty.gain * inverse)) * (excess * inverse) * reciprocal(distance);
    const auto flat = (weight <= penalty.low) | (weight >= penalty.high) | (distance <= floor[v]);
    return flat ? Vec{} : h;
  }
};

class HeadGradient {
 public:
  HeadGradient(const Problem& p, const Gradients& grads)
      : p(p), grads(grads), size(p.value_size), key_vectors(vectors_for(p.key_size)),
        value_vectors(vectors_for(size)), key_head(p), tile(p, key_head) {}

  void differentiate(const Head& head) {
    key_head.read(head);
    std::fill_n(grad_keys.get(), p.keys * key_vectors, Vec{});
    std::fill_n(grad_values.get(), p.keys * value_vectors, Vec{});
    std::fill_n(pulls.get(), vectors_for(p.keys), Vec{});
    for (i64 first = 0; first < p.queries; first += kTileQueries) {
      queries = {first, std::min(first + kTileQueries, p.queries)};
      differentiate_tile(head);
    }
    for (i64 j = 0; j < p.keys; ++j) {
      std::copy_n(floats(&grad_keys[j * key_vectors]), p.key_size, grads.key.at(head.b, head.h, j));
      const float pull = floats(pulls.get())[j], *value = head.values + j * p.value.row;
      const float* rest = floats(&grad_values[j * value_vectors]);
      float* to = grads.value.at(head.b, head.h, j);
      for (i64 d = 0; d < size; ++d) to[d] = pull == 0.f ? rest[d] : rest[d] + pull * value[d];
    }
  }

 private:
  static constexpr int V = kTileVectors;
  const Problem& p;
  const Gradients& grads;
  const i64 size, key_vectors, value_vectors;
  KeyHead<Float32> key_head;
  Tile<V, Float32> tile;
  Range queries{};

  // In lanes. Index 0 of the first three is the plain mean, and index t is step t.
  const Buffer centres = buffer((p.steps + 1) * size * V), means = buffer((p.steps + 1) * size * V);
  const Buffer inverse_totals = buffer((p.steps + 1) * V), distances = buffer(p.steps * p.keys * V);
  const Buffer grad_centre = buffer(size * V), grad_mean = buffer(size * V);
  const Buffer grad_scores = buffer(p.keys * V), grad_query = buffer(p.key_size * V);
  // With features along the lanes, for the products that sum over the queries.
  const Buffer grad_mean_rows = buffer(kTileQueries * value_vectors);
  const Buffer centre_rows = buffer(kTileQueries * value_vectors);
  const Buffer query_rows = buffer(kTileQueries * key_vectors);
  const Buffer grad_keys = buffer(p.keys * key_vectors);
  const Buffer grad_values = buffer(p.keys * value_vectors);
  // Each key's sum of h, which is multiplied by its value at the end.
  const Buffer pulls = buffer(vectors_for(p.keys));

  void differentiate_tile(const Head& head) {
    tile.start(head, queries);
    keep_step(0, tile.plain_total);
    for (i64 t = 1; t <= p.steps; ++t) {
      tile.step(head.penalty, distances_of(t));
      keep_step(t, tile.total);
    }
    read_output_gradient(head);
    const float step_size = head.penalty.step_size;
    for (i64 t = p.steps; t >= 0; --t) {
      undo_step(head.penalty, t, t > 0 ? step_size : 1);
      if (!grads.exact && step_size == 1) break;  // nothing reaches the earlier centres
    }
    pass_to_queries_and_keys(head);
  }

  Vec* distances_of(i64 t) const {
    return distances.get() + (t - 1) * tile.softmax.keys.size() * V;
  }
  Vec* grad_scores_at(i64 key) const {
    return grad_scores.get() + (key - tile.softmax.keys.first) * V;
  }

  // An array in lanes, as a matrix with a column for each query.
  Rows by_query(Vec* x, i64 rows) const { return {floats(x), rows, queries.size(), V * kWidth}; }

  void to_rows(const Vec* x, Vec* rows) const {
    if (size % kWidth) std::fill_n(rows, kTileQueries * value_vectors, Vec{});
    from_lanes(x, V, queries.size(), size, floats(rows), value_vectors * kWidth);
  }

  void keep_step(i64 t, const Vec* total) {
    std::copy_n(tile.centre.get(), size * V, &centres[t * size * V]);
    for (int v = 0; v < V; ++v) {
      const Vec inverse = inverse_totals[t * V + v] = total[v] == 0.f ? Vec{} : 1.f / total[v];
      for (i64 d = v; d < size * V; d += V)
        means[t * size * V + d] = t > 0 ? tile.sum[d] * inverse : tile.centre[d];
    }
  }

  // The output is mass * z. Starts the gradient of z, and that of the scores with the mass's part.
  void read_output_gradient(const Head& head) {
    to_lanes({grads.out.at(head.b, head.h, queries.first), queries.size(), size, grads.out.row}, V,
             grad_centre.get());
    const Range keys = tile.softmax.keys;
    for (int v = 0; v < V; ++v) {
      Vec mass = tile.mass(head, v), grad_mass{};
      for (int i = 0; i < kWidth; ++i)
        if (v * kWidth + i >= queries.size()) mass[i] = 0;  // spare lanes must add nothing
      for (i64 d = v; d < size * V; d += V) {
        grad_mass += grad_centre[d] * tile.centre[d];
        grad_centre[d] *= mass;
      }
      const Vec grad_logit = p.sinks ? grad_mass * mass * (1.f - mass) : Vec{};
      if (grads.sinks) grads.sinks[head.b * p.heads + head.h] -= sum_lanes(grad_logit);
      const Vec each = grad_logit * inverse_totals[v], *attention = tile.softmax.at(keys.first);
      for (i64 j = v; j < keys.size() * V; j += V) grad_scores[j] = attention[j] * each;
    }
  }

  void undo_step(const Penalty& penalty, i64 t, float step_size) {
    Step step{penalty, p.eps, t > 0 ? distances_of(t) : nullptr};
    const bool pulled = t > 0 && grads.exact;
    const Vec *mean = &means[t * size * V], *centre = pulled ? &centres[(t - 1) * size * V] : mean;
    for (int v = 0; v < V; ++v) {
      Vec squared{};
      for (i64 d = v; d < size * V; d += V) {
        grad_mean[d] = grad_centre[d] * step_size;
        grad_centre[d] *= 1 - step_size;
        step.along_mean[v] += grad_mean[d] * mean[d];
        squared += (centre[d] * 1e-7f) * (centre[d] * 1e-7f);
      }
      step.floor[v] = root(at_most(squared, splat(kLargestSquare))) + 1e-12f;
      step.inverse_total[v] = inverse_totals[t * V + v];
    }
    to_rows(grad_mean.get(), grad_mean_rows.get());
    if (pulled) to_rows(centre, centre_rows.get());
    for_each_block(tile.softmax.keys, [&](Range block) {
      if (pulled) undo_block<true>(step, block);
      else undo_block<false>(step, block);
    });
    for (i64 d = 0; pulled && d < size * V; ++d) grad_centre[d] += step.pull_sum[d % V] * centre[d];
  }

  template <bool pulled>
  void undo_block(Step& shared, Range block) {
    Step step = shared;  // a copy can stay in registers
    const Rows values = key_head.values(block);
    const Vec* attention = tile.softmax.at(block.first);
    const i64 offset = (block.first - tile.softmax.keys.first) * V;
    Vec* const grad_score = grad_scores_at(block.first);
    float* const key_pulls = floats(pulls.get()) + block.first;
    Vec u[kBlock * V], h[kBlock * V];  // h holds g.v at first
    panel<Op::Product, Read::ByRow>(values, grad_mean.get(), V, h, Write::Replace);
    Vec strength{};
    for (i64 j = 0; j < block.size(); ++j) {
      Vec key_pull{};
      for (int v = 0; v < V; ++v) {
        const i64 i = j * V + v;
        // A hidden key's product may have overflowed.
        const Vec excess = attention[i] == 0.f ? Vec{} : h[i] - step.along_mean[v];
        const Vec share = attention[i] * step.inverse_total[v];
        const Vec distance = step.distances ? step.distances[offset + i] : Vec{};
        u[i] =
            step.distances ? share * step.penalty.weight(reciprocal(distance + step.eps)) : share;
        grad_score[i] += u[i] * excess;
        if (!pulled) continue;
        h[i] = step.pull(share, excess, distance, v);
        step.pull_sum[v] += h[i];
        key_pull += h[i];
        strength += h[i] < 0.f ? -h[i] : h[i];
      }
      if (pulled) key_pulls[j] += sum_lanes(key_pull);
    }
    std::copy_n(step.pull_sum, V, shared.pull_sum);
    Vec* const grad_value = &grad_values[block.first * value_vectors];
    panel<Op::Product, Read::ByRow>(by_query(u, block.size()), grad_mean_rows.get(), value_vectors,
                                    grad_value, Write::Add);
    if (all_at_most(strength, 0)) return;  // no key pulls
    panel<Op::Product, Read::ByRow>(by_query(h, block.size()), centre_rows.get(), value_vectors,
                                    grad_value, Write::Add, -1);
    panel<Op::Product, Read::ByColumn>(values, h, V, grad_centre.get(), Write::Add, -1);
  }

  void pass_to_queries_and_keys(const Head& head) {
    pack({p.query.at(head.b, head.h, queries.first), queries.size(), p.key_size, p.query.row},
         query_rows.get());
    std::fill_n(grad_query.get(), p.key_size * V, Vec{});
    for_each_block(tile.softmax.keys, [&](Range block) {
      Vec* const grad = grad_scores_at(block.first);
      if (grads.bias.data) add_to_bias(head, block, grad);
      if (p.softcap > 0) pass_through_cap(block, grad);
      panel<Op::Product, Read::ByColumn>(key_head.keys(block), grad, V, grad_query.get(),
                                         Write::Add, p.scale);
      panel<Op::Product, Read::ByRow>(by_query(grad, block.size()), query_rows.get(), key_vectors,
                                      &grad_keys[block.first * key_vectors], Write::Add, p.scale);
    });
    from_lanes(grad_query.get(), V, queries.size(), p.key_size,
               grads.query.at(head.b, head.h, queries.first), grads.query.row);
  }

  void add_to_bias(const Head& head, Range block, const Vec* grad) const {
    float rows[kTileQueries * kBlock];
    from_lanes(grad, V, queries.size(), block.size(), rows, kBlock);
    const i64 column = grads.bias.column;
    for (i64 i = 0; i < queries.size(); ++i) {
      float* to = grads.bias.at(head.b, head.h, queries.first + i) + block.first * column;
      for (i64 j = 0; j < block.size(); ++j) to[j * column] += rows[i * kBlock + j];
    }
  }

  void pass_through_cap(Range block, Vec* grad) const {
    Vec scores[kBlock * V];
    tile.softmax.capped_scores(block, scores);
    for (i64 i = 0; i < block.size() * V; ++i) {
      const Vec tanh = scores[i] / p.softcap;
      grad[i] = grad[i] == 0.f ? grad[i] : grad[i] * (1.f - tanh * tanh);
    }
  }
};
