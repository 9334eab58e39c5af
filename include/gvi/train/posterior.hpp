// What every algorithm gives: a posterior that can draw, predict, summarise, diagnose and be saved.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "gvi/train/predict.hpp"

namespace gvi {

/// Each is `[size]`.
struct DrawSummary {
  Tensor mean;
  Tensor sd;
  Tensor lower;
  Tensor median;
  Tensor upper;
};

/// Summarises draws `[..., size]`, with a central interval at `level`.
DrawSummary summarise(const Tensor& draws, double level = 0.95);

/// How far to trust draws (Vehtari et al. 2021). Each is `[size]`.
struct Diagnostics {
  Tensor r_hat;      // rank-normalised and folded; distrust the draws above 1.01
  Tensor bulk_size;  // effective sample sizes; distrust those under 100 for each chain
  Tensor tail_size;
  Tensor mean_error;  // Monte Carlo standard errors
  Tensor sd_error;
};

/// Of `[chains, draws, size]`.
Diagnostics diagnose(const Tensor& draws);

/// A fitted family, or a sampler's draws. A family answers from 1,000 fixed draws, and shares its
/// modules with the problem, so it changes if they train on.
class Posterior {
 public:
  /// What a problem knows of its parameters. Here `theta` is `[draws, size]`.
  struct Source {
    std::function<NamedTensors(const Tensor& theta)> named;  // each `[draws, ...]`
    std::function<Predictive(const Tensor& theta, const Tensor& x, const PredictOptions&)> predict =
        {};
    std::shared_ptr<torch::nn::Module> family = {};  // empty for a sampler's draws, as is the next
    std::function<Tensor(std::int64_t count)> draw = {};
  };

  Posterior() = default;
  /// `theta` is `[chains, draws, size]`, or undefined for a family.
  explicit Posterior(Source source, const Tensor& theta = {});

  /// `count` draws as one chain: fresh from a family, or a sampler's in a random order.
  Posterior draw(std::int64_t count, std::uint64_t seed = 0) const;
  /// As gvi::predict. It needs a problem with a likelihood.
  Predictive predict(const Tensor& x, const PredictOptions& options = {}) const;
  DrawSummary summarise(double level = 0.95) const { return gvi::summarise(values(), level); }
  Diagnostics diagnose() const { return gvi::diagnose(values()); }
  /// Writes a LibTorch archive for Problem::load, in one step or not at all.
  void save(const std::filesystem::path& path) const;

  /// One parameter's draws in its own units, `[chains, draws, count]`.
  Tensor operator[](const std::string& name) const;
  /// All of them side by side, `[chains, draws, columns]`.
  Tensor values() const;
  /// Each column's, such as "tau" or "z[1]".
  std::vector<std::string> names() const;
  /// The problem's own coordinates, `[chains, draws, size]`; undefined for a family.
  const Tensor& theta() const { return theta_; }

  /// A table for people: each column's mean, sd, 95% interval and diagnostics.
  std::string describe() const;
  /// The columns `.chain`, `.iteration` and `.draw`, from 1, which R's `posterior` package looks
  /// for, and then one for each of names().
  std::string csv() const;

 private:
  friend class Problem;
  const Source& source() const;
  NamedTensors named() const;

  Source source_;
  Tensor theta_;
  NamedTensors values_;
};

}  // namespace gvi
