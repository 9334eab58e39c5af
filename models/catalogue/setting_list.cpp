// Every setting, once. Files, checks, flags and help all come from this list.

#include "gvi/models/setting_list.hpp"

#include <algorithm>

#include "catalogue/catalogue.hpp"

namespace gvi {
namespace {

std::vector<SettingInfo> all_settings() {
  using S = Settings;
  const std::string model = "Model";
  const std::string objective = "Loss, divergence and family";
  const std::string training = "Training";
  return {
      {"model", &S::model, model, "The kind of model"},
      {"hidden",
       &S::hidden,
       model,
       "A network's hidden widths, as in 256,256; by default, to suit the table",
       {},
       1,
       100'000},
      {.name = "activation",
       .field = &S::activation,
       .group = model,
       .help = "Between a network's layers",
       .words = {"auto", "relu", "tanh", "silu", "gelu"}},
      {.name = "features",
       .field = &S::features,
       .group = model,
       .help =
           "How the inputs are treated: auto, none, or any of clip, bins:COUNT, missing, dates, "
           "levels, linear and whiten"},
      {"layers", &S::layers, model, "A deep GP's layers", {}, 1, 20},
      {"inducing",
       &S::inducing,
       model,
       "Inducing points per GP layer",
       {},
       1,
       Gaussian::dense_limit},
      {"kernel", &S::kernel, model,
       "A GP's covariance, or sums and products over columns, as in rbf+periodic[day]"},
      {"likelihood", &S::likelihood, model,
       "By default, categorical for text, and for numbers gaussian or a mixture"},
      {"loss", &S::loss, objective, "Which parameters are good"},
      {"loss_weight", &S::loss_weight, objective, "Multiplies the loss"},
      {"predictive", &S::predictive, objective, "Score the posterior predictive, not each draw"},
      {"divergence", &S::divergence, objective, "How much doubt remains; one, or one per layer"},
      {"divergence_weight", &S::divergence_weight, objective, "One, or one per layer"},
      {"prior", &S::prior, objective,
       "On each weight; one, or one per layer. By default, to suit the model"},
      {.name = "prior_mean",
       .field = &S::prior_mean,
       .group = objective,
       .help = "A Gaussian prior's location: in the target's units under --scaling none, and else "
               "in scaled ones"},
      {"family", &S::family, objective, "By default, to suit the model and the other options"},
      {"ensemble", &S::ensemble, model, "Independent fits to mix", {}, 1, 100},
      {"calibrate", &S::calibrate, model, "Fit the spread to held-out rows"},
      {"scaling",
       &S::scaling,
       training,
       "By mean and sd, the same without wild values, median and MAD, or not at all",
       {"standard", "trimmed", "robust", "none"}},
      {"estimator",
       &S::estimator,
       training,
       "How the expected loss is taken",
       {"auto", "weights", "local", "moments"}},
      {"draws",
       &S::draws,
       training,
       "Draws per step, or kept from each chain; by default, to suit the estimator",
       {},
       0,
       10'000},
      {"epochs", &S::epochs, training, "By default, to suit the data's size", {}, 0, 10'000'000},
      {"batch_size",
       &S::batch_size,
       training,
       "By default, to suit the data's size",
       {},
       0,
       1'000'000'000},
      {"learning_rate", &S::learning_rate, training, "The optimiser's step size"},
      {"schedule", &S::schedule, training, "For the learning rate", {"cosine", "constant"}},
      {"seed", &S::seed, training, "The same seed and threads give the same model"},
      {"dtype", &S::dtype, training, "By default, to suit the model", {"float32", "float64"}},
      {"fused", &S::fused, training, "Take the fast path where it applies (the default)"},
      {"noise", &S::noise, model, "learn, or a fixed sd in the target's units"},
      {"optimiser",
       &S::optimiser,
       training,
       "By default, natural gradients for a full-covariance GP or small linear model, and else "
       "Adam",
       {"auto", "adam", "natural"}},
      {"warm_up", &S::warm_up, training,
       "The share of the steps over which the divergence's weight rises from 0"},
      {"validation", &S::validation, training,
       "The share of the rows to hold out, up to 0.5; the fit ends with the best epoch's weights"},
      {"patience",
       &S::patience,
       training,
       "Stop after this many epochs with no better validation score; by default, never",
       {},
       0,
       10'000'000},
      {"algorithm", &S::algorithm, training, "By default, to suit the model and the family"},
      {"intervals",
       &S::intervals,
       model,
       "Where a linear model's come from. By default the jackknife, unless you set the noise, the "
       "divergence or the weight of either term",
       {"auto", "jackknife", "posterior"}},
      {"weight_kind",
       &S::weight_kind,
       model,
       "Whether row weights count copies of a row, or are only relative. By default they count "
       "copies, unless they are not whole numbers and the model is linear or the default network",
       {"auto", "frequency", "sampling"}},
      {"formula", &S::formula, model,
       "The target and the terms, as in 'y ~ x + (x | subject)'. The model is then linear by "
       "default"},
  };
}

}  // namespace

bool SettingInfo::applies_to(const std::string& model) const {
  return models.empty() ||
         std::ranges::count(detail::model_kinds().find(model).entry.traits.settings, name) > 0;
}

std::string model_for(const Settings& settings) {
  const bool is_open = settings.model == Settings().model && !settings.fixed.contains("model") &&
                       settings.hidden.empty();
  return is_open && !settings.formula.empty() ? "linear" : settings.model;
}

bool detail::reads_setting(const Settings& settings, std::string_view name) {
  return std::ranges::find(setting_list(), name, &SettingInfo::name)->applies_to(settings.model);
}

const std::vector<SettingInfo>& setting_list() {
  static const std::vector<SettingInfo> list = [] {
    std::vector<SettingInfo> all = all_settings();
    for (const std::string name : {"draws", "epochs", "batch_size"})
      std::ranges::find(all, name, &SettingInfo::name)->zero_is_auto = true;
    for (const std::string model : {"bnn", "dgp", "linear", "mean"}) {
      for (const std::string& name : detail::model_kinds().find(model).entry.traits.settings) {
        std::ranges::find(all, name, &SettingInfo::name)->models.push_back(model);
      }
    }
    return all;
  }();
  return list;
}

}  // namespace gvi
