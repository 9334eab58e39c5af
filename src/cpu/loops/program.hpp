#pragma once

#include "cpu/loops/loops.hpp"
#include "cpu/loops/operations.hpp"

/// The interpreter of recorded formulas. Each instruction is one pass over a line of rows, so its
/// dispatch is shared among them.
namespace gvi::loops::GVI_ISA {

/// Lines are short, so loops take two vectors at a time and are not unrolled further. What lies
/// past the last row is computed on, and never used.
constexpr std::int64_t pair = std::int64_t{2} * lanes;

/// An operand's values, a vector at a time.
struct Line {
  Vec operator[](std::int64_t i) const { return load(values + i) * scale + offset; }

  const float* values;
  float scale;
  float offset;
};

inline float sum_of(Line line, std::int64_t rows) {
  Vec even{};  // two sums, so that each addition need not wait for the last
  Vec odd{};
#pragma GCC unroll 1
  for (std::int64_t i = 0; i < rows; i += pair) {
    even += first_lanes(rows - i) ? line[i] : Vec{};
    odd += first_lanes(rows - i - lanes) ? line[i + lanes] : Vec{};
  }
  return sum(even + odd);
}

inline Vec interpolate(const detail::Cubics& table, Vec x) {
  const Vec place = (x - table.low) * static_cast<float>(detail::Cubics::per_unit);
  const Vec inside = place > 0.0F ? at_most(place, static_cast<float>(table.intervals - 1)) : Vec{};
  const Ints interval = __builtin_convertvector(inside, Ints);
  const Vec t = at_least(at_most(place - __builtin_convertvector(interval, Vec), 1.0F), 0.0F);
  float c[4][lanes];
  for (int i = 0; i < lanes; ++i) {
    for (int k = 0; k < 4; ++k) c[k][i] = table.coefficients[4 * interval[i] + k];
  }
  return load(c[0]) + t * (load(c[1]) + t * (load(c[2]) + t * load(c[3])));
}

[[gnu::always_inline]] inline void compute(const Program& program, detail::Operation operation,
                                           Line a, Line b, float* out, std::int64_t rows) {
  const auto each = [&](auto function) __attribute__((always_inline)) {
#pragma GCC unroll 1
    for (std::int64_t i = 0; i < rows; i += pair) {
      const Vec first = function(a[i], b[i]);
      const Vec second = function(a[i + lanes], b[i + lanes]);
      store(out + i, first);
      store(out + i + lanes, second);
    }
  };
  if (operation == detail::Operation::table) {
    return each([&table = program.tables[static_cast<int>(b.offset)]](Vec x, Vec /*y*/) {
      return interpolate(table, x);
    });
  }
  if (operation == detail::Operation::total)
    return each([sum = all(sum_of(a, rows))](Vec /*x*/, Vec /*y*/) { return sum; });
  with_function<Vec>(operation, each);
}

inline void read_port(const Port& port, std::int64_t start, std::int64_t rows, float* to) {
  if (port.step == 0) {
    const Vec value = all(*port.value);
#pragma GCC unroll 1
    for (std::int64_t i = 0; i < rows; i += lanes) store(to + i, value);
    return;
  }
  const float* from = port.value + start * port.step;
  if (port.step > 1) {
    for (std::int64_t i = 0; i < rows; ++i) to[i] = from[i * port.step];
    return;
  }
  const std::int64_t whole = rows / lanes * lanes;
#pragma GCC unroll 1
  for (std::int64_t i = 0; i < whole; i += lanes) store(to + i, load(from + i));
  if (whole < rows) store(to + whole, load(from + whole, rows - whole));
}

inline void write_gradient(const Port& port, std::int64_t start, std::int64_t rows, Line slope) {
  if (port.step == 0) {
    *port.gradient += sum_of(slope, rows);
    return;
  }
  float* to = port.gradient + start * port.step;
  if (port.step > 1) {
    for (std::int64_t i = 0; i < rows; ++i)
      to[i * port.step] = slope.values[i] * slope.scale + slope.offset;
    return;
  }
  const std::int64_t whole = rows / lanes * lanes;
  if (port.accumulates) {
#pragma GCC unroll 1
    for (std::int64_t i = 0; i < whole; i += lanes) store(to + i, load(to + i) + slope[i]);
    if (whole < rows) add_to(to + whole, slope[whole], rows - whole);
  } else {
#pragma GCC unroll 1
    for (std::int64_t i = 0; i < whole; i += lanes) store(to + i, slope[i]);
    if (whole < rows) store(to + whole, slope[whole], rows - whole);
  }
}

inline double run_program(const Program& program, std::int64_t count, float weight) {
  [[maybe_unused]] const FlushSubnormals flush;
  const std::int64_t stride =
      count < program.chunk ? (count + pair - 1) / pair * pair : program.chunk;
  const auto line = [&](const Operand& x, float factor = 1) {
    return Line{program.scratch + x.line * stride, x.scale * factor, x.offset * factor};
  };
#pragma GCC unroll 1
  for (std::int64_t i = 0; i < stride; i += lanes) store(program.scratch + i, Vec{});
  double total = 0;
  for (std::int64_t start = 0; start < count; start += stride) {
    const std::int64_t rows = count - start < stride ? count - start : stride;
    for (std::int64_t k = 0; k < program.port_count; ++k) {
      const Port& port = program.ports[k];
      read_port(port, start, rows, program.scratch + port.line * stride);
    }
    for (std::int64_t k = 0; k < program.instruction_count; ++k) {
      const Instruction& step = program.instructions[k];
      compute(program, step.operation, line(step.a), line(step.b),
              program.scratch + step.line * stride, rows);
    }
    total += sum_of(line(program.value), rows);
    for (std::int64_t k = 0; k < program.port_count; ++k) {
      const Port& port = program.ports[k];
      if (port.gradient != nullptr)
        write_gradient(port, start, rows, line(port.derivative, weight));
    }
  }
  return total * weight;
}

}  // namespace gvi::loops::GVI_ISA
