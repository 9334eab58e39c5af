#include <algorithm>

#include "catalogue/catalogue.hpp"
#include "gvi/loss/scores.hpp"
#include "gvi/models/names.hpp"
#include "gvi/models/setting_list.hpp"
#include "gvi/random.hpp"
#include "gvi/train/natural.hpp"
#include "model/kernels.hpp"
#include "model/state.hpp"
#include "pieces/family/gaussian_family.hpp"
#include "prepare/prepare.hpp"

namespace gvi::detail {
namespace {

constexpr double most_parameters = 2e8;

/// `sd` is the noise in scaled units, or empty to learn it.
Likelihood likelihood_for(const Settings& settings, const Encoding& encoding,
                          std::optional<double> sd) {
  return make_likelihood(
      settings.likelihood,
      {.targets = std::ssize(encoding.target_names()),
       .classes = std::ssize(encoding.classes()),
       .fixed_sd = sd,
       .least_sd = is_deterministic(settings) ? 1e-6 : LikelihoodSetup().least_sd});
}

std::vector<Prior> priors_of(const Settings& settings) {
  std::vector<Prior> priors;
  std::istringstream names(settings.prior + ",");
  for (std::string name; std::getline(names, name, ',');)
    priors.push_back(detail::priors().find(name).make());
  if (settings.prior_mean == 0) return priors;
  const auto* gaussian = priors[0].as<GaussianPriorImpl>();
  if (gaussian == nullptr || !reads_setting(settings, "prior_mean"))
    refuse("prior-mean needs the gaussian prior, and the mean or the linear model");
  priors[0] = GaussianPrior(gaussian->scale(), settings.prior_mean);
  return priors;
}

std::vector<BlockSize> known_blocks(const Settings& settings, double inputs, double outputs) {
  const auto blocks = model_traits(settings).blocks;
  return blocks != nullptr ? blocks(settings, inputs, outputs) : std::vector<BlockSize>();
}

void check_prior_count(std::size_t priors, std::size_t layers) {
  if (priors != 1 && priors != layers && layers > 0)
    refuse("there are ", priors, " priors, but the model has ", layers,
           " layers; give one, or one for each");
}

/// The hidden units share the first scale, and each group on the linear path has its own.
LearnedScaleOptions scales_with_path(const Features& features, std::int64_t units, double scale) {
  LearnedScaleOptions options{.scale = scale, .groups = std::vector<std::int64_t>(units)};
  std::int64_t groups = 1;
  for (const FeatureGroup& group : features.groups) {
    if (group.feeds_path()) options.groups.insert(options.groups.end(), group.width(), groups++);
  }
  options.factors.assign(units,
                         std::sqrt(static_cast<double>(groups) / static_cast<double>(units)));
  options.factors.resize(options.groups.size(), 0.25);
  return options;
}

void check_range(std::string name, std::int64_t value, std::int64_t least, std::int64_t most) {
  std::ranges::replace(name, '_', '-');
  if (value < least || value > most)
    refuse(name, " is ", value, ", but must be from ", least, " to ", most);
}

/// Checks a setting's value against its words or its range.
template <class Value>
void check_value([[maybe_unused]] const SettingInfo& setting, [[maybe_unused]] const Value& value) {
  if constexpr (std::same_as<Value, std::string>) {
    if (!setting.words.empty()) one_of(setting.name, value, setting.words);
  } else if constexpr (std::same_as<Value, std::int64_t>) {
    check_range(setting.name, value, setting.least, setting.most);
  } else if constexpr (std::ranges::range<Value>) {
    for (const auto& each : value) check_value(setting, each);
  }
}

void check_sampled(const Settings& settings) {
  const Settings defaults;
  if (reads_setting(settings, "inducing"))
    refuse(
        "the unrestricted family is for networks: a GP's output is random even given its inducing "
        "values");
  const auto unread = [&](const char* name, auto field) {
    if (settings.*field != defaults.*field)
      refuse(name, " is for fitting a parametric family, and the unrestricted one is sampled");
  };
  unread("estimator", &Settings::estimator);
  unread("optimiser", &Settings::optimiser);
  unread("schedule", &Settings::schedule);
  unread("warm-up", &Settings::warm_up);
  unread("validation", &Settings::validation);
}

}  // namespace

Loss loss_of(const Settings& settings, const Likelihood& likelihood) {
  const Loss loss = make_loss(settings.loss, likelihood);
  if (!loss->likelihood() && !likelihood->is_gaussian()) {
    refuse("loss ", settings.loss, " uses no likelihood, so it cannot fit a ", settings.likelihood,
           " one");
  }
  return settings.predictive ? Loss(PredictiveLoss(loss)) : loss;
}

torch::ScalarType dtype_of(const Settings& settings) {
  return settings.dtype == "float32" ? torch::kFloat32 : torch::kFloat64;
}

FitOptions fit_options_of(const Settings& settings) {
  const auto& estimators =
      std::ranges::find(setting_list(), "estimator", &SettingInfo::name)->words;
  return {.epochs = settings.epochs,
          .batch_size = settings.batch_size,
          .learning_rate = positive("settings", "learning-rate", settings.learning_rate),
          .schedule = settings.schedule == "cosine" ? cosine_schedule : constant_schedule,
          .estimator = static_cast<Estimator>(one_of("estimator", settings.estimator, estimators)),
          .draws = settings.draws,
          .optimiser = settings.optimiser == "auto"      ? OptimiserFactory()
                       : settings.optimiser == "natural" ? natural_gradient()
                                                         : adam(),
          .divergence_schedule =
              warm_up(require(settings.warm_up >= 0 && settings.warm_up <= 1, "settings", "warm-up",
                              settings.warm_up, "from 0 to 1"))};
}

double parameter_count(const Settings& settings, const Encoding& encoding, std::int64_t width) {
  const auto inputs = static_cast<double>(width);
  const auto outputs =
      static_cast<double>(likelihood_for(settings, encoding, std::nullopt)->outputs());
  const auto family = families().find(settings.family);
  double count =
      reads_setting(settings, "inducing") ? static_cast<double>(settings.inducing) * inputs : 0;
  for (const auto& [groups, size] : known_blocks(settings, inputs, outputs)) {
    count += groups * family.entry.traits.numbers(size, family.parameter);
    count += groups * size * static_cast<double>(chains_of(settings) * draws_per_chain(settings));
  }
  return count;
}

std::int64_t draws_per_chain(const Settings& settings) {
  if (settings.draws > 0) return settings.draws;
  return std::max<std::int64_t>(
      PredictOptions().draws / std::max<std::int64_t>(chains_of(settings), 1), 4);
}

bool can_mix(const Settings& a, const Settings& b) {
  return chains_of(a) > 0 && chains_of(a) == chains_of(b) &&
         draws_per_chain(a) == draws_per_chain(b) && outcome_of(a) == outcome_of(b) &&
         a.scaling == b.scaling && a.dtype == b.dtype && !a.calibrate && !b.calibrate;
}

Settings resolve(Settings settings, const Encoding& encoding) {
  settings = plain_network(settings);
  const ModelTraits& kind = model_traits(settings);
  const bool classes = !encoding.classes().empty();
  if (settings.likelihood == "auto") settings.likelihood = classes ? "categorical" : "gaussian";
  if (settings.family == "auto")
    settings.family = chains_of(settings) > 0 ? "unrestricted" : kind.family;
  if (const bool samples = algorithm_of(settings).entry.traits.samples;
      samples != (chains_of(settings) > 0))
    refuse("algorithm ", settings.algorithm, samples ? " gives draws" : " fits a parametric family",
           ", but the family is ", settings.family);
  if (settings.prior == "auto") settings.prior = "gaussian:1";
  if (settings.dtype == "auto") settings.dtype = kind.dtype;
  if (settings.scaling == "auto") {
    settings.scaling = claims_robustness(settings) ? "trimmed" : "standard";
  }
  if (!reads_setting(settings, "hidden")) settings.hidden.clear();
  if (encoding.input_names().empty() == kind.has_inputs)
    refuse(kind.has_inputs ? "no input column is left to predict from"
                           : "the mean model takes no inputs");
  if (!kind.has_inputs && has_features(settings))
    refuse("the mean model has no inputs, so it takes no features");
  if (Treatments(settings).linear && settings.model != "bnn")
    refuse("the feature linear gives a network a linear path, so it is for --model bnn");
  if (classes != (outcome_of(settings) == Outcome::classes)) {
    refuse("likelihood ", settings.likelihood, " does not suit a target of ",
           classes ? "classes" : "numbers");
  }

  check_range("the number of hidden layers", std::ssize(settings.hidden),
              reads_setting(settings, "hidden") ? 1 : 0, 100);
  for (const SettingInfo& setting : setting_list()) {
    std::visit([&](auto field) { check_value(setting, settings.*field); }, setting.field);
  }
  fit_options_of(settings);
  const RandomScope scope(0);  // making a family may draw
  make_kernel(settings.kernel);
  const FamilyFactory family = families().find(settings.family).make();
  check_prior_count(priors_of(settings).size(), known_blocks(settings, 1, 1).size());
  for (const Prior& prior : priors_of(settings)) {
    if (prior.as<LearnedScalePriorImpl>() != nullptr && reads_setting(settings, "inducing"))
      refuse(
          "the learned prior is for linear layers; a GP's kernel already has a scale for each "
          "input");
  }
  require(settings.validation >= 0 && settings.validation <= 0.5, "settings", "validation",
          settings.validation, "a share from 0 to 0.5");
  if (settings.patience > 0 && settings.validation == 0)
    refuse("patience needs a validation share, such as 0.1");
  const auto shape = gaussian_shape(family(torch::zeros({1, 2}), 1));
  if (settings.optimiser == "natural" && (!shape || shape == GaussianFamily::Shape::low_rank))
    refuse("the natural optimiser needs the mean-field or the full family, and this model's is ",
           settings.family, "; use adam");
  for (const std::string& name : settings.divergence) make_divergence(name);
  const Likelihood likelihood = likelihood_for(settings, encoding, std::nullopt);
  loss_of(settings, likelihood);
  if (settings.noise) {
    positive("settings", "noise", *settings.noise);
    if (!likelihood->noise_log_variance().defined()) {
      refuse("noise cannot be fixed under the ", settings.likelihood, " likelihood");
    }
  }
  if (settings.calibrate && outcome_of(settings) == Outcome::counts) {
    refuse(
        "the spread of a predictive of counts follows from its mean, so it cannot be calibrated");
  }
  if (settings.calibrate && likelihood->predicted() != likelihood->targets())
    refuse("a model of trials or of censored times cannot be calibrated");
  if (chains_of(settings) > 0) check_sampled(settings);
  const auto inputs =
      std::ssize(Treatments(settings).levels ? encoding.target_names() : encoding.input_names());
  const double count =
      parameter_count(settings, encoding, inputs) * static_cast<double>(settings.ensemble);
  if (count > most_parameters) {
    refuse("the model would have ", count, " parameters, but the limit is ", most_parameters,
           "; use fewer units, or the mean-field or low-rank family");
  }
  return settings;
}

Member build_member(const ModelState& state, const Tensor& x) {
  Settings settings = state.settings;
  if (reads_setting(settings, "kernel")) settings.kernel = numbered_kernel(state);
  Member member{.likelihood = likelihood_for(settings, state.encoding, settings.noise)};
  if (settings.noise) {
    member.likelihood->noise_log_variance().sub_(2 * state.targets.scale.log());
  }
  if (state.is_mixed()) return member;
  const std::int64_t outputs = member.likelihood->outputs();
  const std::vector<Prior> priors = priors_of(settings);
  const BlockOptions block{.family = families().find(settings.family).make(), .prior = priors[0]};
  const bool has_path = Treatments(settings).linear;
  member.network = has_path ? network_with_path(settings, state.features.path(), outputs, block)
                            : model_kinds().find(settings.model).make(settings, x, outputs, block);
  auto blocks = random_tensors(member.network);
  check_prior_count(priors.size(), blocks.size());
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const Prior& prior = priors[priors.size() == 1 ? 0 : i];
    const RandomTensor& tensor = blocks[i].second;
    if (const auto* learned = prior.as<LearnedScalePriorImpl>()) {
      LearnedScaleOptions options{.scale = learned->options().scale, .per_input = i == 0};
      if (i == 0) {
        options.groups = state.feature_groups().group_numbers();
        options.groups.resize(state.first_width());
      } else if (has_path && i + 1 == blocks.size()) {
        options = scales_with_path(state.features, settings.hidden.back(), options.scale);
      }
      tensor.ptr()->set_prior(
          LearnedScalePrior(tensor->shape()[0] - 1, tensor->shape()[1], options));
    } else if (i > 0 && priors.size() > 1) {
      tensor.ptr()->set_prior(prior);
    }
  }
  member.network->to(dtype_of(settings));
  member.likelihood.ptr()->to(dtype_of(settings));
  return member;
}

void shift_outputs(const torch::nn::Sequential& network, const Tensor& offsets) {
  const torch::NoGradGuard no_grad;
  auto* last = dynamic_cast<Layer*>(network->ptr(network->size() - 1).get());
  if (last == nullptr) return;
  const auto parameters = last->block->family().ptr()->named_parameters(/*recurse=*/false);
  const Tensor* mean = parameters.find("mean");
  // The mean model's weights are its offsets.
  if (!last->shift_outputs(offsets) && mean != nullptr && mean->numel() == offsets.numel())
    mean->add_(offsets.to(mean->options()));
}

Objective build_objective(const Settings& settings, const Member& member, const Loss& loss,
                          std::int64_t rows) {
  std::vector<Divergence> divergences;
  divergences.reserve(settings.divergence.size());
  for (const std::string& name : settings.divergence) divergences.push_back(make_divergence(name));
  return {member.network,
          loss,
          divergences,
          {.rows = rows,
           .loss_weight = settings.loss_weight,
           .divergence_weight = settings.divergence_weight,
           .fused = settings.fused}};
}

}  // namespace gvi::detail
