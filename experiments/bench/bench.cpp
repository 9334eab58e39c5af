// Times one optimiser step on the workloads of peers.py, and prints one JSON line.

#include <spdlog/stopwatch.h>
#include <sys/resource.h>
#include <torch/optim/adam.h>

#include <CLI/CLI.hpp>

#include "gvi/gvi.hpp"
#include "support/mpi.hpp"
#include "support/process.hpp"

namespace {

using torch::Tensor;

struct Workload {
  std::vector<std::int64_t> widths;  // for the deep GP, its inputs alone
  std::int64_t batch, draws, rows;
  std::string loss = "nll";
  bool student = false;  // whether the likelihood is Student's t
};

Workload workload_named(const std::string& name) {
  if (name == "bnn-paper") return {.widths = {13, 50, 1}, .batch = 32, .draws = 100, .rows = 455};
  if (name == "bnn-deep") return {.widths = {13, 50, 50, 1}, .batch = 32, .draws = 1, .rows = 455};
  if (name == "bnn-crps")
    return {.widths = {13, 50, 1}, .batch = 32, .draws = 1, .rows = 455, .loss = "crps"};
  if (name == "bnn-student")
    return {.widths = {13, 50, 1}, .batch = 32, .draws = 1, .rows = 455, .student = true};
  if (name == "bnn-wide")
    return {.widths = {90, 256, 256, 1}, .batch = 256, .draws = 8, .rows = 51200};
  return {.widths = {8}, .batch = 1000, .draws = 5, .rows = 7373};
}

/// The median of five rounds of 0.6 s or more, after one to warm up.
class Rounds {
 public:
  /// Counts `steps` more. Returns whether to go on.
  bool add(double steps) {
    steps_ += steps;
    if (const double seconds = watch_.elapsed().count(); seconds >= 0.6) {
      times_.push_back(seconds / std::exchange(steps_, 0));
      watch_.reset();
    }
    return times_.size() < 6;
  }
  double median() {
    std::sort(times_.begin() + 1, times_.end());
    return times_[3];
  }

 private:
  spdlog::stopwatch watch_;
  double steps_ = 0;
  std::vector<double> times_;
};

struct Problem {
  explicit Problem(const Workload& w)
      : data{.x = gvi::normal({w.rows, w.widths[0]}), .y = gvi::normal({w.rows})},
        likelihood(w.student ? gvi::Likelihood(gvi::StudentTLikelihood(4))
                             : gvi::GaussianLikelihood()),
        network(w.widths.size() > 1 ? gvi::bayesian_network(w.widths) : gvi::deep_gp(data.x, 1)),
        objective(network, gvi::make_loss(w.loss, likelihood), gvi::KlDivergence(),
                  {.rows = w.rows}) {}

  gvi::Data data;
  gvi::Likelihood likelihood;
  torch::nn::Sequential network;
  gvi::Objective objective;
};

/// The step of gvi::fit, with its shuffling and checks. A short last batch counts as part of a
/// step.
double time_fit(const Workload& w, gvi::Estimator estimator, std::int64_t draws) {
  const Problem problem(w);
  Rounds rounds;
  gvi::fit(problem.network, problem.objective, problem.data,
           {.epochs = 10'000'000,
            .batch_size = w.batch,
            .learning_rate = 1e-3,
            .estimator = estimator,
            .draws = draws,
            .on_epoch = [&](const auto& /*history*/, auto /*epochs*/) {
              return rounds.add(static_cast<double>(w.rows) / static_cast<double>(w.batch));
            }});
  return rounds.median();
}

/// How much faster twice the threads make a step, and a large product, which is about the most that
/// the machine allows. Each is the median over 75 pairs of neighbouring epochs, one at each count,
/// so that a drift in the machine's speed cancels.
std::string doubling(Workload w) {
  w.rows = std::min(w.rows, 32 * w.batch);  // short epochs
  const Problem problem(w);
  const Tensor square = gvi::normal({1024, 1024}, torch::kFloat64);
  const int threads = at::get_num_threads();
  std::vector<double> times;
  spdlog::stopwatch watch;
  const auto switch_threads = [&](const auto& history, auto /*epochs*/) {
    times.push_back(watch.elapsed().count());
    const Tensor product = square.mm(square);
    times.push_back(watch.elapsed().count() - times.back());
    at::set_num_threads(history.size() % 2 == 0 ? threads : 2 * threads);
    watch.reset();
    return true;
  };
  gvi::fit(problem.network, problem.objective, problem.data,
           {.epochs = 152,
            .batch_size = w.batch,
            .learning_rate = 1e-3,
            .draws = w.widths.size() == 1 ? w.draws : 0,
            .on_epoch = switch_threads});
  const Tensor pairs = torch::tensor(times).view({-1, 2, 2}).slice(0, 1);  // the first warms up
  const Tensor gains = (pairs.select(1, 0) / pairs.select(1, 1)).quantile(0.5, 0);
  return fmt::format(R"("gain": {:.4g}, "product_gain": {:.4g})", gains[0].item<double>(),
                     gains[1].item<double>());
}

void own_loop(const Workload& w, const std::function<bool()>& go_on) {
  Problem problem(w);
  torch::optim::Adam adam(problem.objective->parameters());
  do {
    const Tensor rows = torch::randint(w.rows, {w.batch}, torch::kLong);
    adam.zero_grad();
    const gvi::Latent output = gvi::forward(problem.network, problem.data.x.index_select(0, rows));
    problem.objective(output, problem.data.y.index_select(0, rows)).total.backward();
    adam.step();
    problem.objective->project();
  } while (go_on());
}

double time_own_loop(const Workload& w) {
  Rounds rounds;
  own_loop(w, [&] { return rounds.add(1); });
  return rounds.median();
}

/// Resident memory after 1,000 steps of a user's own loop, and after 100,000.
std::string own_loop_memory(const Workload& w) {
  const auto peak_megabytes = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss / 1024;
  };
  std::int64_t steps = 0;
  std::int64_t early = 0;
  own_loop(w, [&] {
    if (++steps == 1000) early = peak_megabytes();
    return steps < 100'000;
  });
  return fmt::format(R"("early_megabytes": {}, "late_megabytes": {})", early, peak_megabytes());
}

/// On a learnable target: the time for 2,000 steps of `weights`, and for the default estimator to
/// reach the same test NLL. Both use a constant rate of 0.001; scoring is not timed.
std::string race(const Workload& w) {
  const Tensor teacher = gvi::normal({w.widths[0], 8}) / std::sqrt(w.widths[0]);
  const auto target = [&](const Tensor& x) {
    return x.mm(teacher).mul(2).tanh().sum(1) / 2 + 0.3 * gvi::normal({x.size(0)});
  };
  const Tensor test_x = gvi::normal({4096, w.widths[0]});
  const Tensor test_y = target(test_x);
  const auto run = [&](gvi::Estimator estimator, std::int64_t draws, std::int64_t epochs,
                       double goal) {
    const gvi::RandomScope scope(1);
    Problem problem(w);
    problem.data.y = target(problem.data.x);
    spdlog::stopwatch watch;
    double seconds = 0;
    double nll = 0;
    const auto score = [&](const std::vector<gvi::Epoch>& history, std::int64_t /*epochs*/) {
      seconds += watch.elapsed().count();
      if (std::isfinite(goal) || std::ssize(history) == epochs) {
        nll = -gvi::predict(problem.network, problem.likelihood, test_x, {.draws = 32})
                   .log_density(test_y)
                   .mean()
                   .item<double>();
      }
      watch.reset();
      return nll > goal;
    };
    gvi::fit(problem.network, problem.objective, problem.data,
             {.epochs = epochs,
              .batch_size = w.batch,
              .learning_rate = 1e-3,
              .schedule = gvi::constant_schedule,
              .estimator = estimator,
              .draws = draws,
              .on_epoch = score});
    return std::pair(seconds, nll);
  };
  const std::int64_t epochs = 2000 * w.batch / w.rows;
  const auto [slow, goal] = run(gvi::Estimator::weights, w.draws, epochs, -HUGE_VAL);
  const auto [quick, reached] = run(gvi::Estimator::automatic, 0, 3 * epochs, goal);
  return fmt::format(
      R"("weights_seconds": {:.3f}, "weights_nll": {:.4f}, "default_seconds": {:.3f}, "default_nll": {:.4f})",
      slow, goal, quick, reached);
}

/// Run under mpirun: a step on a global batch of 2,048, and the part of it spent in the all-reduce.
std::string time_ranks(const Workload& w) {
  gvi::Cluster cluster = gvi::cli::join_cluster();
  double waiting = 0;
  cluster.sum = [&, sum = cluster.sum](const Tensor& values) {
    const spdlog::stopwatch watch;
    sum(values);
    waiting += watch.elapsed().count();
  };
  const Problem problem(w);
  const auto mine = [&](const Tensor& t) { return t.tensor_split(cluster.size)[cluster.rank]; };
  const gvi::FitSummary summary =
      gvi::fit(problem.network, problem.objective, {mine(problem.data.x), mine(problem.data.y)},
               {.epochs = 8, .batch_size = 2048, .cluster = cluster});
  gvi::cli::leave_cluster();
  const auto steps = static_cast<double>(summary.steps);
  return cluster.rank != 0 ? ""
                           : fmt::format(R"("seconds_per_step": {:.4g}, "seconds_waiting": {:.4g})",
                                         summary.seconds / steps, waiting / steps);
}

double matrix_product_rate(torch::ScalarType dtype) {
  constexpr std::int64_t size = 1024;
  const Tensor a = gvi::normal({size, size}, dtype);
  Tensor product = torch::empty_like(a);
  Rounds rounds;
  do {
    torch::mm_out(product, a, a);
  } while (rounds.add(1));
  return 2.0 * size * size * size / rounds.median();
}

std::string measure(const std::string& name, const std::string& variant) {
  const gvi::RandomScope scope(0);
  const Workload w = workload_named(name);
  const bool gp = w.widths.size() == 1;
  if (variant == "memory") return own_loop_memory(w);
  if (variant == "race") return race(w);
  if (variant == "ranks") return time_ranks(w);
  if (variant == "doubling") return doubling(w);
  if (variant == "matmul")
    return fmt::format(R"("flops": {:.4g})",
                       matrix_product_rate(gp ? torch::kFloat64 : torch::kFloat32));
  const double seconds = variant == "gvi-own-loop" ? time_own_loop(w)
                         : variant == "gvi-weights"
                             ? time_fit(w, gvi::Estimator::weights, w.draws)
                             : time_fit(w, gvi::Estimator::automatic, gp ? w.draws : 0);
  return fmt::format(R"("seconds_per_step": {:.4g})", seconds);
}

}  // namespace

int main(int argc, char** argv) {
  return gvi::cli::run_program("gvi-bench", [&] {
    CLI::App app("Times one optimiser step.");
    std::string name;
    std::string variant = "gvi";
    int threads = 1;
    app.add_option("WORKLOAD", name)
        ->required()
        ->check(CLI::IsMember(
            {"bnn-paper", "bnn-deep", "bnn-crps", "bnn-student", "bnn-wide", "dgp-paper"}));
    app.add_option("VARIANT", variant)
        ->check(CLI::IsMember({"gvi", "gvi-weights", "gvi-own-loop", "memory", "race", "ranks",
                               "doubling", "matmul"}));
    app.add_option("--threads", threads)->check(CLI::PositiveNumber);
    CLI11_PARSE(app, argc, argv);
    at::set_num_threads(threads);
    const std::string fields = measure(name, variant);
    if (fields.empty()) return 0;
    fmt::print(R"({{"workload": "{}", "peer": "{}", "threads": {}, {}}})"
               "\n",
               name, variant, threads, fields);
    return 0;
  });
}
