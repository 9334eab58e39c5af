// The front doors for a table.

#include "fit/fit.hpp"

#include "base/memory.hpp"
#include "catalogue/catalogue.hpp"
#include "file/checkpoint.hpp"
#include "fit/choose.hpp"
#include "fit/update.hpp"
#include "fit/validation.hpp"
#include "inference/run/cluster.hpp"

namespace gvi {
namespace detail {
namespace {

void require_same_rows(const Dataset& data, const Cluster& cluster) {
  const auto own = static_cast<double>(fingerprint({data.x, data.y, data.weights}));
  if ((gather_rows(cluster, torch::full({1, 1}, own, torch::kFloat64)) != own).any().item<bool>())
    refuse("the ranks hold different rows, but each of a sampler's chains needs them all");
}

/// The settings, with what an earlier model or a checkpoint has settled, and the rules for the
/// rows.
std::pair<Settings, int> settled(Settings settings, const RunOptions& run) {
  int rules = newest_format_version;
  together(run.cluster, [&] { rules = adopt_checkpoint(settings, run); });
  return {settings_after(settings, run), rules};
}

Model fit_rows(Dataset data, const Settings& settings, const RunOptions& run) {
  const Settings resolved = resolve(choose(settings, data, run), data.encoding);
  return fit_model(prepare(std::move(data), resolved), resolved, run);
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
  return ModelState::wrap(std::move(state));
}

}  // namespace detail

Model Model::fit(const Table& table, const EncodingOptions& columns, const Settings& settings,
                 const RunOptions& run) {
  const auto [chosen, rules] = detail::settled(settings, run);
  return detail::fit_rows(
      detail::make_dataset(table, detail::columns_after(columns, run), chosen, run, rules), chosen,
      run);
}

Model Model::fit(const std::filesystem::path& file, const ReadOptions& read,
                 const EncodingOptions& columns, const Settings& settings, const RunOptions& run) {
  using namespace detail;
  const auto [chosen, rules] = settled(settings, run);
  const ReadOptions how =
      run.prior_from != nullptr ? run.prior_from->encoding().read_options(read) : read;
  if (file == "-" && run.cluster.size > 1)
    refuse("a distributed fit needs a file that every rank can read, not standard input");
  if (run.cluster.size > 1 && chains_of(chosen) == 0) {
    const PreparedTable shard = prepare_shard(file, how, columns, chosen, run, rules);
    const RunOptions quiet{.prior_from = run.prior_from, .cluster = run.cluster};
    return fit_model(shard, resolve(choose(chosen, shard.data, quiet), shard.data.encoding), run);
  }
  Dataset data;
  together(run.cluster, [&] {
    data = make_dataset(read_table(file, how), columns_after(columns, run), chosen, run, rules);
  });
  return_freed_memory();
  return fit_rows(std::move(data), chosen, run);
}

Model Model::fit(const Data& data, const Settings& settings, const RunOptions& run) {
  const auto [chosen, rules] = detail::settled(settings, run);
  return detail::fit_rows(detail::make_dataset(data, chosen, run, rules), chosen, run);
}

}  // namespace gvi
