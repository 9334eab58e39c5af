#pragma once

#include <string>
#include <vector>

#include "dataset.hpp"

namespace gvi::detail {

struct Member {
  torch::nn::Sequential network = nullptr;
  Likelihood likelihood;
};

struct ModelState {
  static const ModelState& of(const Model& model) { return *model.state_; }
  static Model wrap(ModelState state) {
    return Model(std::make_shared<ModelState>(std::move(state)));
  }

  const Member& member(std::int64_t k) const;
  Predictive predict(const Tensor& x, PredictOptions options = {}) const;

  Settings settings;
  Encoding encoding;
  Scaling inputs;
  Scaling targets;
  std::vector<Member> members;
  std::string prior_family;  // the family of the posterior that is the prior, if one is
  Tensor calibration;        // [targets]: multiplies the spread or, for classes, the logits
  std::int64_t rows = 0;
  std::vector<Epoch> history;
  std::vector<DiscountedRow> discounted;
};

/// Fills in every "auto" and checks every name and size.
Settings resolve(Settings settings, const Encoding& encoding);
/// Whether this kind of model has a use for the setting of this name.
bool reads_setting(const Settings& settings, std::string_view name);
torch::ScalarType dtype_of(const Settings& settings);
FitOptions fit_options_of(const Settings& settings);
/// A lower bound on the numbers in one member.
double parameter_count(const Settings& settings, const Encoding& encoding);

/// An untrained member for `state`'s settings. `x` holds scaled inputs, for a GP's inducing points.
Member build_member(const ModelState& state, const Tensor& x);
Objective build_objective(const Settings& settings, const Member& member, std::int64_t rows);

/// The members alone: no calibration and no discounted rows. `settings` is resolved.
ModelState fit_members(const Dataset& data, const Settings& settings, const RunOptions& run);
/// The plan that fit_members would follow.
Plan plan_members(const Dataset& data, const Settings& settings, const RunOptions& run);
/// The whole fit. A `calibration` that is already known saves the cross-validation.
Model fit_model(const Dataset& data, const Settings& settings, const RunOptions& run,
                const Tensor& calibration = {});

}  // namespace gvi::detail
