#include "choose/choose.hpp"

#include "base/messages.hpp"
#include "catalogue/catalogue.hpp"
#include "choose/recipe.hpp"
#include "gvi/models/names.hpp"
#include "gvi/random.hpp"
#include "model/coefficients.hpp"

namespace gvi::detail {
namespace {

constexpr std::int64_t most_exact_outputs = 20;
constexpr std::int64_t most_stochastic_covariance = 200;  // coefficients

/// What a linear model has, under resolved settings.
struct LinearSize {
  LinearSize(const Settings& settings, const Encoding& encoding) {
    const Likelihood likelihood =
        make_likelihood(settings.likelihood, {.targets = std::ssize(encoding.target_names()),
                                              .classes = std::ssize(encoding.classes())});
    outputs = encoding.classes().empty() ? likelihood->outputs()
                                         : std::max<std::int64_t>(likelihood->outputs() - 1, 1);
    const auto inputs = std::ssize(encoding.input_names());
    coefficients = (inputs * (1 + Treatments(settings).bins) + 1) * outputs;
    is_readable = likelihood->has_means_first();
  }

  std::int64_t outputs;
  std::int64_t coefficients;
  bool is_readable;
};

bool takes_full_covariance(const std::string& divergence) {
  const RandomScope scope(0);
  const RandomTensor block(torch::zeros({2}), BlockOptions{.family = full_covariance()});
  try {
    make_divergence(divergence)->evaluate(block);
    return true;
  } catch (const std::invalid_argument&) {
    return false;
  }
}

/// Why the deterministic algorithm cannot fit this linear model, or nothing if it can.
std::string obstacle_to(const Settings& given, const Settings& resolved, const LinearSize& size,
                        const RunOptions& run) {
  const Settings defaults;
  const auto is_set = [&](auto field) { return given.*field != defaults.*field; };
  const auto has_gaussian = [](const Settings& s) {
    return s.family == "full" || s.family == "mean-field" || s.family.starts_with("low-rank");
  };
  const bool is_gaussian = run.prior_from != nullptr
                               ? has_gaussian(run.prior_from->settings())
                               : resolved.prior == "weak" || resolved.prior.starts_with("gaussian");
  const std::vector<std::pair<bool, std::string>> obstacles{
      {is_set(&Settings::family) && given.family != "full", "the family " + given.family},
      {!losses().find(given.loss).entry.traits.is_smooth, "the loss " + given.loss},
      {!likelihoods().find(resolved.likelihood).entry.traits.is_smooth,
       "the likelihood " + resolved.likelihood},
      {!takes_full_covariance(given.divergence[0]), "the divergence " + given.divergence[0]},
      {!is_gaussian, "a prior that is not a fixed Gaussian"},
      {given.predictive, "--predictive"},
      {given.dtype == "float32", "--dtype float32"},
      {is_set(&Settings::ensemble), "--ensemble"},
      {is_set(&Settings::estimator), "--estimator"},
      {is_set(&Settings::draws), "--draws"},
      {is_set(&Settings::batch_size), "--batch-size"},
      {is_set(&Settings::learning_rate), "--learning-rate"},
      {is_set(&Settings::schedule), "--schedule"},
      {is_set(&Settings::optimiser), "--optimiser"},
      {is_set(&Settings::warm_up), "--warm-up"},
      {is_set(&Settings::validation), "--validation"},
      {run.cluster.size > 1, "--distributed"},
      {run.device != "cpu", "--device"},
      {size.outputs > most_exact_outputs, text("more than ", most_exact_outputs, " outputs")},
      {size.coefficients > most_coefficients,
       text("more than ", most_coefficients, " coefficients")}};
  const auto found = std::ranges::find(obstacles, true, &std::pair<bool, std::string>::first);
  return found == obstacles.end() ? "" : found->second;
}

/// `usual` is for rows that are independent, under the plain posterior.
void choose_intervals(Settings& settings, const Dataset& data, const char* usual) {
  const Settings defaults;
  const bool is_stated = settings.noise || settings.divergence != defaults.divergence ||
                         settings.divergence_weight != defaults.divergence_weight ||
                         settings.loss_weight != defaults.loss_weight;
  if (settings.intervals == "auto")
    settings.intervals = data.groups.defined() ? "jackknife" : is_stated ? "posterior" : usual;
}

void choose_for_linear(Settings& settings, const Dataset& data, const RunOptions& run) {
  const Settings resolved = resolve(settings, data.encoding);
  if (settings.divergence.size() != 1) return;  // which the objective refuses
  const LinearSize size(resolved, data.encoding);
  const std::string obstacle = obstacle_to(settings, resolved, size, run);
  if (!obstacle.empty() && (is_deterministic(settings) || settings.intervals == "jackknife"))
    refuse(is_deterministic(settings) ? "the" : "the jackknife's",
           " deterministic algorithm cannot fit a model with ", obstacle);
  const bool is_open = settings.algorithm == "auto";
  if (is_open && obstacle.empty()) settings.algorithm = "deterministic";
  if (!is_deterministic(settings) && settings.intervals == "jackknife")
    refuse("the jackknife needs the deterministic algorithm, and not ", settings.algorithm);
  if (chains_of(settings) > 0) return;
  if (is_open && !obstacle.empty()) {
    listener(run.on_message)(info(
        "stochastic-route", "with ", obstacle,
        ", the linear model takes stochastic steps, and its intervals are the posterior's own"));
  }
  const bool is_like_kl = divergences().find(settings.divergence[0]).entry.traits.suits_weak_prior;
  const bool suits_full = settings.family == "auto" && is_like_kl && size.is_readable &&
                          !settings.predictive && size.coefficients <= most_stochastic_covariance;
  if (!is_deterministic(settings) && !suits_full) return;
  settings.family = "full";
  if (settings.prior == "auto" && settings.prior_mean == 0 && is_like_kl) settings.prior = "weak";
  if (!is_deterministic(settings)) return;
  settings.dtype = "float64";
  choose_intervals(settings, data, "jackknife");
}

/// Why the group effects' algorithm cannot fit these settings, or nothing if it can.
std::string obstacle_to_mixed(const Settings& settings, const Dataset& data,
                              const RunOptions& run) {
  if (settings.model != "linear") return "--model " + settings.model;
  const Settings resolved = resolve(settings, data.encoding);
  const bool samples = chains_of(resolved) > 0;
  const Likelihood likelihood =
      make_likelihood(resolved.likelihood,
                      {.targets = data.y.size(1), .classes = std::ssize(data.encoding.classes())});
  const std::vector<std::pair<bool, std::string>> obstacles{
      {likelihood->outputs() != 1,
       text("the ", likelihood->outputs(), " outputs of this ", resolved.likelihood, " likelihood",
            data.has_classes() ? "; if the classes have an order, write ordered(y, c(...))" : "")},
      {settings.loss == "energy", "the loss energy; for one target, crps is the same"},
      {samples && !make_loss(settings.loss, likelihood)->likelihood(),
       "a sampler and the loss " + settings.loss},
      {settings.algorithm != "auto" && settings.algorithm != (samples ? "nuts" : "deterministic"),
       "the algorithm " + settings.algorithm},
      {settings.divergence != Settings().divergence || settings.divergence_weight.size() != 1,
       "a divergence other than kl"},
      {(settings.prior != "auto" && settings.prior != "weak") || settings.prior_mean != 0,
       "a prior other than the weak one"},
      {settings.calibrate, "--calibrate"},
      {has_features(settings), "--features"}};
  const auto found = std::ranges::find(obstacles, true, &std::pair<bool, std::string>::first);
  if (found != obstacles.end()) return found->second;
  Settings rest = settings;  // corners do no harm here, and a sampler starts from the exact fit
  Settings smooth = resolved;
  rest.loss = "nll";
  smooth.likelihood = "gaussian";
  if (samples) std::tie(rest.family, rest.draws) = std::pair("full", 0);
  return obstacle_to(rest, smooth, LinearSize(resolved, data.encoding), run);
}

void choose_for_mixed(Settings& settings, const Dataset& data, const RunOptions& run) {
  if (const std::string obstacle = obstacle_to_mixed(settings, data, run); !obstacle.empty())
    refuse(data.formula->is_sampled()
               ? "a sampled formula"
               : "a formula with group terms, smooths, an offset or no intercept",
           " cannot be fitted with ", obstacle);
  const std::int64_t chains = chains_of(settings);
  if (settings.family == "auto") settings.family = chains > 0 ? "unrestricted" : "full";
  settings.algorithm = chains > 0 ? "nuts" : "deterministic";
  settings.prior = "weak";
  settings.dtype = "float64";
  const MixedLayout& layout = data.formula->layout;
  if (chains == 0 && layout.groups.empty())
    choose_intervals(settings, data, "auto");  // which the fit settles
  else if (std::exchange(settings.intervals, "posterior") == "jackknife")
    refuse("the jackknife cannot be used with ", chains > 0 ? "a sampler" : "group terms");
  if (chains > 0 && settings.draws == 0)  // the file keeps every draw of every effect
    settings.draws = std::clamp<std::int64_t>(
        4'000'000 / (chains * (layout.dense() + layout.effects())), 100, 1000);
}

void check_groups_used(const Settings& settings, const Dataset& data, const RunOptions& run) {
  const auto is_of_them = [&](const GroupTerm& term) {
    return std::ranges::count(term.grouping, data.named.group, &Expression::name) > 0;
  };
  if (!data.groups.defined() || settings.intervals == "jackknife" ||
      (data.formula && std::ranges::any_of(data.formula->terms().groups, is_of_them)))
    return;
  listener(run.on_message)(
      warning("groups-unused",
              "without the jackknife or a group term, the coefficients' intervals take "
              "the rows of a group for independent ones"));
}

void choose_weight_kind(Settings& settings, const Dataset& data, const RunOptions& run) {
  const OnMessage tell = listener(run.on_message);
  const bool are_whole = data.weights.equal(data.weights.round());
  if (settings.weight_kind == "auto" && (is_deterministic(settings) || data.is_mixed() ||
                                         leaves_network_open(settings, run, data.rules)))
    settings.weight_kind = are_whole ? "frequency" : "sampling";
  const auto total = data.weights.sum().item<double>();
  if (settings.weight_kind == "sampling") {
    tell(info("weights",
              "the weights are taken as sampling weights, so only their ratios matter; if they "
              "count copies of a row, give --weight-kind frequency"));
  } else if (is_deterministic(settings) ||
             std::abs(total / static_cast<double>(data.rows()) - 1) >= 0.01) {
    tell(info("weights", "the weights are taken as frequencies, so ", data.rows(),
              " rows count as ", c10::str(total),
              ". If they are only relative, give --weight-kind sampling, or the intervals will be "
              "wrong"));
  }
}

}  // namespace

Settings choose(Settings settings, const Dataset& data, const RunOptions& run) {
  if (data.formula && settings.likelihood == "auto" && data.encoding.classes().size() == 2)
    settings.likelihood = "bernoulli";
  if (data.is_mixed()) {
    choose_for_mixed(settings, data, run);
    check_groups_used(settings, data, run);
  } else if (reads_setting(settings, "intervals") && data.rules >= 3) {
    // A checkpoint of an earlier release goes on under the defaults that it began with.
    choose_for_linear(settings, data, run);
    check_groups_used(settings, data, run);
  } else if (is_deterministic(settings)) {
    refuse("the deterministic algorithm is for --model linear");
  }
  if (settings.likelihood == "auto" && !data.has_classes() && !data.is_replayed() &&
      (data.y == data.y.sign().abs()).all().item<bool>())
    listener(run.on_message)(info("read",
                                  "the target is 0 or 1, and is fitted as a number; for "
                                  "probabilities and log odds, give --likelihood bernoulli"));
  if (data.weights.defined() && !data.is_replayed()) choose_weight_kind(settings, data, run);
  return settings;
}

}  // namespace gvi::detail
