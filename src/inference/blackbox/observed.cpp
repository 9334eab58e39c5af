#include "gvi/blackbox/observed.hpp"

#include "gvi/likelihood/discrete.hpp"
#include "pieces/likelihood/location_scale.hpp"

namespace gvi {
namespace {

using Shape = Observed::Shape;

Tensor as_cells(const Tensor& rows) { return rows.reshape({1, -1, 1}); }

/// A distribution that has only a density. It is that of the observations over `unit`.
class ByQuadrature final : public Forecast {
 public:
  ByQuadrature(Observed given, double unit) : given_(std::move(given)), unit_(unit) {}

  bool discrete() const override { return given_.shape == Shape::counts; }
  Tensor mean() const override { return as_cells(given_.centre / unit_); }
  Tensor variance() const override { return as_cells(given_.scale / unit_).square(); }
  Tensor log_density(const Tensor& y) const override {
    return as_cells(given_.log_density(y.view({1, -1}) * unit_)) + std::log(unit_);
  }
  Tensor log_power_integral(double power) const override {
    const auto [nodes, log_weights] = discrete() ? counts() : numbers();
    return as_cells((power * given_.log_density(nodes) + log_weights).logsumexp(0)) +
           (power - 1) * std::log(unit_);
  }

 private:
  /// 64 counts that span the mass. Where the span is wider, each stands for its neighbours.
  std::pair<Tensor, Tensor> counts() const {
    const Tensor mean = given_.centre.detach();
    const Tensor sd = given_.scale.detach();
    const Tensor stride = ((16 * sd + 12) / 64).ceil();
    Tensor first = (mean - 7 * sd).floor();
    if (given_.lower.defined()) first = first.maximum(given_.lower);
    const Tensor nodes =
        first + (stride / 2).floor() + stride * torch::arange(64, sd.options()).unsqueeze(1);
    if (!given_.upper.defined()) return {nodes, stride.log()};
    return {nodes.minimum(given_.upper),
            stride.log() - 1e4 * (nodes > given_.upper).to(sd.dtype())};
  }

  /// The trapezoid rule in t, where the unbounded coordinate is its centre plus sinh(t) sds.
  std::pair<Tensor, Tensor> numbers() const {
    const auto& [shape, mean, sd, dof, log_density, lower, upper] = given_;
    const Tensor t = torch::linspace(-4, 4, 41, mean.options()).unsqueeze(1);
    const Tensor log_steps = (0.2 * t.cosh()).log();
    if (!lower.defined() && !upper.defined()) return {mean + sd * t.sinh(), log_steps + sd.log()};
    if (lower.defined() != upper.defined()) {
      const Tensor gap = mean - (lower.defined() ? lower : upper);
      const Tensor spread = (sd / gap).square().log1p().sqrt();
      const Tensor distance = gap * (spread * t.sinh()).clamp(-60, 30).exp();
      return {mean - gap + distance, log_steps + (spread * distance.abs()).log()};
    }
    const Tensor share = (mean - lower) / (upper - lower);
    const Tensor spread = sd / ((upper - lower) * share * (1 - share));
    const Tensor u = (share.logit() + spread * t.sinh()).clamp(-30, 30);
    return {lower + (upper - lower) * u.sigmoid(),
            log_steps + (spread * (upper - lower)).log() + 2 * torch::log_sigmoid(u) - u};
  }

  Observed given_;
  double unit_;
};

ForecastPtr forecast_of(const Observed& given, double unit) {
  const auto located = [&](const auto& shape) {
    return detail::location_scale(shape, as_cells(given.centre / unit),
                                  as_cells((given.scale / unit).log()));
  };
  switch (given.shape) {
    case Shape::normal:
      return located(detail::NormalShape());
    case Shape::laplace:
      return located(detail::LaplaceShape());
    case Shape::student_t:
      return located(detail::StudentShape{detail::checked_dof("gvi::Observed", given.dof)});
    case Shape::poisson:
      return PoissonLikelihood()->forecast(as_cells(given.centre.log()));
    case Shape::classes:
      return CategoricalLikelihood(given.centre.size(1))->forecast(given.centre.unsqueeze(0));
    default:
      return std::make_shared<ByQuadrature>(given, unit);
  }
}

/// Gives whatever forecast it was last handed. Until then, a loss's own checks get a stand-in.
struct Handed final : LikelihoodModule<Handed> {
  ForecastPtr forecast(const Tensor& f) const override {
    if (current) return current;
    return is_discrete ? PoissonLikelihood()->forecast(f)
                       : detail::location_scale(detail::NormalShape(), f, torch::zeros_like(f));
  }
  std::int64_t targets() const override { return 1; }

  bool is_discrete = false;
  ForecastPtr current;
};

}  // namespace

Tensor ObservedLoss::operator()(const Observed& given, const Tensor& y) {
  if (!loss_) {
    const auto handed = std::make_shared<Handed>();
    handed->is_discrete = given.shape >= Shape::poisson && given.shape != Shape::continuous;
    loss_ = make_(likelihood_ = handed);
    const Tensor gaps = (y - y.median()).detach().abs();
    for (const Tensor& spread : {gaps.mean(), 1.4826 * gaps.median()}) {
      if (!handed->is_discrete && spread.item<double>() > 0) unit_ = spread.item<double>();
    }
  }
  if (!loss_->likelihood() && given.shape <= Shape::student_t && given.scale.requires_grad())
    detail::refuse(loss_.describe(),
                   " fits only the centre, and would leave the scale at its prior; give a fixed "
                   "scale, or use a loss such as gamma:1.25");
  ForecastPtr& current = likelihood_.as<Handed>()->current;
  current = forecast_of(given, unit_);
  const Targets targets(y / unit_, given.centre.options());
  const Tensor losses =
      loss_->evaluate(loss_->likelihood() ? as_cells(targets.values) : current->mean(), targets);
  current.reset();
  return losses[0];
}

}  // namespace gvi
