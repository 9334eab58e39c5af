#pragma once

#include "base/simd/vector.hpp"
#include "cpu/loops/loops.hpp"

/// The elementwise parts of a GP layer's quadratic forms.
namespace gvi::loops::GVI_ISA {

inline void row_dots(std::int64_t rows, std::int64_t outputs, std::int64_t size, const double* a,
                     const double* b, double* out) {
  for (std::int64_t r = 0; r < rows; ++r, a += size) {
    for (std::int64_t o = 0; o < outputs; ++o, b += size) {
      double total = 0;
#pragma omp simd reduction(+ : total)
      for (std::int64_t i = 0; i < size; ++i) total += a[i] * b[i];
      *out++ = total;
    }
  }
}

inline void row_dots_backward(std::int64_t rows, std::int64_t outputs, std::int64_t size,
                              const double* a, const double* b, const double* g, double* scaled,
                              double* d_a) {
  for (std::int64_t r = 0; r < rows; ++r, a += size, d_a += size) {
    for (std::int64_t o = 0; o < outputs; ++o, b += size, scaled += size) {
      const double weight = *g++;
#pragma omp simd
      for (std::int64_t i = 0; i < size; ++i) {
        scaled[i] = weight * a[i];
        d_a[i] += 2 * weight * b[i];
      }
    }
  }
}

}  // namespace gvi::loops::GVI_ISA
