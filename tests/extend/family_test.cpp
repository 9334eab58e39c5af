// A new family, from public headers alone.

#include "test.hpp"

namespace gvi::test {
namespace {

/// Independent logistic coordinates, whose tails are heavier than a Gaussian's.
struct LogisticFamily : FamilyModule<LogisticFamily> {
  LogisticFamily(const Tensor& mean, double sd)
      : centre(mean.detach().requires_grad_()),
        log_scale(torch::full_like(mean, std::log(sd)).requires_grad_()) {
    LogisticFamily::reset();
  }
  void reset() override {
    own("centre", centre);
    own("log_scale", log_scale);
  }

  Tensor sample(std::int64_t count) const override {
    const Tensor z = normal({count, centre.size(0), centre.size(1)}, centre.options());
    return centre + log_scale.exp() * (torch::special_log_ndtr(z) - torch::special_log_ndtr(-z));
  }
  Tensor log_density(const Tensor& x) const override {
    const Tensor u = (x - centre) / log_scale.exp();
    return torch::log_sigmoid(u) + torch::log_sigmoid(-u) - log_scale;
  }
  Tensor mean() const override { return centre; }

  Tensor centre;
  Tensor log_scale;
};

}  // namespace

TEST_CASE("A new family fits a table's model, and survives its file", "[extend]") {
  register_family({"own-logistic", "independent logistic weights", [](double) -> FamilyFactory {
                     return [](const Tensor& mean, double sd) {
                       return std::make_shared<LogisticFamily>(mean, sd);
                     };
                   }});
  const Tensor y = 1 + randn({24});
  const Model model = Model::fit({.x = {}, .y = y}, {.model = "mean",
                                                     .noise = 1,
                                                     .family = "own-logistic",
                                                     .scaling = "none",
                                                     .draws = 64,
                                                     .epochs = 1500,
                                                     .learning_rate = 0.03});
  // Against a Gaussian posterior, the best member of any location-scale family has its mean and sd.
  const Tensor row = torch::empty({1, 0});
  const Predictive p = model.predict(row, {.draws = 8000});
  CHECK_THAT(number(p.mean()), WithinAbs(number(y.sum()) / 25, 0.02));
  CHECK_THAT(number(p.model_sd()), WithinRel(0.2, 0.06));

  const Folder folder;
  model.save(folder / "m.gvi");
  CHECK(Model::load(folder / "m.gvi").predict(row, {.draws = 8000}).sd().equal(p.sd()));
}

}  // namespace gvi::test
