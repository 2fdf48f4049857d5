// A tile's softmax numerators, exp(score - top). They are computed once, and serve every step.
#pragma once

#include "key_head.h"

// Calls work(block) on each run of up to kBlock keys.
template <class Work>
INLINE void for_each_block(Range keys, Work work) {
  for (i64 first = keys.first; first < keys.stop; first += kBlock)
    work(Range{first, std::min(first + kBlock, keys.stop)});
}

template <int V, class Format>
class Softmax {
 public:
  Range keys{};  // those that some query of the tile sees
  Vec top[V];    // the largest score of each query

  Softmax(const Problem& p, const KeyHead<Format>& key_head)
      : p(p), key_head(key_head), query(buffer(p.key_size * V)), rows(buffer(p.keys * V)) {}

  // In lanes, from this key on.
  Vec* at(i64 key) const { return rows.get() + (key - keys.first) * V; }

  // Leaves the masked scores in `at`, for `exponentiate`.
  void score(const Head& head, Range queries) {
    keys = head.visible(queries);
    const float* first_query = p.query.at(head.b, head.h, queries.first);
    to_lanes({first_query, queries.size(), p.key_size / Format::kPerWord, p.query.row}, V,
             query.get());
    Vec most[V];
    std::fill_n(most, V, splat(kLowest));
    for_each_block(keys, [&](Range block) {
      Vec* const scores = at(block.first);
      capped_scores(block, scores);
      if (head.has_mask()) apply_masks(head, queries, block, scores);
      apply_band(queries, block, scores);
      for (i64 j = 0; j < block.size(); ++j)
        for (int v = 0; v < V; ++v) most[v] = at_least(most[v], scores[j * V + v]);
    });
    std::copy_n(most, V, top);
  }

  void exponentiate(Range block) {
    for (Vec *x = at(block.first), *end = at(block.stop); x < end; x += V)
      for (int v = 0; v < V; ++v) x[v] = exp_nonpositive(x[v] - top[v]);
  }

  void capped_scores(Range block, Vec* to) const {
    panel<Format::kProduct, Read::ByRow>(key_head.keys(block), query.get(), V, to, Write::Replace,
                                         p.scale);
    if (p.softcap > 0)
      for (i64 i = 0; i < block.size() * V; ++i) to[i] = soft_capped(to[i], p.softcap);
  }

 private:
  const Problem& p;
  const KeyHead<Format>& key_head;
  const Buffer query, rows;

  void apply_masks(const Head& head, Range queries, Range block, Vec* scores) const {
    const i64 count = head.mask_varies_by_query() ? queries.size() : 1;
    float by_query[V * kWidth * kBlock];
    for (i64 i = 0; i < count; ++i) head.masks(queries.first + i, block, by_query + i * kBlock);
    Vec masks[kBlock * V];
    if (count > 1) to_lanes({by_query, count, block.size(), kBlock}, V, masks);
    for (i64 i = 0; i < block.size() * V; ++i)
      scores[i] = masked(scores[i], count > 1 ? masks[i] : splat(by_query[i / V]));
  }

  void apply_band(Range queries, Range block, Vec* scores) const {
    if (block.first >= p.band(queries.stop - 1).first && block.stop <= p.band(queries.first).stop)
      return;
    Vec first[V], stop[V];  // each query's band, counted from the start of the block
    for (i64 i = 0; i < V * kWidth; ++i) {
      const Range band = p.band(std::min(queries.first + i, queries.stop - 1));
      floats(first)[i] = band.first - block.first, floats(stop)[i] = band.stop - block.first;
    }
    for (int j = 0; j < block.size(); ++j)
      for (int v = 0; v < V; ++v, ++scores) {
        const Vec key = splat(j), hidden = splat(-kInf);
        *scores = key < first[v] ? hidden : key < stop[v] ? *scores : hidden;
      }
  }
};
