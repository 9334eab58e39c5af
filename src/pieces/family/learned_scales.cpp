#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "gvi/family/prior.hpp"

namespace gvi {

LearnedScalePriorImpl::LearnedScalePriorImpl(std::int64_t inputs, std::int64_t outputs,
                                             const LearnedScaleOptions& options)
    : inputs_(detail::positive("gvi::LearnedScalePrior", "inputs", inputs)),
      outputs_(detail::positive("gvi::LearnedScalePrior", "outputs", outputs)),
      options_(options) {
  constexpr const char* where = "gvi::LearnedScalePrior";
  detail::positive(where, "scale", options.scale);
  std::vector<std::int64_t>& groups = options_.groups;
  if (!options.per_input) {
    groups.clear();
  } else if (groups.empty()) {
    groups.resize(inputs);
    std::iota(groups.begin(), groups.end(), 0);
  } else {
    detail::require(std::ssize(groups) == inputs, where, "the length of groups", groups.size(),
                    detail::text(inputs, ", one for each input"));
  }
  for (const std::int64_t group : groups)
    detail::require(group >= 0 && group < inputs, where, "a group", group,
                    detail::text("from 0 to ", inputs - 1));
  detail::require(options.factors.empty() || std::ssize(options.factors) == inputs, where,
                  "the length of factors", options.factors.size(),
                  detail::text(inputs, ", one for each input"));
  for (const double factor : options.factors) detail::positive(where, "a factor", factor);
  log_scales =
      torch::zeros({groups.empty() ? 1 : 2 + std::ranges::max(groups)}, torch::requires_grad());
  reset();
}

Gaussian LearnedScalePriorImpl::given_scales(const Tensor& like) const {
  const at::IntArrayRef block = like.sizes().slice(like.dim() - 2);
  detail::require(block[0] == 1 && block[1] == (inputs_ + 1) * outputs_, "gvi::LearnedScalePrior",
                  "the block's shape", block,
                  detail::text("that of a BayesLinear(", inputs_, ", ", outputs_, ") with a bias"));
  const std::int64_t fan_in = options_.per_input ? log_scales.size(0) - 1 : inputs_;
  Tensor lines =
      0.5 * log_scales[0] + std::log(options_.scale * std::sqrt(2 / static_cast<double>(fan_in)));
  if (options_.per_input) {
    const Tensor groups = torch::tensor(options_.groups).to(log_scales.device());
    lines = lines + log_scales.slice(0, 1).index_select(0, groups);
  }
  if (!options_.factors.empty())
    lines = lines + torch::tensor(options_.factors, torch::kFloat64).log().to(log_scales.options());
  const Tensor log_sd =
      torch::constant_pad_nd(lines.expand({inputs_}), {0, 1},
                             options_.centre.defined() ? std::log(options_.scale) : 0)
          .unsqueeze(1)
          .expand({-1, outputs_})
          .reshape({1, -1})
          .to(like.dtype());
  return {.mean = options_.centre.defined() ? options_.centre.to(log_sd.options()).expand_as(log_sd)
                                            : torch::zeros_like(log_sd),
          .log_scale = log_sd};
}

}  // namespace gvi
