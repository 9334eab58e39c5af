#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "gvi/divergence/divergence.hpp"
#include "gvi/gp/kernel.hpp"
#include "gvi/loss/loss.hpp"

// The catalogue of everything that Settings can name. A piece that a program registers works in
// Model, tune and model files as a built-in one does. Register it before it is first named.
namespace gvi {

/// One named piece. `make` gets the number after the colon, or 0 if `usage` has no colon.
template <class Make, class Traits = std::monostate>
struct Entry {
  std::string usage;  // "cauchy", or "cauchy:SCALE" if it takes a number
  std::string help;   // a few words
  std::function<Make> make;
  std::optional<double> default_parameter = {};  // without one, the number must be given
  Traits traits = {};
};

struct LossTraits {
  /// Whether a wild row's pull is bounded, so that wild values must not set the scaling.
  bool robust = true;
  /// Whether a row's pull is the log loss's times p^(parameter - 1). A model then lists the rows
  /// that it discounted.
  bool discounts = false;
  /// For a loss with no likelihood: whether a model learns a scale for its residuals. That suits
  /// one for which exp(-loss) has a finite integral.
  bool learns_scale = true;
};

/// What a likelihood's targets are. Only numbers are scaled.
enum class Outcome : std::uint8_t { numbers, counts, classes };

struct LikelihoodTraits {
  Outcome outcome = Outcome::numbers;
  bool robust = false;      // as for a loss
  bool fits_tails = false;  // whether it can model a far target, which is then worth no warning
};

/// What a likelihood is made for.
struct LikelihoodSetup {
  std::int64_t targets = 1;
  std::int64_t classes = 0;             // 0 unless the outcome is classes
  std::optional<double> fixed_sd = {};  // the noise is learned if this is empty
};

using LossEntry = Entry<Loss(const Likelihood&, double), LossTraits>;
using DivergenceEntry = Entry<Divergence(double)>;
using LikelihoodEntry = Entry<Likelihood(const LikelihoodSetup&, double), LikelihoodTraits>;
using PriorEntry = Entry<Prior(double)>;
using KernelEntry = Entry<Kernel(std::int64_t inputs, const KernelOptions&, double)>;

// Each throws std::invalid_argument if the name is taken. Names are letters, digits, - and _.
void register_loss(LossEntry entry);
void register_divergence(DivergenceEntry entry);
void register_likelihood(LikelihoodEntry entry);
void register_prior(PriorEntry entry);
void register_kernel(KernelEntry entry);

/// An entry as a help page shows it.
struct Choice {
  std::string usage;
  std::string help;
  std::optional<double> default_parameter = {};
};

/// The entries for a setting: "model", "likelihood", "loss", "divergence", "family", "prior" or
/// "kernel". Any other setting has none.
std::vector<Choice> choices(std::string_view setting);

}  // namespace gvi
