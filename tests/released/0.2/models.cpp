#include "program.hpp"

namespace {

struct Cauchy : gvi::FormulaLoss<Cauchy> {
  auto formula(const auto& f, const auto& y) const { return y.sum(log1p(square(y.values - f))); }
};

}  // namespace

void use_models() {
  gvi::register_loss(
      {"cauchy", "ignores outliers", [](const gvi::Likelihood& /*unused*/, double /*unused*/) {
         return std::make_shared<Cauchy>();
       }});
  expect(gvi::choices("loss").back().usage == "cauchy");
  expect(std::ranges::count(gvi::setting_list(), "warm_up", &gvi::SettingInfo::name) == 1);
  expect(gvi::MixtureLikelihood(2)->outputs() == 6 &&
         gvi::NegativeBinomialLikelihood()->targets() == 1);

  const gvi::Table table =
      gvi::Table::from_columns({{"kind", std::vector<std::string>{"a", "b", "a", "b"}},
                                {"y", std::vector<double>{1, 5, 1.1, 5.1}}});
  std::set<std::string> codes;
  const gvi::Model model = gvi::Model::fit(
      table, {.mark_missing = true, .row_weights = {5, 5, 5, 5}},
      {.hidden = {4},
       .loss = "cauchy",
       .epochs = 20,
       .optimiser = "adam",
       .warm_up = 0.1,
       .activation = "tanh",
       .features = {"clip"}},
      {.on_message = [&](const gvi::Message& message) { codes.insert(message.code); },
       .on_plan = [](const gvi::Plan& plan) { expect(plan.epochs == 20); }});
  expect(codes.contains("read") && model.validation_scores().empty() && model.likelihood());
  expect(model.input_scaling().shift.numel() == 2 && model.target_scaling().scale.numel() == 1);
  expect(model.predict_joint({.draws = 2}).function(model.inputs(table))[0].sizes() ==
         model.targets(table).sizes());

  gvi::ClassificationScorer scorer;
  scorer.add(torch::eye(2), torch::arange(2));
  expect(scorer.metrics().accuracy == 1 && gvi::csv_field("=1", false) == "=1");
}
