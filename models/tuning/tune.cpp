#include "gvi/models/tune.hpp"

#include <algorithm>

#include "catalogue/catalogue.hpp"
#include "choose/choose.hpp"
#include "fit/update.hpp"
#include "gvi/models/names.hpp"
#include "gvi/models/setting_list.hpp"
#include "tuning/trials.hpp"

namespace gvi {
namespace detail {
namespace {

std::set<std::string> fixed_names(const TuneOptions& options, const RunOptions& run) {
  const Settings defaults;
  std::set<std::string> fixed = options.fixed;
  fixed.insert(options.settings.fixed.begin(), options.settings.fixed.end());
  std::vector<std::string> names;
  for (const SettingInfo& setting : setting_list()) {
    names.push_back(setting.name);
    if (std::visit([&](auto field) { return options.settings.*field != defaults.*field; },
                   setting.field))
      fixed.insert(setting.name);
  }
  for (const std::string& name : fixed) one_of("gvi::tune: a fixed name", name, names);
  if (fixed.contains("algorithm")) fixed.insert("family");
  if (run.prior_from != nullptr && !replays(run)) fixed.insert({"likelihood", "features"});
  if (!reads_setting(options.settings, "hidden")) fixed.insert("features");
  if (options.settings.prior.find(',') != std::string::npos) fixed.insert("hidden");  // one a layer
  return fixed;
}

/// Whether the settings that are held leave room for the sampler.
bool may_sample(const Trials& trials, const Settings& start) {
  if (!trials.varies("family")) return chains_of(start) > 0;
  const auto varies = [&](const char* name) { return trials.varies(name); };
  return reads_setting(start, "hidden") && trials.run.prior_from == nullptr &&
         start.loss == "nll" && start.divergence == Settings().divergence &&
         std::ranges::all_of(
             std::array{"loss_weight", "divergence_weight", "predictive", "ensemble", "estimator",
                        "draws", "epochs", "batch_size", "learning_rate", "schedule", "optimiser",
                        "warm_up", "validation"},
             varies);
}

Tuned tune_dataset(Dataset data, const TuneOptions& options, RunOptions run,
                   Clock::time_point began) {
  one_of("tails", options.tails, {"auto", "real", "errors"});
  require(options.budget >= 0 && options.budget < 1e9, "gvi::tune", "budget", options.budget,
          "a number of seconds, or 0");
  if (run.cluster.size > 1) refuse("a distributed fit cannot be tuned");
  Settings given = settings_after(options.settings, run);
  if (data.is_mixed())
    refuse(
        "a formula with group terms, smooths, an offset or no intercept has nothing to tune; fit "
        "it");
  if (data.y.size(1) > 1 && given.likelihood != "auto" &&
      make_likelihood(given.likelihood, {.targets = data.y.size(1)})->predicted() == 1)
    refuse(
        "tuning compares forecasts with single values, so it cannot take trials or censored times");
  std::set<std::string> fixed = fixed_names(options, run);
  if (data.formula && given.likelihood != "auto") fixed.insert("likelihood");
  given.fixed = fixed;
  if (replays(run) && given.likelihood != "auto") fixed.insert("likelihood");
  replay_earlier_rows(data, given, run, /*may_go_on=*/false);
  given = choose(given, data, run);
  Settings start = resolve(given, data.encoding);
  require_memory_to_validate(data, run);
  start.scaling = given.scaling;  // "auto" follows each candidate's loss

  // An exact fit's members would all be the same, and its intervals need no help.
  if (is_deterministic(start)) fixed.insert({"ensemble", "divergence", "divergence_weight"});
  Trials trials(data, start, std::move(fixed), options.budget, run, began);
  const bool must_sample = chains_of(start) > 0;
  const bool keeps_log_loss = (!trials.varies("loss") || must_sample || start.predictive) &&
                              !losses().find(start.loss).entry.traits.robust;
  if (keeps_log_loss && options.tails == "errors")
    refuse(
        "to ignore bad rows, tuning needs a robust loss and a parametric family; leave both to it");
  trials.tails = settle_tails(trials, start, keeps_log_loss ? "real" : options.tails);
  const bool races = must_sample || (trials.tails == Tails::real && may_sample(trials, start));
  auto [ranking, calibration, mix] =
      races ? search_race(trials, start) : search_grid(trials, start, given);

  if (ranking.front().failure == out_of_time)
    ranking.front().failure.clear();  // it is all there is

  // A fit can still collapse on all the rows, and the next best then takes over.
  const auto stands = [](const Candidate& c) { return c.failure.empty(); };
  for (auto winner = ranking.begin(); winner != ranking.end() && stands(*winner); ++winner) {
    try {
      if (mix.empty()) {
        for (Candidate& candidate : ranking) candidate.share = &candidate == &*winner ? 1 : 0;
        mix = {winner->settings};
      }
      const Model model =
          fit_in_time(trials, std::exchange(mix, {}), within_share(run, races ? 0.45 : 0.9, 1),
                      winner == ranking.begin() ? calibration : Tensor());
      std::ranges::stable_partition(ranking, stands);
      return {.model = model, .ranking = std::move(ranking)};
    } catch (const NumericalError& error) {
      winner->failure = error.what();
    }
  }
  refuse("gvi::tune: every candidate failed; the first: ", ranking.front().failure);
}

}  // namespace
}  // namespace detail

Tuned tune(const Table& table, const EncodingOptions& columns, const TuneOptions& options,
           const RunOptions& run) {
  const auto began = detail::Clock::now();
  const Settings settings = detail::settings_after(options.settings, run);
  EncodingOptions wanted = detail::columns_for(columns, settings, run);
  if (!detail::fixed_names(options, run).contains("features"))
    wanted.mark_missing = wanted.number_levels = true;
  return detail::tune_dataset(
      detail::make_dataset(table, wanted, settings, run, detail::newest_format_version,
                           detail::earlier_formula(run)),
      options, run, began);
}

Tuned tune(const Data& data, const TuneOptions& options, const RunOptions& run) {
  return detail::tune_dataset(
      detail::make_dataset(data, detail::settings_after(options.settings, run), run), options, run,
      detail::Clock::now());
}

}  // namespace gvi
