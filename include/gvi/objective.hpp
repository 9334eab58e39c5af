#pragma once

#include <cstdint>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "gvi/divergence/divergence.hpp"
#include "gvi/loss/loss.hpp"

/// The GVI objective, as a module that any optimiser can minimise.
namespace gvi {

struct ObjectiveOptions {
  std::int64_t rows = 0;  // in the whole training set; required
  double loss_weight = 1;
  std::vector<double> divergence_weight = {1};  // one for all blocks, or one for each
  std::int64_t divergence_draws = 16;           // where there is no closed form
  bool fused = true;  // take the fast path where it applies, in gvi::fit too
};

/// Scalars, weighted and per row: total = loss + divergence.
struct Terms {
  Tensor total;
  Tensor loss;
  Tensor divergence;
};

/// The GVI objective over the number of rows: the batch's mean expected loss, plus the divergence
/// of each random tensor in the network, counted once, over `rows`.
///
/// It owns the network, the loss and the divergences, so its parameters() are all that train.
class ObjectiveImpl final : public detail::CheckedModule<ObjectiveImpl> {
 public:
  /// One block of the network, with what applies to it.
  struct Block {
    std::string name;
    RandomTensor tensor;
    Divergence divergence;
    double weight;
  };

  /// `divergences` holds one for all blocks, or one for each. A pairing that cannot work is refused
  /// here. The loss moves to the dtype and device of the network's last block.
  ObjectiveImpl(std::shared_ptr<torch::nn::Module> network, Loss loss,
                std::vector<Divergence> divergences, ObjectiveOptions options);
  void reset() override;
  /// Tied layers stay tied, frozen parameters frozen, and each part keeps its mode.
  std::shared_ptr<torch::nn::Module> clone(
      const std::optional<torch::Device>& device = std::nullopt) const override;
  void pretty_print(std::ostream& out) const override;

  Terms forward(const Latent& output, const Tensor& y) const;
  /// The same, with each row's loss multiplied by its cell of `weights`, `[rows]`.
  Terms weighted(const Latent& output, const Tensor& y, const Tensor& weights) const;
  /// The weighted divergence over `rows`, alone.
  Tensor divergence() const;
  /// Call it after each optimiser step. It keeps the posterior where the divergence is finite, and
  /// the noise above its floor.
  void project() const;

  /// The trainable parameters, each once even if a layer is registered twice.
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): LibTorch's is not virtual
  std::vector<Tensor> parameters(bool recurse = true) const;

  std::vector<Block> blocks() const;
  const std::shared_ptr<torch::nn::Module>& network() const { return network_; }
  const Loss& loss() const { return loss_; }
  const ObjectiveOptions& options() const { return options_; }

 private:
  std::shared_ptr<torch::nn::Module> network_;
  Loss loss_;
  std::vector<Divergence> divergences_;
  ObjectiveOptions options_;
};

/// The holder. `network` is any module's holder or shared_ptr.
class Objective : public torch::nn::ModuleHolder<ObjectiveImpl> {
 public:
  Objective(std::nullptr_t) : ModuleHolder(nullptr) {}
  Objective(std::shared_ptr<ObjectiveImpl> impl) : ModuleHolder(std::move(impl)) {}

  template <class Module>
  Objective(const Module& network, const Loss& loss, const std::vector<Divergence>& divergences,
            const ObjectiveOptions& options)
      : ModuleHolder(
            std::make_shared<ObjectiveImpl>(pointer(network), loss, divergences, options)) {}

  template <class Module>
  Objective(const Module& network, const Loss& loss, const Divergence& divergence,
            const ObjectiveOptions& options)
      : Objective(network, loss, std::vector<Divergence>{divergence}, options) {}

 private:
  template <class Module>
  static std::shared_ptr<torch::nn::Module> pointer(const Module& network) {
    if constexpr (requires { network.ptr(); }) {
      return network.ptr();
    } else {
      return network;
    }
  }
};

}  // namespace gvi
