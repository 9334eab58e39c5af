#include <numbers>

#include "gvi/likelihood/continuous.hpp"
#include "gvi/likelihood/discrete.hpp"
#include "gvi/loss/scores.hpp"
#include "gvi/models/names.hpp"
#include "named.hpp"
#include "state.hpp"

namespace gvi::detail {
namespace {

constexpr double most_parameters = 2e8;

/// `sd` is the noise in scaled units, or empty to learn it.
Likelihood make_likelihood(const std::string& name, const Encoding& encoding,
                           std::optional<double> sd) {
  const auto targets = std::ssize(encoding.target_names());
  const auto classes = std::ssize(encoding.classes());
  const auto noise = [&](double scale_per_sd) {
    return NoiseOptions{.scale = sd ? *sd * scale_per_sd : 1, .learn = !sd, .targets = targets};
  };
  return choose<Likelihood>(
      "likelihood", name,
      {{"gaussian", [&](double) { return GaussianLikelihood(noise(1)); }},
       {"heteroscedastic", [&](double) { return HeteroscedasticLikelihood(targets); }},
       {"student-t:DOF",
        [&](double dof) { return StudentTLikelihood(dof, noise(std::sqrt(1 - 2 / dof))); }, 4},
       {"laplace", [&](double) { return LaplaceLikelihood(noise(1 / std::numbers::sqrt2)); }},
       {"bernoulli",
        [&](double) {
          require(classes == 2, "likelihood bernoulli", "the number of classes", classes, "2");
          return BernoulliLikelihood();
        }},
       {"categorical", [&](double) { return CategoricalLikelihood(classes); }},
       {"poisson", [&](double) { return PoissonLikelihood(targets); }}});
}

Loss loss_of(const Settings& settings, const Likelihood& likelihood) {
  const Loss loss = make_loss(settings.loss, likelihood);
  if (!loss->likelihood() && likelihood.as<GaussianLikelihoodImpl>() == nullptr) {
    refuse("loss ", settings.loss, " uses no likelihood, so it cannot fit a ", settings.likelihood,
           " one");
  }
  return settings.predictive ? Loss(PredictiveLoss(loss)) : loss;
}

void check_range(const char* name, std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value < least || value > most)
    refuse(name, " is ", value, ", but must be from ", least, " to ", most);
}

}  // namespace

bool is_classifier(const Settings& settings) {
  return settings.likelihood == "categorical" || settings.likelihood == "bernoulli";
}

torch::ScalarType dtype_of(const Settings& settings) {
  return one_of("dtype", settings.dtype, {"float32", "float64"}) == 0 ? torch::kFloat32
                                                                      : torch::kFloat64;
}

FitOptions fit_options_of(const Settings& settings) {
  const bool cosine = one_of("schedule", settings.schedule, {"cosine", "constant"}) == 0;
  return {.epochs = settings.epochs,
          .batch_size = settings.batch_size,
          .learning_rate = positive("settings", "learning-rate", settings.learning_rate),
          .schedule = cosine ? cosine_schedule : constant_schedule,
          .estimator = static_cast<Estimator>(
              one_of("estimator", settings.estimator, {"auto", "weights", "local", "moments"})),
          .draws = settings.draws};
}

double parameter_count(const Settings& settings, const Encoding& encoding) {
  const auto inputs = static_cast<double>(encoding.input_names().size());
  const auto outputs =
      static_cast<double>(make_likelihood(settings.likelihood, encoding, std::nullopt)->outputs());
  const Spec family("family", settings.family);
  const auto block = [&](double size) {
    if (family.name == "full") return size * (size + 2);
    const double parameter = family.parameter.value_or(4);
    if (family.name == "low-rank") return size * (2 + std::min(parameter, size));
    return size * (family.name == "flow" ? 2 + 96 * parameter : 2);
  };
  if (settings.model == "dgp") {
    const auto points = static_cast<double>(settings.inducing);
    const double groups =
        outputs + static_cast<double>(settings.layers - 1) * std::min(inputs, 30.0);
    return groups * block(points) + points * inputs;
  }
  double count = 0;
  double width = inputs;
  for (const std::int64_t next : settings.hidden) {
    count += block((width + 1) * static_cast<double>(next));
    width = static_cast<double>(next);
  }
  return count + block((width + 1) * outputs);
}

Settings resolve(Settings settings, const Encoding& encoding) {
  const bool gp = one_of("model", settings.model, {"bnn", "dgp", "linear"}) == 1;
  const bool classes = !encoding.classes().empty();
  if (settings.likelihood == "auto") settings.likelihood = classes ? "categorical" : "gaussian";
  if (settings.family == "auto") settings.family = gp ? "full" : "mean-field";
  if (settings.dtype == "auto") settings.dtype = gp ? "float64" : "float32";
  if (settings.scaling == "auto")
    settings.scaling = settings.loss == "nll" ? "standard" : "trimmed";
  if (settings.model != "bnn") settings.hidden.clear();
  if (encoding.input_names().empty()) refuse("no input column is left to predict from");
  if (classes != is_classifier(settings)) {
    refuse("likelihood ", settings.likelihood, " does not suit a target of ",
           classes ? "classes" : "numbers");
  }

  check_range("the number of hidden layers", std::ssize(settings.hidden),
              settings.model == "bnn" ? 1 : 0, 100);
  for (const std::int64_t width : settings.hidden) check_range("hidden", width, 1, 100'000);
  check_range("layers", settings.layers, 1, 20);
  check_range("inducing", settings.inducing, 1, Gaussian::dense_limit);
  check_range("ensemble", settings.ensemble, 1, 100);
  check_range("draws", settings.draws, 0, 10'000);
  check_range("epochs", settings.epochs, 0, 10'000'000);
  check_range("batch-size", settings.batch_size, 0, 1'000'000'000);
  one_of("scaling", settings.scaling, {"standard", "trimmed", "robust", "none"});
  dtype_of(settings);
  fit_options_of(settings);
  make_kernel(settings.kernel);
  make_family(settings.family);
  make_prior(settings.prior);
  for (const std::string& name : settings.divergence) make_divergence(name);
  const Likelihood likelihood = make_likelihood(settings.likelihood, encoding, std::nullopt);
  loss_of(settings, likelihood);
  if (settings.noise) {
    positive("settings", "noise", *settings.noise);
    if (likelihood.as<AdditiveNoise>() == nullptr) {
      refuse("noise cannot be fixed under the ", settings.likelihood, " likelihood");
    }
  }
  if (settings.calibrate && settings.likelihood == "poisson") {
    refuse("a Poisson predictive's spread follows from its mean, so it cannot be calibrated");
  }
  const double count = parameter_count(settings, encoding) * static_cast<double>(settings.ensemble);
  if (count > most_parameters) {
    refuse("the model would have ", count, " parameters, but the limit is ", most_parameters,
           "; use fewer units, or the mean-field or low-rank family");
  }
  return settings;
}

Member build_member(const ModelState& state, const Tensor& x) {
  const Settings& settings = state.settings;
  Member member{.likelihood = make_likelihood(settings.likelihood, state.encoding, settings.noise)};
  if (settings.noise) {
    member.likelihood.as<AdditiveNoise>()->log_variance.sub_(2 * state.targets.scale.log());
  }
  const std::int64_t outputs = member.likelihood->outputs();
  const BlockOptions block{.family = make_family(settings.family),
                           .prior = make_prior(settings.prior)};
  if (settings.model == "dgp") {
    member.network = deep_gp(x, outputs,
                             {.layers = settings.layers,
                              .inducing = settings.inducing,
                              .kernel = make_kernel(settings.kernel),
                              .family = block.family,
                              .prior = block.prior});
  } else {
    std::vector<std::int64_t> widths = settings.hidden;
    widths.insert(widths.begin(), x.size(1));
    widths.push_back(outputs);
    member.network = bayesian_network(widths, block);
  }
  member.network->to(dtype_of(settings));
  member.likelihood.ptr()->to(dtype_of(settings));
  return member;
}

Objective build_objective(const Settings& settings, const Member& member, std::int64_t rows) {
  std::vector<Divergence> divergences;
  divergences.reserve(settings.divergence.size());
  for (const std::string& name : settings.divergence) divergences.push_back(make_divergence(name));
  return {member.network,
          loss_of(settings, member.likelihood),
          divergences,
          {.rows = rows,
           .loss_weight = settings.loss_weight,
           .divergence_weight = settings.divergence_weight,
           .fused = settings.fused}};
}

}  // namespace gvi::detail
