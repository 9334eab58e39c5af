#include "choose/recipe.hpp"

#include <iomanip>

#include "base/messages.hpp"
#include "catalogue/catalogue.hpp"
#include "gvi/models/names.hpp"
#include "gvi/models/setting_list.hpp"
#include "inference/predict/target_kind.hpp"
#include "prepare/prepare.hpp"
#include "table/encode/schema.hpp"

namespace gvi::detail {
namespace {

constexpr double most_feature_cells = 8e7;
constexpr std::int64_t least_binned_rows = 150;

/// Whether the user left it as it is by default.
bool is_open(const Settings& settings, const std::string& name) {
  const auto is_default = [&](auto field) { return settings.*field == Settings().*field; };
  return !settings.fixed.contains(name) &&
         std::visit(is_default, std::ranges::find(setting_list(), name, &SettingInfo::name)->field);
}

bool discounts(const Settings& settings) {
  return losses().find(settings.loss).entry.traits.discounts;
}

Tensor some_rows(const Tensor& rows, std::int64_t most) {
  return rows.slice(0, 0, std::nullopt, 1 + (rows.size(0) - 1) / most);
}

/// Whether a linear fit's residuals are plainly skewed, heavy-tailed or uneven.
bool has_odd_noise(const Dataset& data) {
  const Tensor y = some_rows(data.y, 4000).squeeze(1);
  const auto rows = static_cast<double>(y.size(0));
  const Tensor some =
      some_rows(data.x, 4000).slice(1, 0, std::min<std::int64_t>(y.size(0) / 4, 200));
  const Tensor x = ((some - some.mean(0)) / some.std(0).clamp_min(1e-300)).nan_to_num();
  const Tensor factor = torch::linalg_cholesky(x.t().mm(x) + torch::eye(x.size(1), x.options()));
  const auto standard = [](const Tensor& t) {
    return (t - t.mean()) / t.std(false).clamp_min(1e-300);
  };
  const auto fitted = [&](const Tensor& t) {
    return x.mm(x.t().mm(t.unsqueeze(1)).cholesky_solve(factor)).squeeze(1);
  };
  const Tensor z = standard(standard(y) - fitted(standard(y)));
  // The statistics of Jarque and Bera (1980), and of Glejser (1969).
  const auto shape =
      (z.pow(3).mean().square() / 6 + (z.pow(4).mean() - 3).square() / 24).item<double>();
  const auto unevenness = fitted(standard(z.abs())).square().sum().item<double>();
  const auto inputs = static_cast<double>(x.size(1));
  return rows * shape > 20 || unevenness > inputs + 5 * std::sqrt(2 * inputs) + 4;
}

std::string likelihood_for_rows(const Settings& settings, const Dataset& data) {
  if (data.has_classes()) return "categorical";
  const auto swamps = [](const WildCells& cells) { return cells.inflation > swamping_inflation; };
  if (settings.loss == "nll" &&
      std::ranges::any_of(wild_cells(data.y, extent_of(data.y, Role::targets)), swamps))
    return "student-t:4";
  if ((settings.loss != "nll" && settings.loss != "crps") || settings.predictive ||
      settings.noise || settings.fixed.contains("noise") || data.y.size(1) > 1)
    return "gaussian";
  // On a few distinct values, Gaussian noise could shrink until the network only repeats its rows.
  const std::int64_t values = std::get<0>(at::_unique(some_rows(data.y, 4000))).numel();
  const bool is_coarse = values > 1 && values <= 5 && data.rows() >= 4 * values;
  return is_coarse || (data.rows() >= 80 && has_odd_noise(data)) ? "mixture:3" : "gaussian";
}

/// A list with an entry for each layer says how many layers there are.
std::size_t hidden_layers(const Settings& settings, std::size_t usual) {
  const std::size_t listed =
      std::max({settings.divergence.size(), settings.divergence_weight.size(),
                1 + static_cast<std::size_t>(std::ranges::count(settings.prior, ','))});
  return listed > 1 ? listed - 1 : usual;
}

double usual_work(const Dataset& data) {
  const auto rows = static_cast<double>(data.rows());
  // A few thousand rows get enough to take them all in each step, which predicts better.
  return std::clamp(1 + 0.012 * std::pow(rows, 0.7), std::min(rows / 300, 10.0), 50.0);
}

/// Sets the batch and the length of so many chains, and the draws that each keeps.
void allot_steps(Settings& settings, const Dataset& data, double work, std::int64_t chains) {
  const std::int64_t rows = data.rows();
  const SamplerWork sizes(data);
  if (settings.batch_size == 0)
    settings.batch_size = sizes.takes_all_rows(settings, work) ? rows : SamplerWork::minibatch;
  const std::int64_t batch = std::min(settings.batch_size, rows);
  if (settings.draws == 0)
    settings.draws = std::max<std::int64_t>((batch == rows ? 64 : 32) / chains, 2);
  if (settings.epochs > 0) return;
  const double steps = std::clamp(
      sizes.steps(settings, batch, work) / static_cast<double>(chains),
      2000 / static_cast<double>(std::min<std::int64_t>(chains, 8)),
      batch == rows ? 10'000 / static_cast<double>(std::min<std::int64_t>(chains, 16)) : 200'000);
  settings.epochs = std::max<std::int64_t>(std::llround(steps) / ((rows + batch - 1) / batch), 1);
}

void choose_sampled(Settings& settings, const Dataset& data) {
  const std::int64_t rows = data.rows();
  const SamplerWork sizes(data);
  const double work = usual_work(data);
  if (settings.activation == "auto") settings.activation = "silu";
  if (settings.prior == "auto") settings.prior = "learned";
  if (settings.features == Settings().features)
    settings.features = usual_features(data, rows >= least_binned_rows);
  if (settings.hidden.empty()) {
    settings.hidden.assign(hidden_layers(settings, rows < 80 ? 1 : 2), 16);
    if (!sizes.takes_all_rows(settings, work) ||
        data.y.size(1) + std::ssize(data.encoding.classes()) > 16)
      std::ranges::fill(settings.hidden, 32);
  }
  if (settings.batch_size == 0 && settings.epochs > 0 &&
      settings.epochs < 500)  // too few to be whole steps
    settings.batch_size = std::min(
        rows, std::clamp<std::int64_t>(rows * settings.epochs / 4000, 32, SamplerWork::minibatch));
  const bool is_whole =
      settings.batch_size == 0 ? sizes.takes_all_rows(settings, work) : settings.batch_size >= rows;
  const std::int64_t usual_chains = is_whole ? 4 : 2;
  if (settings.family == "auto") settings.family = text("unrestricted:", usual_chains);
  if (settings.draws == 0)
    settings.draws = std::max<std::int64_t>(16 * usual_chains / chains_of(settings), 4);
  allot_steps(settings, data, work, usual_chains);
}

void choose_fitted(Settings& settings, const Dataset& data) {
  settings.family = "mean-field";
  const std::int64_t rows = data.rows();
  if (discounts(settings) &&
      rows >= least_binned_rows) {  // a tight prior would have it write off steep parts
    if (settings.features == Settings().features)
      settings.features = usual_features(data, false, false);
    if (settings.hidden.empty()) settings.hidden.assign(hidden_layers(settings, 1), 50);
    return;
  }
  // With no path, a predictive score has a closed form, which is far quicker on many rows.
  const bool has_dates = std::ranges::count(schema_of(data.encoding).inputs, ColumnCode::Kind::date,
                                            &ColumnCode::kind) > 0;
  const bool has_path =
      !settings.predictive || settings.loss == "nll" || has_dates || rows < least_binned_rows;
  if (settings.features == Settings().features)
    settings.features = usual_features(data, rows >= least_binned_rows, has_path);
  if (settings.hidden.empty())
    settings.hidden.assign(hidden_layers(settings, 1), std::clamp<std::int64_t>(rows / 8, 2, 50));
  if (settings.prior != "auto") return;
  // A fitted family learns no scales here, so the prior must keep few rows from being overfitted.
  const double scale = std::sqrt(static_cast<double>(rows) / SamplerWork(data).width(0)) / 12;
  settings.prior = text("gaussian:", std::setprecision(2), std::clamp(scale, 0.05, 0.5));
}

/// The options that would give `chosen`, less those that were given.
std::string as_options(const Settings& given, const Settings& chosen) {
  std::string line;
  for (const SettingInfo& setting : setting_list()) {
    std::visit(
        [&]<class Value>(Value Settings::* field) {
          if (given.*field == chosen.*field) return;
          std::string name = setting.name;
          std::ranges::replace(name, '_', '-');
          if constexpr (std::same_as<Value, std::optional<double>>) {
            line += text(" --", name, " ", (chosen.*field).value_or(0));
          } else if constexpr (std::ranges::range<Value> && !std::same_as<Value, std::string>) {
            line += text(" --", name, " ", c10::Join(",", chosen.*field));
          } else {
            line += text(" --", name, " ", chosen.*field);
          }
        },
        setting.field);
  }
  return line;
}

}  // namespace

bool leaves_network_open(const Settings& settings, const RunOptions& run, int rules) {
  const std::string& algorithm = settings.algorithm;
  if (settings.model != "bnn" || rules < 3 || run.prior_from != nullptr ||
      (algorithm != "auto" && algorithm != "langevin" && algorithm != "stochastic"))
    return false;
  return chains_of(settings) > 0 || (settings.family == "auto" && run.cluster.size == 1);
}

bool can_sample(const Settings& settings) {
  const Settings usual;
  const auto is_usual = [&](auto... field) { return ((settings.*field == usual.*field) && ...); };
  // Under a score that is not a density's, learned scales let the network pass through its rows.
  // A robust chain must start with wide noise, or it writes off every row.
  const bool is_density = settings.loss == "nll" || (discounts(settings) && !settings.noise);
  return settings.algorithm != "stochastic" && is_density &&
         settings.loss_weight <= settings.divergence_weight.at(0) &&
         settings.divergence_weight.size() == 1 &&
         is_usual(&Settings::divergence, &Settings::predictive, &Settings::estimator,
                  &Settings::optimiser, &Settings::schedule, &Settings::warm_up,
                  &Settings::validation, &Settings::patience);
}

Settings choose_network(Settings settings, const Dataset& data, const RunOptions& run,
                        LossWeigher weigh) {
  if (settings.divergence_weight.empty()) return settings;  // which the objective refuses
  const Settings given = settings;
  if (settings.likelihood == "auto") settings.likelihood = likelihood_for_rows(settings, data);
  const auto can_sample_here = [&] {
    const Likelihood likelihood = make_likelihood(
        resolve(settings, data.encoding).likelihood,
        {.targets = data.y.size(1), .classes = std::ssize(data.encoding.classes())});
    return run.device == "cpu" && !has_only_slopes(make_loss(settings.loss, likelihood));
  };
  if (chains_of(settings) > 0 || (can_sample(settings) && can_sample_here())) {
    choose_sampled(settings, data);
  } else {
    choose_fitted(settings, data);
  }
  if (is_open(settings, "loss_weight") && is_open(settings, "divergence_weight") &&
      (chains_of(settings) > 0 || !discounts(settings)) &&
      (given.family == "auto" || given.epochs == 0))
    settings.loss_weight = weigh(settings, data);
  if (const std::string options = as_options(given, settings); !options.empty())
    listener(run.on_message)(info("chosen", "for this table, chose", options));
  return settings;
}

Settings choose_update(Settings settings, const Dataset& data, const RunOptions& run) {
  const Settings given = settings;
  constexpr std::int64_t starts = 16;
  settings.prior = "learned:0.5";
  if (settings.family == "auto") settings.family = "unrestricted:1";
  if (is_open(settings, "ensemble"))
    settings.ensemble = std::max<std::int64_t>(starts / chains_of(settings), 1);
  allot_steps(settings, data, 2 * usual_work(data), chains_of(settings) * settings.ensemble);
  listener(run.on_message)(info("chosen", "for this update, chose", as_options(given, settings)));
  return settings;
}

std::vector<std::string> usual_features(const Dataset& data, bool with_bins, bool with_path) {
  std::vector<std::string> words{"clip", "missing", "dates", "levels"};
  if (with_path) words.emplace_back("linear");
  if (!with_bins) return words;
  const SamplerWork sizes(data);
  for (std::int64_t bins = data.rows() < 5000 ? 8 : 16; bins >= 4; bins /= 2) {
    if (sizes.width(bins) > std::min(most_feature_cells / static_cast<double>(data.rows()), 600.0))
      continue;
    words.push_back(text("bins:", bins));
    break;
  }
  return words;
}

SamplerWork::SamplerWork(const Dataset& data) : data_(data) {
  const Tensor some = some_rows(data.x, 2000);
  std::int64_t j = 0;
  for (const ColumnCode& code : schema_of(data.encoding).inputs) {
    flags_ += code.is_numbered ? std::min(static_cast<double>(code.categories.size()), 35.0)
                               : static_cast<double>(code.width());
    if (code.categories.empty())
      values_.push_back(static_cast<double>(std::get<0>(at::_unique(some.select(1, j))).numel()));
    j += static_cast<std::int64_t>(code.width());
  }
}

double SamplerWork::width(std::int64_t bins) const {
  const double most = std::min(static_cast<double>(bins), static_cast<double>(data_.rows()) / 10);
  double total = flags_;
  for (const double values : values_) total += values > 2 ? std::min(most, values - 1) : 0;
  return total;
}

double SamplerWork::step_cost(const Settings& settings, std::int64_t batch) const {
  const Treatments treatments(settings);
  const auto outputs = static_cast<double>(
      make_likelihood(settings.likelihood,
                      {.targets = data_.y.size(1), .classes = std::ssize(data_.encoding.classes())})
          ->outputs());
  const double inputs = width(treatments.bins);
  double weights = treatments.linear ? flags_ * outputs : 0;
  double units = 0;
  double last = inputs;
  for (const std::int64_t each : settings.hidden) {
    weights += (last + 1) * static_cast<double>(each);
    units += last = static_cast<double>(each);
  }
  weights += (last + 1) * outputs;
  return 3e-5 + 2e-8 * weights +
         1.4e-10 * static_cast<double>(batch) * (weights + 5 * inputs + 10 * units + 150);
}

bool SamplerWork::takes_all_rows(const Settings& settings, double work) const {
  return data_.rows() <= 4 * minibatch || work / step_cost(settings, data_.rows()) >= 3500;
}

// A chain's start takes half as many steps again, on minibatches.
double SamplerWork::steps(const Settings& settings, std::int64_t batch, double work) const {
  return work /
         (step_cost(settings, batch) + 0.5 * step_cost(settings, std::min(batch, minibatch)));
}

}  // namespace gvi::detail
