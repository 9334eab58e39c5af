#include <c10/core/CPUAllocator.h>
#include <spdlog/fmt/fmt.h>
#include <spdlog/stopwatch.h>

#include "paper/images.hpp"

namespace gvi::experiments {
namespace {

/// Counts the bytes that LibTorch allocates while it lives, on one thread. They must be freed
/// first.
class CountingAllocator final : public c10::Allocator {
 public:
  CountingAllocator() {
    current = this;
    c10::SetCPUAllocator(this);
  }
  ~CountingAllocator() override { c10::SetCPUAllocator(inner_); }
  CountingAllocator(const CountingAllocator&) = delete;
  CountingAllocator& operator=(const CountingAllocator&) = delete;

  c10::DataPtr allocate(std::size_t bytes) override {
    void* data = inner_->raw_allocate(bytes);
    peak = std::max(peak, held_ += sizes_[data] = bytes);
    return {data, data, release, torch::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  std::size_t peak = 0;

 private:
  static void release(void* data) {
    current->held_ -= current->sizes_[data];
    current->inner_->raw_deallocate(data);
  }

  static inline CountingAllocator* current = nullptr;
  c10::Allocator* inner_ = c10::GetCPUAllocator();
  std::unordered_map<void*, std::size_t> sizes_;
  std::size_t held_ = 0;
};

}  // namespace

ImageTrainer::ImageTrainer(const ImageRecipe& recipe)
    : recipe_(recipe),
      loss_(make_loss(recipe.loss, CategoricalLikelihood(10))),
      cnn_(std::make_shared<ResidualCnn>(recipe.seed)),
      network_(cnn_) {
  if (!recipe.bayesian) {
    optimiser_ = std::make_unique<torch::optim::AdamW>(
        cnn_->parameters(), torch::optim::AdamWOptions().weight_decay(recipe.penalty));
    return;
  }
  network_ = make_bayesian(cnn_);
  objective_ = Objective(network_, loss_, KlDivergence(),
                         {.rows = recipe.rows, .divergence_weight = {recipe.penalty}});
  optimiser_ =
      std::make_unique<NaturalGradient>(objective_, NaturalGradientOptions{.steps = recipe.steps});
}

void ImageTrainer::step(const Data& batch) {
  const double progress = taken_++ / static_cast<double>(recipe_.steps);
  optimiser_->param_groups()[0].options().set_lr(recipe_.learning_rate * cosine_schedule(progress));
  optimiser_->zero_grad();
  const Tensor output = network_(batch.x);
  (recipe_.bayesian ? objective_(output, batch.y).total : loss_(output, batch.y)).backward();
  optimiser_->step();
}

void judge_image_costs(const Results& results, const Data& rows, int pairs) {
  const Data batch{rows.x.slice(0, 0, image_batch), rows.y.slice(0, 0, image_batch)};
  const auto recipe = [&](bool bayesian) {
    return ImageRecipe{.bayesian = bayesian, .rows = rows.x.size(0), .steps = 2000};
  };
  const RandomScope scope(0);
  ImageTrainer adamw(recipe(false));
  ImageTrainer gvi(recipe(true));
  const auto seconds = [&](ImageTrainer& trainer) {
    const spdlog::stopwatch watch;
    trainer.step(batch);
    return watch.elapsed().count();
  };
  std::vector<double> times;
  for (int pair = 0; pair <= pairs; ++pair)
    times.insert(times.end(), {seconds(adamw), seconds(gvi)});
  const Tensor total = torch::tensor(times).view({-1, 2}).slice(0, 1).mean(0) * 1000;
  const auto ratio = (total[1] / total[0]).item<double>();
  results.claim(ratio <= 1.25, "A step takes at most 1.25 times AdamW's",
                fmt::format("{:.2f}: {:.1f} ms against {:.1f}", ratio, total[1].item<double>(),
                            total[0].item<double>()));

  const auto megabytes = [&](bool bayesian) {
    CountingAllocator counted;  // NOLINT(misc-const-correctness): LibTorch changes it
    ImageTrainer trainer(recipe(bayesian));
    for (int step = 0; step < 3; ++step) trainer.step(batch);
    return static_cast<double>(counted.peak) / 1e6;
  };
  const double plain = megabytes(false);
  const double bayesian = megabytes(true);
  results.claim(bayesian <= 1.5 * plain, "The peak memory in tensors is at most 1.5 times AdamW's",
                fmt::format("{:.2f}: {:.1f} MB against {:.1f}", bayesian / plain, bayesian, plain));
}

}  // namespace gvi::experiments
