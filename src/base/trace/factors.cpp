// The rules for factors, inverses, determinants and exponentials of small matrices.

#include "base/trace/recorder.hpp"

namespace gvi::detail {
namespace {

/// Past these numbers of products, LAPACK is faster than a tape. Pivots cost more than they do.
constexpr std::int64_t most_solved_products = 100'000;
constexpr std::int64_t most_cholesky_products = 30'000;
constexpr std::int64_t most_pivoted_rows = 8;

struct Matrix {
  Matrix(std::int64_t rows, std::int64_t columns)
      : rows(rows), columns(columns), cells(rows * columns) {}
  Affine& operator()(std::int64_t i, std::int64_t j) { return cells[i * columns + j]; }
  const Affine& operator()(std::int64_t i, std::int64_t j) const { return cells[i * columns + j]; }

  Matrix transposed() const {
    Matrix other(columns, rows);
    for (std::int64_t k = 0; k < rows * columns; ++k) other(k % columns, k / columns) = cells[k];
    return other;
  }
  static Matrix identity(std::int64_t n) {
    Matrix unit(n, n);
    for (std::int64_t i = 0; i < n; ++i) unit(i, i).offset = 1;
    return unit;
  }

  std::int64_t rows;
  std::int64_t columns;
  Cells cells;
};

/// The matrices of an argument, after broadcasting it to `batch` and then `[rows, columns]`.
std::vector<Matrix> matrices(const Applied& applied, const Tensor& given, at::IntArrayRef batch) {
  std::vector<std::int64_t> shape = batch.vec();
  shape.insert(shape.end(), {given.size(-2), given.size(-1)});
  const Cells cells = applied.recorder.read(given, shape);
  std::vector all(c10::multiply_integers(batch), Matrix(given.size(-2), given.size(-1)));
  for (std::size_t b = 0; b < all.size(); ++b)
    std::copy_n(&cells[b * all[b].cells.size()], all[b].cells.size(), all[b].cells.begin());
  return all;
}

at::IntArrayRef batch_of(const Tensor& t, std::int64_t dims = 2) {
  return t.sizes().slice(0, t.dim() - dims);
}

/// `start` plus `factor` times the sum of `count` products.
Affine plus_products(Tape& tape, const Affine& start, double factor, std::int64_t count,
                     const auto& pair_at) {
  std::vector<Affine> terms{start};
  for (std::int64_t k = 0; k < count; ++k) {
    const auto [a, b] = pair_at(k);
    const Affine term = tape.record(Operation::multiply, a, b);
    terms.push_back({term.node, factor * term.scale, factor * term.offset});
  }
  return tape.sum(terms);
}

/// `start` plus `factor` a b.
Matrix plus_product(Tape& tape, Matrix start, double factor, const Matrix& a, const Matrix& b) {
  for (std::int64_t i = 0; i < start.rows; ++i) {
    for (std::int64_t j = 0; j < start.columns; ++j)
      start(i, j) = plus_products(tape, start(i, j), factor, a.columns,
                                  [&](std::int64_t k) { return std::pair(a(i, k), b(k, j)); });
  }
  return start;
}

Matrix cholesky_of(Tape& tape, const Matrix& a) {
  Matrix l(a.rows, a.rows);
  for (std::int64_t j = 0; j < a.rows; ++j) {
    Affine inverse;
    for (std::int64_t i = j; i < a.rows; ++i) {
      // Autograd shares the derivative between the two triangles.
      const Symbol entry = 0.5 * (Symbol(&tape, {a(i, j)}) + Symbol(&tape, {a(j, i)}));
      const Affine rest = plus_products(tape, entry.cells()[0], -1, j, [&](std::int64_t k) {
        return std::pair(l(i, k), l(j, k));
      });
      l(i, j) = i == j ? tape.record(Operation::sqrt, rest)
                       : tape.record(Operation::multiply, rest, inverse);
      if (i == j) inverse = tape.record(Operation::divide, {.offset = 1}, l(j, j));
    }
  }
  return l;
}

/// Solves a triangular system, reading only that triangle of `a`.
Matrix substituted(Tape& tape, const Matrix& a, Matrix x, bool is_upper, bool is_unit = false) {
  const auto row = [&](std::int64_t step) { return is_upper ? a.rows - 1 - step : step; };
  for (std::int64_t step = 0; step < a.rows; ++step) {
    const std::int64_t i = row(step);
    const Affine one{.offset = 1};
    const Affine inverse = is_unit ? one : tape.record(Operation::divide, one, a(i, i));
    for (std::int64_t j = 0; j < x.columns; ++j) {
      const Affine rest = plus_products(tape, x(i, j), -1, step, [&](std::int64_t k) {
        return std::pair(a(i, row(k)), x(row(k), j));
      });
      x(i, j) = tape.record(Operation::multiply, rest, inverse);
    }
  }
  return x;
}

/// Gaussian elimination, which leaves `a` upper triangular and returns the sign of its swaps. Each
/// swap is a selection, so one tape has the best pivots at every point.
Symbol eliminate(Tape& tape, Matrix& a, Matrix& b) {
  const auto value = [&](const Affine& cell) { return Symbol(&tape, {cell}); };
  const auto along_rows = [&](std::int64_t j, std::int64_t i, const auto& change) {
    for (std::int64_t k = j; k < a.columns; ++k) change(a(j, k), a(i, k));
    for (std::int64_t k = 0; k < b.columns; ++k) change(b(j, k), b(i, k));
  };
  Symbol sign = 1;
  for (std::int64_t j = 0; j < a.rows; ++j) {
    for (std::int64_t i = j + 1; i < a.rows; ++i) {
      const Symbol swaps = value(a(i, j)).abs().gt(value(a(j, j)).abs());
      sign = sign * (1 - 2 * swaps);
      along_rows(j, i, [&](Affine& pivot, Affine& other) {
        const Symbol larger = either(swaps, value(other), value(pivot));
        other = either(swaps, value(pivot), value(other)).cells()[0];
        pivot = larger.cells()[0];
      });
    }
    for (std::int64_t i = j + 1; i < a.rows; ++i) {
      const Symbol share = value(a(i, j)) * (1 / value(a(j, j)));
      along_rows(j, i, [&](const Affine& pivot, Affine& other) {
        other = (value(other) - share * value(pivot)).cells()[0];
      });
    }
  }
  return sign;
}

Matrix solved(Tape& tape, Matrix a, Matrix b) {
  eliminate(tape, a, b);
  return substituted(tape, a, std::move(b), /*is_upper=*/true);
}

bool can_pivot(const Tensor& a, const Tensor& result) {
  return a.size(-1) <= most_pivoted_rows &&
         std::max(a.numel(), result.numel()) * a.size(-1) <= most_solved_products;
}

/// The lower factor, and a status that is 0 unless it failed.
std::vector<Symbol> cholesky(const Applied& applied) {
  const Tensor given = applied.tensor(0);
  if (given.numel() * given.size(-1) > most_cholesky_products) return {};
  Cells cells;
  Cells statuses;
  for (const Matrix& a : matrices(applied, given, batch_of(given))) {
    const Matrix l = cholesky_of(applied.recorder.tape, a);
    cells.append(applied["upper"].toBool() ? l.transposed().cells : l.cells);
    statuses.append((1 - applied.symbol({l.cells.back()}).gt(0)).cells());
  }
  return {applied.symbol(cells), applied.symbol(statuses)};
}

/// `solve(a, b)` for each pair of matrices. With no `right` side, b is the identity.
Symbol each_system(const Applied& applied, const Tensor& left, const Tensor& right,
                   at::IntArrayRef batch, const auto& solve) {
  const std::vector<Matrix> a = matrices(applied, left, batch);
  const std::vector<Matrix> b = right.defined()
                                    ? matrices(applied, right, batch)
                                    : std::vector(a.size(), Matrix::identity(left.size(-1)));
  const bool is_left = applied["left"].toOptional<bool>().value_or(true);
  Cells cells;
  for (std::size_t k = 0; k < a.size(); ++k) {
    cells.append(is_left ? solve(a[k], b[k]).cells
                         : solve(a[k].transposed(), b[k].transposed()).transposed().cells);
  }
  return applied.symbol(cells);
}

std::vector<Symbol> solve_triangular(const Applied& applied) {
  const Tensor& result = applied.results[0];
  if (result.numel() * applied.tensor(0).size(-1) > most_solved_products) return {};
  const bool is_upper = applied["upper"].toBool() == applied["left"].toBool();
  return {each_system(applied, applied.tensor(0), applied.tensor(1), batch_of(result),
                      [&](const Matrix& a, const Matrix& b) {
                        return substituted(applied.recorder.tape, a, b, is_upper,
                                           applied["unitriangular"].toBool());
                      })};
}

/// For cholesky_solve and cholesky_inverse.
std::vector<Symbol> solve_factored(const Applied& applied) {
  const Tensor& result = applied.results[0];
  if (2 * result.numel() * result.size(-2) > most_solved_products) return {};
  Tape& tape = applied.recorder.tape;
  const bool inverts = applied.name == "cholesky_inverse";
  return {
      each_system(applied, applied.tensor(inverts ? 0 : 1), inverts ? Tensor() : applied.tensor(0),
                  batch_of(result), [&](const Matrix& factor, const Matrix& b) {
                    const Matrix l = applied["upper"].toBool() ? factor.transposed() : factor;
                    return substituted(tape, l.transposed(), substituted(tape, l, b, false), true);
                  })};
}

/// For linalg_solve and linalg_inv. A singular matrix gives NaN, and no status.
std::vector<Symbol> solve_any(const Applied& applied) {
  const Tensor a = applied.tensor(0);
  const Tensor& result = applied.results[0];
  if (!can_pivot(a, result)) return {};
  const torch::AutoGradMode keeps_gradient(true);
  Tensor b = applied.name == "linalg_inv_ex" ? Tensor() : applied.tensor(1);
  const bool is_vector = b.defined() && (b.dim() == 1 || b.sizes() == batch_of(a, 1));
  if (is_vector) b = b.unsqueeze(-1);
  std::vector all(applied.results.size(), applied.symbol({unknown_cell}));
  all.front() = each_system(applied, a, b, batch_of(result, is_vector ? 1 : 2),
                            [&](const Matrix& left, const Matrix& right) {
                              return solved(applied.recorder.tape, left, right);
                            });
  all.back() = 0;
  return all;
}

/// The determinant, or its sign and the log of its size.
std::vector<Symbol> determinant(const Applied& applied) {
  const Tensor given = applied.tensor(0);
  if (!can_pivot(given, given)) return {};
  const bool in_logs = applied.name == "_linalg_slogdet";
  Cells products;
  Cells logs;
  for (Matrix& a : matrices(applied, given, batch_of(given))) {
    Matrix none(a.rows, 0);
    Symbol product = eliminate(applied.recorder.tape, a, none);
    Symbol total = 0;
    for (std::int64_t i = 0; i < a.rows; ++i) {
      const Symbol pivot = applied.symbol({a(i, i)});
      product = product * (in_logs ? pivot.sign() : pivot);
      if (in_logs) total = total + pivot.abs().log();
    }
    products.append(product.cells());
    logs.append(total.cells());
  }
  if (!in_logs) return {applied.symbol(products)};
  return {applied.symbol(products), applied.symbol(logs)};
}

/// Taylor's series of a / 2^20, squared 20 times, which holds to 1e-12 for entries up to 200.
/// While it is near the identity, only its difference from that is kept.
std::vector<Symbol> exponential(const Applied& applied) {
  constexpr int halvings = 20;
  const Tensor given = applied.tensor(0);
  const std::int64_t n = given.size(-1);
  if (n > 6 || halvings * given.numel() * n > 2 * most_solved_products) return {};
  Tape& tape = applied.recorder.tape;
  const auto times = [&](double factor, Matrix m) {
    m.cells = (factor * applied.symbol(m.cells)).cells();
    return m;
  };
  Cells cells;
  for (const Matrix& a : matrices(applied, given, batch_of(given))) {
    const Matrix small = times(std::exp2(-halvings), a);
    Matrix e = small;
    for (const double order : {4, 3, 2}) e = plus_product(tape, small, 1 / order, small, e);
    for (int k = 0; k < halvings - 8; ++k) e = plus_product(tape, times(2, e), 1, e, e);
    for (std::int64_t i = 0; i < n; ++i) e(i, i).offset += 1;
    for (int k = 0; k < 8; ++k) e = plus_product(tape, Matrix(n, n), 1, e, e);
    cells.append(e.cells);
  }
  return {applied.symbol(cells)};
}

}  // namespace

std::vector<Symbol> by_factors(const Applied& applied) {
  static const std::unordered_map<std::string_view, std::vector<Symbol> (*)(const Applied&)> rules{
      {"linalg_cholesky_ex", cholesky},   {"linalg_solve_triangular", solve_triangular},
      {"cholesky_solve", solve_factored}, {"cholesky_inverse", solve_factored},
      {"_linalg_solve_ex", solve_any},    {"linalg_inv_ex", solve_any},
      {"_linalg_det", determinant},       {"_linalg_slogdet", determinant},
      {"linalg_matrix_exp", exponential}};
  const auto rule = rules.find(applied.name);
  return rule == rules.end() ? std::vector<Symbol>() : rule->second(applied);
}

}  // namespace gvi::detail
