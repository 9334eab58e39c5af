
#include "base/error.hpp"
#include "base/formulas.hpp"
#include "gvi/family/family.hpp"
#include "gvi/random.hpp"

namespace gvi {
namespace {

/// Standard normal noise, then coupling layers, then a shift and a scale per coordinate. The
/// couplings start as the identity.
class Flow final : public FamilyModule<Flow> {
 public:
  Flow(const Tensor& mean, double scale, std::int64_t depth)
      : location_(mean.detach().contiguous()), log_scale_(torch::full_like(mean, std::log(scale))) {
    constexpr std::int64_t hidden = 32;
    const std::int64_t groups = mean.size(0);
    const std::int64_t size = mean.size(1);
    in_weight_ = normal({depth, groups, size, hidden}, mean.options()) /
                 std::sqrt(static_cast<double>(size));
    in_bias_ = normal({depth, groups, 1, hidden}, mean.options());
    out_weight_ = torch::zeros({depth, groups, hidden, 2 * size}, mean.options());
    for (const Tensor& t : {location_, log_scale_, in_weight_, in_bias_, out_weight_}) {
      t.requires_grad_();
    }
    reset();
  }

  void reset() override {
    own("mean", location_);
    own("log_scale", log_scale_);
    own("in_weight", in_weight_);
    own("in_bias", in_bias_);
    own("out_weight", out_weight_);
  }
  void pretty_print(std::ostream& out) const override { out << "gvi::flow(" << depth() << ")"; }

  Tensor sample(std::int64_t count) const override {
    Tensor z = normal({location_.size(0), count, location_.size(1)}, location_.options());
    for (std::int64_t layer = 0; layer < depth(); ++layer) {
      const auto [shift, log_stretch] = coupling(layer, z);
      z = z * log_stretch.exp() + shift;
    }
    return location_ + log_scale_.exp() * z.transpose(0, 1);
  }

  Tensor log_density(const Tensor& x) const override {
    Tensor z = ((x - location_) * (-log_scale_).exp()).transpose(0, 1);
    Tensor log_det = log_scale_.unsqueeze(1);
    for (std::int64_t layer = depth() - 1; layer >= 0; --layer) {
      const auto [shift, log_stretch] = coupling(layer, z);
      z = (z - shift) * (-log_stretch).exp();
      log_det = log_det + log_stretch;
    }
    return (-0.5 * z.square() - formulas::half_log_two_pi - log_det).sum(2, true).transpose(0, 1);
  }

 private:
  std::int64_t depth() const { return in_weight_.size(0); }

  /// Every other coordinate of z, [groups, count, size], shifts and stretches the rest.
  std::pair<Tensor, Tensor> coupling(std::int64_t layer, const Tensor& z) const {
    const Tensor moved = (torch::arange(z.size(2), z.options()) + layer).remainder(2);
    const Tensor hidden = in_bias_[layer].baddbmm(z * (1 - moved), in_weight_[layer]).tanh();
    const std::vector<Tensor> out = hidden.bmm(out_weight_[layer]).chunk(2, 2);
    return {out[0] * moved, (0.25 * out[1]).tanh() * moved};
  }

  Tensor location_;
  Tensor log_scale_;
  Tensor in_weight_;
  Tensor in_bias_;
  Tensor out_weight_;
};

}  // namespace

FamilyFactory flow(std::int64_t depth) {
  detail::require(depth >= 1 && depth <= 64, "gvi::flow", "depth", depth, "from 1 to 64");
  return [depth](const Tensor& mean, double scale) -> Family {
    detail::require(mean.numel() <= 100'000, "gvi::flow", "the block's size", mean.numel(),
                    "at most 100000; use the low-rank family");
    return std::make_shared<Flow>(mean, scale, depth);
  };
}

}  // namespace gvi
