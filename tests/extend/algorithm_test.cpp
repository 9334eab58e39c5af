// A new algorithm, from public headers alone.

#include "test.hpp"

namespace gvi::test {
namespace {

/// Laplace's approximation: damped Newton steps to a mode, and a Gaussian with the curvature there.
class Laplace final : public Algorithm {
 public:
  Laplace(gvi::Problem& problem, std::int64_t chains, std::int64_t draws)
      : problem_(problem),
        energy_(problem.energy()),
        mode_(energy_->start(false)),
        shape_{chains, draws, energy_->size()} {
    epochs = 30;
  }

  Epoch step(const Turn& /*turn*/) override {
    const Tensor root = covariance_root();
    const Tensor newton = root.mm(root.t()).mv((*energy_)(mode_.unsqueeze(0)).second[0]);
    const Tensor trials = mode_ - values({1, 0.3, 0.1, 0.01, 0}).outer(newton);
    const auto [least, best] = (*energy_)(trials).first.min(0);
    mode_.copy_(trials[best]);
    return {.loss = number(least) / static_cast<double>(energy_->rows)};
  }

  NamedTensors state() const override { return {{"mode", mode_}}; }

  Posterior finish(FitSummary& /*summary*/) override {
    return problem_.drawn(energy_->theta_at(mode_ + randn(shape_).matmul(covariance_root().t())));
  }

 private:
  Tensor covariance_root() {
    const Tensor nudge = 1e-2 * torch::eye(energy_->size(), f64);
    const Tensor hessian =
        ((*energy_)(mode_ + nudge).second - (*energy_)(mode_ - nudge).second) / 2e-2;
    const auto [curvatures, directions] = torch::linalg_eigh((hessian + hessian.t()) / 2);
    return directions * curvatures.abs().rsqrt();
  }

  gvi::Problem& problem_;
  std::unique_ptr<Energy> energy_;
  Tensor mode_;
  std::vector<std::int64_t> shape_;
};

AlgorithmFactory laplace(std::int64_t chains, std::int64_t draws) {
  return [=](gvi::Problem& problem, const Team& /*team*/) {
    return std::make_unique<Laplace>(problem, chains, draws);
  };
}

}  // namespace

TEST_CASE("A new algorithm solves a table's model, and survives its file", "[extend]") {
  register_algorithm({"own-laplace", "a Gaussian at the mode",
                      [](const AlgorithmSetup& s, double) { return laplace(s.chains, s.draws); }});
  const Tensor x = randn({40, 2}).mm(values({1, 0.9, 0, 0.4}).view({2, 2}));
  const Tensor y = x.mv(values({1, -2})) + randn({40});
  const Model model = Model::fit({x, y}, {.model = "linear",
                                          .noise = 1,
                                          .scaling = "none",
                                          .draws = 1000,
                                          .algorithm = "own-laplace"});

  const oracle::LinearRegression exact(torch::constant_pad_nd(x, {0, 1}, 1), y);
  const Tensor at = values({2, -2, 1});
  const double sd = std::sqrt(number(at.dot(exact.covariance().mv(at))));
  const Tensor row = at.slice(0, 0, 2).unsqueeze(0);
  const Predictive p = model.predict(row, {.draws = 4000});
  CHECK_THAT(number(p.mean()), WithinAbs(number(at.dot(exact.mean())), 0.06 * sd));
  CHECK_THAT(number(p.model_sd()), WithinRel(sd, 0.05));

  const Folder folder;
  model.save(folder / "m.gvi");
  CHECK(Model::load(folder / "m.gvi").predict(row, {.draws = 4000}).sd().equal(p.sd()));
}

TEST_CASE("The same algorithm solves a user's own model, and resumes", "[extend]") {
  const BlackBoxModel model{
      .start = values({0}),
      .loss = [](const Tensor& theta, const Data& rows) { return (rows.y - theta).square() / 2; }};
  const auto problem = make_problem(model, {.x = {}, .y = values({1, 2, 3})});
  const Posterior whole = run(*problem, laplace(1, 10'000)).posterior;
  CHECK_THAT(number(whole.summarise().mean), WithinAbs(1.5, 0.02));
  CHECK_THAT(number(whole.summarise().sd), WithinRel(0.5, 0.03));

  TrainingState saved;
  run(*problem, laplace(1, 10'000),
      {.on_progress = [](double) { return false; },
       .on_checkpoint = [&](const TrainingState& state) { saved = state; }});
  CHECK(saved.history.size() == 1);
  CHECK(
      run(*problem, laplace(1, 10'000), {.resume = saved}).posterior.theta().equal(whole.theta()));
}

}  // namespace gvi::test
