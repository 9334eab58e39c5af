#pragma once

#include <functional>
#include <string>

#include "gvi/blackbox/model.hpp"

namespace gvi {

/// A prior for named parameters, with the values that they may take. Its arguments may be numbers,
/// or tensors such as earlier parameters.
class Distribution {
 public:
  /// The log density of a share x, from log x and log(1 - x), which stay exact where x rounds to 1.
  using OfShare = std::function<Tensor(const Tensor& log_x, const Tensor& log_rest)>;

  struct Argument {
    Argument() = default;
    Argument(double number) : value(torch::scalar_tensor(number, torch::kFloat64)) {}
    Argument(Tensor tensor) : value(std::move(tensor)) {}
    Tensor value;
  };

  /// One of your own, over all numbers. It maps `[draws, count]` to terms `[draws, any]`.
  explicit Distribution(std::function<Tensor(const Tensor&)> log_density)
      : log_density_(std::move(log_density)) {}

  /// One from 0 to 1.
  static Distribution of_share(const OfShare& log_density);

  // As in Stan, these narrow the range and do not renormalise the density.
  Distribution above(const Argument& lower) const;
  Distribution below(const Argument& upper) const;
  /// Increasing. It may have a lower bound, but no upper one.
  Distribution ordered() const;
  /// Positive, with a sum of 1.
  Distribution simplex() const;

 private:
  friend class Parameters;

  std::function<Tensor(const Tensor&)> log_density_;
  OfShare of_share_;  // unless its range was narrowed
  Tensor lower_;
  Tensor upper_;
  bool is_ordered_ = false;
  bool is_simplex_ = false;
};

namespace dist {

using Argument = Distribution::Argument;

Distribution flat();
Distribution uniform(const Argument& lower, const Argument& upper);
Distribution normal(const Argument& mean, const Argument& sd);
Distribution student_t(const Argument& dof, const Argument& centre, const Argument& scale);
Distribution cauchy(const Argument& centre, const Argument& scale);
Distribution half_normal(const Argument& scale);
Distribution half_cauchy(const Argument& scale);
Distribution log_normal(const Argument& log_mean, const Argument& log_sd);
Distribution exponential(const Argument& rate);
Distribution gamma(const Argument& shape, const Argument& rate);
Distribution beta(const Argument& a, const Argument& b);
Distribution dirichlet(const Argument& concentration);

}  // namespace dist

namespace detail {
struct Definition;

/// What a message needs to know of one number in `theta`.
struct FreeCoordinate {
  std::string name;
  bool is_log = false;  // of a distance from a bound
};
}  // namespace detail

/// A batch of draws of a model's parameters. Each is `[draws, count]` in float64, so that a single
/// one broadcasts against the rows.
class Parameters {
 public:
  /// Declares `count` parameters, and returns their values.
  Tensor add(const std::string& name, const Distribution& prior, std::int64_t count = 1);
  /// Names a function of them, for the loss and the results.
  Tensor derive(const std::string& name, const Tensor& value);
  Tensor operator[](const std::string& name) const;
  /// The same as add(), with a map of your own from `size` free coordinates. It gives the values
  /// and the log of their prior density times the Jacobian, as terms `[draws, any]`.
  Tensor add(const std::string& name, std::int64_t size,
             const std::function<std::pair<Tensor, Tensor>(const Tensor&)>& map);

 private:
  friend struct detail::Definition;
  Parameters() = default;

  Tensor theta_;  // undefined while the parameters are being counted
  std::int64_t draws_ = 2;
  std::int64_t used_ = 0;
  std::vector<detail::FreeCoordinate> coordinates_;  // only while they are being counted
  Tensor log_density_;                               // of theta; undefined unless it is wanted
  NamedTensors values_;
};

/// A model whose `theta` holds the parameters' unconstrained coordinates, and whose prior includes
/// the Jacobian. `declare` must add the same parameters at every call. The loss is `[draws, rows]`.
BlackBoxModel named_model(std::function<void(Parameters&)> declare,
                          std::function<Tensor(const Parameters&, const Data& batch)> loss);

/// Each is `[rows]`.
struct RowTerms {
  Tensor losses;  // undefined if there are no data
  /// For leave_one_out, if they are not minus the losses. Any further losses belong to no row.
  Tensor log_densities = {};
};

/// The same, from one function that both declares the parameters and scores its own data, for a
/// single draw. Fit it with an empty `Data`. Python's models are of this kind.
BlackBoxModel one_draw_model(std::function<RowTerms(Parameters&)> define);

}  // namespace gvi
