// What is solved: parameters, a loss over rows, and a prior with its divergence. A problem knows no
// algorithm. A network, a GP and a user's own model are each one.
#pragma once

#include <span>

#include "gvi/objective.hpp"
#include "gvi/train/run.hpp"

namespace gvi {

struct FitOptions;
namespace detail {
struct Descent;
struct LinearModel;
}  // namespace detail

/// Minus the log density of the posterior under KL, over one flat vector of float64 coordinates on
/// the CPU. The problem may rescale its parameters to get them.
class Energy {
 public:
  virtual ~Energy() = default;

  std::int64_t size() const { return std::ssize(unit); }
  /// Where a search starts, `[size]`. With `afresh`, it is a random one like that.
  virtual Tensor start(bool afresh) const = 0;
  /// The energy `[count]` and its gradient at `points`, `[count, size]`, on every row. Where it
  /// cannot be computed, it is infinite and the gradient is 0.
  std::pair<Tensor, Tensor> operator()(const Tensor& points);
  /// The same with no tensor made, for as many points as there are `energies`.
  virtual void evaluate_all(const double* points, std::span<double> energies, double* slopes);
  /// The parameters' values at `points`, `[..., size]`, as Problem::drawn takes them.
  virtual Tensor theta_at(const Tensor& points);

  /// At one point, with no tensor made: the loss on `batch`, scaled up to all the rows, and minus
  /// the log prior. It sets `gradient` to that of their sum.
  virtual Epoch evaluate(std::span<const double> point, std::span<const std::int64_t> batch,
                         std::span<double> gradient) = 0;
  /// The parameters' values at the last evaluate().
  virtual std::span<const double> theta() const = 0;
  /// One that may run beside this on another thread, or null.
  virtual std::unique_ptr<Energy> copy() const { return nullptr; }

  std::int64_t rows = 1;
  std::vector<double> unit;       // the change in each parameter for a unit of its coordinate
  std::vector<double> precision;  // each coordinate's under the prior, or 0 if it is not known
  double cost_per_row = 0;        // in multiplications, or 0 if it is not known
  bool is_deep = false;           // whether it has layers, and so a curvature that varies
  std::vector<Decision> decisions;
};

/// Each view throws std::invalid_argument, with the reason, if the problem does not have it.
class Problem {
 public:
  virtual ~Problem() = default;

  /// For an algorithm that moves points.
  virtual std::unique_ptr<Energy> energy() = 0;
  /// The posterior whose draws are `theta`, `[chains, draws, size]`.
  virtual Posterior drawn(const Tensor& theta) = 0;
  /// The run calls this on any algorithm's draws, to warn if they cannot be trusted.
  virtual void check_draws(FitSummary& /*summary*/) {}

  /// For gvi's stochastic steps, which move a family's parameters.
  virtual std::unique_ptr<detail::Descent> descent(const FitOptions& options);
  /// For gvi's deterministic steps, if the outputs are linear in the parameters.
  virtual std::unique_ptr<detail::LinearModel> linear();
  /// The posterior that is the family as it stands.
  virtual Posterior fitted();

  /// What Posterior::save wrote for the same problem. A family is read into this problem's modules.
  /// As with torch::load, open only files that you trust.
  Posterior load(const std::filesystem::path& path);
};

/// The problem that fit() and sample_network() solve. The last two are as in FitOptions.
std::unique_ptr<Problem> make_problem(const Network& network, const Objective& objective,
                                      const Data& data, const Tensor& weights = {},
                                      std::int64_t output_dim = 0);

}  // namespace gvi
