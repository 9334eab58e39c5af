#pragma once

#include "gvi/divergence/divergence.hpp"

// Divergences with no parameter. The first three punish a narrow posterior far harder than KL does.
namespace gvi {

/// KL(prior, q).
class ReverseKlDivergenceImpl final : public DivergenceModule<ReverseKlDivergenceImpl> {
 public:
  void pretty_print(std::ostream& out) const override { out << "gvi::ReverseKlDivergence()"; }
  Tensor evaluate(const Pair& pair) const override { return pair.reverse_kl(); }
  Symbol symbolic(const Coordinate<Symbol>& x) const override;
};
TORCH_MODULE(ReverseKlDivergence);

/// KL(q, prior) + KL(prior, q).
class JeffreysDivergenceImpl final : public DivergenceModule<JeffreysDivergenceImpl> {
 public:
  void pretty_print(std::ostream& out) const override { out << "gvi::JeffreysDivergence()"; }
  Tensor evaluate(const Pair& pair) const override { return pair.kl() + pair.reverse_kl(); }
  Symbol symbolic(const Coordinate<Symbol>& x) const override;
};
TORCH_MODULE(JeffreysDivergence);

/// E_q |∇ log(q / prior)|².
class FisherDivergenceImpl final : public DivergenceModule<FisherDivergenceImpl> {
 public:
  void pretty_print(std::ostream& out) const override { out << "gvi::FisherDivergence()"; }
  Tensor evaluate(const Pair& pair) const override;
  Symbol symbolic(const Coordinate<Symbol>& x) const override;
};
TORCH_MODULE(FisherDivergence);

/// The squared 2-Wasserstein distance. It stays finite as q shrinks to a point, so with many rows
/// the posterior has almost no spread.
class WassersteinDivergenceImpl final : public DivergenceModule<WassersteinDivergenceImpl> {
 public:
  void pretty_print(std::ostream& out) const override { out << "gvi::WassersteinDivergence()"; }
  Tensor evaluate(const Pair& pair) const override;
  Symbol symbolic(const Coordinate<Symbol>& x) const override;
};
TORCH_MODULE(WassersteinDivergence);

}  // namespace gvi
