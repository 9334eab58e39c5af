#pragma once

#include <torch/nn/modules/container/sequential.h>

#include <cstdint>
#include <ostream>

#include "gvi/piece.hpp"

namespace gvi {

struct BypassOptions {
  std::int64_t inputs;
  std::int64_t read = inputs;     // the body reads the first so many
  std::int64_t carried = inputs;  // the last so many go around it
};

/// Gives its body's outputs, and then some of its own inputs. A BayesLinear after it is thus a
/// network plus a linear model. First in a Sequential, it keeps every estimator and the fast path.
class BypassImpl final : public torch::nn::Cloneable<BypassImpl> {
 public:
  BypassImpl(torch::nn::Sequential body, const BypassOptions& options);
  void reset() override;
  void pretty_print(std::ostream& out) const override {
    out << "gvi::Bypass(read=" << options_.read << ", carried=" << options_.carried << ")";
  }

  Tensor forward(const Tensor& x) { return joined(body_->forward(read(x)), x); }
  /// What the body takes of `x`.
  Tensor read(const Tensor& x) const;
  /// The body's outputs `h`, which may have draws in front, beside what is carried of `x`.
  Tensor joined(const Tensor& h, const Tensor& x) const;

  const torch::nn::Sequential& body() const { return body_; }
  const BypassOptions& options() const { return options_; }

 private:
  torch::nn::Sequential body_;
  BypassOptions options_;
};
TORCH_MODULE(Bypass);

}  // namespace gvi
