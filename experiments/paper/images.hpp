#pragma once

#include "paper/fashion.hpp"
#include "paper/sweep.hpp"

namespace gvi::experiments {

constexpr std::int64_t image_batch = 100;

struct ImageRecipe {
  bool bayesian = false;
  std::string loss = "nll";
  double learning_rate = 0.01;
  double penalty = 0.1;  // AdamW's weight decay, or the divergence's weight
  std::int64_t rows = 0;
  std::int64_t steps = 0;
  std::uint64_t seed = 0;
};

/// One training loop on a cosine schedule: the CNN under AdamW, or its posterior under natural
/// gradients.
class ImageTrainer {
 public:
  explicit ImageTrainer(const ImageRecipe& recipe);

  void step(const Data& batch);
  const Network& network() const { return network_; }

 private:
  ImageRecipe recipe_;
  Loss loss_;
  std::shared_ptr<ResidualCnn> cnn_;
  Network network_;
  Objective objective_ = nullptr;
  std::unique_ptr<torch::optim::Optimizer> optimiser_;
  double taken_ = 0;
};

/// Compares the two methods' time and memory, over this many pairs of steps on one thread.
void judge_image_costs(const Results& results, const Data& rows, int pairs);

}  // namespace gvi::experiments
