#pragma once

#include "base/simd/vector.hpp"
#include "cpu/loops/loops.hpp"

/// Products and transpositions of matrices that are too small to repay a call to the BLAS.
namespace gvi::loops::GVI_ISA {

/// `Lines` by `Vectors` of a product, kept in registers. A call that is not inlined would spill
/// them.
template <int Lines, int Vectors>
[[gnu::always_inline]] inline void product_tile(const Product& p, std::int64_t line,
                                                std::int64_t column) {
  Vec total[Lines][Vectors] = {};
  const float* a = p.a + line * p.a_line;
  const float* b = p.b + column;
  std::int64_t k = 0;
  if constexpr (Lines * Vectors <= 2) {  // so few totals would each wait for the last addition
    for (; k + 4 <= p.inner; k += 4, a += 4 * p.a_step, b += 4 * p.b_line) {
      for (int i = 0; i < Lines; ++i) {
        for (std::int64_t j = 0; j < Vectors; ++j) {
          Vec part = a[i * p.a_line] * load(b + j * lanes);
          for (int m = 1; m < 4; ++m)
            part += a[i * p.a_line + m * p.a_step] * load(b + m * p.b_line + j * lanes);
          total[i][j] += part;
        }
      }
    }
  }
#pragma GCC unroll 1
  for (; k < p.inner; ++k, a += p.a_step, b += p.b_line) {
#pragma GCC unroll 8
    for (int i = 0; i < Lines; ++i) {
#pragma GCC unroll 4
      for (std::int64_t j = 0; j < Vectors; ++j)
        total[i][j] += a[i * p.a_line] * load(b + j * lanes);
    }
  }
  float* out = p.out + line * p.out_line + column;
  const std::int64_t left = p.width - column - std::int64_t{Vectors - 1} * lanes;
  const auto each = [&](auto visit) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int i = 0; i < Lines; ++i) {
#pragma GCC unroll 4
      for (std::int64_t j = 0; j < Vectors; ++j)
        visit(total[i][j], i * p.out_line + j * lanes, j + 1 < Vectors ? lanes : left);
    }
  };
  using Index = std::int64_t;
  // Every load comes before any store, since a partial store stalls a load that overlaps it.
  if (p.accumulates) each([&](Vec& v, Index at, Index count) { v += load(out + at, count); });
  if (p.rectifies) each([](Vec& v, Index /*at*/, Index /*count*/) { v = at_least(v, 0.0F); });
  if (p.gate != nullptr) {
    const float* gate = p.gate + (out - p.out);
    each([&](Vec& v, Index at, Index count) { v = load(gate + at, count) > 0.0F ? v : Vec{}; });
  }
  each([&](Vec& v, Index at, Index count) { store(out + at, v, count); });
}

template <int Lines, int Vectors>
void product_strip(const Product& product, std::int64_t line, std::int64_t column) {
  const Product p = product;  // so that no store can alias it
  for (; line + Lines <= p.lines; line += Lines) product_tile<Lines, Vectors>(p, line, column);
  if constexpr (Lines > 1) {
    if (line < p.lines) product_strip<Lines / 2, Vectors>(product, line, column);
  }
}

inline void multiply(const Product& p) {
  constexpr int registers = lanes == 16 ? 16 : 8;  // those that hold totals
  std::int64_t column = 0;
  const auto strips = [&]<int Lines, int Vectors>() {
    constexpr std::int64_t columns = std::int64_t{Vectors} * lanes;
    for (; column + columns - lanes < p.width; column += columns)
      product_strip<Lines, Vectors>(p, 0, column);
  };
  if constexpr (lanes == 16) {
    strips.operator()<4, 4>();
    strips.operator()<4, 3>();
  }
  strips.operator()<registers / 2, 2>();
  strips.operator()<8, 1>();
}

/// Up to `Lines` lines of one column of multiply_transposed().
template <int Lines>
[[gnu::always_inline]] inline void dot_products(const Product& p, std::int64_t line,
                                                std::int64_t column) {
  const std::int64_t count = p.lines - line < Lines ? p.lines - line : Lines;
  Vec parts[Lines] = {};
#pragma GCC unroll 1
  for (std::int64_t k = 0; k < p.inner; k += lanes) {
    const Vec b = load(p.b + column * p.b_line + k);
    const float* a = p.a + line * p.a_line + k;
#pragma GCC unroll 16
    for (int i = 0; i < Lines; ++i, a += p.a_line) parts[i] += load(a) * b;
  }
  float* out = p.out + line * p.out_line + column;
  float totals[Lines];
  if constexpr (Lines == 1) {
    totals[0] = sum(parts[0]);
  } else if (const Vec all = sums(parts); p.out_line == 1) {
    return store(out, p.accumulates ? all + load(out, count) : all, count);
  } else {
    store(totals, all);
  }
  if (p.accumulates) {
    for (int i = 0; i < count; ++i) out[i * p.out_line] += totals[i];
  } else {
    for (int i = 0; i < count; ++i) out[i * p.out_line] = totals[i];
  }
}

inline void multiply_transposed(const Product& product) {
  const Product p = product;
  for (std::int64_t column = 0; column < p.width; ++column) {
    std::int64_t line = 0;
    for (; line + lanes <= p.lines; line += lanes) dot_products<lanes>(p, line, column);
    if (p.lines - line > lanes / 3) {
      dot_products<lanes>(p, line, column);
    } else {
      for (; line < p.lines; ++line) dot_products<1>(p, line, column);
    }
  }
}

/// Within each square of twice `Size`, swaps the two quarters that are off the diagonal.
template <int Size, int... I>
[[gnu::always_inline]] inline void swap_quarters(Vec (&v)[lanes],
                                                 std::integer_sequence<int, I...> numbers) {
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i) {
    if ((i & Size) != 0) continue;
    const Vec a = v[i];
    const Vec b = v[i + Size];
    v[i] = __builtin_shufflevector(a, b, ((I & Size) != 0 ? lanes + I - Size : I)...);
    v[i + Size] = __builtin_shufflevector(a, b, ((I & Size) != 0 ? lanes + I : I + Size)...);
  }
  if constexpr (Size > 1) swap_quarters<Size / 2>(v, numbers);
}

inline void transpose(const Transposition& transposition) {
  const Transposition t = transposition;
  if (t.chosen == nullptr && (t.lines == 1 ? t.to_line : t.from_line) == 1) {  // a copy
    const std::int64_t count = t.lines * t.width;
    const std::int64_t end = t.to_line * t.width;
    for (std::int64_t i = 0; i < end; i += lanes)
      store(t.to + i, i < count ? load(t.from + i, count - i) : Vec{}, end - i);
    return;
  }
  for (std::int64_t r = 0; r < t.to_line; r += lanes) {
    for (std::int64_t c = 0; c < t.width; c += lanes) {
      Vec v[lanes];
      const bool whole = t.chosen == nullptr && r + lanes <= t.lines && c + lanes <= t.width;
      if (whole) {
#pragma GCC unroll 16
        for (int i = 0; i < lanes; ++i) v[i] = load(t.from + (r + i) * t.from_line + c);
      } else {
#pragma GCC unroll 16
        for (int i = 0; i < lanes; ++i) {
          v[i] = Vec{};
          if (r + i >= t.lines) continue;
          const std::int64_t line = t.chosen != nullptr ? t.chosen[r + i] : r + i;
          v[i] = load(t.from + line * t.from_line + c, t.width - c);
        }
      }
      swap_quarters<lanes / 2>(v, std::make_integer_sequence<int, lanes>());
      if (c + lanes <= t.width && r + lanes <= t.to_line) {
#pragma GCC unroll 16
        for (int i = 0; i < lanes; ++i) store(t.to + (c + i) * t.to_line + r, v[i]);
      } else {
#pragma GCC unroll 16
        for (int i = 0; i < lanes; ++i) {
          if (c + i < t.width) store(t.to + (c + i) * t.to_line + r, v[i], t.to_line - r);
        }
      }
    }
  }
}

}  // namespace gvi::loops::GVI_ISA
