#include "base/simd/normal.hpp"
#include "cpu/fused.hpp"

namespace gvi::test {
namespace {

/// Runs `formula` on symbols and on tensors, for rows of three cells and a parameter of one.
void check_formula(const loops::Loops& loops, const auto& formula) {
  for (const std::int64_t rows : {1, 17, 300}) {
    const Tensor x = torch::randn({3, rows});
    x[0][0] = 0;  // a kink
    const Tensor parameter = torch::full({1}, 0.7);
    detail::Tape tape;
    const Symbol input = tape.input(3);
    const Symbol value = formula(input, tape.parameter(parameter)).sum(-1);
    auto compiled = fused::Formula::compile(tape, value, {input});
    const Tensor gradient = torch::full({3 * rows + 1}, 9.0);
    gradient[-1] = 0;
    compiled.bind(input, x.data_ptr<float>(), gradient.data_ptr<float>(), {rows});
    compiled.bind(tape.parameters()[0], gradient.data_ptr<float>() + 3 * rows);
    const double total = loops.run_program(compiled.program(), rows, 0.5);

    const std::vector<Tensor> wide{x.to(f64).requires_grad_(), parameter.to(f64).requires_grad_()};
    const Tensor expected = 0.5 * formula(wide[0].t(), wide[1]).sum();
    CHECK_THAT(total, WithinRel(number(expected), 1e-5) || WithinAbs(number(expected), 1e-5));
    CHECK(gradient.to(f64).allclose(flat_gradient(expected, wide), 1e-5, 1e-5));
  }
}

}  // namespace

TEST_CASE("Each operation on symbols has a tensor's value and gradient", "[cpu]") {
  const loops::Loops& loops = EACH_INSTRUCTION_SET();
  check_formula(loops, [](const auto& x, const auto& p) { return (2 - x) * (x / 3 + p) - x + x; });
  check_formula(loops, [](const auto& x, const auto& p) { return exp(x * p) / (1 + x.square()); });
  check_formula(loops, [](const auto& x, const auto& p) { return expm1(-x) * log1p(abs(x) * p); });
  check_formula(loops, [](const auto& x, const auto& p) { return sqrt(softplus(x) + p).log(); });
  check_formula(loops,
                [](const auto& x, const auto& p) { return (x + 0.1).relu().clamp_max(1) * p; });
  check_formula(loops,
                [](const auto& x, const auto& p) { return (30 * x).log_softmax(-1) * p / 30; });
  check_formula(loops, [](const auto& x, const auto& p) {
    return x.narrow(-1, 1, 2).maximum(p) * x.sum(-1, true);
  });
  check_formula(loops, [](const auto& x, const auto& p) { return atan(3 * x) + tanh(x * p); });
  check_formula(loops, [](const auto& x, const auto& p) {
    return (tanh(x + 500) + sigmoid(x - 500) + x) * p;
  });
  check_formula(loops, [](const auto& x, const auto& p) { return x.narrow(-1, -1, 1) * p; });
  check_formula(loops, [](const auto& x, const auto& p) { return erfc(x * p).log() + erf(x); });
  check_formula(loops,
                [](const auto& x, const auto& p) { return sigmoid(40 * x) / 40 * sign(x) * p; });
  check_formula(loops, [](const auto& x, const auto& p) {
    return abs(x).pow(1.5) + pow(x.clamp(-1, 2), 5) * p.pow(-2) + x.lt(0.5).type_as(x) * x.detach();
  });
}

TEST_CASE("A tabulated function, and a total over the rows, have their gradients", "[cpu]") {
  const loops::Loops& loops = EACH_INSTRUCTION_SET();
  const Tensor x = torch::linspace(-3, 4, 101);
  detail::Tape tape;
  const Symbol input = tape.input(1);
  const Symbol sine = tape.tabulated("sin", input, -3, 4, [](const Tensor& t) { return t.sin(); });
  const Symbol value = sine * detail::apply(detail::Operation::total, input.square()) / 400;
  auto compiled = fused::Formula::compile(tape, value, {input});
  const Tensor gradient = torch::empty_like(x);
  compiled.bind(input, x.data_ptr<float>(), gradient.data_ptr<float>());
  const Tensor wide = x.to(f64).requires_grad_();
  const Tensor expected = wide.sin().sum() * wide.square().sum() / 400;
  CHECK_THAT(loops.run_program(compiled.program(), 101, 1), WithinRel(number(expected), 1e-5));
  CHECK(gap(gradient, flat_gradient(expected, {wide})) < 1e-5);
}

TEST_CASE("A formula outside its domain is not finite, and an undefined symbol spreads", "[cpu]") {
  const loops::Loops& loops = EACH_INSTRUCTION_SET();
  for (const float x : {0.0F, -1.0F, NAN, INFINITY}) {
    detail::Tape tape;
    const Symbol input = tape.input(1);
    auto compiled = fused::Formula::compile(tape, input.relu().log(), {});
    compiled.bind(input, &x, nullptr);
    CHECK_FALSE(std::isfinite(loops.run_program(compiled.program(), 1, 1)));
    CHECK_FALSE((input + Symbol().exp()).sum(-1).defined());
  }
}

TEST_CASE("A formula overflows as a tensor does", "[cpu]") {
  const loops::Loops& loops = EACH_INSTRUCTION_SET();
  const float x = 100;
  for (const auto function : {&Symbol::exp, &Symbol::expm1}) {
    detail::Tape tape;
    const Symbol input = tape.input(1);
    auto compiled = fused::Formula::compile(tape, (input.*function)().log1p(), {});
    compiled.bind(input, &x, nullptr);
    CHECK(std::isinf(loops.run_program(compiled.program(), 1, 1)));
  }
}

TEST_CASE("Adam's loops take LibTorch's steps", "[cpu]") {
  const loops::Loops& loops = EACH_INSTRUCTION_SET();
  const auto dtype = GENERATE(f32, f64);
  const Tensor theirs = torch::randn({37}, dtype).requires_grad_();
  const Tensor ours = theirs.detach().clone();
  const Tensor first = torch::zeros_like(ours);
  const Tensor second = torch::zeros_like(ours);
  torch::optim::Adam reference({theirs}, 0.05);
  for (int step = 1; step <= 30; ++step) {
    reference.zero_grad();
    theirs.pow(4).sum().backward();
    reference.step();
    const Tensor gradient = 4 * ours.pow(3);
    const double correction = std::sqrt(1 - std::pow(0.999, step));
    const loops::AdamUpdate update{0.05 * correction / (1 - std::pow(0.9, step)), 1e-8 * correction,
                                   0.9, 0.999};
    const auto run = [&]<class T>(auto loop, T /*type*/) {
      loop(update, 37, ours.data_ptr<T>(), gradient.data_ptr<T>(), first.data_ptr<T>(),
           second.data_ptr<T>());
    };
    dtype == f32 ? run(loops.adam, 0.0F) : run(loops.adam_float64, 0.0);
  }
  CHECK(gap(ours, theirs) < (dtype == f32 ? 1e-4 : 1e-12));
}

TEST_CASE("The natural-gradient loop follows its rule", "[cpu]") {
  const loops::Loops& loops = EACH_INSTRUCTION_SET();
  // The mean, the log variance, their gradients, the two running means and the stiffness.
  const Tensor all = torch::randn({7, 37}) * torch::logspace(-3, 1, 37);
  all[1].normal_(-4, 3);
  all[5].square_();
  all[6].uniform_(0.01, 1);
  const std::vector<Tensor> was = all.to(f64).unbind();
  const auto at = [&](int k) { return all[k].data_ptr<float>(); };
  loops.natural({.rate = 0.1F,
                 .pace = 0.02F,
                 .momentum_share = 0.5F,
                 .square_share = 0.1F,
                 .stiffness_factor = 0.5F},
                {37, at(0), at(1), at(2), at(3), at(4), at(5), at(6)});

  const Tensor momentum = 0.9 * was[4] + 0.1 * was[2];
  const Tensor reach = (10 * (was[1] / 2).exp()).clamp_min(1);
  const Tensor slope = 4 * was[3] / was[6];
  const Tensor square = 0.9 * was[5] + 0.1 * slope.square();
  const Tensor expected = torch::stack(
      {was[0] - 0.1 * (10 * was[1].exp() * momentum / (0.25 * was[6])).clamp(-reach, reach),
       was[1] - slope * (0.05 / square.sqrt()).clamp_max(0.02), was[2], was[3], momentum, square,
       was[6]});
  CHECK(number(((all - expected).abs() / (1e-2 + expected.abs())).max()) < 1e-4);
}

TEST_CASE("Every instruction set gives the same draws", "[cpu][random]") {
  const loops::Loops& loops = EACH_INSTRUCTION_SET();
  const Tensor expected = torch::empty({101});
  loops::normal(3, expected.data_ptr<float>(), 101);
  const Tensor draws = torch::full({140}, 9.0);
  loops::normal(3, draws.data_ptr<float>(), 101, loops.set);
  CHECK(gap(draws.slice(0, 0, 101), expected) < 1e-5);
  CHECK(draws.slice(0, 101).eq(9).all().item<bool>());
  loops::normal(3, draws.data_ptr<float>(), 37, loops.set, /*start=*/64);
  CHECK(gap(draws.slice(0, 0, 37), expected.slice(0, 64)) < 1e-5);
}

}  // namespace gvi::test
