#include "model/group_effects.hpp"

#include <ATen/CPUGeneratorImpl.h>

#include <nlohmann/json.hpp>

#include "base/memory.hpp"
#include "gvi/random.hpp"
#include "model/figures.hpp"

namespace gvi::detail {
namespace {

/// Student's t takes whole degrees of freedom, and beyond a thousand is as good as a normal.
Tensor whole_freedom(const MixedPosterior& posterior) {
  return posterior.freedom.slice(0, 0, posterior.layout.fixed).round().clamp_max(1000);
}

Json fixed_effects(const ModelState& state, const MixedPosterior& posterior, double unit) {
  const std::int64_t count = posterior.layout.fixed;
  const Tensor values = unit * posterior.coefficients.slice(1, 0, count);
  Json list = Json::array();
  for (std::int64_t j = 0; j < count; ++j) {
    NamedTensors figures =
        posterior.is_sampled()
            ? figures_of_draws(values.narrow(1, j, 1))
            : figures_of(values.select(1, j),
                         unit * posterior.dense_factor.narrow(0, j, 1).norm(2, 1),
                         whole_freedom(posterior)[j].item<std::int64_t>());
    if (state.posterior_sd.defined())
      figures.emplace_back("posterior_sd", state.posterior_sd.narrow(0, j, 1));
    add_ratios(figures, state.settings);
    list.push_back(
        with_figures(Json::array({{{"name", state.encoding.input_names()[j]}}}), figures)[0]);
  }
  return list;
}

/// `draws` is `[draws]`. One alone is a point estimate.
Json scale_entry(const std::string& group, const std::string& name, const Tensor& draws) {
  NamedTensors figures{{"mean", draws.reshape({-1})}};
  if (draws.numel() > 1) (figures = figures_of_draws(draws.reshape({-1, 1}))).resize(4);
  return with_figures(Json::array({{{"group", group}, {"name", name}}}), figures)[0];
}

Json scales_of(const ModelState& state, const MixedPosterior& posterior, double unit) {
  const Formula& formula = *state.formula;
  Json list = Json::array();
  for (std::size_t t = 0; t < posterior.factors.size(); ++t) {
    const std::string group = formula.terms().groups[t].name();
    const std::vector<std::string>& names = formula.effect_names[t];
    const Tensor sds = posterior.factors[t].norm(2, 2, /*keepdim=*/true);
    const Tensor correlations = (posterior.factors[t] / sds).bmm((posterior.factors[t] / sds).mT());
    for (std::int64_t i = 0; i < std::ssize(names); ++i)
      list.push_back(scale_entry(group, "sd " + names[i], unit * sds.select(1, i)));
    for (std::int64_t i = 0; i < std::ssize(names) && posterior.layout.groups[t].is_correlated;
         ++i) {
      for (std::int64_t j = 0; j < i; ++j)
        list.push_back(scale_entry(group, text("cor ", names[j], ", ", names[i]),
                                   correlations.select(2, j).select(1, i)));
    }
  }
  const Member& member = state.members[0];
  if (const Tensor noise = member.likelihood->noise_log_variance(); noise.defined()) {
    const Tensor draws =
        member.draws.likelihood.empty() ? noise.detach() : member.draws.likelihood[0].second;
    list.push_back(scale_entry("Residual", member.likelihood->is_gaussian() ? "sd" : "scale",
                               unit * (draws / 2).exp()));
  }
  for (const auto& [name, values] : member.likelihood->summary()) {
    for (std::int64_t k = 0; k < values.numel(); ++k)
      list.push_back(scale_entry("Likelihood", values.numel() > 1 ? text(name, " ", k + 1) : name,
                                 values[k].detach().to(torch::kFloat64)));
  }
  for (std::size_t k = 0; k < formula.terms().smooths.size(); ++k)
    list.push_back(scale_entry(formula.terms().smooths[k].written(), "effective parameters",
                               posterior.smooth_freedom[static_cast<std::int64_t>(k)]));
  return list;
}

Json effects_of(const Formula& formula, const MixedPosterior& posterior, double unit) {
  Json list = Json::array();
  if (posterior.factors.empty()) return list;
  for (std::size_t t = 0; t < posterior.factors.size(); ++t) {
    const std::string group = formula.terms().groups[t].name();
    for (const std::string& level : formula.level_names(t)) {
      for (const std::string& name : formula.effect_names[t])
        list.push_back({{"group", group}, {"level", level}, {"name", name}});
    }
  }
  NamedTensors figures =
      posterior.is_sampled()
          ? figures_of_draws(unit * posterior.effects)
          : figures_of(unit * posterior.effects[0], unit * posterior.effect_variances().sqrt(), 0);
  figures.resize(4);
  return with_figures(std::move(list), figures);
}

}  // namespace

void describe_mixed(const ModelState& state, Json& facts) {
  const MixedPosterior& posterior = *state.members[0].mixed;
  const auto unit = state.targets.scale[0].item<double>();
  if (posterior.layout.fixed > 0) facts["posterior"] = fixed_effects(state, posterior, unit);
  facts["scales"] = scales_of(state, posterior, unit);
  facts["group_effects"] = effects_of(*state.formula, posterior, unit);
  facts["unusual_groups"] = Json::array();
  for (const auto& [term, level, discounted, distance] : state.unusual) {
    const Json& effect = facts["group_effects"][posterior.layout.first_effect(term) +
                                                (level * posterior.layout.groups[term].width)];
    facts["unusual_groups"].push_back({{"group", effect["group"]},
                                       {"level", effect["level"]},
                                       {"discounted", discounted},
                                       {"distance", distance}});
  }
}

// One uniform draw sets every coefficient's Student scale, so they keep their correlations.
Tensor draw_fixed_effects(const ModelState& state, std::int64_t draws, std::uint64_t seed) {
  const MixedPosterior& posterior = *state.members[0].mixed;
  const std::int64_t count = posterior.layout.fixed;
  if (count == 0) refuse("this model has no coefficients to draw");
  require_memory(40 * static_cast<double>(positive("coefficient_draws", "draws", draws) *
                                          posterior.layout.dense()),
                 text(draws, " draws"), "ask for fewer");
  const RandomScope scope(seed);
  const std::int64_t kept = posterior.coefficients.size(0);
  Tensor all = posterior.coefficients
                   .index_select(0, normal({kept}).argsort().take(torch::arange(draws) % kept))
                   .slice(1, 0, count);
  if (!posterior.is_sampled()) {
    const Tensor shape = (whole_freedom(posterior) / 2).expand({draws, count}).contiguous();
    const Tensor sorted = std::get<0>(
        (at::_standard_gamma(shape, at::detail::createCPUGenerator(next_seed())) / shape).sort(0));
    const Tensor noise = normal({draws, posterior.layout.dense()}, torch::kFloat64);
    all = all + noise.mm(posterior.dense_factor.slice(0, 0, count).t()) *
                    sorted.index_select(0, normal({draws}).argsort()).rsqrt();
  }
  return state.targets.scale[0] * all;
}

std::vector<UnusualGroup> find_unusual_groups(const ModelState& state, const Dataset& data) {
  const MixedPosterior& posterior = *state.members[0].mixed;
  const MixedLayout& layout = posterior.layout;
  std::vector<std::int64_t> lines(state.discounted.size());
  std::ranges::transform(state.discounted, lines.begin(), &DiscountedRow::line);
  const Tensor is_discounted =
      torch::isin(data.lines, torch::tensor(lines, torch::kLong)).to(torch::kFloat64);
  const MixedRows rows(layout, data.x);
  std::vector<UnusualGroup> found;
  for (std::int64_t t = 0; t < std::ssize(layout.groups); ++t) {
    const auto [levels, width, is_correlated] = layout.groups[t];
    const Tensor sizes = rows.levels[t].bincount({}, levels);
    const Tensor shares = rows.levels[t].bincount(is_discounted, levels) / sizes.clamp_min(1);
    const Tensor means = posterior.effects.narrow(1, layout.first_effect(t), levels * width)
                             .mean(0)
                             .view({levels, width});
    const Tensor covariance = posterior.factors[t].bmm(posterior.factors[t].mT()).mean(0);
    const Tensor squares = (means * means.mm(covariance.inverse())).sum(1);
    // By chance, about one group in a thousand is so far.
    const double far = static_cast<double>(width) + (9.5 * std::pow(width, 0.35));
    for (const Tensor& level :
         ((squares > far) | ((shares >= 0.5) & (sizes > 1))).nonzero().flatten().unbind()) {
      const auto k = level.item<std::int64_t>();
      found.push_back({t, k, shares[k].item<double>(), std::sqrt(squares[k].item<double>())});
    }
  }
  return found;
}

}  // namespace gvi::detail
