#include "model/coefficients.hpp"

#include <ATen/CPUGeneratorImpl.h>

#include <nlohmann/json.hpp>

#include "base/memory.hpp"
#include "base/numerics.hpp"
#include "catalogue/catalogue.hpp"
#include "gvi/random.hpp"
#include "model/figures.hpp"
#include "pieces/family/gaussian_algebra.hpp"
#include "table/encode/schema.hpp"
#include "table/io/json.hpp"

namespace gvi::detail {
namespace {

/// What each set of coefficients belongs to: a target's mean or log rate, or a class's log odds
/// against the first.
std::vector<std::string> output_names(const ModelState& state) {
  const std::vector<std::string>& classes = state.encoding.classes();
  if (classes.empty() || state.settings.likelihood == "ordered") {
    std::vector<std::string> names = state.encoding.target_names();
    names.resize(state.members[0].likelihood->predicted());
    return names;
  }
  std::vector<std::string> names(classes.begin() + 1, classes.end());
  for (std::string& name : names) name += " against " + classes[0];
  return names;
}

/// Output `k`'s coefficients are `offset + map w`, for its column `w` of the block. The intercept
/// is last, but under a formula first.
struct Units {
  Units(const ModelState& state, std::int64_t k) {
    const auto& [shift, scale] = state.inputs;
    const std::int64_t inputs = shift.size(0);
    const std::int64_t target = state.encoding.classes().empty() ? k : 0;
    map = torch::constant_pad_nd(1 / scale, {0, 1}, 1).diag();
    map[inputs].slice(0, 0, inputs).copy_(-shift / scale);
    map *= state.targets.scale[target];
    offset = torch::constant_pad_nd(state.targets.shift.narrow(0, target, 1), {inputs, 0});
    // Only the prior pins down all of a column's levels at once, so they are measured from the
    // first.
    std::vector<std::int64_t> shown;
    std::int64_t first = 0;
    for (const ColumnCode& code : schema_of(state.encoding).inputs) {
      const auto levels = std::ssize(code.categories);
      if (levels > 0) {
        map[inputs].add_(map[first]);
        map.slice(0, first + 1, first + levels).sub_(map[first]);
      }
      const auto end = first + static_cast<std::int64_t>(code.width());
      for (std::int64_t j = first + (levels > 0 ? 1 : 0); j < end; ++j) {
        shown.push_back(j);
        names.push_back(state.encoding.input_names()[j]);
      }
      first = end;
    }
    shown.insert(state.formula ? shown.begin() : shown.end(), inputs);
    names.insert(state.formula ? names.begin() : names.end(), state.formula ? "(Intercept)"
                                                              : inputs == 0 ? "mean"
                                                                            : "intercept");
    map = map.index_select(0, torch::tensor(shown));
    offset = offset.index_select(0, torch::tensor(shown));
  }

  Tensor map;
  Tensor offset;
  std::vector<std::string> names;
};

/// Every coefficient is `offset + map w`, for the whole block `w`.
struct AllUnits {
  explicit AllUnits(const ModelState& state) {
    const std::int64_t outputs = state.members[0].likelihood->outputs();
    const Tensor identity = torch::eye(outputs, torch::kFloat64);
    const bool has_classes = !state.encoding.classes().empty();
    const std::vector<std::string> owners = output_names(state);
    std::vector<Tensor> maps;
    std::vector<Tensor> offsets;
    for (std::int64_t k = 0; k < std::ssize(owners); ++k) {
      const Units units(state, k);
      const Tensor output =
          has_classes && outputs > 1 ? identity[k + 1] - identity[0] : identity[k];
      maps.push_back(torch::kron(units.map, output.unsqueeze(0)));
      offsets.push_back(units.offset);
      const bool is_against =
          has_classes && !state.formula && state.settings.likelihood != "ordered";
      for (const std::string& name : units.names)
        names.push_back(owners.size() > 1 || is_against ? owners[k] + ": " + name : name);
    }
    map = torch::cat(maps);
    offset = torch::cat(offsets);
  }

  Tensor map;
  Tensor offset;
  std::vector<std::string> names;
};

/// The block's distribution, if the model has just one and that is a Gaussian.
std::optional<Gaussian> only_gaussian(const ModelState& state) {
  if (state.members.size() > 1 || chains_of(state.settings) > 0) return std::nullopt;
  const auto q = random_tensors(state.members[0].network)[0].second->family()->gaussian();
  return q ? std::optional(q->to(torch::kFloat64)) : q;
}

/// At least `count` draws of the block from a family, or all that a sampler kept.
Tensor block_draws(const ModelState& state, std::int64_t count) {
  std::vector<Tensor> draws;
  for (const Member& member : state.members) {
    const auto [name, block] = random_tensors(member.network)[0];
    const auto& sampled = member.draws.network;
    const auto kept =
        std::ranges::find(sampled, name + ".family.mean", &NamedTensors::value_type::first);
    draws.push_back(on_host(kept != sampled.end()
                                ? kept->second
                                : block->sample(1 + count / std::ssize(state.members)))
                        .flatten(1));
  }
  return torch::cat(draws);
}

/// The columns of the table of coefficients: exact for one Gaussian, and else from draws.
NamedTensors summary_of(const ModelState& state, const AllUnits& units) {
  const torch::NoGradGuard no_grad;
  const auto q = only_gaussian(state);
  if (!q) {
    const RandomScope scope(0);
    return figures_of_draws(units.offset + block_draws(state, 10'000).mm(units.map.t()));
  }
  return figures_of(units.offset + units.map.mv(q->mean[0]),
                    variance_along(*q, units.map).flatten().sqrt(), state.degrees_of_freedom);
}

}  // namespace

std::vector<std::int64_t> first_levels(const Encoding& encoding) {
  std::vector<std::int64_t> found;
  std::int64_t first = 0;
  for (const ColumnCode& code : schema_of(encoding).inputs) {
    if (!code.categories.empty()) found.push_back(first);
    first += static_cast<std::int64_t>(code.width());
  }
  return found;
}

std::int64_t coefficient_count(const ModelState& state) {
  if (state.is_mixed()) return 0;
  const std::int64_t count = std::ssize(output_names(state)) * (state.inputs.shift.size(0) + 1);
  const bool has_draws = chains_of(state.settings) == 0 ||
                         chains_of(state.settings) * draws_per_chain(state.settings) > 1;
  return model_traits(state.settings).has_coefficients && state.features.empty() &&
                 state.members[0].likelihood->has_means_first() && has_draws &&
                 count <= most_coefficients
             ? std::ssize(output_names(state)) * std::ssize(Units(state, 0).names)
             : 0;
}

Tensor exact_coefficients(const ModelState& state, const Data& rows, const Tensor& weights,
                          const Cluster& cluster) {
  const Settings& settings = state.settings;
  if (coefficient_count(state) == 0) return {};
  const Likelihood& noise = state.members[0].likelihood;
  const auto* prior =
      random_tensors(state.members[0].network)[0].second->prior().as<GaussianPriorImpl>();
  if (!noise->is_gaussian() || prior == nullptr || settings.loss != "nll" || settings.predictive ||
      settings.divergence != Settings().divergence ||
      (is_deterministic(settings) && settings.prior == "weak"))
    return {};
  const std::int64_t size = state.inputs.shift.size(0) + 1;
  const double prior_precision = 1 / (prior->scale() * prior->scale());
  std::vector<Tensor> parts;
  for (std::int64_t k = 0; k < rows.y.size(1); ++k) {
    const Tensor sums = torch::zeros({size, size + 1}, torch::kFloat64);  // X'X beside X'y
    for (std::int64_t first = 0; first < rows.x.size(0); first += 4096) {
      const auto some = [&](const Tensor& t) { return on_host(t.slice(0, first, first + 4096)); };
      const Tensor x = torch::constant_pad_nd(some(rows.x), {0, size - rows.x.size(1)}, 1);
      const Tensor y = some(rows.y).narrow(1, k, 1);
      const Tensor counted =
          weights.defined() ? y.isfinite() * some(weights).unsqueeze(1) : y.isfinite();
      sums.addmm_((x * counted).t(), torch::cat({x, y.nan_to_num()}, 1));
    }
    if (cluster.size > 1) cluster.sum(sums);
    sums.mul_(settings.loss_weight / settings.divergence_weight[0] *
              std::exp(-noise->noise_log_variance()[k].item<double>()));
    const auto [root, status] = torch::linalg_cholesky_ex(
        sums.slice(1, 0, size) + prior_precision * torch::eye(size, torch::kFloat64));
    if (status.item<int>() != 0) return {};
    const Units units(state, k);
    const Tensor mean =
        torch::cholesky_solve(sums.slice(1, size) + prior_precision * prior->mean(), root)
            .flatten();
    const Tensor variance =
        torch::linalg_solve_triangular(root, units.map.t(), /*upper=*/false).square().sum(0);
    parts.push_back(torch::stack({units.offset + units.map.mv(mean), variance.sqrt(),
                                  variance * prior_precision / units.map.square().sum(1)},
                                 1));
  }
  return torch::cat(parts);
}

void record_intervals(ModelState& state, const FitSummary& summary) {
  const auto freedom = summary.figures.find("degrees_of_freedom");
  state.settings.intervals = freedom == summary.figures.end() ? "posterior" : "jackknife";
  if (freedom == summary.figures.end() || (!state.is_mixed() && coefficient_count(state) == 0))
    return;
  state.posterior_sd =
      state.is_mixed() ? state.targets.scale[0] * summary.tensors.at("posterior_sd")
                       : AllUnits(state).map.mm(summary.tensors.at("posterior_factor")).norm(2, 1);
  state.degrees_of_freedom = std::llround(std::min(freedom->second, 1e15));
}

Tensor draw_coefficients(const ModelState& state, std::int64_t draws, std::uint64_t seed) {
  if (coefficient_count(state) == 0)
    refuse("this model has no coefficients to draw; fit one with --model linear");
  positive("coefficient_draws", "draws", draws);
  const torch::NoGradGuard no_grad;
  const AllUnits units(state);
  require_memory(32 * static_cast<double>(draws) * static_cast<double>(units.map.size(1)),
                 text(draws, " draws"), "ask for fewer");
  const RandomScope scope(seed);
  Tensor all = block_draws(state, draws);
  all =
      all.index_select(0, normal({all.size(0)}).argsort().take(torch::arange(draws) % all.size(0)));
  if (const auto q = only_gaussian(state); q && state.degrees_of_freedom > 0) {
    const Tensor shape =
        all.new_full({draws, 1}, static_cast<double>(state.degrees_of_freedom) / 2);
    const Tensor precision =
        at::_standard_gamma(shape, at::detail::createCPUGenerator(next_seed())) / shape;
    all = q->mean + (all - q->mean) * precision.rsqrt();
  }
  return units.offset + all.mm(units.map.t());
}

Json describe_coefficients(const ModelState& state) {
  const AllUnits units(state);
  NamedTensors columns = summary_of(state, units);
  if (is_deterministic(state.settings))
    columns.emplace_back("posterior_sd",
                         state.posterior_sd.defined() ? state.posterior_sd : columns[1].second);
  if (state.exact.defined()) {
    columns.insert(columns.end(), {{"exact_mean", state.exact.select(1, 0)},
                                   {"exact_sd", state.exact.select(1, 1)},
                                   {"shrinkage", state.exact.select(1, 2)}});
  }
  add_ratios(columns, state.settings);
  Json list = Json::array();
  for (const std::string& name : units.names) list.push_back({{"name", name}});
  return with_figures(std::move(list), columns);
}

}  // namespace gvi::detail
