// The rules for products and factors of small matrices, and the call that serves for anything else.

#include "base/error.hpp"
#include "base/trace/recorder.hpp"

namespace gvi::detail {
namespace {

/// Past these, BLAS is faster than a tape. A constant matrix's products only scale a sum's terms.
constexpr std::int64_t most_products = 10'000;
constexpr std::int64_t most_terms = 500'000;

/// A batch of matrices.
struct Matrices {
  const Affine& operator()(std::int64_t b, std::int64_t i, std::int64_t j) const {
    return cells[b * rows * columns + i * columns + j];
  }

  Cells cells;
  std::int64_t rows;
  std::int64_t columns;
};

/// `first` is the place of the left factor among the arguments.
Symbol product(const Applied& applied, std::size_t first) {
  Recorder& recorder = applied.recorder;
  const Tensor left = applied.tensor(first);
  const Tensor right = applied.tensor(first + 1);
  const std::int64_t inner = left.size(-1);
  const std::int64_t count = applied.results[0].numel();
  if (count * inner >
      (recorder.depends(left) && recorder.depends(right) ? most_products : most_terms))
    return {};
  const Matrices a{recorder.read(left), left.dim() > 1 ? left.size(-2) : 1, inner};
  const Matrices b{recorder.read(right), inner, right.dim() > 1 ? right.size(-1) : 1};
  Cells cells;
  std::vector<Affine> terms(inner);
  for (std::int64_t at = 0; at < count; ++at) {
    const std::int64_t batch = at / (a.rows * b.columns);
    for (std::int64_t k = 0; k < inner; ++k) {
      terms[k] = recorder.tape.record(Operation::multiply, a(batch, at / b.columns % a.rows, k),
                                      b(batch, k, at % b.columns));
    }
    cells.push_back(recorder.tape.sum(terms));
  }
  if (first == 0) return applied.symbol(cells);
  const at::IntArrayRef shape = applied.results[0].sizes();
  return applied.cells(applied["beta"], shape) * applied.cells(applied.arguments[0], shape) +
         applied.cells(applied["alpha"], shape) * applied.symbol(cells);
}

/// `start` less the sum of `count` products.
Affine less_products(Tape& tape, const Affine& start, std::int64_t count, const auto& factors) {
  std::vector<Affine> terms{start};
  for (std::int64_t k = 0; k < count; ++k) {
    const auto [a, b] = factors(k);
    const Affine term = tape.record(Operation::multiply, a, b);
    terms.push_back({term.node, -term.scale, -term.offset});
  }
  return tape.sum(terms);
}

/// The lower factor, and a status that is 0 unless it failed.
std::vector<Symbol> cholesky(const Applied& applied) {
  const Tensor given = applied.tensor(0);
  const std::int64_t n = given.size(-1);
  if (applied["upper"].toBool() || given.numel() * n > 3 * most_products) return {};
  Tape& tape = applied.recorder.tape;
  const Matrices a{applied.recorder.read(given), n, n};
  Matrices l{Cells(a.cells.size()), n, n};
  Cells statuses;
  for (std::int64_t b = 0; b < given.numel() / (n * n); ++b) {
    for (std::int64_t j = 0; j < n; ++j) {
      Affine inverse;
      for (std::int64_t i = j; i < n; ++i) {
        // Autograd shares the derivative between the two triangles.
        const Symbol entry = 0.5 * (applied.symbol({a(b, i, j)}) + applied.symbol({a(b, j, i)}));
        const Affine rest = less_products(tape, entry.cells()[0], j, [&](std::int64_t k) {
          return std::pair(l(b, i, k), l(b, j, k));
        });
        l.cells[(b * n + i) * n + j] = i == j ? tape.record(Operation::sqrt, rest)
                                              : tape.record(Operation::multiply, rest, inverse);
        if (i == j) inverse = tape.record(Operation::divide, {.offset = 1}, l(b, j, j));
      }
    }
    statuses.append((1 - applied.symbol({l(b, n - 1, n - 1)}).gt(0)).cells());
  }
  return {applied.symbol(l.cells), applied.symbol(statuses)};
}

Symbol solve_triangular(const Applied& applied) {
  const Tensor& result = applied.results[0];
  const std::int64_t n = result.size(-2);
  const std::int64_t m = result.size(-1);
  if (!applied["left"].toBool() || result.numel() * n > 10 * most_products) return {};
  Tape& tape = applied.recorder.tape;
  at::DimVector shape(result.sizes());
  shape.back() = n;
  const Matrices a{applied.recorder.read(applied.tensor(0), shape), n, n};
  Matrices x{applied.recorder.read(applied.tensor(1), result.sizes()), n, m};
  const bool is_upper = applied["upper"].toBool();
  const bool is_unit = applied["unitriangular"].toBool();
  const auto row = [&](std::int64_t step) { return is_upper ? n - 1 - step : step; };
  for (std::int64_t b = 0; b < result.numel() / (n * m); ++b) {
    for (std::int64_t step = 0; step < n; ++step) {
      const std::int64_t i = row(step);
      const Affine one{.offset = 1};
      const Affine inverse = is_unit ? one : tape.record(Operation::divide, one, a(b, i, i));
      for (std::int64_t j = 0; j < m; ++j) {
        const Affine rest = less_products(tape, x(b, i, j), step, [&](std::int64_t k) {
          return std::pair(a(b, i, row(k)), x(b, row(k), j));
        });
        x.cells[(b * n + i) * m + j] = tape.record(Operation::multiply, rest, inverse);
      }
    }
  }
  return applied.symbol(x.cells);
}

}  // namespace

std::vector<Symbol> by_algebra(const Applied& applied) {
  const std::string_view name = applied.name;
  if (name == "linalg_cholesky_ex") return cholesky(applied);
  Symbol value;
  if (name == "mm" || name == "bmm" || name == "mv" || name == "dot") value = product(applied, 0);
  if (name == "addmm" || name == "addmv" || name == "baddbmm") value = product(applied, 1);
  if (name == "linalg_solve_triangular") value = solve_triangular(applied);
  return value.defined() ? std::vector{value} : std::vector<Symbol>();
}

std::vector<Symbol> by_call(const Applied& applied) {
  const c10::OperatorHandle& op = applied.op;
  // An operation from another library may be written in Python, and so need its lock.
  if (op.schema().is_mutable() || !op.schema().name().starts_with("aten::") ||
      op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output))
    throw Untraceable(text("it calls ", applied.name, ", which has no rule"));
  Cells operands;
  std::vector<bool> is_operand;
  torch::jit::Stack arguments;
  for (const c10::IValue& argument : applied.arguments) {
    arguments.push_back(with_tensors(argument, [&](const Tensor& t) {
      is_operand.push_back(applied.recorder.depends(t));
      if (is_operand.back()) operands.append(applied.recorder.read(t));
      return t.detach().clone();
    }));
  }
  const auto function = [op, arguments, is_operand](const Tensor& flat) {
    torch::jit::Stack stack;
    std::size_t k = 0;
    std::int64_t used = 0;
    for (const c10::IValue& argument : arguments) {
      stack.push_back(with_tensors(argument, [&](const Tensor& t) {
        if (!is_operand[k++]) return t;
        const Tensor part = flat.narrow(0, std::exchange(used, used + t.numel()), t.numel());
        return part.view(t.sizes()).to(t.scalar_type());
      }));
    }
    op.callBoxed(stack);
    std::vector<Tensor> parts;
    for (const c10::IValue& result : stack)
      each_tensor(result, [&](const Tensor& t) { parts.push_back(t.flatten().to(flat.dtype())); });
    return parts.size() == 1 ? parts[0] : torch::cat(parts);
  };
  std::int64_t count = 0;
  for (const Tensor& result : applied.results) count += result.numel();
  const Symbol all = applied.recorder.tape.call(function, operands, count);
  std::vector<Symbol> results;
  const Affine* next = all.cells().begin();
  for (const Tensor& result : applied.results) {
    results.push_back(applied.symbol(Cells(next, next + result.numel())));
    next += result.numel();
  }
  return results;
}

}  // namespace gvi::detail
