#include "program.hpp"

namespace {

// Pieces of the program's own, which override every virtual function.

struct UnitForecast : gvi::Forecast {
  explicit UnitForecast(const Tensor& f) : inner(gvi::GaussianLikelihood()->forecast(f)) {}
  Tensor log_density(const Tensor& y) const override { return inner->log_density(y); }
  Tensor mean() const override { return inner->mean(); }
  Tensor variance() const override { return inner->variance(); }
  bool discrete() const override { return inner->discrete(); }
  Tensor log_power_integral(double p) const override { return inner->log_power_integral(p); }
  Tensor cdf(const Tensor& y) const override { return inner->cdf(y); }
  Tensor quantile(double level) const override { return inner->quantile(level); }
  Tensor distance(const Tensor& y) const override { return inner->distance(y); }
  Tensor spread() const override { return inner->spread(); }
  Tensor hyvarinen(const Tensor& y) const override { return inner->hyvarinen(y); }
  Tensor sample() const override { return inner->sample(); }
  Tensor probabilities() const override { return Forecast::probabilities(); }
  gvi::ForecastPtr inner;
};

struct UnitNoiseImpl : gvi::LikelihoodModule<UnitNoiseImpl> {
  gvi::ForecastPtr forecast(const Tensor& f) const override {
    return std::make_shared<UnitForecast>(f);
  }
  std::int64_t targets() const override { return 1; }
  std::int64_t outputs() const override { return 1; }
  void check(const gvi::Targets& y) const override { gvi::LikelihoodBase::check(y); }
  double noise_floor() const override { return 0; }
  void project() override {}
  Tensor expected_log_density(const gvi::Latent&, const gvi::Targets&) const override { return {}; }
  Tensor log_expected_power(const gvi::Latent&, const gvi::Targets&, double) const override {
    return {};
  }
  gvi::ForecastPtr marginal(const gvi::Latent&) const override { return nullptr; }
};
TORCH_MODULE(UnitNoise);

struct OwnLossImpl : gvi::LossModule<OwnLossImpl> {
  explicit OwnLossImpl(const gvi::Likelihood& likelihood) : LossModule(likelihood) {}
  Tensor evaluate(const Tensor& f, const gvi::Targets& y) const override {
    return -y.sum(likelihood_->forecast(f)->log_density(y.values) * y.observed);
  }
  std::int64_t outputs(std::int64_t targets) const override { return targets; }
  Tensor closed_form(const gvi::Latent&, const gvi::Targets&) const override { return {}; }
  bool smooth() const override { return true; }
  bool can_collapse() const override { return false; }
  Tensor score(const gvi::Predictive& p, const gvi::Targets& y) const override {
    return -p.log_density(y.values);
  }
  Tensor expectation(const gvi::Latent& f, const gvi::Targets& y) const override {
    return gvi::LossBase::expectation(f, y);
  }
  const gvi::Likelihood& likelihood() const override { return likelihood_; }
};
TORCH_MODULE(OwnLoss);

struct OwnDivergenceImpl : gvi::DivergenceModule<OwnDivergenceImpl> {
  Tensor evaluate(const gvi::Pair& pair) const override { return -pair.log_integral(0.5, 0.5); }
  double variance_limit() const override { return gvi::DivergenceBase::variance_limit(); }
};
TORCH_MODULE(OwnDivergence);

struct OwnFamily : gvi::FamilyModule<OwnFamily> {
  OwnFamily(const Tensor& mean, double scale) : inner(gvi::mean_field()(mean, scale)) { reset(); }
  void reset() override { own("inner", inner); }
  Tensor sample(std::int64_t count) const override { return inner->sample(count); }
  Tensor log_density(const Tensor& x) const override { return inner->log_density(x); }
  Tensor mean() const override { return gvi::FamilyBase::mean(); }
  std::optional<gvi::Gaussian> gaussian() const override { return inner->gaussian(); }
  void assign(const gvi::Gaussian& value) override { inner->assign(value); }
  gvi::Family inner;
};

struct OwnPrior : gvi::PriorModule<OwnPrior> {
  Tensor log_density(const Tensor& x) const override {
    return gvi::GaussianPrior()->log_density(x);
  }
  Tensor sample(std::int64_t count, const Tensor& like) const override {
    return gvi::GaussianPrior()->sample(count, like);
  }
  std::optional<gvi::Gaussian> gaussian(const Tensor& like) const override {
    return gvi::PriorBase::gaussian(like);
  }
};

struct DotKernel : gvi::KernelModule<DotKernel> {
  DotKernel() { reset(); }
  void reset() override { own("size", size); }
  Tensor forward(const Tensor& x, const Tensor& z) const override { return size * x.mm(z.t()); }
  Tensor diagonal(const Tensor& x) const override { return size * x.square().sum(1); }
  Tensor size = torch::ones({1});
};
static_assert(std::derived_from<DotKernel, gvi::PieceModule<DotKernel, gvi::KernelBase>>);

void use_losses() {
  const gvi::GaussianLikelihood noise(gvi::NoiseOptions{1, true, 1, 1e-3});
  const gvi::AdditiveNoise& additive = *noise;
  expect(near(additive.scale(), 1) && near(additive.log_variance, 0));
  const Tensor y = torch::zeros({3});
  const gvi::Latent f(torch::zeros({3, 1}), torch::ones({3, 1}));
  const auto& [mean, covariance] = f;
  expect(!f.correlated() && f.sample(2, true).size(0) == 2 && mean.sizes() == covariance.sizes());
  const auto [values, observed] = gvi::Targets(y, y.options());
  expect(near(values, 0) && near(observed, 1));

  expect(near(gvi::NllLoss(noise)->forward(f, y), 1.4189385));
  expect(gvi::BetaLoss(noise, 1.5)->beta() == gvi::GammaLoss(noise, 1.5)->gamma());
  for (const gvi::Loss& loss : std::vector<gvi::Loss>{
           gvi::NllLoss(gvi::StudentTLikelihood(5)), gvi::NllLoss(gvi::LaplaceLikelihood()),
           gvi::NllLoss(gvi::BernoulliLikelihood(1)), gvi::NllLoss(gvi::PoissonLikelihood(1)),
           gvi::BetaLoss(noise, 1.5), gvi::GammaLoss(noise, 1.5), gvi::CrpsLoss(noise),
           gvi::EnergyLoss(noise), gvi::BrierLoss(noise), gvi::SphericalLoss(noise),
           gvi::IntervalLoss(noise, 0.2), gvi::HyvarinenLoss(noise), gvi::AbsoluteLoss(),
           gvi::HuberLoss(2), gvi::QuantileLoss(0.9), gvi::PredictiveLoss(OwnLoss(noise)),
           gvi::make_loss("gamma:1.25", UnitNoise())}) {
    expect(loss->per_row(f, y).size(0) == 3 && loss(f, y).dim() == 0 && !loss.describe().empty());
  }
  expect(gvi::HeteroscedasticLikelihood(1, 0.01)->outputs() == 2);
  expect(gvi::CategoricalLikelihood(3)->outputs() == 3);
  const gvi::Loss own = OwnLoss(UnitNoise());
  expect(own.clone().as<OwnLossImpl>() != nullptr && own.ptr() && (*own).smooth());
  expect(own->method(f) == gvi::Method::quadrature);
  const gvi::Check check = gvi::check_loss(own, y);
  const auto& [problems] = check;
  expect(static_cast<bool>(check) && problems.empty() && check.report().empty());
}

void use_divergences() {
  const Tensor one = torch::ones({2});
  const gvi::Pair pair(one, one, 0 * one, one);
  expect(pair.gaussian() && pair.method() == gvi::Method::closed_form);
  expect(near(pair.kl(), 1) && near(pair.reverse_kl(), 1) &&
         near(pair.q().mean - pair.p().mean, 1));
  expect(near(pair.log_integrals(1, 0), 0) && pair.draws().size(2) == pair.like().size(1));
  expect(near(gvi::Pair(pair.posterior(), pair.prior(), 4).kl(), 1));
  const gvi::BetaDivergence beta(1.5, gvi::Form::joint);
  expect(beta->form() != gvi::Form::per_coordinate);
  expect(beta->beta() == gvi::GammaDivergence(1.5)->gamma());
  expect(gvi::RenyiDivergence(2)->alpha() == gvi::RenyiDivergence(2)->variance_limit());
  for (const gvi::Divergence& divergence : std::vector<gvi::Divergence>{
           gvi::KlDivergence(), gvi::RenyiDivergence(2), gvi::GammaDivergence(1.5), beta,
           gvi::AlphaDivergence(0.5, gvi::Form::per_coordinate), gvi::ReverseKlDivergence(),
           gvi::JeffreysDivergence(), gvi::FisherDivergence(), gvi::WassersteinDivergence(),
           gvi::make_divergence("renyi:0.5")}) {
    expect(divergence->forward(pair, "block").item<double>() > 0);
  }
  expect(static_cast<bool>(gvi::check_divergence(OwnDivergence())));
}

void use_families() {
  const gvi::Gaussian dense = gvi::Gaussian::from_covariance(torch::zeros({2}), torch::eye(2));
  const auto& [mean, log_scale, factor, loadings] = dense;
  const gvi::Gaussian same{mean, log_scale, factor, loadings};
  expect(!same.diagonal() && near(same.variance(), 1) && near(same.half_log_det(), 0));
  expect(same.covariance().equal(same.cholesky()) && gvi::Gaussian::dense_limit >= 4096);
  expect(same.standardised(dense).to(torch::kFloat32).log_density(same.sample(3)).size(0) == 3);

  const gvi::FamilyFactory own = [](const Tensor& centre, double scale) -> gvi::Family {
    return std::make_shared<OwnFamily>(centre, scale);
  };
  expect(static_cast<bool>(gvi::check_family(own)));
  for (const gvi::FamilyFactory& family :
       {own, gvi::mean_field(), gvi::full_covariance(), gvi::low_rank(1), gvi::flow(2),
        gvi::make_family("full")}) {
    gvi::RandomTensor block(torch::zeros({2}), gvi::BlockOptions{family, gvi::GaussianPrior(), 0.1},
                            1);
    expect(block->forward().size(0) == 2 && block->sample(3).size(0) == 3);
    expect(near(block->mean(), 0, 0.05) && gvi::random_tensors(block).size() == 1);
    gvi::RenyiDivergence(2)->project(block);
    block->set_prior(gvi::FittedPrior(block->family()));
    expect(block->prior().as<gvi::FittedPriorImpl>() != nullptr);
  }
  const gvi::GaussianPrior wide(2, 1);
  expect(wide->scale() == 2 && wide->mean() == 1);
  for (const gvi::Prior& prior : std::vector<gvi::Prior>{
           gvi::LaplacePrior(1), gvi::StudentTPrior(1, 4), gvi::ScaleMixturePrior(1, 0.1, 0.5),
           gvi::make_prior("laplace:2"), std::make_shared<OwnPrior>()}) {
    const gvi::RandomTensor block(torch::zeros({2}), gvi::BlockOptions{.prior = prior});
    expect(gvi::Pair(block, 8).method() == gvi::Method::monte_carlo);
  }
  expect(gvi::FittedPrior(dense)->gaussian(mean).has_value());
}

void use_kernels() {
  const Tensor x = torch::ones({1, 2}, torch::kFloat64);
  const gvi::KernelOptions options{1, 2, true};
  const gvi::RbfKernel rbf(2, options);
  const gvi::StationaryKernel& stationary = *rbf;
  expect(near(stationary.log_lengthscale, 0) && near(stationary.log_variance.exp(), 2));
  const gvi::KernelFactory named = gvi::make_kernel("matern52");
  for (const gvi::Kernel& kernel :
       std::vector<gvi::Kernel>{rbf, gvi::MaternKernel(2, 1.5, options), named(2, options),
                                std::make_shared<DotKernel>()}) {
    expect(near(kernel(x, x), 2) && near(kernel->diagonal(x), 2));
  }
}

}  // namespace

void use_pieces() {
  use_losses();
  use_divergences();
  use_families();
  use_kernels();
  const Tensor x = gvi::normal({2}, torch::kFloat64).requires_grad_();
  expect(static_cast<bool>(gvi::check_gradient([&] { return x.sin().sum(); }, {x},
                                               gvi::GradientCheckOptions{1e-6, 1e-6})));
  static_assert(std::derived_from<gvi::NumericalError, std::runtime_error>);
  static_assert(std::same_as<gvi::Piece<gvi::LossBase>, gvi::Loss>);
  static_assert(std::same_as<gvi::Tensor, torch::Tensor>);
}
