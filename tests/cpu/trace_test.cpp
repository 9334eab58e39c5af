#include "base/trace/trace.hpp"

#include <random>

#include "cpu/formula/replay.hpp"
#include "test.hpp"

namespace gvi::test {
namespace {

using Program = std::function<Tensor(const Tensor&)>;

struct Recording {
  explicit Recording(const Program& program, std::int64_t size) : inputs(tape.input(size)) {
    detail::Trace trace(tape);
    const Tensor x = randn({size}).requires_grad_();
    trace.bind(x, inputs);
    Tensor value;
    trace.record([&] { value = program(x); });
    results = {trace.surprises(), trace.cells_of(value)[0]};
    const std::vector<detail::Affine> derivatives = tape.differentiate(results[1]);
    for (const detail::Affine& input : inputs.cells()) results.push_back(derivatives[input.node]);
  }

  /// The surprises, the value and the gradient.
  Tensor at(const Tensor& x, loops::InstructionSet set = loops::instruction_sets()[0]) const {
    fused::Replay replay(tape, results, loops::loops_for(set));
    replay.run(randn(x.sizes()).data_ptr<double>());  // a run must leave nothing behind
    replay.run(x.data_ptr<double>());
    std::vector<double> all(results.size());
    for (std::size_t k = 0; k < all.size(); ++k) all[k] = replay.result(k);
    return values(all);
  }

  detail::Tape tape{detail::Tape::Use::whole};
  Symbol inputs;
  std::vector<detail::Affine> results;
};

/// The largest error of a replay at a fresh point, over the instruction sets.
double replay_error(const Program& program, std::int64_t size) {
  const Recording recording(program, size);
  const Tensor x = randn({size}).requires_grad_();
  const Tensor value = program(x);
  const Tensor wanted =
      torch::cat({values({0}), value.view({1}), flat_gradient(value, {x})}).detach();
  Tensor worst = values({0});
  for (const loops::InstructionSet set : loops::instruction_sets())
    worst = worst.maximum(((recording.at(x, set) - wanted).abs() / (1 + wanted.abs())).max());
  return number(worst);
}

/// Each takes two matrices of one shape and some data of that shape, and gives another.
using Move = Tensor (*)(const Tensor&, const Tensor&, const Tensor&);
#define MOVE(...)                                                        \
  []([[maybe_unused]] const Tensor& a, [[maybe_unused]] const Tensor& b, \
     [[maybe_unused]] const Tensor& d) -> Tensor { __VA_ARGS__; }

Tensor some_rows(const Tensor& d) {
  return (d.select(1, 0) * 1e3).abs().to(torch::kLong) % d.size(0);
}
Tensor positive_matrix(const Tensor& a) { return a.t().mm(a) + torch::eye(a.size(1), f64); }

const std::vector<Move> moves {
  MOVE(return a + 2 * b - d), MOVE(return torch::rsub(a, b, 0.5) * d * b),
      MOVE(return a / (b.square() + 1) + (2 + a.abs()).reciprocal()),
      MOVE(return a.addcmul(b, d, 0.3).addcdiv(a, b.exp(), 2).lerp(b, 0.25)),
      MOVE(return (a.abs() + 0.1).pow(b.tanh()) + torch::pow(2.0, a) + a.pow(3) +
                  b.relu().pow(2.5)),
      MOVE(return (a.square() + 1).pow(-1.5) + (b.square() + 1).rsqrt() + a.cosh().pow(d.round())),
      MOVE(return a.expm1() + b.exp2() + a.sigmoid().log() + b.square().log1p() + a.exp().log10()),
      MOVE(return a.sin() * b.cos() + a.atan() + (0.3 * b.tanh()).tan() + a.sinh()),
      MOVE(return a.erf() + b.erfc() + (a.square() + 0.2).lgamma() + (b.sigmoid() - 2).lgamma()),
      MOVE(return torch::softplus(a, 2) + torch::log_sigmoid(b) + torch::silu(a) +
                  b.sigmoid().logit()),
      MOVE(return torch::logaddexp(a, b) + torch::xlogy(d.relu(), a.square() + 1)),
      MOVE(return a.maximum(b) + a.minimum(d) + b.clamp(-0.3, 0.4) + torch::leaky_relu(a, 0.1)),
      MOVE(return torch::where((a > b) & (d <= a), a, b.square()) + a.masked_fill(d > 0, 3) +
                  b.floor()),
      MOVE(return a * (b >= 0.1).to(f64) + a.detach() * b + b.sign()),
      MOVE(return torch::huber_loss(a, d, at::Reduction::None, 0.5) + torch::mse_loss(a, b) +
                  torch::binary_cross_entropy_with_logits(b, d.sigmoid(), {}, {},
                                                          at::Reduction::Sum)),
      MOVE(return a * b.mean(0) + b.sum(1, true) + a.mean() + a.norm(2, 1, true)),
      MOVE(return a.logsumexp(0) + b.logsumexp({1}, true) + a.amax(0) +
                  std::get<0>(b.min(1, true))),
      MOVE(return a.cumsum(0) + b.tanh().cumprod(1) + a.logcumsumexp(1) + b.prod(1, true)),
      MOVE(return a.softmax(0) + b.log_softmax(1)),
      MOVE(return a.mm(b.t().mm(d)) + d.mv(a[0]).unsqueeze(1) + a[0].dot(b[1])),
      MOVE(return torch::addmm(b, a, d.t().mm(d), 0.5, 0.1) +
                  torch::einsum("ij,ik,lk->lj", {a, b, d})),
      MOVE(return a.mm(torch::linalg_cholesky(positive_matrix(b)))),
      MOVE(return torch::linalg_solve_triangular(positive_matrix(b).triu(), a.t(), true).t()),
      MOVE(return torch::linalg_solve_triangular(positive_matrix(b).tril(), a, false, false)),
      MOVE(return a.mm(positive_matrix(b).inverse()) + positive_matrix(a).logdet()),
      MOVE(const Tensor m = positive_matrix(b).roll(1, 0);  // which needs its pivots
           return torch::linalg_solve(m, a.t()).t() + torch::linalg_solve(m, d[0]) +
                  torch::linalg_solve(m, b, false) + m.det().atan() + m.trace()),
      MOVE(const Tensor l = torch::linalg_cholesky(positive_matrix(b));
           return a.t().cholesky_solve(l).t() + d.mm(l.cholesky_inverse())),
      MOVE(return a.mm(torch::linalg_matrix_exp(b.t().mm(d) / a.size(0)))),
      MOVE(return torch::special_log_ndtr(25 * b) / 100 + (0.9 * a.tanh()).atanh()),
      // These have no rule, and so are calls.
      MOVE(return std::get<0>((a + d).sort(0)) + b.asinh() + a.var()),
      // Views and indexing.
      MOVE(return a.t().reshape(a.sizes()) + b.flip(0) + a.roll(1, 1) + b[1].expand_as(a)),
      MOVE(return a.index({some_rows(d)}) + b.index_select(0, some_rows(-d)).tril(1)),
      MOVE(return a.gather(0, d.argsort(0, false)) + b.masked_select(d > d.median()).sum()),
      MOVE(return torch::cat({a.slice(0, 1), d.slice(0, 0, 1)}) + torch::stack({a, b}, 2).sum(2)),
      MOVE(return torch::constant_pad_nd(a, {1, -1}, 2) + b[0].repeat({b.size(0), 1}) +
                  a.diagonal().sum()),
      MOVE(return a.index_add(0, some_rows(d), b, 0.5) + d.scatter_add(0, d.argsort(0, false), a)),
      // Writes in place, also into tensors that began as constants, and through views.
      MOVE(const Tensor c = d.clone(); const Tensor row = c[1];
           c.select(1, 0).copy_(a.select(1, 1)); return c + row),
      MOVE(const Tensor c = torch::zeros_like(a);
           for (int t = 1; t < a.size(0); ++t) c[t] = 0.5 * c[t - 1].clone().tanh() + a[t];
           return c),
      MOVE(const Tensor c = a.clone(); c.t()[0].fill_(2);
           c.slice(0, 1).add_(b.slice(0, 0, -1)).mul_(d[0]); return c.exp_()),
      MOVE(const Tensor c = d.clone(); const Tensor before = c + a;
           c.index_put_({some_rows(d)}, b, true); c[0].zero_(); return c * before),
      MOVE(const Tensor c = a.clone(); c.index_put_({d > 0}, b.index({d > 0}));
           return c.unsqueeze_(0)[0]),
};
#undef MOVE

}  // namespace

TEST_CASE("The tape of a random program matches autograd", "[trace]") {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): tests repeat
  for (std::size_t trial = 0; trial < 200; ++trial) {
    const std::int64_t rows = std::array{2, 5, 13, 31}[random() % 4];
    const std::int64_t columns = std::array{2, 3, 4}[random() % 3];
    const Tensor data = randn({rows, columns});
    std::vector<std::array<std::size_t, 3>> lines;
    lines.reserve(6);
    for (std::size_t k = 0; k < 1 + trial % 6; ++k)
      lines.push_back(
          {k == 0 ? trial % moves.size() : random() % moves.size(), k + 1, random() % (k + 1)});
    const auto program = [&](const Tensor& x) {
      std::vector<Tensor> made{x.view({2, rows, columns})[0], x.view({2, rows, columns})[1]};
      Tensor total = x[0];
      for (const auto& [move, first, second] : lines) {
        const Tensor next = moves[move](made[first], made[second], data);
        made.push_back(2 * (next / 2).atan());
        total = total + (made.back() * data).sum();
      }
      return total;
    };
    CAPTURE(trial);
    CHECK(replay_error(program, 2 * rows * columns) < 1e-10);
  }
}

TEST_CASE("Work beside a loop's own chain runs along the whole series", "[trace]") {
  const Tensor y = randn({200});
  const Program garch = [&](const Tensor& x) {
    Tensor variance = x[1].exp();
    Tensor total = torch::zeros({}, f64);
    for (const Tensor& now : y.unbind()) {
      total = total + variance.log() + (now - x[0]).square() / variance;
      variance = 0.1 + x[2].sigmoid() * (now - x[0]).square() + x[3].sigmoid() * variance;
    }
    return total;
  };
  CHECK(replay_error(garch, 4) < 1e-10);
  const Recording recording(garch, 4);
  CHECK(std::ranges::count(fused::Schedule(recording.tape, recording.results).steps,
                           detail::Operation::log, &loops::Step::operation) < 4);
}

TEST_CASE("A filter's small solves need no call, and a stiff exponential is right", "[trace]") {
  const Tensor y = randn({30, 2});
  const Program filter = [&](const Tensor& x) {
    const Tensor noise = positive_matrix(x.slice(0, 0, 4).view({2, 2}));
    const Tensor rates = 20 * x.slice(0, 4).exp().diag().mm(values({-1, 1, 1, -1}).view({2, 2}));
    Tensor mean = torch::zeros({2}, f64);
    Tensor spread = torch::linalg_matrix_exp(rates);
    Tensor total = torch::zeros({}, f64);
    for (const Tensor& now : y.unbind()) {
      const Tensor all = spread + noise;
      const Tensor pull = torch::linalg_solve(all, now - mean);
      total = total + all.logdet() + pull.dot(now - mean);
      mean = mean + spread.mv(pull);
      spread = spread - spread.mm(all.inverse()).mm(spread) + torch::eye(2, f64);
    }
    return total;
  };
  CHECK(replay_error(filter, 6) < 1e-10);
  const Recording recording(filter, 6);
  CHECK(fused::Schedule(recording.tape, recording.results).calls.empty());
}

TEST_CASE("A large product stays with LibTorch", "[trace]") {
  const Program square = [](const Tensor& x) {
    return x.view({40, 40}).mm(x.view({40, 40})).sin().sum();
  };
  CHECK(replay_error(square, 1600) < 1e-10);
  const Recording recording(square, 1600);
  CHECK(fused::Schedule(recording.tape, recording.results).calls.size() == 2);
}

TEST_CASE("A branch is kept as a test, and a number that leaves its tensor is refused", "[trace]") {
  const Recording recording(
      [](const Tensor& x) { return (x[0] < 10).item<bool>() ? x[0].square() : x[0].exp(); }, 1);
  CHECK(gap(recording.at(values({3})), values({0, 9, 6})) < 1e-14);
  CHECK(number(recording.at(values({11}))[0]) == 1);
  const auto refuses = [](const Program& program, const char* why) {
    CHECK_THROWS_WITH(Recording(program, 3), ContainsSubstring(why));
  };
  refuses([](const Tensor& x) { return x.sum() * x[0].item<double>(); }, "out of its tensor");
  refuses([](const Tensor& x) { return (x * torch::rand({3})).sum(); }, "random");
  refuses([](const Tensor& x) { return x.nonzero().sum() * x.sum(); }, "nonzero");
}

}  // namespace gvi::test
