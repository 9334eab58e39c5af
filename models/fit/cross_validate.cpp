#include "gvi/models/cross_validate.hpp"

#include "base/error.hpp"
#include "catalogue/catalogue.hpp"
#include "choose/choose.hpp"
#include "fit/validation.hpp"

namespace gvi {
namespace detail {
namespace {

/// Predicts each fold from the other rows. `fit` has a share of the progress.
HeldOutScores held_out_scores(
    const Dataset& data, const std::vector<Fold>& folds, double level, const RunOptions& run,
    const std::function<ModelState(const Dataset&, const RunOptions&)>& fit) {
  RegressionScorer numbers(level);
  ClassificationScorer classes;
  const auto count = static_cast<double>(folds.size());
  double done = 0;
  for (const Fold& fold : folds) {
    const ModelState model =
        fit(training_rows(data, fold), within_share(run, done / count, (done + 1) / count));
    const Dataset rows = held_out_rows(data, fold);
    model.predict_in_chunks(
        rows.x, {}, [&](const Predictive& p, std::int64_t start, std::int64_t end) {
          const Tensor y = rows.y.slice(0, start, end);
          data.has_classes() ? classes.add(p.probabilities(), y) : numbers.add(p, y);
        });
    ++done;
  }
  HeldOutScores scores;
  if (data.has_classes()) {
    scores.classes = classes.metrics();
  } else {
    scores.numbers = numbers.metrics();
  }
  if (data.weights.defined() && !folds[0].held_copies.defined()) {  // they were resampled
    scores.numbers.rows = scores.classes.rows = 0;
    for (const Fold& fold : folds)
      (data.has_classes() ? scores.classes.rows : scores.numbers.rows) += fold.held_out.size(0);
  }
  return scores;
}

}  // namespace
}  // namespace detail

CrossValidation cross_validate(const Model& model, const Table& table,
                               const CrossValidationOptions& options, const RunOptions& run) {
  using namespace detail;
  require(options.folds >= 2 && options.folds <= 1000, "gvi::cross_validate", "folds",
          options.folds, "from 2 to 1000");
  const ModelState& state = ModelState::of(model);
  if (!state.prior_family.empty() || state.is_replayed)
    refuse("this model is an update of another, so its settings alone would not give it again");
  RowColumns named = options.columns;
  for (const auto field : {&RowColumns::group, &RowColumns::time, &RowColumns::weight}) {
    if ((named.*field).empty()) named.*field = state.named.*field;
  }
  model.targets(table);
  const Dataset data = state.formula ? encode_rows(table, state.formula, named, run.on_message)
                                     : encode_rows(table, state.encoding, named, run.on_message);
  const std::vector<Fold> folds = every_fold(data, state.settings, options.folds);
  const RunOptions quiet{
      .on_progress = run.on_progress, .device = run.device, .workers = run.workers};

  const auto refit = [&](const Dataset& rows, const RunOptions& part) {
    std::vector<Settings> all = model.partners();
    all.insert(all.begin(), state.settings);
    for (Settings& settings : all) {  // steps that took every row still do
      if (settings.batch_size >= state.rows) settings.batch_size = rows.rows();
    }
    return ModelState::of(fit_with_partners(rows, all, part));
  };
  const auto linear = [&](const Dataset& rows, const RunOptions& part) {
    const Settings given{
        .model = model_traits(state.settings).has_inputs ? "linear" : "mean",
        .likelihood = model.predicted_names().size() < state.encoding.target_names().size()
                          ? state.settings.likelihood
                          : "auto",
        .prior = "gaussian:1",
        .intervals = "posterior",
        .weight_kind = state.settings.weight_kind};
    const Settings settings = resolve(choose(given, rows, part), rows.encoding);
    return fit_members(prepare(rows, settings), settings, part);
  };
  Dataset plain = data;  // a mixed model is compared with one that knows no groups
  if (data.is_mixed()) {
    plain.formula = nullptr;
    (plain.x = data.x.clone()).slice(1, data.formula->layout.dense() + 1).zero_();
  }
  return {
      .model = held_out_scores(data, folds, options.level, within_share(quiet, 0, 0.9), refit),
      .linear = held_out_scores(plain, folds, options.level, within_share(quiet, 0.9, 1), linear),
      .folds = std::ssize(folds)};
}

}  // namespace gvi
