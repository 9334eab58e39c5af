#pragma once

#include "gvi/piece.hpp"

namespace gvi::detail {

/// Tells how much a gradient was clipped between backward() and a step, from a few small
/// parameters. A factor that repeats is not clipping but a change of units, as a GradScaler makes,
/// and so is obeyed.
class ClippingGauge {
 public:
  /// Its hooks live as long as it does.
  explicit ClippingGauge(std::vector<Tensor> parameters);
  ~ClippingGauge();
  ClippingGauge(const ClippingGauge&) = delete;
  ClippingGauge& operator=(const ClippingGauge&) = delete;

  const std::vector<Tensor>& probes() const { return notes_->probes; }
  void note() { notes_->take(); }
  bool has_note() const { return notes_->taken.defined(); }
  /// The factor, up to 1, since the last note. `memory` holds the change of units and the last
  /// factor, and starts as ones.
  Tensor read(const Tensor& memory);

 private:
  struct Notes {
    Tensor gradients() const;
    void take() { taken = gradients(); }

    std::vector<Tensor> probes;
    Tensor taken;
  };

  std::shared_ptr<Notes> notes_ = std::make_shared<Notes>();
  std::vector<unsigned> hooks_;
};

}  // namespace gvi::detail
