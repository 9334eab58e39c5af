// Whether a target's far values are a real tail, or bad rows.

#include "base/messages.hpp"
#include "catalogue/catalogue.hpp"
#include "choose/recipe.hpp"
#include "inference/predict/outliers.hpp"
#include "tuning/trials.hpp"

namespace gvi::detail {
namespace {

/// Each fold's held-out errors under a robust fit, in robust sds and the worst of a row's targets.
/// It is empty if that fit fails, as it does on tied targets.
std::vector<Tensor> robust_errors(Trials& trials, const Settings& start) {
  Settings robust{.model = start.model == "linear" ? "linear" : "bnn",
                  .loss = "gamma:1.25",
                  .seed = start.seed};
  if (start.model == "bnn")
    robust.features =
        trials.varies("features") ? usual_features(trials.data, false, false) : start.features;
  if (trials.data.rows() > 2000) {
    robust.batch_size = 128;
    robust.epochs = std::max<std::int64_t>(1'000'000 / trials.data.rows(), 1);
  }
  if (trials.budget > 0 && trials.budget < 20) {
    robust.batch_size = 128;
    robust.epochs = std::max<std::int64_t>(
        std::llround(std::clamp(
            3e4 * trials.budget / static_cast<double>(trials.folds[0].train.size(0)), 1.0, 600.0)),
        1);
  }
  if (trials.run.prior_from != nullptr || is_deterministic(start)) {
    robust = start;
    robust.loss = "gamma:1.25";
  }
  Trial probe{.candidate = {.settings = robust}};
  trials.deadline = 0.3;
  trials.extend({&probe}, std::ssize(trials.folds), /*keeps_fits=*/true);
  if (probe.failed() || probe.fits.size() < trials.folds.size()) return {};
  std::vector<Tensor> errors;
  errors.reserve(probe.fits.size());
  for (const Validated& fit : probe.fits)
    errors.push_back(
        (fit.held_out.y - fit.model.predict(fit.held_out.x, {.draws = 16}).mean()).abs());
  const Tensor sd = 1.4826 * std::get<0>(torch::cat(errors).nanmedian(0)) + 1e-300;
  for (Tensor& error : errors) error = (error / sd).nan_to_num().amax(1);
  return errors;
}

/// The size beyond which errors stand apart from the rest, if any do. A real tail has fewer rows
/// with each doubling of the error; bad rows make a second hump, or lie beyond a vast gap.
std::optional<double> gap_in(const Tensor& errors) {
  const auto between = [&](double low, double high) {
    return ((errors > low) & (errors <= high)).sum().item<double>();
  };
  const auto rows = static_cast<double>(errors.numel());
  std::pair trough(HUGE_VAL, 0.0);  // the fewest rows in a doubling so far, and where
  for (int step = 3; step < 100; ++step) {
    const double low = std::exp2(step / 2.0);
    const double beyond = between(low, HUGE_VAL);
    if (beyond == 0) break;
    if (beyond > 0.3 * rows) continue;
    const double count = between(low, 2 * low);
    if (count - trough.first > 2.2 * std::sqrt(count + trough.first)) return trough.second;
    if (between(low, 20 * low) == 0) return low;
    trough = std::min(trough, {count, 1.5 * low});
  }
  return std::nullopt;
}

/// Whether some input tells the far rows from the others, as it would not for slips of the hand.
bool follow_an_input(const Trials& trials, const Tensor& is_far) {
  if (is_far.sum().item<std::int64_t>() < 5) return false;
  std::vector<Tensor> parts;
  parts.reserve(trials.held_out.size());
  for (const Dataset& rows : trials.held_out) parts.push_back(rows.x);
  const auto standard = [](const Tensor& t) {
    return (t - t.mean(0)) / (t.std(0, false) + 1e-300);
  };
  const Tensor x = standard(standard(torch::cat(parts)).clamp(-3, 3));
  const Tensor z = standard(is_far.to(torch::kFloat64)).matmul(x) / std::sqrt(x.size(0));
  return z.abs().max().item<double>() > 6;
}

}  // namespace

Tails settle_tails(Trials& trials, const Settings& start, const std::string& wanted) {
  const Outcome outcome = outcome_of(start);
  if (wanted == "real" || (wanted == "auto" && outcome == Outcome::classes)) return Tails::real;
  const OnMessage tell = listener(trials.run.on_message);
  const std::vector<Tensor> by_fold =
      outcome == Outcome::numbers ? robust_errors(trials, start) : std::vector<Tensor>();
  if (by_fold.empty()) {
    if (wanted == "errors") return Tails::errors;
    tell(info("tails-real",
              "any far targets are taken for a real tail, and modelled; if they are bad rows, give "
              "--tails errors"));
    return Tails::real;
  }
  const Tensor errors = torch::cat(by_fold);
  std::optional<double> gap = gap_in(errors);
  const auto how_many = [&](double limit) {
    return text((errors > limit).sum().item<std::int64_t>(), " of ", errors.numel(),
                " held-out rows");
  };
  if (wanted == "auto") {
    if (gap &&
        (follow_an_input(trials, errors > *gap) || is_mostly_tied(trials.data.y.select(1, 0))))
      gap.reset();
    if (!gap) {
      if (errors.max().item<double>() > 6)
        tell(info("tails-real", how_many(6),
                  " are over 6 sds from a robust fit. They are taken for a real "
                  "tail, and modelled; if they are bad rows, give --tails errors"));
      return Tails::real;
    }
    tell(info("tails-errors", how_many(*gap),
              " stand apart from the rest. They are taken for bad rows, and "
              "ignored; if they are real, give --tails real"));
  }
  for (const Tensor& fold : by_fold) trials.ordinary.push_back(fold <= gap.value_or(6));
  return Tails::errors;
}

}  // namespace gvi::detail
