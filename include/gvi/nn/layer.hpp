#pragma once

#include "gvi/family/random_tensor.hpp"

namespace gvi::detail {

class Pass;

/// Values `[draws, rows, ...]`, each with an independent Gaussian variance unless it is undefined.
struct Activation {
  Tensor mean;
  Tensor variance = {};
};

/// What gvi's own layers share. A layer of your own only has to register a RandomTensor.
class Layer {
 public:
  virtual ~Layer() = default;

  /// The output for inputs `[1 or draws, rows, ...]`.
  virtual Activation propagate(const Tensor& h, Pass& pass) const = 0;
  /// Whether propagate() can return each row's Gaussian with the weights integrated out.
  virtual bool marginalises() const { return false; }

  RandomTensor block = nullptr;

 protected:
  /// Each layer's `forward` calls this. LibTorch's `Sequential::at<T>()` fails on an inherited one.
  Tensor draw_output(const Tensor& x) const;
};

template <class Derived>
class LayerModule : public PieceModule<Derived, Layer> {
 public:
  void reset() override { adopt(std::static_pointer_cast<RandomTensorImpl>(this->block->clone())); }

 protected:
  void adopt(const RandomTensor& block) { this->block = this->register_module("block", block); }
};

}  // namespace gvi::detail
