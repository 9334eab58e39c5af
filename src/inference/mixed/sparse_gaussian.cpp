// Eigen orders the precision, and factors its sparse head. Crossed groups fill the last columns in
// completely, so LAPACK takes those as a dense tail, which is many times quicker.

#include "inference/mixed/sparse_gaussian.hpp"

#include <Eigen/SparseCholesky>
#include <span>
#include <unordered_map>

#include "base/memory.hpp"

namespace gvi::detail {
namespace {

using Index = std::int64_t;
using Sparse = Eigen::SparseMatrix<double, Eigen::ColMajor, Index>;
using RowMajor = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

struct Cholesky : Eigen::SimplicialLLT<Sparse, Eigen::Upper, Eigen::NaturalOrdering<Index>> {
  /// After analyzePattern(), the entries in a column of the factor.
  Index count(Index j) const {
    return m_matrix.outerIndexPtr()[j + 1] - m_matrix.outerIndexPtr()[j];
  }
};

Eigen::Map<RowMajor> mapped(const Tensor& matrix) {
  return {matrix.data_ptr<double>(), matrix.size(0), matrix.size(1)};
}

/// Eigen's own solve for sparse columns takes quadratic time to store them.
Sparse solved(const Sparse& lower, const Sparse& columns) {
  Sparse all(columns.rows(), columns.cols());
  for (Index j = 0; j < columns.cols(); ++j) {
    Eigen::VectorXd column = columns.col(j);
    lower.triangularView<Eigen::Lower>().solveInPlace(column);
    all.startVec(j);
    for (Index i = 0; i < column.size(); ++i) {
      if (column[i] != 0) all.insertBack(i, j) = column[i];
    }
  }
  all.finalize();
  return all;
}

/// From the lower triangle only.
void subtract_square(const Sparse& columns, Eigen::Map<RowMajor> matrix) {
  for (Index j = 0; j < columns.cols(); ++j) {
    const Index* rows = columns.innerIndexPtr();
    const double* values = columns.valuePtr();
    const Index first = columns.outerIndexPtr()[j];
    for (Index a = first; a < columns.outerIndexPtr()[j + 1]; ++a) {
      double* row = &matrix(rows[a], 0);
      const double value = values[a];
      for (Index b = first; b <= a; ++b) row[rows[b]] -= value * values[b];
    }
  }
}

Sparse stacked(const Sparse& top, const Sparse& bottom) {
  Sparse both(top.rows() + bottom.rows(), top.cols());
  both.reserve(top.nonZeros() + bottom.nonZeros());
  for (Index j = 0; j < top.cols(); ++j) {
    both.startVec(j);
    for (Sparse::InnerIterator entry(top, j); entry; ++entry)
      both.insertBack(entry.row(), j) = entry.value();
    for (Sparse::InnerIterator entry(bottom, j); entry; ++entry)
      both.insertBack(top.rows() + entry.row(), j) = entry.value();
  }
  both.finalize();
  return both;
}

/// The column from which a dense factor is quickest. A dense product costs far less than
/// a sparse one.
Index start_of_tail(const Sparse& upper) {
  constexpr const char* advice = "use fewer crossed groups";
  Cholesky pattern;
  try {
    pattern.analyzePattern(upper);
  } catch (const std::bad_alloc&) {
    refuse("the group effects' factor would not fit in memory; ", advice);
  }
  const Index size = upper.cols();
  Index head = 0;
  double least = HUGE_VAL;
  double bytes = 0;
  double entries = 0;
  double products = 0;
  for (Index j = 0; j <= size; ++j) {
    const auto rest = static_cast<double>(size - j);
    if (const double cost = products + (std::pow(rest, 3) / 120); cost < least)
      std::tie(head, least, bytes) = std::tuple(j, cost, (64 * entries) + (40 * rest * rest));
    const auto count = static_cast<double>(j < size ? pattern.count(j) : 0);
    entries += count;
    products += count * count;
  }
  require_memory(bytes, "the group effects' factor", advice);
  return head;
}

}  // namespace

struct SparseGaussian::Factor {
  /// Entries of the covariance that lie off the factor's pattern, as they are found.
  using Found = std::unordered_map<Index, double>;

  double in_tail(Index i, Index j) const {
    return tail_inverse[((i - head) * (size - head)) + j - head];
  }

  /// Takahashi's recursion (Takahashi, Fagan and Chen 1973), for i <= j.
  double derive(Index i, Index j, Found& found, int depth) const {
    Sparse::InnerIterator entry(lower, i);
    const double diagonal = entry.value();
    double sum = i == j ? 1 / diagonal : 0;
    for (++entry; entry; ++entry) sum -= entry.value() * covariance(entry.row(), j, found, depth);
    return sum / diagonal;
  }

  double covariance(Index a, Index b, Found& found, int depth = 0) const {
    const auto [i, j] = std::minmax(a, b);
    if (i >= head) return in_tail(i, j);
    const Index* first = lower.innerIndexPtr() + lower.outerIndexPtr()[i];
    const Index* end = lower.innerIndexPtr() + lower.outerIndexPtr()[i + 1];
    if (const Index* at = std::lower_bound(first, end, j); at != end && *at == j)
      return inverse[at - lower.innerIndexPtr()];
    if (depth > 1000) return 0;  // only a long chain of groups gets here, and it has forgotten
    if (const auto known = found.find((i * size) + j); known != found.end()) return known->second;
    return found[(i * size) + j] = derive(i, j, found, depth + 1);
  }

  /// The same for all of a column's entries, which reads each pair of them once.
  void invert_column(Index i, Found& found) {
    const Index first = lower.outerIndexPtr()[i];
    const Index end = lower.outerIndexPtr()[i + 1];
    const Index* rows = lower.innerIndexPtr();
    const double* values = lower.valuePtr();
    double* sums = inverse.data();
    sums[first] = 1 / values[first];
    for (Index a = first + 1; a < end; ++a) {
      const auto add = [&](const auto& with) {
        double own = sums[a] + (with(rows[a]) * values[a]);
        for (Index b = a + 1; b < end; ++b) {
          const double entry = with(rows[b]);
          own += entry * values[b];
          sums[b] += entry * values[a];
        }
        sums[a] = -own / values[first];
      };
      if (rows[a] >= head) {
        add([&](Index j) { return in_tail(rows[a], j); });
      } else {
        add([&](Index j) { return covariance(rows[a], j, found); });
      }
      sums[first] -= values[a] * sums[a];
    }
    sums[first] /= values[first];
  }

  void invert() {
    tail_covariance = tail.cholesky_inverse().t().contiguous();
    tail_inverse = tail_covariance.data_ptr<double>();
    inverse.assign(lower.nonZeros(), 0);
    Found found;
    for (Index i = head; i-- > 0;) invert_column(i, found);
  }

  /// L'^-1 x in place, and then in the caller's order.
  Tensor backward(const Tensor& x) const {
    const Tensor last = x.slice(0, head);
    last.copy_(torch::linalg_solve_triangular(tail.t(), last, /*upper=*/true));
    auto rows = mapped(x);
    for (Index i = head; i-- > 0;) {
      Sparse::InnerIterator entry(lower, i);
      const double diagonal = entry.value();
      for (++entry; entry; ++entry) rows.row(i) -= entry.value() * rows.row(entry.row());
      rows.row(i) /= diagonal;
    }
    return x.index_select(0, place);
  }

  Index size = 0;
  Index head = 0;
  Tensor place;                 // of each of the caller's coordinates, in the factor's order
  Sparse upper;                 // the precision, in that order
  Tensor source;                // for each of its entries, the number of its key
  Sparse lower;                 // the factor's first `head` columns
  Tensor tail;                  // and the rest of it
  std::vector<double> inverse;  // the covariance, on the pattern of `lower`
  Tensor tail_covariance;
  const double* tail_inverse = nullptr;
};

SparseGaussian::SparseGaussian(Index size, const Tensor& keys)
    : factor_(std::make_unique<Factor>()) {
  Factor& f = *factor_;
  f.size = size;
  f.place = torch::arange(size);
  const auto matrix_in = [&](const Index* place) {
    std::vector<Eigen::Triplet<double, Index>> entries;
    entries.reserve(keys.size(0));
    for (const Index key : std::span(keys.const_data_ptr<Index>(), keys.size(0))) {
      const auto [i, j] = std::minmax(place[key / size], place[key % size]);
      entries.emplace_back(i, j, static_cast<double>(entries.size()));
    }
    Sparse matrix(size, size);
    matrix.setFromTriplets(entries.begin(), entries.end());
    return matrix;
  };
  auto* place = f.place.data_ptr<Index>();
  Eigen::PermutationMatrix<Eigen::Dynamic, Eigen::Dynamic, Index> order;
  if (size > 0) Eigen::AMDOrdering<Index>()(matrix_in(place), order);
  for (Index k = 0; k < size; ++k) place[order.indices()[k]] = k;
  f.upper = matrix_in(place);
  f.source = torch::tensor(at::ArrayRef(f.upper.valuePtr(), f.upper.nonZeros()), torch::kFloat64)
                 .to(torch::kLong);
  f.head = size > 0 ? start_of_tail(f.upper) : 0;
}

SparseGaussian::~SparseGaussian() = default;

void SparseGaussian::factor(const Tensor& values) {
  Factor& f = *factor_;
  const Tensor ordered = values.index_select(0, f.source);
  std::copy_n(ordered.const_data_ptr<double>(), ordered.numel(), f.upper.valuePtr());
  const Index rest = f.size - f.head;
  bool is_sound = ordered.isfinite().all().item<bool>();
  const Tensor schur = values.new_zeros({rest, rest});
  mapped(schur) = Sparse(f.upper.bottomRightCorner(rest, rest)).transpose();
  if (Cholesky first; f.head > 0 && is_sound) {
    is_sound = first.compute(f.upper.topLeftCorner(f.head, f.head)).info() == Eigen::Success;
    if (is_sound) f.lower = first.matrixL();
  }
  if (f.head > 0 && rest > 0 && is_sound) {
    const Sparse below = solved(f.lower, f.upper.topRightCorner(f.head, rest)).transpose();
    f.lower = stacked(f.lower, below);
    subtract_square(below, mapped(schur));
  }
  const auto [tail, status] = torch::linalg_cholesky_ex(schur);
  if (!is_sound || status.item<int>() != 0)
    throw NumericalError("the group effects' precision is not positive definite");
  f.tail = tail;
  f.invert();
}

Tensor SparseGaussian::solve(const Tensor& columns) const {
  const Factor& f = *factor_;
  const Tensor x = columns.new_empty(columns.sizes()).index_copy_(0, f.place, columns);
  auto rows = mapped(x);
  for (Index i = 0; i < f.head; ++i) {
    Sparse::InnerIterator entry(f.lower, i);
    rows.row(i) /= entry.value();
    for (++entry; entry; ++entry) rows.row(entry.row()) -= entry.value() * rows.row(i);
  }
  const Tensor last = x.slice(0, f.head);
  last.copy_(torch::linalg_solve_triangular(f.tail, last, /*upper=*/false));
  return f.backward(x);
}

Tensor SparseGaussian::draw(const Tensor& noise) const {
  return factor_->backward(noise.clone(at::MemoryFormat::Contiguous));
}

Tensor SparseGaussian::covariance(const Tensor& keys) const {
  const Factor& f = *factor_;
  const Tensor wanted = keys.contiguous();
  Tensor all = torch::empty(keys.sizes(), torch::kFloat64);
  const auto* place = f.place.const_data_ptr<Index>();
  Factor::Found found;
  std::ranges::transform(std::span(wanted.const_data_ptr<Index>(), wanted.numel()),
                         all.data_ptr<double>(), [&](Index key) {
                           if (found.size() > 1'000'000) found.clear();
                           return f.covariance(place[key / f.size], place[key % f.size], found);
                         });
  return all;
}

double SparseGaussian::log_det_precision() const {
  auto sum = factor_->tail.diagonal().log().sum().item<double>();
  for (Index i = 0; i < factor_->head; ++i)
    sum += std::log(Sparse::InnerIterator(factor_->lower, i).value());
  return 2 * sum;
}

}  // namespace gvi::detail
