#include "gvi/models/names.hpp"

#include <charconv>

#include "gvi/divergence/classical.hpp"
#include "gvi/divergence/power.hpp"
#include "gvi/loss/density.hpp"
#include "gvi/loss/residual.hpp"
#include "gvi/loss/scores.hpp"
#include "named.hpp"

namespace gvi {
namespace detail {

Spec::Spec(std::string_view what, const std::string& text) : name(text.substr(0, text.find(':'))) {
  if (name.size() == text.size()) return;
  double value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + name.size() + 1, end, value);
  if (error != std::errc() || stop != end || !std::isfinite(value)) {
    refuse(what, " \"", text, "\": the part after the colon is not a number");
  }
  parameter = value;
}

std::size_t one_of(std::string_view what, const std::string& text,
                   std::initializer_list<std::string_view> choices) {
  const auto* found = std::ranges::find(choices, text);
  if (found != choices.end()) return found - choices.begin();
  std::string known;
  for (const std::string_view choice : choices)
    known += detail::text(known.empty() ? "" : ", ", choice);
  refuse(what, " is \"", text, "\", but must be one of ", known);
}

}  // namespace detail

Loss make_loss(const std::string& name, const Likelihood& likelihood) {
  return detail::choose<Loss>(
      "loss", name,
      {{"nll", [&](double) { return NllLoss(likelihood); }},
       {"beta:B", [&](double b) { return BetaLoss(likelihood, b); }, 1.25},
       {"gamma:G", [&](double g) { return GammaLoss(likelihood, g); }, 1.25},
       {"crps", [&](double) { return CrpsLoss(likelihood); }},
       {"energy", [&](double) { return EnergyLoss(likelihood); }},
       {"brier", [&](double) { return BrierLoss(likelihood); }},
       {"spherical", [&](double) { return SphericalLoss(likelihood); }},
       {"interval:A", [&](double a) { return IntervalLoss(likelihood, a); }, 0.1},
       {"hyvarinen", [&](double) { return HyvarinenLoss(likelihood); }},
       {"absolute", [](double) { return AbsoluteLoss(); }},
       {"huber:D", [](double d) { return HuberLoss(d); }, 1},
       {"quantile:T", [](double t) { return QuantileLoss(t); }, 0.5}});
}

Divergence make_divergence(const std::string& name) {
  return detail::choose<Divergence>(
      "divergence", name,
      {{"kl", [](double) { return KlDivergence(); }},
       {"renyi:A", [](double a) { return RenyiDivergence(a); }},
       {"beta:B", [](double b) { return BetaDivergence(b); }},
       {"gamma:G", [](double g) { return GammaDivergence(g); }},
       {"alpha:A", [](double a) { return AlphaDivergence(a); }},
       {"joint-beta:B", [](double b) { return BetaDivergence(b, Form::joint); }},
       {"joint-alpha:A", [](double a) { return AlphaDivergence(a, Form::joint); }},
       {"reverse-kl", [](double) { return ReverseKlDivergence(); }},
       {"jeffreys", [](double) { return JeffreysDivergence(); }},
       {"fisher", [](double) { return FisherDivergence(); }},
       {"wasserstein", [](double) { return WassersteinDivergence(); }}});
}

FamilyFactory make_family(const std::string& name) {
  const auto whole = [&](double value) {
    return static_cast<std::int64_t>(
        detail::require(value == std::floor(value) && std::abs(value) < 1e9, "family " + name,
                        "the parameter", value, "a small whole number"));
  };
  return detail::choose<FamilyFactory>(
      "family", name,
      {{"mean-field", [](double) { return mean_field(); }},
       {"full", [](double) { return full_covariance(); }},
       {"low-rank:R", [&](double r) { return low_rank(whole(r)); }, 4},
       {"flow:DEPTH", [&](double d) { return flow(whole(d)); }, 4}});
}

Prior make_prior(const std::string& name) {
  return detail::choose<Prior>(
      "prior", name,
      {{"gaussian:SCALE", [](double s) { return GaussianPrior(s); }, 1},
       {"laplace:SCALE", [](double s) { return LaplacePrior(s); }, 1},
       {"student-t:SCALE", [](double s) { return StudentTPrior(s); }, 1},
       {"mixture:SCALE", [](double s) { return ScaleMixturePrior(s, s / 10); }, 1}});
}

KernelFactory make_kernel(const std::string& name) {
  const std::size_t index =
      detail::one_of("kernel", name, {"rbf", "matern12", "matern32", "matern52"});
  return [index](std::int64_t inputs, const KernelOptions& options) -> Kernel {
    if (index == 0) return RbfKernel(inputs, options);
    return MaternKernel(inputs, static_cast<double>(index) - 0.5, options);
  };
}

}  // namespace gvi
