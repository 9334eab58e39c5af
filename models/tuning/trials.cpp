#include "tuning/trials.hpp"

#include "base/parallel.hpp"
#include "catalogue/catalogue.hpp"
#include "prepare/prepare.hpp"
#include "prepare/scaling.hpp"

namespace gvi::detail {
namespace {

constexpr std::int64_t most_scored_rows = 4000;

/// Under a budget, a large table's trials train on only some of its rows.
std::vector<Fold> affordable_folds(const Dataset& data, const Settings& start, double budget) {
  std::vector<Fold> folds = make_folds(data, start);
  for (Fold& fold : folds) {
    if (budget == 0 || fold.held_copies.defined()) break;
    const double stride = static_cast<double>(fold.train.size(0)) / std::max(3000 * budget, 1e4);
    fold.train = fold.train.slice(0, 0, std::nullopt, 1 + static_cast<std::int64_t>(stride));
  }
  return folds;
}

}  // namespace

bool suits_calibration(const Settings& settings) {
  return outcome_of(settings) != Outcome::counts && !settings.noise &&
         !likelihoods().find(settings.likelihood).entry.traits.fits_tails;
}

Trials::Trials(const Dataset& data, const Settings& start, std::set<std::string> fixed,
               double budget, const RunOptions& run, Clock::time_point began)
    : data(data),
      run(run),
      budget(budget),
      folds(affordable_folds(data, start, budget)),
      fixed_(std::move(fixed)),
      start_(began) {
  Settings plain = start;
  plain.features = {"none"};
  table = prepare(data, resolve(plain, data.encoding));
  // Several targets need a common unit, which must not depend on the candidate.
  unit_ =
      learn_scaling(data.y, data.y.size(1) == 1 ? "none" : "robust", data.encoding.target_names())
          .scale;
  for (const Fold& fold : folds) {
    const Dataset all = held_out_rows(data, fold);
    Dataset some =
        all.select(torch::arange(0, all.rows(), 1 + (all.rows() - 1) / most_scored_rows));
    some.x = table.whole.input_extent.tamed(some.x);
    held_out.push_back(std::move(some));
  }
}

double Trials::seconds() const {
  return std::chrono::duration<double>(Clock::now() - start_).count();
}

bool Trials::scores_every_row() const {
  return std::ranges::all_of(
      folds, [](const Fold& fold) { return fold.held_out.size(0) <= most_scored_rows; });
}

void Trials::report(double share) {
  const std::scoped_lock lock(mutex_);
  reported_ = std::max(reported_, share);
  if (run.on_progress && !run.on_progress(reported_)) throw Stopped("the search was stopped");
}

Tensor Trials::row_scores(const ModelState& model, std::int64_t fold) const {
  const Dataset& rows = held_out[fold];
  std::vector<Tensor> parts;
  model.predict_in_chunks(
      rows.x, {.draws = 32}, [&](const Predictive& p, std::int64_t start, std::int64_t end) {
        const Tensor y = rows.y.slice(0, start, end);
        const Tensor nll = -p.log_density(y);
        const Tensor score =
            rows.has_classes()
                ? p.probabilities().square().sum(1) - 2 * (-nll).exp() + 1
                : (p.crps(y.nan_to_num()) / unit_).masked_fill(y.isnan(), NAN).nanmean(1);
        parts.push_back(torch::stack({score, nll / y.size(1)}, 1));
      });
  return ordinary.empty() ? torch::cat(parts) : torch::cat(parts).index({ordinary[fold]});
}

void Trials::extend(const std::vector<Trial*>& trials, std::int64_t count, bool keeps_fits) {
  struct Job {
    Trial* trial;
    std::int64_t fold;
    std::string failure = {};
  };
  std::vector<Job> jobs;
  for (Trial* trial : trials) {
    if (trial->failed() || std::ssize(trial->rows) >= count) continue;
    for (std::int64_t k = std::ssize(trial->rows); k < count; ++k) jobs.push_back({trial, k});
    trial->rows.resize(count);
    trial->fits.resize(keeps_fits ? count : 0);
  }
  run_jobs(std::ssize(jobs), run.workers, [&](std::int64_t i) {
    auto& [trial, k, failure] = jobs[i];
    if (is_past(deadline)) return;
    try {
      const Settings settings = resolve(trial->screened, data.encoding);
      RunOptions quiet{.prior_from = run.prior_from,
                       .device = run.device,
                       .workers = jobs.size() == 1 ? run.workers : 1};
      quiet.on_progress = [this](double /*share*/) {
        report(0);  // so that the search can be stopped inside a fit
        if (is_past(deadline)) throw OutOfTime();
        return true;
      };
      const ModelState model =
          fit_members(prepare(training_rows(data, folds[k]), settings), settings, quiet);
      trial->rows[k] = row_scores(model, k);
      if (keeps_fits)
        trial->fits[k] = {model, held_out[k], table.whole.target_extent.is_wild(held_out[k].y)};
    } catch (const OutOfTime&) {
      return;
    } catch (const NumericalError& error) {
      failure = error.what();
    } catch (const std::invalid_argument& error) {
      failure = error.what();
    }
    report(0);
  });
  for (const auto& [trial, k, failure] : jobs) {
    if (!trial->failed()) trial->candidate.failure = failure;
  }
  for (Trial* trial : trials) {
    trial->rows.erase(std::ranges::find(trial->rows, false, &Tensor::defined), trial->rows.end());
    trial->fits.resize(std::min(trial->fits.size(), trial->rows.size()));
    if (trial->rows.empty() && !trial->failed()) trial->candidate.failure = out_of_time;
    trial->candidate.score =
        trial->failed() ? HUGE_VAL : torch::cat(trial->rows).select(1, 0).mean().item<double>();
  }
}

// A row's pull on the CRPS is bounded, so dirty rows cannot pick the winner; but nor would it
// notice a real tail that is all but impossible.
double Trials::tail_weight() const { return tails == Tails::real && !data.has_classes() ? 0.3 : 0; }

double Trials::merit(const Trial& trial) const {
  if (trial.failed()) return HUGE_VAL;
  const auto nll =
      torch::cat(trial.rows).select(1, 1).nan_to_num(1e100, 1e100).mean().item<double>();
  return std::log(std::max(trial.candidate.score, 1e-300)) + tail_weight() * nll;
}

double Trials::evidence_against(const Trial& a, const Trial& b) const {
  if (a.failed() || b.failed()) return a.failed() ? HUGE_VAL : -HUGE_VAL;
  const std::int64_t count = std::min(std::ssize(a.rows), std::ssize(b.rows));
  const auto first = [&](const Trial& t) {
    return torch::cat(at::TensorList(t.rows).slice(0, count));
  };
  const Tensor gaps = first(a) - first(b);
  const Tensor typical = (first(a) + first(b)).select(1, 0).mean() / 2 + 1e-300;
  // One vast NLL would swell the standard error as much as the mean, and so count for nothing.
  const Tensor each =
      gaps.select(1, 0) / typical + tail_weight() * gaps.select(1, 1).nan_to_num().clamp(-20, 20);
  return (each.mean() * std::sqrt(each.size(0)) / (each.std(false) + 1e-300)).item<double>();
}

}  // namespace gvi::detail
