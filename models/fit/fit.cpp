// The front doors for a table.

#include "fit/fit.hpp"

#include "base/memory.hpp"
#include "base/messages.hpp"
#include "base/round.hpp"
#include "catalogue/catalogue.hpp"
#include "choose/choose.hpp"
#include "choose/recipe.hpp"
#include "file/checkpoint.hpp"
#include "fit/loss_weight.hpp"
#include "fit/replay.hpp"
#include "fit/update.hpp"
#include "fit/validation.hpp"
#include "inference/predict/outliers.hpp"
#include "inference/run/cluster.hpp"

namespace gvi {
namespace detail {
namespace {

void require_same_rows(const Dataset& data, const Cluster& cluster) {
  const auto own = static_cast<double>(fingerprint({data.x, data.y, data.weights}));
  if ((gather_rows(cluster, torch::full({1, 1}, own, torch::kFloat64)) != own).any().item<bool>())
    refuse("the ranks hold different rows, but each of a sampler's chains needs them all");
}

/// What a model keeps of the rows as a whole.
void record_rows(ModelState& state, const PreparedTable& table) {
  const Dataset& data = table.data;
  const auto given = (data.lines > 0).sum().item<std::int64_t>();
  RowChecksum checksum;
  checksum.add(data.x.slice(0, 0, given), data.y.slice(0, 0, given));
  state.checksum = data.formula ? data.checksum : checksum.value();
  state.rows -= data.rows() - given;
  state.is_replayed = data.is_replayed();
  if (chains_of(state.settings) > 0 && data.x.size(1) > 0 && !data.is_mixed())
    state.regions = regions_of(table);
}

/// The settings, with what an earlier model or a checkpoint has settled, and the rules for the
/// rows.
std::pair<Settings, int> settled(Settings settings, const RunOptions& run) {
  int rules = newest_format_version;
  together(run.cluster, [&] { rules = adopt_checkpoint(settings, run); });
  return {settings_after(settings, run), rules};
}

/// If the noise collapses under a weight that was chosen for a robust loss, this lowers the weight
/// and fits again.
Model fit_with_sound_noise(const PreparedTable& table, Settings settings, const RunOptions& run) {
  const OnMessage tell = listener(run.on_message);
  for (int attempt = 0; attempt < 4; ++attempt) {
    try {
      std::vector<Message> messages;
      RunOptions held = run;
      held.on_message = [&](const Message& message) { messages.push_back(message); };
      Model model = fit_model(table, settings, held);
      const Tensor noise = ModelState::of(model).predict(table.data.x.slice(0, 0, 1)).noise_sd() /
                           table.whole.targets.scale;
      if (noise.min().item<double>() > 0.5 * least_sound_noise(settings, noise.numel())) {
        std::ranges::for_each(messages, tell);
        return model;
      }
    } catch (const NumericalError&) {
      if (is_mostly_tied(table.data.y.select(1, 0))) throw;
    }
    settings.loss_weight = coarsened(0.88 * settings.loss_weight, settings.loss_weight);
    tell(info("chosen", "the noise collapsed, so chose --loss-weight ",
              c10::str(settings.loss_weight)));
  }
  return fit_model(table, settings, run);
}

Model fit_rows(Dataset data, Settings settings, RunOptions run) {
  report_new_categories(data, run);
  replay_earlier_rows(data, settings, run);
  const double given_weight = settings.loss_weight;
  settings = choose(settings, data, run);
  if (leaves_network_open(settings, run, data.rules))
    settings = choose_network(settings, data, run, weight_for_loss);
  const Settings resolved = resolve(settings, data.encoding);
  const PreparedTable table = prepare(std::move(data), resolved);
  const bool may_collapse = resolved.loss_weight != given_weight && chains_of(resolved) > 0 &&
                            !resolved.noise && losses().find(resolved.loss).entry.traits.discounts;
  return may_collapse && run.checkpoint.empty() ? fit_with_sound_noise(table, resolved, run)
                                                : fit_model(table, resolved, run);
}

}  // namespace

Model fit_model(const PreparedTable& table, const Settings& settings, const RunOptions& run,
                const Tensor& calibration) {
  const bool shares_chains = chains_of(settings) > 0;  // and not the rows
  if (run.cluster.size > 1 && !shares_chains &&
      (!table.is_shard || settings.calibrate || settings.validation > 0))
    refuse(
        "a distributed fit must read a file, and cannot be tuned or calibrated, or hold rows out");
  if (run.cluster.size > 1 && shares_chains) require_same_rows(table.data, run.cluster);
  const std::vector<Fold> folds = settings.calibrate && !calibration.defined()
                                      ? make_folds(table.data, settings)
                                      : std::vector<Fold>();
  const double share = 1 / static_cast<double>(1 + folds.size());
  if (!folds.empty()) require_memory_to_validate(table.data, run);
  if (!table.is_shard) report_wild_cells(table, settings, run);
  ModelState state = fit_members(table, settings, within_share(run, 0, share));
  if (settings.calibrate)
    state.calibration =
        calibration.defined()
            ? calibration
            : calibrate(validate(table, folds, settings, within_share(run, share, 1)));
  review_model(state, table, run);
  if (!table.is_shard) record_rows(state, table);
  return ModelState::wrap(std::move(state));
}

Model fit_with_partners(const Dataset& data, const std::vector<Settings>& all,
                        const RunOptions& run, const Tensor& calibration) {
  double members = 0;
  for (const Settings& settings : all) members += static_cast<double>(settings.ensemble);
  double done = static_cast<double>(all[0].ensemble) / members;
  ModelState state = ModelState::of(
      fit_model(prepare(data, all[0]), all[0], within_share(run, 0, done), calibration));
  for (const Settings& settings : std::span(all).subspan(1)) {
    const double before =
        std::exchange(done, done + static_cast<double>(settings.ensemble) / members);
    RunOptions part = within_share(run, before, std::min(done, 1.0));
    part.on_message = {};
    state.partners.push_back(fit_members(prepare(data, settings), settings, part));
  }
  return ModelState::wrap(std::move(state));
}

}  // namespace detail

Model Model::fit(const Table& table, const EncodingOptions& columns, const Settings& settings,
                 const RunOptions& run) {
  const auto [chosen, rules] = detail::settled(settings, run);
  return detail::fit_rows(
      detail::make_dataset(table, detail::columns_for(columns, chosen, run, rules), chosen, run,
                           rules, detail::earlier_formula(run)),
      chosen, run);
}

Model Model::fit(const std::filesystem::path& file, const ReadOptions& read,
                 const EncodingOptions& columns, const Settings& settings, const RunOptions& run) {
  using namespace detail;
  const auto [chosen, rules] = settled(settings, run);
  const ReadOptions how =
      run.prior_from != nullptr ? run.prior_from->encoding().read_options(read) : read;
  if (file == "-" && run.cluster.size > 1)
    refuse("a distributed fit needs a file that every rank can read, not standard input");
  if (run.cluster.size > 1 && chains_of(chosen) == 0 && !replays(run)) {
    if (!chosen.formula.empty()) refuse("the rows of a fit with a formula cannot be distributed");
    const PreparedTable shard = prepare_shard(file, how, columns, chosen, run, rules);
    const RunOptions quiet{.prior_from = run.prior_from, .cluster = run.cluster};
    return fit_model(shard, resolve(choose(chosen, shard.data, quiet), shard.data.encoding), run);
  }
  Dataset data;
  together(run.cluster, [&] {
    data = make_dataset(read_table(file, how), columns_for(columns, chosen, run, rules), chosen,
                        run, rules, earlier_formula(run));
  });
  return_freed_memory();
  return fit_rows(std::move(data), chosen, run);
}

Model Model::fit(const Data& data, const Settings& settings, const RunOptions& run) {
  const auto [chosen, rules] = detail::settled(settings, run);
  return detail::fit_rows(detail::make_dataset(data, chosen, run, rules), chosen, run);
}

}  // namespace gvi
