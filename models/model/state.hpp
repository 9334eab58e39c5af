#pragma once

#include <string>
#include <vector>

#include "gvi/train/sample.hpp"
#include "inference/mixed/posterior.hpp"
#include "prepare/prepare.hpp"
#include "table/io/archive.hpp"

namespace gvi::detail {

struct Member {
  torch::nn::Sequential network = nullptr;
  Likelihood likelihood;
  Tensor loss_log_variance = {};  // [targets], if the loss has no likelihood and learns a scale
  NetworkDraws draws = {};        // if it was sampled; the two modules then hold only one of them
  double disagreement = 0;
  std::shared_ptr<const MixedPosterior> mixed = {};  // in place of the network
  double loss_weight = 1;  // that a mixed model found, beside the settings' own

  /// In scaled units. The latent is passed through `adjust`.
  Predictive predict(const Tensor& rows, const PredictOptions& options = {},
                     const std::function<Latent(const Latent&)>& adjust = std::identity()) const;
};

/// A level of a group term that a robust loss found odd.
struct UnusualGroup {
  std::int64_t term;
  std::int64_t level;
  double discounted;  // the share of its rows
  double distance;    // of its effects from 0, in their sds
};

struct ModelState {
  static const ModelState& of(const Model& model) { return *model.state_; }
  static Model wrap(ModelState state) {
    return Model(std::make_shared<ModelState>(std::move(state)));
  }

  bool is_mixed() const { return formula && formula->is_mixed(); }
  /// What the rest of this takes for a Model's rows `x`.
  Tensor design(const Tensor& x) const { return formula ? formula->design(x) : x; }
  const Member& member(std::int64_t k) const;
  /// What the network is given for unscaled rows. The last two are as for Features::of.
  Tensor network_inputs(const Tensor& x, torch::ScalarType dtype, const Extent* extent = nullptr,
                        std::optional<std::int64_t> first_row = {}) const;
  std::int64_t network_width() const {
    return features.empty() ? inputs.shift.size(0) : features.width();
  }
  /// Those that the first layer reads.
  std::int64_t first_width() const {
    return Treatments(settings).linear ? features.path().read : network_width();
  }
  /// This fit, and then its partners.
  std::vector<const ModelState*> fits() const;
  std::int64_t all_members() const;
  /// The features, or else the plain inputs by column.
  Features feature_groups() const {
    return features.empty() ? Features(encoding, inputs) : features;
  }
  Predictive predict(const Tensor& x, PredictOptions options = {}) const;
  /// Predicts from row `start` up to `end`, for one run of rows after another, in bounded memory.
  void predict_in_chunks(const Tensor& x, const PredictOptions& options,
                         const std::function<void(const Predictive&, std::int64_t start,
                                                  std::int64_t end)>& use) const;

  int format_version = newest_format_version;  // of the file that it came from, if any
  Settings settings;
  std::shared_ptr<const Formula> formula;  // if there is one, the encoding is that of its design
  Encoding encoding;
  Scaling inputs;
  Scaling targets;
  Features features;    // empty if the network takes the scaled inputs
  Extent input_extent;  // of all the rows so far, an earlier model's too
  std::vector<Member> members;
  std::string prior_family;  // the family of the posterior that is the prior, if one is
  Tensor calibration;        // [targets]: multiplies the spread or, for classes, the logits
  std::int64_t rows = 0;
  std::int64_t counted_rows = 0;  // what they count as, with their weights
  std::int64_t earlier_rows = 0;  // those that the prior had learned its noise from
  std::vector<Epoch> history;
  std::vector<double> validation;  // each epoch's score, if rows were held out
  std::int64_t best_epoch = 0;
  std::vector<DiscountedRow> discounted;
  std::vector<UnusualGroup> unusual;
  Tensor exact =
      {};  // [coefficients, 3], if the model is conjugate: the mean, the sd and the shrinkage
  Tensor posterior_sd = {};  // [coefficients], if the jackknife has replaced the family's own
  std::int64_t degrees_of_freedom = 0;  // of the coefficients' Student's t; 0 for a normal
  bool is_replayed = false;             // whether it is an update of a sampled model
  RowColumns named;
  std::uint32_t checksum = 0;  // of the training rows; 0 if that is unknown
  /// If it was sampled: where the rows lay, so that an update can draw rows like them.
  Tensor regions = {};
  /// Sampled fits of the same rows and scaling, whose members are mixed equally with these.
  std::vector<ModelState> partners;
};

/// Fills in every "auto" and checks every name and size.
Settings resolve(Settings settings, const Encoding& encoding);
torch::ScalarType dtype_of(const Settings& settings);
FitOptions fit_options_of(const Settings& settings);
/// A lower bound on the numbers in one member.
double parameter_count(const Settings& settings, const Encoding& encoding, std::int64_t inputs);
/// Kept from each chain.
std::int64_t draws_per_chain(const Settings& settings);

/// Whether the members of two fits can be mixed, given the same rows.
bool can_mix(const Settings& a, const Settings& b);

/// An untrained member for `state`'s settings; a mixed model's has only its likelihood. `x` holds
/// scaled inputs, for a GP's inducing points.
Member build_member(const ModelState& state, const Tensor& x);
/// The loss that the settings name.
Loss loss_of(const Settings& settings, const Likelihood& likelihood);
Objective build_objective(const Settings& settings, const Member& member, const Loss& loss,
                          std::int64_t rows);
/// Adds a constant to each of the network's outputs.
void shift_outputs(const torch::nn::Sequential& network, const Tensor& offsets);

}  // namespace gvi::detail
