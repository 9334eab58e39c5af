#include "model/coefficients.hpp"

#include "base/numerics.hpp"
#include "catalogue/catalogue.hpp"
#include "gvi/random.hpp"
#include "gvi/train/posterior.hpp"
#include "pieces/family/gaussian_algebra.hpp"
#include "table/encode/schema.hpp"
#include "table/io/json.hpp"

namespace gvi::detail {
namespace {

constexpr std::int64_t most_coefficients = 1000;

/// What each set of coefficients belongs to: a target's mean or log rate, or a class's log odds
/// against the first.
std::vector<std::string> output_names(const ModelState& state) {
  const std::vector<std::string>& classes = state.encoding.classes();
  if (classes.empty()) return state.encoding.target_names();
  std::vector<std::string> names(classes.begin() + 1, classes.end());
  for (std::string& name : names) name += " against " + classes[0];
  return names;
}

/// Output `k`'s coefficients are `offset + map w`, for its column `w` of the block. The intercept
/// is last.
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
    shown.push_back(inputs);
    names.emplace_back(inputs == 0 ? "mean" : "intercept");
    map = map.index_select(0, torch::tensor(shown));
    offset = offset.index_select(0, torch::tensor(shown));
  }

  Tensor map;
  Tensor offset;
  std::vector<std::string> names;
};

/// Exact for one Gaussian, and else from draws.
DrawSummary summary_of(const ModelState& state, std::int64_t k) {
  const torch::NoGradGuard no_grad;
  const Units units(state, k);
  const std::int64_t outputs = state.members[0].likelihood->outputs();
  const Tensor identity = torch::eye(outputs, torch::kFloat64);
  const bool is_contrast = !state.encoding.classes().empty() && outputs > 1;
  const Tensor map = torch::kron(
      units.map, (is_contrast ? identity[k + 1] - identity[0] : identity[k]).unsqueeze(0));
  const RandomScope scope(0);
  std::vector<Tensor> draws;
  for (const Member& member : state.members) {
    const auto [name, block] = random_tensors(member.network)[0];
    const auto& sampled = member.draws.network;
    if (const auto q = block->family()->gaussian();
        q && state.members.size() == 1 && sampled.empty()) {
      const Tensor mean = units.offset + map.mv(on_host(q->mean[0]));
      const Tensor sd = variance_along(q->to(torch::kFloat64), map).flatten().sqrt();
      return {.mean = mean,
              .sd = sd,
              .lower = mean - 1.959963984540054 * sd,
              .median = mean,
              .upper = mean + 1.959963984540054 * sd};
    }
    const auto kept =
        std::ranges::find(sampled, name + ".family.mean", &NamedTensors::value_type::first);
    const Tensor weights =
        kept != sampled.end() ? kept->second : block->sample(10'000 / std::ssize(state.members));
    draws.push_back(units.offset + on_host(weights).flatten(1).mm(map.t()));
  }
  return summarise(torch::cat(draws));
}

}  // namespace

std::int64_t coefficient_count(const ModelState& state) {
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
      settings.divergence != Settings().divergence)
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

Json describe_coefficients(const ModelState& state) {
  Json list = Json::array();
  if (coefficient_count(state) == 0) return list;
  const std::vector<std::string> names = Units(state, 0).names;
  const std::vector<std::string> outputs = output_names(state);
  for (std::int64_t k = 0; k < std::ssize(outputs); ++k) {
    const DrawSummary s = summary_of(state, k);
    for (std::int64_t j = 0; j < std::ssize(names); ++j) {
      Json entry{{"name", outputs.size() > 1 || !state.encoding.classes().empty()
                              ? outputs[k] + ": " + names[j]
                              : names[j]},
                 {"mean", s.mean[j].item<double>()},
                 {"sd", s.sd[j].item<double>()},
                 {"lower", s.lower[j].item<double>()},
                 {"upper", s.upper[j].item<double>()}};
      if (state.exact.defined()) {
        const Tensor exact = state.exact[std::ssize(list)];
        entry.update({{"exact_mean", exact[0].item<double>()},
                      {"exact_sd", exact[1].item<double>()},
                      {"shrinkage", exact[2].item<double>()}});
      }
      list.push_back(std::move(entry));
    }
  }
  return list;
}

}  // namespace gvi::detail
