#pragma once

#include <torch/nn/modules/container/sequential.h>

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
#include "gvi/models/settings.hpp"
#include "gvi/train/deterministic.hpp"
#include "gvi/train/fit.hpp"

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
  /// Whether its expectation has a closed form, or it has no corners and makes no draws. If the
  /// likelihood's has none either, a linear model can take the deterministic algorithm.
  bool is_smooth = false;
};

struct DivergenceTraits {
  bool suits_weak_prior = false;  // whether the posterior tends to a limit as the prior widens
};

/// What a likelihood's targets are. Only numbers are scaled. Amounts are numbers that keep their
/// own units, as they must if only some values are possible.
enum class Outcome : std::uint8_t { numbers, counts, classes, amounts };

struct LikelihoodTraits {
  Outcome outcome = Outcome::numbers;
  bool robust = false;      // as for a loss
  bool fits_tails = false;  // whether it can model a far target, which is then worth no warning
  bool is_smooth = false;   // as for a loss
};

/// What a likelihood is made for.
struct LikelihoodSetup {
  std::int64_t targets = 1;
  std::int64_t classes = 0;             // 0 unless the outcome is classes
  std::optional<double> fixed_sd = {};  // the noise is learned if this is empty
  double least_sd = 1e-3;               // of learned noise
};

struct FamilyTraits {
  /// At least how many numbers it keeps for a block of this size, so that a model can be sized
  /// before it is built.
  double (*numbers)(double size, double parameter) = [](double /*size*/, double /*parameter*/) {
    return 0.0;
  };
  bool sampled = false;  // by as many chains as the parameter says; `make` only holds their weights
};

/// Independent groups of random weights, each of one size.
struct BlockSize {
  double groups;
  double size;
};

struct ModelTraits {
  /// The blocks that `make` would give, if they are known before it is built.
  std::vector<BlockSize> (*blocks)(const Settings&, double inputs, double outputs) = nullptr;
  std::vector<std::string> settings =
      {};                             // those that only some kinds of model read, such as "hidden"
  std::string family = "mean-field";  // the default, as is the next
  std::string dtype = "float32";
  std::int64_t subset_rows = 1;         // how many training rows `make` should see, at most
  std::int64_t validation_rows = 1500;  // cross-validation stops once it has held out this many
  bool has_inputs = true;               // or else its network is given a column of ones
  bool has_coefficients = false;        // whether its one block can be read
};

struct AlgorithmTraits {
  bool samples = true;  // whether it gives draws, or else fits the family
};

/// What an algorithm is made for.
struct AlgorithmSetup {
  FitOptions fit;  // the settings' epochs, batch size, learning rate and seed, among others
  std::int64_t chains = 0;  // a sampler must give `[chains, draws, size]`
  std::int64_t draws = 0;
  DeterministicOptions linear = {};
};

using LossEntry = Entry<Loss(const Likelihood&, double), LossTraits>;
using DivergenceEntry = Entry<Divergence(double), DivergenceTraits>;
using LikelihoodEntry = Entry<Likelihood(const LikelihoodSetup&, double), LikelihoodTraits>;
using PriorEntry = Entry<Prior(double)>;
using KernelEntry = Entry<Kernel(std::int64_t inputs, const KernelOptions&, double)>;
using FamilyEntry = Entry<FamilyFactory(double), FamilyTraits>;
/// `x` holds scaled inputs. It must make the same modules from any `x` of that width.
using ModelEntry = Entry<torch::nn::Sequential(const Settings&, const Tensor& x,
                                               std::int64_t outputs, const BlockOptions&, double),
                         ModelTraits>;
using AlgorithmEntry = Entry<AlgorithmFactory(const AlgorithmSetup&, double), AlgorithmTraits>;

// Each throws std::invalid_argument if the name is taken. Names are letters, digits, - and _.
void register_loss(LossEntry entry);
void register_divergence(DivergenceEntry entry);
void register_likelihood(LikelihoodEntry entry);
void register_prior(PriorEntry entry);
void register_kernel(KernelEntry entry);
void register_family(FamilyEntry entry);
void register_model(ModelEntry entry);
void register_algorithm(AlgorithmEntry entry);

/// An entry as a help page shows it.
struct Choice {
  std::string usage;
  std::string help;
  std::optional<double> default_parameter = {};
};

/// The entries for a setting: "model", "likelihood", "loss", "divergence", "family", "prior",
/// "kernel" or "algorithm". Any other setting has none.
std::vector<Choice> choices(std::string_view setting);

}  // namespace gvi
