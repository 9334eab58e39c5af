#include "gvi/models/effects.hpp"

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/random.hpp"
#include "table/encode/schema.hpp"

namespace gvi {
namespace detail {
namespace {

constexpr std::int64_t effect_points = 21;
constexpr std::int64_t most_effect_levels = 12;
constexpr std::int64_t averaged_rows = 128;

/// A column's inputs.
struct ColumnPlace {
  Tensor of(const Tensor& x) const {
    return x.narrow(1, first, static_cast<std::int64_t>(code->width()));
  }
  Tensor replaced(const Tensor& x, const Tensor& cells) const {
    Tensor copy = x.clone();
    of(copy).copy_(cells);
    return copy;
  }

  const ColumnCode* code;
  std::int64_t first;
};

Effect::Kind effect_kind(const ColumnCode& code) {
  using Kind = ColumnCode::Kind;
  if (code.kind == Kind::number) return Effect::Kind::number;
  if (code.kind == Kind::date) return Effect::Kind::date;
  return code.kind == Kind::time ? Effect::Kind::time : Effect::Kind::category;
}

/// Sets the effect's values and labels, and returns the column's inputs at each.
Tensor choose_points(Effect& effect, const ColumnPlace& place, const Tensor& x) {
  const ColumnCode& code = *place.code;
  Tensor cells = place.of(x);
  if (code.kind == ColumnCode::Kind::boolean) {
    effect.values = torch::arange(2, x.options());
    effect.labels = {"false", "true"};
  } else if (code.categories.empty()) {
    if (code.marks_missing && (cells.select(1, 1) == 0).any().item<bool>())
      cells = cells.index({cells.select(1, 1) == 0});
    const Tensor levels = torch::linspace(0.01, 0.99, effect_points, x.options());
    effect.values = std::get<0>(
        torch::unique_consecutive(cells.select(1, 0).quantile(levels, 0, false, "nearest")));
    if (effect.values.size(0) == 1)  // all but a few rows share a value
      effect.values = torch::stack({cells.select(1, 0).min(), cells.select(1, 0).max()});
  } else {
    std::vector<double> shares(code.categories.size());
    std::ranges::transform(code.categories, shares.begin(), &Category::share);
    const Tensor commonest =
        torch::tensor(shares, x.options()).argsort(/*stable=*/true, 0, /*descending=*/true);
    effect.values = std::get<0>(commonest.slice(0, 0, most_effect_levels).sort()).to(x.dtype());
    for (const Tensor& index : effect.values.unbind())
      effect.labels.push_back(code.categories[index.item<std::int64_t>()].label);
  }
  Tensor points = x.new_zeros({effect.values.size(0), cells.size(1)});
  if (code.is_one_hot()) return points.scatter_(1, effect.values.to(torch::kLong).unsqueeze(1), 1);
  points.select(1, 0).copy_(effect.values);
  return points;
}

/// Partial dependence (Friedman 2001), under each of the posterior's functions.
void trace_effect(Effect& effect, const ColumnPlace& place, const Tensor& x, const Joint& joint,
                  double level) {
  const Tensor rows = x.slice(0, 0, averaged_rows);
  const Tensor usual = joint.function(rows).mean(1);
  std::vector<Tensor> changes;
  for (const Tensor& point : choose_points(effect, place, x).unbind())
    changes.push_back(joint.function(place.replaced(rows, point)).mean(1) - usual);
  const Tensor all = torch::stack(changes, 1);
  effect.mean = all.mean(0);
  effect.lower = all.quantile((1 - level) / 2, 0);
  effect.upper = all.quantile((1 + level) / 2, 0);
}

}  // namespace
}  // namespace detail

std::vector<Effect> effects(const Model& model, const Tensor& x, const EffectOptions& options) {
  using namespace detail;
  const Encoding& encoding = model.encoding();
  const auto width = std::ssize(encoding.input_names());
  require(x.dim() == 2 && x.size(0) >= 2 && x.size(1) == width, "gvi::effects", "x's shape",
          x.sizes(), text("[rows, ", width, "], with two rows or more"));
  probability("gvi::effects", "level", options.level);
  const torch::NoGradGuard no_grad;
  const RandomScope scope(0);
  const Tensor rows = on_host(x).index_select(0, normal({x.size(0)}).argsort().slice(0, 0, 20'000));
  const auto predicted = [&](const Tensor& some) {
    const Predictive p = model.predict(some, {.draws = 16});
    return encoding.classes().empty() ? p.mean() / model.target_scaling().scale.slice(
                                                       0, 0, std::ssize(model.predicted_names()))
                                      : p.probabilities();
  };
  // Jansen's (1999) estimate: half the mean square change when the column comes from another row.
  const Tensor some = rows.slice(0, 0, std::clamp<std::int64_t>(100'000 / (width + 1), 64, 1000));
  const Tensor usual = predicted(some);
  const double variance = usual.var(0).sum().item<double>() + 1e-300;
  std::vector<std::pair<Effect, ColumnPlace>> all;
  std::int64_t first = 0;
  for (const ColumnCode& code : schema_of(encoding).inputs) {
    const ColumnPlace place{&code,
                            std::exchange(first, first + static_cast<std::int64_t>(code.width()))};
    const Tensor change = predicted(place.replaced(some, place.of(some).roll(1, 0))) - usual;
    all.emplace_back(Effect{code.name, effect_kind(code),
                            change.square().sum(1).mean().item<double>() / 2 / variance},
                     place);
  }
  std::ranges::stable_sort(all, std::greater(),
                           [](const auto& item) { return item.first.importance; });
  const Joint joint = model.predict_joint();
  std::vector<Effect> found;
  for (auto& [effect, place] : all) {
    if (std::ssize(found) < options.columns)
      trace_effect(effect, place, rows, joint, options.level);
    found.push_back(std::move(effect));
  }
  return found;
}

}  // namespace gvi
