#include "base/seed.hpp"
#include "catalogue/catalogue.hpp"
#include "inference/joint/source.hpp"
#include "model/state.hpp"

namespace gvi {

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
    joint->sources.emplace_back(member->network, member->likelihood, member->draws,
                                JointOptions{.draws = (draws - turn + members - 1) / members,
                                             .seed = mix(joint->seed, 1 + turn)},
                                has_classes ? state_->calibration.item<double>() : 1);
    joint->sources.back().inputs =
        [fit = std::shared_ptr<const ModelState>(state_, own)](const Tensor& x) {
          const std::int64_t width = fit->inputs.shift.size(0);
          require(x.dim() == 2 && x.size(1) == width, "gvi::Joint", "x's shape", x.sizes(),
                  text("[rows, ", width, "]"));
          return fit->network_inputs(x.cpu(), dtype_of(fit->settings));
        };
  }
  if (has_classes) return Joint(joint);
  joint->shift = state_->targets.shift;
  joint->scale = state_->targets.scale;
  if (settings().calibrate) {
    joint->stretch = state_->calibration;
    joint->centre = [state = state_](const Tensor& x) {
      return state->predict(x, {.differentiable = torch::GradMode::is_enabled()}).mean();
    };
  }
  return Joint(joint);
}

}  // namespace gvi
