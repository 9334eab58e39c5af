#pragma once

#include <string>
#include <vector>

#include "gvi/models/model.hpp"

namespace gvi::detail {

/// (value - shift) / scale, for each column.
struct Scaling {
  /// `method` is standard, trimmed, robust or none. NaN cells are left out.
  static Scaling learn(const Tensor& columns, const std::string& method,
                       const std::vector<std::string>& names);
  Tensor apply(const Tensor& columns, torch::ScalarType dtype) const;

  Tensor shift;
  Tensor scale;
};

/// What a fit needs to know about all the training rows together.
struct Overview {
  std::int64_t rows = 0;
  Scaling inputs;
  Scaling targets;
  Tensor sample;  // unscaled inputs, from which a GP takes its inducing points
};

/// Encoded, unscaled rows that have a target, in float64.
struct Dataset {
  Encoding encoding;
  Tensor x;                            // [rows, inputs]
  Tensor y;                            // [rows, targets]
  Tensor lines;                        // [rows]
  std::optional<Overview> whole = {};  // if these rows are one rank's share

  std::int64_t rows() const { return x.size(0); }
  bool has_classes() const { return !encoding.classes().empty(); }
  Dataset select(const Tensor& rows) const {
    return {encoding, x.index_select(0, rows), y.index_select(0, rows),
            lines.index_select(0, rows)};
  }
};

Tensor to_tensor(Matrix matrix);
/// Refuses, by line and column, a target that is not a count under the Poisson likelihood.
void check_counts(const Table& table, const Encoding& encoding, const Settings& settings);
Dataset encode_rows(const Table& table, const Encoding& encoding, const Notice& notice);
Dataset make_dataset(const Table& table, EncodingOptions columns, const Settings& settings,
                     const RunOptions& run);
Dataset make_dataset(const Data& data, const Settings& settings);

/// This rank's share of a file.
Dataset make_share(const std::filesystem::path& file, const ReadOptions& read,
                   const EncodingOptions& columns, const Settings& settings, const RunOptions& run);
/// Every rank's rows, in order.
Tensor gather_rows(const Cluster& cluster, const Tensor& rows);
Overview overview_of(const Dataset& data, const Settings& settings);

struct Member {
  torch::nn::Sequential network = nullptr;
  Likelihood likelihood;
};

struct ModelState {
  static const ModelState& of(const Model& model) { return *model.state_; }
  static Model wrap(ModelState state) {
    return Model(std::make_shared<ModelState>(std::move(state)));
  }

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
bool is_classifier(const Settings& settings);
torch::ScalarType dtype_of(const Settings& settings);
FitOptions fit_options_of(const Settings& settings);
/// A lower bound on the numbers in one member.
double parameter_count(const Settings& settings, const Encoding& encoding);

/// An untrained member for `state`'s settings. `x` holds scaled inputs, for a GP's inducing points.
Member build_member(const ModelState& state, const Tensor& x);
Objective build_objective(const Settings& settings, const Member& member, std::int64_t rows);

/// The members alone: no calibration and no discounted rows. `settings` is resolved.
ModelState fit_members(const Dataset& data, const Settings& settings, const RunOptions& run);
/// The whole fit. A `calibration` that is already known saves the cross-validation.
Model fit_model(const Dataset& data, const Settings& settings, const RunOptions& run,
                const Tensor& calibration = {});

}  // namespace gvi::detail
