#pragma once

#include "cpu/loops/loops.hpp"
#include "cpu/loops/operations.hpp"

/// The interpreter of a whole model's tape, in float64. A step acts on one number, or along a run.
namespace gvi::loops::GVI_ISA {

/// A source's values, a vector at a time. What lies past a run's end is computed on, and never
/// used.
class Run {
 public:
  [[gnu::always_inline]] Run(const Source& source, const double* values, const double* constants) {
    const double* const starts[3]{values + source.value, constants + source.scale,
                                  constants + source.offset};
    for (unsigned k = 0; k < 3; ++k) {
      const bool varies = (source.varies >> k & 1U) != 0;
      store(same_[k], *starts[k] - Doubles{});
      from_[k] = varies ? starts[k] : same_[k];
      mask_[k] = varies ? -1 : 0;
    }
  }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  [[gnu::always_inline]] Doubles operator[](std::int64_t i) const {
    return load(from_[0] + (i & mask_[0])) * load(from_[1] + (i & mask_[1])) +
           load(from_[2] + (i & mask_[2]));
  }

 private:
  alignas(Doubles) double same_[3][double_lanes];
  const double* from_[3];
  std::int64_t mask_[3];
};

inline double total_of(const Run& run, std::int64_t count) {
  Doubles even{};  // two sums, so that each addition need not wait for the last
  Doubles odd{};
  std::int64_t i = 0;
#pragma GCC unroll 1
  for (; i + lanes <= count; i += lanes) {
    even += run[i];
    odd += run[i + double_lanes];
  }
  Doubles places{};
  for (int k = 0; k < double_lanes; ++k) places[k] = k;
#pragma GCC unroll 1
  for (; i < count; i += double_lanes)
    odd += places < static_cast<double>(count - i) ? run[i] : Doubles{};
  even += odd;
  for (int half = double_lanes / 2; half > 0; half /= 2) {
    for (int k = 0; k < half; ++k) even[k] += even[k + half];
  }
  return even[0];
}

[[gnu::noinline]] inline void run_along(const Step& step, const Steps& steps) {
  double* const out = steps.values + step.out;
  const std::int64_t count = step.count;
  if (step.operation == detail::Operation::gather) {
    const std::int32_t* places = steps.places + step.a.value;
#pragma GCC unroll 1
    for (std::int64_t i = 0; i < count; i += double_lanes) {
      Doubles v;
      for (int k = 0; k < double_lanes; ++k) v[k] = steps.values[places[i + k]];
      store(out + i, v);
    }
    return;
  }
  const Run a(step.a, steps.values, steps.constants);
  if (step.operation == detail::Operation::total) {
    *out = total_of(a, count) + steps.values[step.b.value];
    return;
  }
  const Run b(step.b, steps.values, steps.constants);
  with_function<Doubles>(step.operation, [&](auto function) __attribute__((always_inline)) {
#pragma GCC unroll 1
    for (std::int64_t i = 0; i < count; i += double_lanes) store(out + i, function(a[i], b[i]));
  });
}

inline void run_steps(const Steps& steps) {
  [[maybe_unused]] const FlushSubnormals flush;
  double* const values = steps.values;
  const double* const constants = steps.constants;
  const auto read = [&](const Source& x) {
    return values[x.value] * constants[x.scale] + constants[x.offset];
  };
  for (const Step *step = steps.first, *end = steps.end; step != end; ++step) {
    if (step->count > 1) {
      run_along(*step, steps);
      continue;
    }
    const double a = read(step->a);
    const double b = read(step->b);
    if (step->operation == detail::Operation::add) {  // the usual two are spared a jump
      values[step->out] = a + b;
    } else if (step->operation == detail::Operation::multiply) {
      values[step->out] = a * b;
    } else {
      with_function<double>(step->operation, [&](auto function) __attribute__((always_inline)) {
        values[step->out] = function(a, b);
      });
    }
  }
}

}  // namespace gvi::loops::GVI_ISA
