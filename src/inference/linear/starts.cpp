#include "inference/linear/starts.hpp"

#include "gvi/random.hpp"

namespace gvi::detail {
namespace {

constexpr double sd_per_mad = 1.482602218505602;

Tensor residuals_of(const Design& design, const Tensor& centred_coefficients, const Tensor& y) {
  const Tensor slopes = centred_coefficients.slice(0, 0, -1);
  return y - design.x.mv(slopes) - (centred_coefficients[-1] - design.centre.dot(slopes));
}

/// For each fit, 1 for the rows that have the `count` lowest `scores`, `[fits, rows]`.
Tensor lowest(const Tensor& scores, std::int64_t count) {
  return torch::zeros_like(scores).scatter_(
      1, std::get<1>(scores.topk(count, 1, /*largest=*/false, /*sorted=*/false)), 1);
}

/// An input on which half of the rows or more have the same value, as an indicator or a spline's
/// basis does. Trimming could drop all of the other rows, and then never take them back. So its
/// coefficient is fitted to them by a median, as in Maronna and Yohai (2000).
struct SparseInput {
  SparseInput(const Tensor& column, double usual)
      : rows((column != usual).nonzero().squeeze(1)),
        values(column.index_select(0, rows) - usual) {}

  /// Takes its effect out of `residuals`, `[fits, rows]`, and returns the change in its
  /// coefficient.
  Tensor absorb(const Tensor& residuals) const {
    if (rows.numel() == 0) return residuals.new_zeros({residuals.size(0)});
    Tensor change = std::get<0>((residuals.index_select(1, rows) / values).median(1));
    residuals.index_add_(1, rows, change.outer(values), -1);
    return change;
  }

  Tensor rows;
  Tensor values;
};

/// The rows that each fit begins with: small random sets and, since those are seldom all sound
/// where inputs are many, the halves that are most central in some way.
Tensor first_sets(const Tensor& x, const Tensor& whitened, const Tensor& y, std::int64_t half) {
  const auto [rows, size] = std::pair(whitened.size(0), whitened.size(1));
  const auto farness = [](const Tensor& columns) {
    const Tensor distance = (columns - std::get<0>(columns.median(0))).abs();
    const Tensor unit = std::get<0>(distance.median(0));
    return torch::where(unit > 0, distance / unit, 0).square().sum(1);
  };
  const Tensor in_x = farness(x);
  const Tensor in_y = farness(y.unsqueeze(1));
  const std::int64_t tries =
      std::clamp<std::int64_t>(std::min(300'000 / rows, 50'000'000 / (rows * size * size)), 1, 500);
  return torch::cat(
      {y.new_ones({1, rows}),
       lowest(torch::stack({in_x, in_y, in_x + in_y, whitened.square().sum(1)}), half),
       lowest(normal({tries, rows}, y.options()), std::min(size + 1, rows))});
}

}  // namespace

PlainFit least_squares(const Design& design, const Tensor& y, const Tensor& weights) {
  const Tensor shares = weights / weights.sum();
  const Tensor mean = shares.dot(y);
  const Tensor coefficients =
      design.to_seen.t().mv(torch::cat({design.x.t().mv(shares * (y - mean)), mean.unsqueeze(0)}));
  const Tensor residuals = residuals_of(design, design.to_seen.mv(coefficients), y);
  return {coefficients, shares.dot(residuals.square()).item<double>()};
}

PlainFit least_trimmed_squares(const Design& design, const Tensor& y, const Tensor& rows) {
  const Tensor x = design.x.index_select(0, rows);
  const Tensor whitened = design.centred(x).mm(design.to_seen);
  const Tensor targets = y.index_select(0, rows);
  const auto rank = design.is_seen.sum().item<std::int64_t>();
  const std::int64_t count = rows.size(0);
  const std::int64_t half = std::min((count + rank + 1) / 2, count);

  const Tensor usual = std::get<0>(x.median(0));
  const Tensor is_sparse = 2 * (x == usual).sum(0) >= count;
  std::vector<std::pair<std::int64_t, SparseInput>> sparse;
  for (std::int64_t j = 0; j < x.size(1); ++j) {
    if (is_sparse[j].item<bool>())
      sparse.emplace_back(j, SparseInput(x.select(1, j), usual[j].item<double>()));
  }

  // Each round fits every set, and replaces it by the half of the rows that it fits best.
  const Tensor ridge = 1e-8 * torch::eye(design.size(), x.options());
  Tensor sets = first_sets(x, whitened, targets, half);
  Tensor fits;
  for (const std::int64_t kept : {1000, 1000, 5, 5, 5, 5, 5, 5, 1}) {
    const Tensor chosen = whitened.t() * sets.unsqueeze(1);
    fits = std::get<0>(torch::linalg_solve_ex(chosen.matmul(whitened) + ridge,
                                              chosen.matmul(targets).unsqueeze(2)))
               .squeeze(2);
    const Tensor residuals = targets - fits.mm(whitened.t());
    for (const auto& [j, input] : sparse) input.absorb(residuals);
    const Tensor squares = residuals.square().nan_to_num(1e300, 1e300);
    sets = lowest(squares, half);
    const Tensor best = (sets * squares).sum(1).argsort().slice(0, 0, kept);
    sets = sets.index_select(0, best);
    fits = fits.index_select(0, best);
  }

  // The rows that were searched may lack a rare level.
  const Tensor centred = design.to_seen.mv(fits[0]);
  const Tensor residuals = residuals_of(design, centred, y).unsqueeze(0);
  const Tensor change = torch::zeros_like(centred);
  for (const auto& [j, input] : sparse) {
    change[j] = SparseInput(design.x.select(1, j), usual[j].item<double>()).absorb(residuals)[0];
    change[-1] -= change[j] * usual[j];
  }
  const double for_few_rows = 1 + 5 / static_cast<double>(std::max<std::int64_t>(count - rank, 1));
  const auto typical = residuals[0].index_select(0, rows).abs().median().item<double>();
  return {(fits[0] + torch::linalg_solve(design.to_block, change)) * design.is_seen,
          std::pow(sd_per_mad * for_few_rows * typical, 2)};
}

}  // namespace gvi::detail
