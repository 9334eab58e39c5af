#include "catalogue/catalogue.hpp"
#include "fit/fit.hpp"
#include "inference/posterior/importance.hpp"
#include "inference/predict/target_kind.hpp"
#include "model/joint.hpp"

namespace gvi {

LeaveOneOut Model::leave_one_out(const Table& table) const {
  using namespace detail;
  ModelState state = *state_;
  const Loss own_loss = loss_of(state.settings, state.members[0].likelihood);
  if (!model_traits(state.settings).has_coefficients || state.all_members() > 1 ||
      !own_loss->likelihood() || state.settings.predictive || state.counted_rows != state.rows ||
      !state.prior_family.empty() || state.is_replayed || !state.named.weight.empty())
    refuse(
        "leaving rows out with no further fit needs one linear model, with a likelihood, no "
        "earlier model and no "
        "weights; use folds");
  require_values(own_loss, "leaving rows out with no further fit");
  const Dataset data = state.formula ? encode_rows(table, state.formula, {}, {})
                                     : encode_rows(table, state.encoding, {});
  RowChecksum checksum;
  checksum.add(data.x, data.y);
  if (state.checksum != 0 && state.checksum != (state.formula ? data.checksum : checksum.value()))
    refuse(table.source(),
           " does not hold the model's training rows, and only those can be left out");

  if (state.settings.intervals == "jackknife") {  // its covariance has replaced the posterior's
    state.settings.intervals = "posterior";
    state = fit_members(prepare(data, state.settings), state.settings, {});
  }
  const Member& member = state.members[0];
  const std::int64_t kept = chains_of(state.settings) * draws_per_chain(state.settings);
  const std::int64_t draws = kept > 0 ? kept : 4000;
  const torch::NoGradGuard no_grad;
  const FunctionSource source = functions_of(member, {.draws = draws, .seed = state.settings.seed});
  const Tensor x = state.network_inputs(data.x, dtype_of(state.settings));
  const Tensor y = (data.y - state.targets.shift) / state.targets.scale;
  const double weight =
      state.settings.loss_weight / state.settings.divergence_weight[0] * member.loss_weight;
  return leave_one_out_by_parts(data.rows(), draws, 1, [&](std::int64_t first, std::int64_t end) {
    const Targets some(y.slice(0, first, end), y.options());
    const Tensor both = source.by_draw(x.slice(0, first, end), [&](const Likelihood& likelihood,
                                                                   const Tensor& f) {
      const Tensor cells =
          likelihood->forecast(f)->log_density(some.values) - state.targets.scale.log();
      return torch::stack(
          {some.sum(cells), weight * loss_of(state.settings, likelihood)->evaluate(f, some)}, 2);
    });
    return std::pair(both.select(2, 0), both.select(2, 1));
  });
}

}  // namespace gvi
