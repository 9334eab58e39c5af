#include "inference/blackbox/modes.hpp"

#include <deque>
#include <iomanip>
#include <numeric>

#include "base/messages.hpp"
#include "gvi/random.hpp"

namespace gvi::detail {
namespace {

using Vector = std::vector<double>;

constexpr std::int64_t start_count = 12;
constexpr std::int64_t most_searched = 300;  // parameters
constexpr std::int64_t most_searched_rows = 50'000;

double inner(const Vector& a, const Vector& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

Vector plus(Vector a, double factor, const Vector& b) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] += factor * b[i];
  return a;
}

/// L-BFGS with halved steps, in the units of `sds`. Returns the energy, or nothing if it is still
/// falling after a short search.
std::optional<double> descend(Energy& energy, const double* sds, double* point) {
  const std::size_t size = energy.size();
  int evaluations = 0;
  const auto at = [&](const Vector& x, Vector& slope) {
    double value = 0;
    for (std::size_t i = 0; i < size; ++i) point[i] = x[i] * sds[i];
    energy.evaluate_all(point, {&value, 1}, slope.data());
    for (std::size_t i = 0; i < size; ++i) slope[i] *= sds[i];
    ++evaluations;
    return value;
  };
  Vector x(size);
  for (std::size_t i = 0; i < size; ++i) x[i] = point[i] / sds[i];
  Vector slope(size);
  Vector next_slope(size);
  double value = at(x, slope);
  std::deque<std::pair<Vector, Vector>> memory;  // moves, and the changes in slope; newest first
  for (double reach = 1; std::isfinite(value) && evaluations < 120;) {
    if (inner(slope, slope) < 1e-3) return value;
    Vector move = slope;
    Vector shares;
    for (const auto& [s, y] : memory) {
      shares.push_back(inner(s, move) / inner(s, y));
      move = plus(std::move(move), -shares.back(), y);
    }
    const double scale = memory.empty() ? reach / std::sqrt(inner(slope, slope))
                                        : inner(memory[0].first, memory[0].second) /
                                              inner(memory[0].second, memory[0].second);
    for (double& each : move) each *= scale;
    for (std::size_t k = memory.size(); k-- > 0;) {
      const auto& [s, y] = memory[k];
      const double factor = shares[k] - inner(y, move) / inner(s, y);
      move = plus(std::move(move), factor, s);
    }
    double length = std::min(1.0, 4 * reach / std::sqrt(inner(move, move)));
    double next = 0;
    while ((next = at(plus(x, -length, move), next_slope)) >
           value - 1e-4 * length * inner(move, slope)) {
      if (evaluations >= 120) return std::nullopt;
      length /= 3;
    }
    memory.emplace_front(plus(Vector(size), -length, move), plus(next_slope, -1, slope));
    x = plus(std::move(x), 1, memory[0].first);
    reach = std::max(reach, length * std::sqrt(inner(move, move)));
    std::tie(value, slope) = std::tie(next, next_slope);
    if (!(inner(memory[0].first, memory[0].second) > 0)) {
      memory.clear();
      reach *= 3;
    }
    if (memory.size() > 6) memory.pop_back();
  }
  return std::nullopt;
}

/// A Latin hypercube over where the prior is high, along each axis through `centre`.
Tensor spread_starts(const BlackBoxProblem& problem, const Tensor& centre) {
  const std::int64_t size = centre.size(0);
  const Tensor steps = torch::arange(-3, 12, torch::kFloat64).exp2();
  const Tensor offsets = torch::cat({-steps.flip(0), steps}).unsqueeze(1);
  Tensor logs = centre.new_zeros({offsets.size(0), size});
  // Under autograd, a model of one draw would take too long, and its prior is taken for flat.
  if (problem.evaluator->is_recorded() || !is_of_one_draw(problem.model)) {
    const Tensor points = centre + offsets.unsqueeze(2) * torch::eye(size, torch::kFloat64);
    logs = -(*problem.evaluator)(Evaluator::Part::prior, points.flatten(0, 1))
                .select(1, 0)
                .view_as(logs);
    logs = logs.nan_to_num(-1e300, -1e300, -1e300);
  }
  const Tensor is_high = logs > logs.amax(0) - 4.5;
  const Tensor reach = (3 * centre.abs()).clamp_min(10);
  const Tensor low =
      torch::where(is_high[0], -reach, centre + torch::where(is_high, offsets, 0).amin(0));
  const Tensor high =
      torch::where(is_high[-1], reach, centre + torch::where(is_high, offsets, 0).amax(0));
  const Tensor levels =
      (normal({start_count, size}).argsort(0, /*descending=*/false).to(torch::kFloat64) + 0.5) /
      start_count;
  const Tensor starts = low + (high - low) * levels;
  const std::vector<FreeCoordinate> coordinates = coordinates_of(problem.model);
  for (std::int64_t j = 0; j < size; ++j) {
    if (coordinates[j].is_log) starts.select(1, j).copy_(centre[j] + 4 * levels.select(1, j) - 2);
  }
  return starts.contiguous();
}

/// The log of a mode's mass by Laplace's method, less a constant, unless the draws have been there.
std::optional<double> missed_mass(Energy& energy, const Tensor& mode, double value,
                                  const Tensor& theta) {
  const Tensor centre = theta.mean(0);
  const Tensor heights =
      energy(mode + torch::linspace(0, 1, 17, torch::kFloat64).unsqueeze(1) * (centre - mode))
          .first;
  if (heights.max().item<double>() < std::max(value, heights[-1].item<double>()) + 2) return {};
  const Tensor nudges = 0.01 * theta.std(0);
  const Tensor hessian =
      (energy(mode + nudges.diag()).second - energy(mode - nudges.diag()).second) /
      (2 * nudges.unsqueeze(1));
  const auto [root, status] = torch::linalg_cholesky_ex((hessian + hessian.t()) / 2);
  const auto size = static_cast<double>(mode.size(0));
  const auto nearest = (theta - mode).mm(root).square().sum(1).min().item<double>();
  if (status.item<int>() != 0 || !(nearest > size + 6 * std::sqrt(2 * size))) return {};
  return -value - root.diagonal().log().sum().item<double>();
}

}  // namespace

std::optional<Message> find_other_mode(BlackBoxProblem& problem, const Tensor& given) {
  const std::int64_t size = given.size(1);
  if (size > most_searched || given.size(0) < 2 * size ||
      rows_of(problem.data) > most_searched_rows)
    return std::nullopt;
  const RandomScope scope(0);
  const Tensor theta = on_host(given);
  const Tensor centre = theta.mean(0);
  const Tensor sds = theta.std(0);
  if (!(sds > 0).all().item<bool>()) return std::nullopt;
  const std::unique_ptr<Energy> energy = problem.BlackBoxProblem::energy();
  const Tensor starts = spread_starts(problem, centre);
  std::optional<double> seen_mass;
  for (const Tensor& mode : starts.unbind()) {
    const auto value = descend(*energy, sds.const_data_ptr<double>(), mode.data_ptr<double>());
    if (!value || ((mode - centre) / sds).abs().max().item<double>() < 1) continue;
    const auto mass = missed_mass(*energy, mode, *value, theta);
    if (mass && !seen_mass) {  // the same, for a Gaussian like the draws
      const Tensor energies =
          (*energy)(theta.slice(0, 0, std::nullopt, 1 + theta.size(0) / 100)).first;
      seen_mass = (std::get<1>(torch::linalg_slogdet(theta.t().cov().view({size, size}))) / 2 -
                   energies.median())
                      .item<double>() +
                  static_cast<double>(size) / 2;
    }
    if (!mass || !seen_mass || *mass < *seen_mass - 4) continue;
    const auto j = ((mode - centre) / sds).abs().argmax().item<std::int64_t>();
    const FreeCoordinate where = coordinates_of(problem.model)[j];
    return warning(
        "several-modes", "starts disagree: another one ends in a mode that the draws miss, ",
        std::setprecision(2), ((mode - centre) / sds)[j].abs().item<double>(), " sds away in ",
        where.name, ", which holds roughly ", std::lround(100 / (1 + std::exp(*seen_mass - *mass))),
        "% of the posterior. If it only relabels the parameters, order them. Otherwise "
        "rule one mode out with a bound or a prior, or report each on its own");
  }
  return std::nullopt;
}

}  // namespace gvi::detail
