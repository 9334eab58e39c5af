#include "model/joint.hpp"

#include "base/seed.hpp"
#include "catalogue/catalogue.hpp"
#include "gvi/random.hpp"

namespace gvi {

detail::FunctionSource detail::functions_of(const Member& member, const JointOptions& options,
                                            double logit_factor) {
  if (!member.mixed)
    return {member.network, member.likelihood, member.draws, options, logit_factor};
  const RandomScope scope(options.seed);
  const auto [draws, chosen] = member.mixed->drawn(options.draws);
  NamedTensors noise = member.draws.likelihood;
  for (auto& [name, values] : noise) values = values.index_select(0, chosen);
  return {
      [all = draws, seed = options.seed](const Tensor& rows) { return all->functions(rows, seed); },
      member.likelihood, noise, options};
}

Joint Model::predict_joint(const JointOptions& options) const {
  using namespace detail;
  const std::int64_t draws = positive("gvi::Model::predict_joint", "draws", options.draws);
  const bool has_classes = outcome_of(settings()) == Outcome::classes;
  const auto joint = std::make_shared<JointState>();
  joint->seed = options.seed + settings().seed;
  std::vector<std::pair<const ModelState*, const Member*>> all;
  for (const ModelState* fit : state_->fits()) {
    for (const Member& member : fit->members) all.emplace_back(fit, &member);
  }
  const std::int64_t members = std::ssize(all);
  const auto first = static_cast<std::int64_t>(mix(joint->seed, 0) % members);
  for (std::int64_t turn = 0; turn < std::min(members, draws); ++turn) {
    const auto [own, member] = all[(first + turn) % members];
    joint->sources.push_back(functions_of(
        *member,
        {.draws = (draws - turn + members - 1) / members, .seed = mix(joint->seed, 1 + turn)},
        has_classes ? state_->calibration.item<double>() : 1));
    joint->sources.back().inputs =
        [fit = std::shared_ptr<const ModelState>(state_, own)](const Tensor& given) {
          const Tensor x = fit->design(given);
          const std::int64_t width = fit->inputs.shift.size(0);
          require(x.dim() == 2 && x.size(1) == width, "gvi::Joint", "x's shape", x.sizes(),
                  text("[rows, ", width, "]"));
          return fit->network_inputs(x.cpu(), dtype_of(fit->settings));
        };
  }
  if (has_classes || predicted_names().size() != state_->encoding.target_names().size())
    return Joint(joint);
  joint->shift = state_->targets.shift;
  joint->scale = state_->targets.scale;
  if (settings().calibrate) {
    joint->stretch = state_->calibration;
    joint->centre = [state = state_](const Tensor& x) {
      return state->predict(state->design(x), {.differentiable = torch::GradMode::is_enabled()})
          .mean();
    };
  }
  return Joint(joint);
}

}  // namespace gvi
