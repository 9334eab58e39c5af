#pragma once

#include <spdlog/fmt/fmt.h>

#include "gvi/gvi.hpp"
#include "paper/sweep.hpp"

namespace gvi::experiments {

using Names = std::vector<std::string>;

// On made-up data.
void conjugate(const Context& context);
void label_switching(const Context& context);
void marginals(const Context& context);
void wrong_prior(const Context& context);
void outliers(const Context& context);
void consistency(const Context& context);

// On the UCI sets.
void networks(const Context& context);
void network_losses(const Context& context);
void baselines(const Context& context);
void deep_gps(const Context& context);
void deep_gp_protocol(const Context& context);
void contamination(const Context& context);
void defaults(const Context& context);
void tuned(const Context& context);

// On Fashion-MNIST. It skips, with advice, if the files are absent.
void images(const Context& context);

/// A loss, a divergence and a loss weight, as "kl", "renyi:0.5", "loss=gamma:1.25" or "weight=0.5".
/// A network is the paper's.
inline Settings settings_of(const std::string& method, Settings base = {}) {
  if (base.model == "bnn") base.family = "mean-field";
  const std::string value = method.substr(method.find('=') + 1);
  if (method.starts_with("loss=")) {
    base.loss = value;
  } else if (method.starts_with("weight=")) {
    base.loss_weight = std::stod(value);
  } else if (method.starts_with("likelihood=")) {
    base.likelihood = value;
  } else {
    base.divergence = {method};
  }
  return base;
}

/// A method as a figure names it.
inline std::string label_of(const std::string& method) {
  if (method == "kl") return "VI";
  const std::string value = method.substr(method.find('=') + 1);
  if (method.starts_with("loss=")) return value + " loss";
  if (method.starts_with("weight=")) return "loss weight " + value;
  return method.starts_with("likelihood=") ? value + " likelihood" : method;
}

}  // namespace gvi::experiments
