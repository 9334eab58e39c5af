#pragma once

#include <c10/util/accumulate.h>

#include <optional>

#include "gvi/family/random_tensor.hpp"
#include "gvi/message.hpp"

/// What a Bayesian layer must provide, so that a forward pass can take all its draws at once.
namespace gvi::detail {

class Pass;

/// Values `[draws, rows, ...]`, each with an independent Gaussian variance unless it is undefined.
struct Activation {
  Tensor mean;
  Tensor variance = {};
};

/// Roughly, the multiplications in a forward pass with one draw.
struct Workload {
  double per_row = 0;
  double per_step = 0;
  double outputs = 0;            // the numbers that it keeps for each row
  std::int64_t covariances = 0;  // the dense ones that each step transforms, as a GP's outputs have
};

/// What Bayesian layers share. For one of your own, see BayesLayer.
class Layer {
 public:
  virtual ~Layer() = default;

  /// The output for inputs `[1 or draws, rows, ...]`.
  virtual Activation propagate(const Tensor& h, Pass& pass) const = 0;
  /// Whether propagate() can return each row's Gaussian with the weights integrated out.
  virtual bool marginalises() const { return false; }
  virtual Workload workload() const {
    return {.per_row = static_cast<double>(c10::multiply_integers(block->shape())),
            .outputs = block->shape().size() > 1 ? static_cast<double>(block->shape().back()) : 0};
  }
  /// Adds a constant to each output, and says whether the layer can.
  virtual bool shift_outputs(const Tensor& /*offsets*/) { return false; }
  /// What a user should hear after a fit. `number` counts the layers of its class, from 1.
  virtual std::optional<Message> remark(std::int64_t /*number*/) const { return note; }

  RandomTensor block = nullptr;
  std::optional<Message> note;  // from whatever made the layer

 protected:
  /// Each layer's `forward` calls this. LibTorch's `Sequential::at<T>()` fails on an inherited one.
  Tensor draw_output(const Tensor& x, bool as_function = false) const;
};

template <class Derived, class Interface = Layer>
class LayerModule : public PieceModule<Derived, Interface> {
 public:
  void reset() override { adopt(std::static_pointer_cast<RandomTensorImpl>(this->block->clone())); }

 protected:
  void adopt(const RandomTensor& block) { this->block = this->register_module("block", block); }
};

}  // namespace gvi::detail
