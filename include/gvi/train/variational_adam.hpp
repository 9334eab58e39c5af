// The optimiser to put in place of AdamW. It trains a Gaussian posterior over any module's own
// parameters, from their gradients alone. docs/maths.md has the rule.
#pragma once

#include <torch/optim/adamw.h>

#include <optional>

#include "gvi/divergence/power.hpp"
#include "gvi/message.hpp"
#include "gvi/train/weight_posterior.hpp"

namespace gvi {

struct VariationalAdamOptions {
  std::int64_t rows = 0;  // in the whole training set; required
  /// In the whole run, or 0 if that is not known. A rate that no scheduler changes falls to 0 over
  /// the last 30% of them.
  std::int64_t steps = 0;
  std::int64_t batch_size = 100;  // rows in a step, over all ranks; a rough figure will do
  Divergence divergence = KlDivergence();
  /// By default, the largest up to 1 at which the posterior's noise costs little loss.
  std::optional<double> divergence_weight = {};
  /// The steps over which that weight rises. By default it is 40 epochs, or for a given weight at
  /// most a quarter of the run.
  std::optional<std::int64_t> warm_up = {};
  /// By default it is centred on the weights at first use, with a variance of 1 / fan-in for a
  /// matrix and 0.01 for a vector.
  Prior prior = {};
  std::uint64_t seed = 0;     // ranks that hold the same parameters need the same seed
  bool fused = true;          // take the fast path for float32 on the CPU
  OnMessage on_message = {};  // hears the weight and its warm-up
};

/// What a parameter's tensor does not show.
struct WeightTraits {
  bool is_point = false;                       // it has no posterior, like a likelihood's noise
  std::optional<std::int64_t> fixed_row = {};  // is never drawn, like an embedding's padding
  std::vector<std::int64_t> whole_shape = {};  // if the tensor is one shard of a parameter
  std::int64_t shard = 0;                      // and its number
};

/// Adam moves the means, and natural gradients the variances. Call backward() on a batch's mean
/// loss alone, since step() adds the divergence. Each group's options are AdamWOptions.
///
/// While training, the parameters hold a draw. Call eval() before you evaluate or save them.
class VariationalAdam final : public torch::optim::Optimizer {
 public:
  VariationalAdam(const std::vector<Tensor>& parameters, double learning_rate,
                  const VariationalAdamOptions& options);
  VariationalAdam(const std::vector<torch::optim::OptimizerParamGroup>& groups,
                  double learning_rate, const VariationalAdamOptions& options);
  ~VariationalAdam() override;

  /// Call it before the parameter is first used.
  void describe(const Tensor& parameter, const WeightTraits& traits);

  /// Reads each grad(), and leaves the next draw in the parameters. It leaves the mean after the
  /// last of `steps`, or if the gradient came from between begin_draw() and end_draw(). On the CPU,
  /// a gradient that is not finite throws NumericalError and changes nothing; elsewhere it counts
  /// as 0.
  Tensor step(LossClosure closure = nullptr) override;
  /// Puts the next step's draw in the parameters.
  void train();
  /// Puts the mean there.
  void eval();
  bool holds_draw() const;
  /// Puts a draw there for a while. It is the next step's if a gradient is being gathered, and else
  /// a fresh one.
  void begin_draw();
  void end_draw();

  /// The divergence's weight in the next step.
  double divergence_weight();
  /// A copy of the posterior of those parameters that have one, under these names.
  WeightPosterior posterior(const NamedTensors& parameters);

  void save(torch::serialize::OutputArchive& archive) const override;
  /// It leaves the mean in the parameters.
  void load(torch::serialize::InputArchive& archive) override;

  // For a front end that keeps the state, or the gradients, in a form of its own.

  /// One parameter's state itself, not a copy; empty if it has never been trainable. The first to
  /// have any also has the run's. Call state_changed() after writing to it.
  NamedTensors state_of(const Tensor& parameter);
  /// Puts the state's means in the parameters.
  void state_changed();
  /// Gives a parameter these variances, and a prior of this sd around 0 unless the options have
  /// one.
  void assign(const Tensor& parameter, const Tensor& variance, double prior_sd,
              std::int64_t steps_taken);
  /// The parameters whose gradients show whether clipping came between backward() and step(). Hooks
  /// call note_gradients() after a backward pass that reaches these very tensors.
  std::vector<Tensor> probes();
  void note_gradients();

 private:
  struct State;
  std::unique_ptr<State> self_;
};

}  // namespace gvi
