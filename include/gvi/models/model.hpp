#pragma once

#include <torch/nn/modules/container/sequential.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "gvi/data/encoding.hpp"
#include "gvi/models/settings.hpp"
#include "gvi/train/fit.hpp"
#include "gvi/train/importance.hpp"
#include "gvi/train/joint.hpp"
#include "gvi/train/predict.hpp"

namespace gvi {

namespace detail {
struct ModelState;
}

class Model;

/// How a fit is run. Only `prior_from` changes what is fitted.
struct RunOptions {
  /// Called with the share of the work that is done, by one thread at a time. Returning false
  /// writes the checkpoint, if there is one, and throws Stopped.
  std::function<bool(double share)> on_progress = {};
  std::filesystem::path checkpoint = {};
  double checkpoint_seconds = 30;
  bool resume = false;  // from `checkpoint`, if that file exists
  /// A fitted model whose posterior is the prior, and whose columns are reused, as is
  /// what it learned of the noise. To keep its loss and divergence, start from its settings(). It
  /// need only outlive the call.
  const Model* prior_from = nullptr;
  std::string device = "cpu";
  int workers = 1;       // threads that run independent fits side by side
  Cluster cluster = {};  // for the overload of Model::fit that reads a file
  OnMessage on_message = {};
  /// Called once, before the first step of the fit on all the rows. It may set the thread count.
  std::function<void(const Plan&)> on_plan = {};
};

/// A training row that a robust loss all but ignored.
struct DiscountedRow {
  std::int64_t line;  // of the file; for tensors, the row counted from 1
  double weight;      // its pull on the fit, where a perfectly fitted row's is 1
};

/// A network sees (value - shift) / scale. Each is float64, with a cell for each column.
struct Scaling {
  Tensor shift;
  Tensor scale;
};

/// The columns that say how rows belong together or count, as in EncodingOptions.
struct RowColumns {
  std::string group = {};
  std::string time = {};
  std::string weight = {};
};

/// A checksum of encoded rows, which does not depend on their order.
class RowChecksum {
 public:
  /// As Model::inputs() and Model::targets() give them. Rows with no target do not count.
  void add(const Tensor& x, const Tensor& y);
  std::uint32_t value() const { return value_; }

 private:
  std::uint32_t value_ = 0;
};

/// A fitted model with its columns and scaling: what `gvi fit` writes. It is immutable, copies
/// share it, and any number of threads may predict from it at once.
class Model {
 public:
  static Model fit(const Table& table, const EncodingOptions& columns, const Settings& settings,
                   const RunOptions& run = {});
  /// In a cluster, each rank keeps only its shard of the file's rows, and rank 0 writes the
  /// checkpoint. Rank 0 first reads the whole table once, to settle its encoding and scaling.
  static Model fit(const std::filesystem::path& file, const ReadOptions& read,
                   const EncodingOptions& columns, const Settings& settings,
                   const RunOptions& run = {});
  /// `data.x` is `[rows, inputs]`, unscaled. For classes, `data.y` holds indices from 0. A `y` of
  /// an integer dtype needs the likelihood named.
  static Model fit(const Data& data, const Settings& settings = {}, const RunOptions& run = {});

  /// Throws std::invalid_argument for a truncated, altered, foreign or newer file.
  static Model load(const std::filesystem::path& path);
  /// Replaces the file in one step, or not at all.
  void save(const std::filesystem::path& path) const;

  /// The predictive in the targets' own units. `x` has the columns of `encoding().input_names()`.
  /// The options' seed is added to the model's. The callback hears of inputs far outside the
  /// training range.
  Predictive predict(const Tensor& x, const PredictOptions& options = {},
                     const OnMessage& on_message = {}) const;
  Predictive predict(const Table& table, const PredictOptions& options = {},
                     const OnMessage& on_message = {}) const;

  /// Functions from the posterior, in the targets' own units, of inputs as for predict(). An
  /// ensemble's members take turns. The options' seed is added to the model's.
  Joint predict_joint(const JointOptions& options = {}) const;

  /// A table's inputs as predict() and a Joint take them, with the messages that predict() gives.
  Tensor inputs(const Table& table, const OnMessage& on_message = {}) const;
  /// A table's targets, `[rows, targets]`, as the metrics take them. It refuses, by line, a target
  /// that the likelihood cannot give.
  Tensor targets(const Table& table) const;

  /// Scores each of the training rows as if it had been left out, with no further fit. It is for
  /// linear models, and holds their noise and their groups' scales as they were fitted.
  LeaveOneOut leave_one_out(const Table& table) const;

  /// With what was chosen for the table. What each step chose stays "auto" or 0.
  const Settings& settings() const;
  /// The settings of each fit that tune() mixed with that one.
  std::vector<Settings> partners() const;
  const Encoding& encoding() const;
  /// The columns of a predictive: the targets, or what a formula makes of them.
  std::vector<std::string> predicted_names() const;
  const RowColumns& row_columns() const;
  /// Whether these are all the training rows, and no others.
  bool was_fitted_to(const RowChecksum& rows) const;
  /// The first member's training curve.
  const std::vector<Epoch>& history() const;
  /// Its score on the validation rows after each epoch, in scaled units; empty if none were held
  /// out.
  const std::vector<double>& validation_scores() const;
  /// Lowest weight first. Empty unless the loss is beta or gamma.
  const std::vector<DiscountedRow>& discounted_rows() const;
  /// A deep copy of one member's network, which works on scaled values. If Settings::features or a
  /// formula are in use, it reads those, and not the scaled columns. A sampled network is left at
  /// one of its draws.
  torch::nn::Sequential network(std::int64_t member = 0) const;
  /// A deep copy of one member's likelihood, which does too.
  Likelihood likelihood(std::int64_t member = 0) const;
  Scaling input_scaling() const;
  Scaling target_scaling() const;
  /// Joint draws of a linear or mean model's coefficients, `[draws, coefficients]`, in the units
  /// and the order of describe()'s "posterior". They agree with its intervals.
  Tensor coefficient_draws(std::int64_t draws, std::uint64_t seed = 0) const;
  /// What `gvi inspect --json` prints.
  std::string describe() const;

 private:
  friend struct detail::ModelState;
  explicit Model(std::shared_ptr<const detail::ModelState> state) : state_(std::move(state)) {}

  std::shared_ptr<const detail::ModelState> state_;
};

}  // namespace gvi
