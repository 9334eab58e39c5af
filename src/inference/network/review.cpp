#include "inference/network/review.hpp"

#include <iomanip>

#include "base/messages.hpp"
#include "base/numerics.hpp"
#include "inference/predict/target_kind.hpp"
#include "inference/run/cluster.hpp"

namespace gvi::detail {
namespace {

constexpr std::int64_t least_rows = 20;
/// Beyond this many sds, gamma:1.25 gives a row under a tenth of its weight.
constexpr double far_out = 4.3;
constexpr const char* underfit_advice =
    "Check that the inputs bear on the target; else try more epochs, a smaller divergence weight, "
    "another model, or tuning";

double number(const Tensor& t) { return t.to(torch::kFloat64).mean().item<double>(); }
std::string percent(double share) { return text(std::lround(100 * share), "%"); }

/// One target's observed rows, from all the ranks.
struct Column {
  Tensor y, residual, sd, noise_sd;
  Tensor x;  // [rows, inputs], or no columns if there are too many
};

std::vector<Column> columns_of(const Fitted& fit) {
  const Data rows = thinned(fit.cluster, fit.rows, 2000);
  const std::int64_t count = rows.x.size(0);
  const std::int64_t targets = fit.rows.y[0].numel();
  const std::int64_t width = fit.rows.x[0].numel() <= 64 ? fit.rows.x[0].numel() : 0;
  Tensor own = torch::empty({0, 4 * targets + width}, torch::kFloat64);
  together(fit.cluster, [&] {
    if (count == 0) return;
    const Predictive p = fit.predict(rows.x);
    const Tensor y = on_host(rows.y).reshape({count, -1});
    own = torch::cat({y, y - p.mean(), p.sd(), p.noise_sd(),
                      on_host(rows.x.reshape({count, -1}).narrow(1, 0, width))},
                     1);
  });
  const Tensor all = gather_rows(fit.cluster, own);
  std::vector<Column> columns;
  for (std::int64_t j = 0; j < targets; ++j) {
    const Tensor seen = all.select(1, j).isfinite().nonzero().squeeze(1);
    const auto part = [&](std::int64_t k) {
      return all.select(1, k * targets + j).index_select(0, seen);
    };
    columns.push_back(
        {part(0), part(1), part(2), part(3), all.slice(1, 4 * targets).index_select(0, seen)});
  }
  return columns;
}

/// Minibatch noise can stop the fall short of the floor. The fit has collapsed all the same if its
/// noise is far below its errors, and most of the rows that it still explains are ties.
bool clings_to_ties(const Column& c, double noise) {
  if (noise > 0.25 * std::sqrt(number(c.residual.square()))) return false;
  const Tensor sorted = std::get<0>(c.y.sort());
  const Tensor copies =
      torch::searchsorted(sorted, c.y, false, /*right=*/true) - torch::searchsorted(sorted, c.y);
  const Tensor explained = c.residual.abs() < 4 * c.sd;
  return 2 * number((copies >= std::max<std::int64_t>(5, c.y.size(0) / 20)) & explained) >
         number(explained);
}

bool is_far_worse_than_constant(const Column& c) {
  const double error = number(c.residual.abs().median());
  return error > 5 * number((c.y - c.y.mean()).abs()) && error > 1e-3;
}

double correlation(const Tensor& a, const Tensor& b) {
  const double scale = number(a.std(false) * b.std(false));
  return scale > 0 ? number((a - a.mean()) * (b - b.mean())) / scale : 0;
}

/// How well each residual is foretold by that of the nearest row with other inputs.
double neighbours_correlation(const Tensor& x, const Tensor& residual) {
  if (x.size(1) == 0) return 0;
  const Tensor unit = (x - x.mean(0)) / x.std(0).clamp_min(1e-300);
  const Tensor squares = unit.square().sum(1);
  std::vector<Tensor> nearest;
  for (const Tensor& some : unit.split(64)) {
    Tensor distances = squares.addmm(some, unit.t(), 1, -2).add_(some.square().sum(1, true));
    nearest.push_back(torch::threshold_(distances, 1e-10, INFINITY).argmin(1));
  }
  return correlation(residual, residual.index_select(0, torch::cat(nearest)));
}

std::optional<Message> judge_location(const Fitted& fit, const Column& c, const Tensor& kept) {
  const bool pattern_only = !fit.loss->likelihood();
  const Tensor y = c.y.index({kept});
  const Tensor residual = c.residual.index({kept});
  const bool inputs_vary = c.x.size(1) == 0 || number(c.x.std(0)) > 0;
  if (y.size(0) < least_rows || number(y.std()) == 0 || !inputs_vary) return std::nullopt;
  const double explained = pattern_only ? std::pow(correlation(y, y - residual), 2)
                                        : 1 - number(residual.square()) / number(y.var(false));
  // A weak signal that many rows make sure of is no failure.
  if (explained < std::min(0.02, 20 / static_cast<double>(y.size(0))) && !fit.is_exact) {
    return warning("no-better-than-constant", "the fit is no better than a constant. ",
                   underfit_advice);
  }
  const double chance = 4 / std::sqrt(static_cast<double>(y.size(0)));
  if (!pattern_only && explained < 0.6 &&
      neighbours_correlation(c.x.index({kept}), residual / c.sd.index({kept}).clamp_min(1e-300)) >
          std::max(0.6, chance)) {
    return warning("underfit", "the fit explains only ", percent(explained),
                   " of the variance, and neighbouring rows share their errors, so it misses a "
                   "pattern. ",
                   fit.is_exact ? "Add inputs that can follow it, or use a network"
                                : "Try more epochs, a smaller divergence weight, or a deep GP");
  }
  return std::nullopt;
}

std::optional<Message> judge_counts(const Tensor& z, const char* remedy) {
  const double far_share = 1 - number(z.abs() < far_out);
  const double dispersion = number(z.square().index({z.abs() < far_out}));
  const double chance = 3 * std::sqrt(2 / static_cast<double>(z.size(0)));
  if (far_share < 0.25 && !(dispersion > 1.5 + chance)) return std::nullopt;
  return warning("overdispersed", "the counts vary ", std::setprecision(2),
                 std::fmax(dispersion, number(z.square().median()) / 0.455),
                 " times as much as the likelihood allows, so the predictions' intervals are too "
                 "narrow. ",
                 remedy);
}

std::optional<Message> judge_trials(const Fitted& fit) {
  const Data rows = thinned(fit.cluster, fit.rows, 2000);
  Tensor own = torch::empty({0, 1}, torch::kFloat64);
  together(fit.cluster, [&] {
    if (rows.x.size(0) == 0) return;
    const Tensor chance = fit.predict(rows.x).mean();
    const std::vector<Tensor> y = on_host(rows.y).split(1, 1);
    const Tensor z = (y[0] - y[1] * chance) / (y[1] * chance * (1 - chance) + 1e-9).sqrt();
    own = z.masked_select(z.isfinite() & (y[1] > 1)).unsqueeze(1);
  });
  const Tensor z = gather_rows(fit.cluster, own).squeeze(1);
  if (z.size(0) < least_rows) return std::nullopt;
  return judge_counts(z, "In a formula, add a group term with a level for each row");
}

std::optional<Message> judge_width(const Fitted& fit, const Tensor& z) {
  const double coverage = number(z.abs() < 1.96);
  if (coverage < std::min(0.88, 0.95 - 3 * std::sqrt(0.0475 / static_cast<double>(z.size(0))))) {
    return warning("intervals-too-narrow", "95% intervals cover only ", percent(coverage),
                   " of the training rows. Let the noise be learned, or calibrate");
  }
  if (const double used = number(z.abs().quantile(0.95)) / 1.96;
      used < 0.25 && !fit.may_interpolate) {
    return warning(
        "intervals-too-wide",
        "95% intervals are over four times as wide as the training rows need. Let the noise be "
        "learned, use more epochs or a smaller divergence weight, or calibrate");
  }
  return std::nullopt;
}

std::optional<Message> judge(const Fitted& fit, const Column& c, bool discrete) {
  const std::int64_t rows = c.y.size(0);
  if (rows < (fit.is_update ? 5 * least_rows : 5)) return std::nullopt;
  const bool is_constant = fit.rows.x.numel() == 0;  // by design
  if (!fit.loss->likelihood()) {
    if (is_constant) return std::nullopt;
    const Tensor error = (c.residual - c.residual.median()).abs();
    return judge_location(fit, c, error <= 10 * error.quantile(0.75));
  }
  if (!fit.is_exact && number((c.y != c.y[0]).any()) == 0)
    return warning("no-better-than-constant",
                   "the target is constant, so there is nothing to learn");
  if (is_far_worse_than_constant(c)) {
    return warning("no-better-than-constant",
                   "the fit is far worse than a constant; check the learning rate, the number of "
                   "epochs and the scaling");
  }
  if (const double spread = number(c.y.std(false));
      !discrete && spread > 0 && number(c.sd.median()) > 1.5 * spread) {
    return warning(
        "intervals-too-wide",
        "the predictive is wider than the targets themselves, so the fit learned little. With few "
        "rows, use fewer weights, a smaller divergence weight, or tuning; else more epochs");
  }
  if (rows < least_rows) return std::nullopt;
  const Tensor z = c.residual / c.sd.clamp_min(1e-300);
  const Tensor kept = z.abs() < far_out;
  const double far_share = 1 - number(kept);
  if (discrete) {
    auto message = judge_counts(
        z, "Use the negative binomial, or model them as numbers with heteroscedastic noise");
    return message || is_constant ? message : judge_location(fit, c, torch::ones_like(kept));
  }
  if (far_share >= 0.25 && fit.loss->can_collapse()) {
    return warning("rows-written-off", "the loss wrote off ", percent(far_share),
                   " of the rows as outliers. If they are real, use a loss nearer to the log loss, "
                   "or heteroscedastic noise");
  }
  if (auto message = judge_location(fit, c, kept); message && !is_constant) return message;
  return fit.is_calibrated ? std::nullopt
                           : judge_width(fit, far_share < 0.25 ? z.index({kept}) : z);
}

std::vector<Message> judge_classes(const Fitted& fit, std::int64_t classes) {
  const auto affordable = static_cast<std::int64_t>(2e8 / (1 + fit.cost_per_row));
  const Data rows =
      thinned(fit.cluster, fit.rows, std::clamp<std::int64_t>(affordable, 2000, 20'000));
  // For each class: its rows, the probability given to it, its rows' Brier scores, how many of
  // them a robust loss would discount, and their log scores.
  const Tensor sums = torch::zeros({5, classes}, torch::kFloat64);
  together(fit.cluster, [&] {
    const std::int64_t chunk = std::max<std::int64_t>(1, 20'000 / classes);
    for (std::int64_t start = 0; start < rows.x.size(0); start += chunk) {
      const Tensor given = on_host(rows.y.slice(0, start, start + chunk)).flatten();
      const Tensor p = fit.predict(rows.x.slice(0, start, start + chunk))
                           .probabilities()
                           .index({given.isfinite()});
      const Tensor y = given.index({given.isfinite()}).to(torch::kLong);
      const Tensor truth = p.gather(1, y.unsqueeze(1)).squeeze(1);
      sums[0].index_add_(0, y, torch::ones_like(truth));
      sums[1].add_(p.sum(0));
      sums[2].index_add_(0, y, p.square().sum(1) - 2 * truth + 1);
      sums[3].index_add_(0, y, (truth < 0.1 * p.amax(1)).to(torch::kFloat64));
      sums[4].index_add_(0, y, truth.clamp_min(1e-300).log());
    }
  });
  if (fit.cluster.size > 1) fit.cluster.sum(sums);
  const double count = number(sums[0].sum());
  if (count < (fit.is_update ? 5.0 : 1.0) * least_rows) return {};

  std::string lost;
  const Tensor is_lost = (sums[1] < 0.5 * sums[0]) & (sums[1] < sums[0] - 2.5 * sums[0].sqrt());
  for (const Tensor& index : is_lost.nonzero().slice(0, 0, 10).unbind()) {
    const auto k = index.item<std::int64_t>();
    lost += text(lost.empty() ? "" : ", ", '"',
                 fit.class_names.empty() ? text(k) : fit.class_names[k], '"');
  }
  const bool robust = fit.loss->can_collapse();
  if (!lost.empty() && robust) {
    return {warning("class-written-off", "the loss wrote off class ", lost,
                    ", which gets under half of the probability that its rows call for. If those "
                    "labels are right, use a loss nearer to the log loss")};
  }
  // For a rare event, even the right model barely moves the Brier score, but it gains in log score.
  const double constant = number(sums[0].xlogy(sums[0] / count).sum());
  if (number(sums[4].sum()) - constant < std::min(10.0, -0.03 * constant) &&
      number(sums[2].sum()) / count > 0.99 * (1 - number((sums[0] / count).square().sum())) &&
      number(sums[0].max()) < count && fit.rows.x.numel() > 0 && !fit.is_exact) {
    return {warning("no-better-than-constant",
                    "the fit is no better than the classes' frequencies. ", underfit_advice)};
  }
  if (const double share = number(sums[3].sum()) / count; robust && share > 0.3) {
    return {
        warning("rows-written-off", "the loss wrote off ", percent(share),
                " of the labels as wrong. If they are right, use a loss nearer to the log loss")};
  }
  return {};
}

}  // namespace

std::vector<Message> check_noise(const Fitted& fit) {
  const Likelihood& likelihood = fit.loss->likelihood();
  if (!likelihood || likelihood->noise_floor() == 0 || has_compound_rows(likelihood)) return {};
  for (const Column& column : columns_of(fit)) {
    if (column.y.numel() == 0 || is_far_worse_than_constant(column)) continue;
    const double noise = number(column.noise_sd.median());
    // No built-in noise has an sd of more than twice its scale.
    const bool floored = noise <= 2 * likelihood->noise_floor();
    if (fit.loss->can_collapse() && (floored || clings_to_ties(column, noise))) {
      throw NumericalError(text("gvi::fit: the noise collapsed to ", std::setprecision(2), noise,
                                " under ", fit.loss.describe(),
                                ", which fits tied or exact targets and ignores the other rows. "
                                "Fix the noise, scale robustly, or use the log loss"));
    }
    if (floored)
      return {info("noise-floor",
                   "the noise reached its floor, so the data does not set the intervals' width")};
  }
  return {};
}

std::vector<Message> review_predictions(const Fitted& fit) {
  if (const Likelihood& likelihood = fit.loss->likelihood()) {  // residuals say little of these
    if (has_compound_rows(likelihood) && kind_of(likelihood).discrete) {
      if (const auto message = judge_trials(fit)) return {*message};
    }
    const Tensor ones = torch::ones({1, likelihood->targets()});
    if (has_compound_rows(likelihood) || likelihood->linked({ones, ones.options()}).defined())
      return {};
  }
  const TargetKind kind = kind_of(fit.loss->likelihood());
  if (kind.classes > 0 && fit.loss->likelihood()->targets() == 1)
    return judge_classes(fit, kind.classes);
  const std::vector<Column> columns = columns_of(fit);
  std::vector<Message> messages;
  for (std::size_t j = 0; j < columns.size() && messages.size() < 5; ++j) {
    auto message = judge(fit, columns[j], kind.discrete);
    if (!message) continue;
    const std::string name = fit.target_names.empty() ? text(j) : fit.target_names[j];
    if (columns.size() > 1) message->text = text("for target \"", name, "\", ", message->text);
    messages.push_back(about(name, *message));
  }
  return messages;
}

// A schedule flattens any curve at its end, so the fall is measured against the learning rate that
// was spent on it. A fit that is still falling at half its average pace has not settled.
std::vector<Message> review_descent(const FitSummary& summary, const Schedule& schedule,
                                    double loss_weight) {
  const std::vector<Epoch>& history = summary.history;
  const auto epochs = std::ssize(history);
  if (summary.best_epoch > 0 && summary.best_epoch < epochs)
    return {};  // validation chose the length
  const auto mean = [&](std::int64_t from, std::int64_t to) {
    double total = 0;
    for (std::int64_t i = from; i < to; ++i) total += history[i].total();
    return total / static_cast<double>(to - from) / loss_weight;
  };
  const std::int64_t window = std::max<std::int64_t>(1, epochs / 10);
  const double end = mean(epochs - window, epochs);
  const double fall = mean(0, 1) - end;
  bool is_falling = summary.steps < 100 && (epochs == 1 || fall > 0.02);
  if (epochs >= 6) {
    double spent = 0;
    double spent_late = 0;
    for (int i = 0; i < 100; ++i) (i < 50 ? spent : spent_late) += schedule(i / 100.0);
    const double late_fall = mean(epochs / 2 - window, epochs / 2) - end;
    is_falling = late_fall > 0.05 && late_fall > 0.5 * fall * spent_late / (spent + spent_late);
  }
  if (!is_falling) return {};
  return {warning("still-falling", "the objective was still falling after ", summary.steps,
                  " steps; use more epochs, or another learning rate")};
}

}  // namespace gvi::detail
