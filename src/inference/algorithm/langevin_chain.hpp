#pragma once

#include "gvi/train/fit.hpp"

namespace gvi::detail {

using Numbers = std::span<double>;

/// What every chain of a run does.
struct ChainPlan {
  std::int64_t start_steps;  // of the optimiser, on batches of `start_batch`
  std::int64_t start_batch;
  std::int64_t steps;  // after those
  std::int64_t batch;
  std::int64_t draws;
  double learning_rate;
  double energy_error;

  std::int64_t total() const { return start_steps + steps; }
};

/// One chain. All that it knows is in one float64 tensor, so it can be saved or sent anywhere.
class LangevinChain {
 public:
  /// The state has this many lines, each the size of a position, and then one for each draw.
  static constexpr std::int64_t working_lines = 7;

  /// A small model is padded with standard normal coordinates, as the dynamics need several.
  static std::int64_t size_for(const Energy& energy) {
    return std::max<std::int64_t>(energy.size(), 16);
  }

  /// A `state` of zeros has not started. All three arguments must outlive this.
  LangevinChain(const ChainPlan& plan, Energy& energy, const Tensor& state);

  void start(bool afresh);
  /// Takes the steps from `first` up to `end`, and returns their mean energy. It draws from the
  /// innermost RandomScope.
  Epoch advance(std::int64_t first, std::int64_t end);
  /// The share of its microcanonical steps that a chain has undone.
  static double undone(const ChainPlan& plan, const Tensor& state);

 private:
  struct Scalars {
    double step_size;
    double length;     // over which the velocity is forgotten
    double error_sum;  // of errors over step_size^6, and then of their weights
    double error_weight;
    double loss;
    double prior;
    double undone;
  };

  std::span<const std::int64_t> next_batch(std::int64_t size);
  void take_step(std::int64_t step);
  void evaluate(std::int64_t batch);
  void langevin_step(std::int64_t number, std::int64_t batch, double rate, double temperature);
  void begin_microcanonical();
  void microcanonical_step(std::int64_t number);
  double kick(double duration);
  void refresh(double noise);
  void adapt_metric(std::int64_t number);

  const ChainPlan& plan_;
  Energy& energy_;
  Tensor state_;
  std::int64_t size_;
  Scalars& now_;
  Numbers position_, velocity_, gradient_;
  Numbers squares_;                       // the running mean of the gradient's square
  Numbers metric_;                        // each coordinate's step, relative to the others'
  Numbers centre_;                        // the running mean of the position
  std::vector<double> unit_, precision_;  // the energy's, padded
  std::vector<double> earlier_;
  std::vector<std::int64_t> order_;  // of the rows
  std::int64_t used_ = 0;
};

}  // namespace gvi::detail
