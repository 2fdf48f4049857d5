// A tile's arithmetic on float32 inputs. bfloat16.h has the same members.
#pragma once

#include "panel.h"

class Float32 {
 public:
  static constexpr int kPerWord = 1;  // features in 32 bits
  static constexpr Op kProduct = Op::Product;
  static constexpr float kDistanceError = 1e-3f;  // well above rounding; see bound.h

  explicit Float32(i64 /* value size */) {}

  static float feature(const float* row, i64 d) { return row[d]; }

  // Puts an array in lanes into this format, in place.
  static void narrow(Vec*, i64 /* rows */, int /* vectors */) {}

  void measure_from(const Vec* centres, int /* vectors */) { centre = centres; }

  void squared_distances(Rows values, const float* /* their norms */, int vectors, Vec* out) const {
    panel<Op::Distance, Read::ByRow>(values, centre, vectors, out, Write::Replace);
  }

  // sum += weights . values, and total += the weights.
  template <int V>
  void add_weighted(Rows values, const Vec* weights, Vec* sum, Vec* total) {
    Vec part[V] = {};
    for (i64 j = 0; j < values.count; ++j)
      for (int v = 0; v < V; ++v) part[v] += weights[j * V + v];
    for (int v = 0; v < V; ++v) total[v] += part[v];
    panel<Op::Product, Read::ByColumn>(values, weights, V, sum, Write::Add);
  }

 private:
  const Vec* centre = nullptr;
};
