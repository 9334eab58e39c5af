#include <torch/autograd.h>

#include "base/error.hpp"
#include "gvi/oracle/checks.hpp"
#include "gvi/random.hpp"

namespace gvi {

std::string Check::report() const {
  std::string lines;
  for (const std::string& problem : problems) lines += problem + '\n';
  return lines;
}

Check check_gradient(const std::function<Tensor()>& function, const std::vector<Tensor>& parameters,
                     const GradientCheckOptions& options) {
  constexpr const char* where = "gvi::check_gradient";
  detail::positive(where, "step", options.step);
  if (parameters.empty()) detail::refuse(where, ": there are no parameters to check");
  for (const Tensor& parameter : parameters) {
    detail::require(parameter.scalar_type() == torch::kFloat64 && parameter.requires_grad(), where,
                    "a parameter's dtype", parameter.dtype(), "float64, with requires_grad");
  }
  const auto evaluate = [&] {
    const RandomScope scope(0);
    return function();
  };
  const Tensor value = evaluate();
  detail::require(value.numel() == 1, where, "the function's shape", value.sizes(), "a scalar's");
  const std::vector<Tensor> gradients =
      value.requires_grad()
          ? torch::autograd::grad({value}, parameters, {}, false, false, /*allow_unused=*/true)
          : std::vector<Tensor>(parameters.size());

  const torch::NoGradGuard no_grad;
  Check check;
  for (std::size_t p = 0; p < parameters.size(); ++p) {
    const Tensor entries = parameters[p].view(-1);
    for (std::int64_t i = 0; i < entries.numel(); ++i) {
      const auto start = entries[i].item<double>();
      const auto at = [&](double offset) {
        entries[i].fill_(start + offset);
        const auto result = evaluate().item<double>();
        entries[i].fill_(start);
        return result;
      };
      const double numeric = (at(options.step) - at(-options.step)) / (2 * options.step);
      const double analytic = gradients[p].defined() ? gradients[p].flatten()[i].item<double>() : 0;
      const double size = std::max({1.0, std::abs(numeric), std::abs(analytic)});
      if (std::abs(numeric - analytic) <= options.tolerance * size) continue;
      check.problems.push_back(detail::text("parameter ", p, ", entry ", i, ": the gradient is ",
                                            analytic, " by autograd, but ", numeric,
                                            " by differences"));
      break;
    }
  }
  return check;
}

}  // namespace gvi
