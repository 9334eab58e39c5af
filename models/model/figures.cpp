#include "model/figures.hpp"

#include <nlohmann/json.hpp>

#include "catalogue/catalogue.hpp"
#include "pieces/likelihood/location_scale.hpp"

namespace gvi::detail {
namespace {

/// Beyond this, Student's t is taken for a normal, whose 95% interval is under 0.02% narrower.
constexpr std::int64_t most_freedom = 10'000;

}  // namespace

NamedTensors figures_of_draws(const Tensor& draws) {
  const DrawSummary s = summarise(draws);
  return {{"mean", s.mean},
          {"sd", s.sd},
          {"lower", s.lower},
          {"upper", s.upper},
          {"p_negative", on_host(draws < 0).mean(0)},
          {"p_positive", on_host(draws > 0).mean(0)}};
}

NamedTensors figures_of(const Tensor& mean, const Tensor& sd, std::int64_t freedom) {
  const auto with_shape = [&](const auto& shape) -> NamedTensors {
    const Tensor reach = shape.quantile(0.975) * sd;
    return {{"mean", mean},
            {"sd", sd},
            {"lower", mean - reach},
            {"upper", mean + reach},
            {"p_negative", shape.cdf(-mean / sd).clamp(0, 1)},
            {"p_positive", shape.cdf(mean / sd).clamp(0, 1)}};
  };
  return freedom > 0 && freedom <= most_freedom
             ? with_shape(StudentShape{static_cast<double>(freedom)})
             : with_shape(NormalShape());
}

std::string ratio_of(const Settings& settings) {
  if (outcome_of(settings) == Outcome::classes || settings.likelihood == "binomial") return "odds";
  if (settings.likelihood == "log-normal" || settings.likelihood == "weibull") return "time";
  return outcome_of(settings) == Outcome::counts ? "rate" : "";
}

void add_ratios(NamedTensors& figures, const Settings& settings) {
  if (ratio_of(settings).empty()) return;
  const auto ratio = [&](std::size_t k) { return figures[k].second.clamp_max(700).exp(); };
  figures.insert(figures.end(),
                 {{"ratio", ratio(0)}, {"ratio_lower", ratio(2)}, {"ratio_upper", ratio(3)}});
}

Json with_figures(Json entries, const NamedTensors& figures) {
  for (const auto& [key, values] : figures) {
    const auto cells = values.accessor<double, 1>();
    for (std::int64_t j = 0; j < cells.size(0); ++j) entries[j][key] = cells[j];
  }
  return entries;
}

}  // namespace gvi::detail
