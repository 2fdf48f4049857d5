// One key head as tiles read it: in adjacent rows of whole vectors, with the length of each value.
// Widely strided rows would evict each other from the cache.
#pragma once

#include "panel.h"
#include "problem.h"

template <class Format>
class KeyHead {
 public:
  explicit KeyHead(const Problem& p)
      : p(p),
        key_words(p.key_size / Format::kPerWord),
        value_words(p.value_size / Format::kPerWord),
        first(p.band(0).first),
        count(std::max<i64>(p.band(p.queries - 1).stop - first, 0)),
        key_copy(buffer(count * vectors_for(key_words))),
        value_copy(buffer(count * vectors_for(value_words))),
        lengths(buffer(vectors_for(count))) {}

  void read(const Head& head) {
    if (head.keys == read_keys && head.values == read_values) return;
    read_keys = head.keys, read_values = head.values;
    key_rows = packed({head.keys + first * p.key.row, count, key_words, p.key.row}, key_copy);
    value_rows =
        packed({head.values + first * p.value.row, count, value_words, p.value.row}, value_copy);
    for (i64 j = 0; j < count; ++j) {
      Vec sum{};
      for (const float* x = value_rows[j]; x < value_rows[j + 1]; x += kWidth)
        sum = add_term<Format::kProduct>(sum, load(x), load(x));
      floats(lengths.get())[j] = std::sqrt(sum_lanes(sum));
    }
  }

  Rows keys(Range range) const { return key_rows.part(range.first - first, range.size()); }
  Rows values(Range range) const { return value_rows.part(range.first - first, range.size()); }
  const float* value_norms(Range range) const {
    return floats(lengths.get()) + range.first - first;
  }

 private:
  const Problem& p;
  const i64 key_words, value_words, first, count;  // no query sees a key outside these
  const Buffer key_copy, value_copy, lengths;
  const float *read_keys = nullptr, *read_values = nullptr;
  Rows key_rows{}, value_rows{};

  static Rows packed(Rows rows, const Buffer& copy) {
    return rows.stride == rows.size && rows.size % kWidth == 0 ? rows : pack(rows, copy.get());
  }
};
