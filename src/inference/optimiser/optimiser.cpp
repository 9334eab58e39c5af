#include "gvi/train/optimiser.hpp"

#include <torch/optim/lbfgs.h>
#include <torch/serialize.h>

#include "inference/run/state.hpp"

namespace gvi {

void Optimiser::restore(const std::vector<Tensor>& saved) { detail::copy_state(state(), saved); }

namespace {

/// LibTorch's optimisers make their state as they go, so it is kept as their own archive's bytes.
class FromTorch final : public Optimiser {
 public:
  FromTorch(TorchOptimiserFactory make, OptimiserSetup setup)
      : make_(std::move(make)), setup_(std::move(setup)), inner_(fresh()) {
    for (const auto& group : inner_->param_groups()) rates_.push_back(group.options().get_lr());
  }

  void update(double rate, std::int64_t /*step*/) override {
    for (std::size_t i = 0; i < rates_.size(); ++i)
      inner_->param_groups()[i].options().set_lr(rates_[i] * rate / setup_.learning_rate);
    if (dynamic_cast<torch::optim::LBFGS*>(inner_.get()) == nullptr) {
      inner_->step();
    } else {
      inner_->step([&] { return torch::scalar_tensor(setup_.evaluate(), torch::kFloat64); });
    }
  }

  NamedTensors state() const override {
    for (const auto& [key, own] : inner_->state()) {  // LibTorch cannot save this scratch space
      if (auto* lbfgs = dynamic_cast<torch::optim::LBFGSParamState*>(own.get()))
        lbfgs->al().reset();
    }
    std::ostringstream out;
    torch::save(*inner_, out);
    std::string bytes = out.str();
    return {{"torch", torch::from_blob(bytes.data(), {std::ssize(bytes)}, torch::kUInt8).clone()}};
  }

  void restore(const std::vector<Tensor>& saved) override {
    if (saved.size() != 1 || saved[0].scalar_type() != torch::kUInt8) detail::refuse_state();
    inner_ = fresh();
    const Tensor bytes = saved[0].cpu().contiguous();
    torch::load(*inner_, static_cast<const char*>(bytes.data_ptr()), bytes.nbytes());
  }

 private:
  std::unique_ptr<torch::optim::Optimizer> fresh() const {
    std::vector<Tensor> parameters;
    parameters.reserve(setup_.parameters.size());
    for (const auto& [name, parameter] : setup_.parameters) parameters.push_back(parameter);
    auto made = make_(parameters);
    if (!made) detail::refuse("gvi::torch_optimiser: the factory made nothing");
    return made;
  }

  TorchOptimiserFactory make_;
  OptimiserSetup setup_;
  std::unique_ptr<torch::optim::Optimizer> inner_;
  std::vector<double> rates_;  // each group's own
};

}  // namespace

OptimiserFactory torch_optimiser(TorchOptimiserFactory make) {
  return [make = std::move(make)](const OptimiserSetup& setup) {
    return std::make_unique<FromTorch>(make, setup);
  };
}

}  // namespace gvi
