// A new kind of model, from public headers alone.

#include "test.hpp"

namespace gvi::test {

TEST_CASE("A new kind of model fits a table, and survives its file", "[extend]") {
  const auto make = [](const Settings& /*settings*/, const Tensor& x, std::int64_t outputs,
                       const BlockOptions& block, double degree) {
    const auto powers = [degree](const Tensor& rows) {
      return rows.unsqueeze(-1).pow(torch::arange(1, degree + 1, rows.options())).flatten(-2);
    };
    return torch::nn::Sequential(torch::nn::Functional(powers),
                                 BayesLinear(x.size(1) * std::lround(degree), outputs, block));
  };
  register_model({"own-polynomial:DEGREE", "powers of each input", make, 2});
  const Tensor x = randn({200, 1});
  const Model model =
      Model::fit({x, x.square() - x + 0.05 * randn({200, 1})}, {.model = "own-polynomial:2"});
  const Tensor at = values({-1, 0, 2}).unsqueeze(1);
  CHECK(gap(model.predict(at).mean(), at.square() - at) < 0.05);

  const Folder folder;
  model.save(folder / "m.gvi");
  CHECK(Model::load(folder / "m.gvi").predict(at).sd().equal(model.predict(at).sd()));
}

}  // namespace gvi::test
