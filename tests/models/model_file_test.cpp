

#include <future>

#include "file/serialise.hpp"
#include "table/io/archive.hpp"
#include "test.hpp"

#include "property.hpp"

namespace gvi::test {
namespace {

Tensor summary_of(const Model& model, const Tensor& x) {
  const Predictive p = model.predict(x);
  return torch::cat({p.mean(), p.model_variance(), p.noise_variance()}, 1);
}

Model decoded(const std::string& bytes) {
  return detail::model_from_archive(detail::decode_archive(bytes, "model", "m.gvi"), "m.gvi");
}

}  // namespace

TEST_CASE("A loaded model predicts exactly as the fitted one", "[file][pitfall]") {
  Data data = toy(40);
  Settings settings =
      GENERATE(Settings{.model = "linear", .noise = 0.3, .family = "full"},
               Settings{.hidden = {4, 3}, .loss = "gamma:1.5", .family = "low-rank:2"},
               Settings{.hidden = {3}, .loss = "huber", .family = "flow:2", .dtype = "float64"},
               Settings{.model = "dgp",
                        .inducing = 5,
                        .kernel = "matern52",
                        .likelihood = "laplace",
                        .dtype = "float32"},
               Settings{.likelihood = "categorical", .ensemble = 2, .calibrate = true},
               Settings{.hidden = {4, 3}, .activation = "silu"}, Settings{.likelihood = "poisson"});
  settings.epochs = 5;
  if (settings.likelihood == "categorical" || settings.likelihood == "poisson")
    data.y = data.y.abs().round();
  if (settings.model == "linear") data.y = torch::stack({data.y, 10 * data.y}, 1);
  const Model first = Model::fit(data, settings);
  const Model second = Model::fit(data, settings, {.prior_from = &first});
  const Folder folder;
  for (const Model& model : {first, second}) {
    model.save(folder / "m.gvi");
    const Model loaded = Model::load(folder / "m.gvi");
    CHECK(summary_of(loaded, data.x).equal(summary_of(model, data.x)));
    CHECK(loaded.describe() == model.describe());
  }
  if (settings.noise) CHECK(gap(first.predict(data.x).noise_variance(), values({0.09})) < 1e-6);
}

TEST_CASE("Predictions follow the parameters after a step", "[file][pitfall]") {
  const Data data = toy(20);
  const torch::nn::Sequential net = deep_gp(data.x, 1, {.inducing = 4});
  const GaussianLikelihood likelihood;
  const Tensor before = predict(net, likelihood, data.x).mean();
  fit(net, Objective(net, NllLoss(likelihood), KlDivergence(), {.rows = 20}), data, {.epochs = 2});
  const auto fresh = std::dynamic_pointer_cast<torch::nn::SequentialImpl>(net->clone());
  CHECK(predict(net, likelihood, data.x).mean().equal(predict(fresh, likelihood, data.x).mean()));
  CHECK(gap(predict(net, likelihood, data.x).mean(), before) > 0);
}

TEST_CASE("Threads share a loaded model", "[file]") {
  const Model model =
      Model::load(source(std::string("tests/fixtures/v1/") + GENERATE("bnn", "dgp") + ".gvi"));
  const Tensor x = randn({300, std::ssize(model.encoding().input_names())}) + 5;
  std::vector<std::future<Tensor>> results(4);
  for (auto& result : results)
    result = std::async(std::launch::async, [&] { return summary_of(model, x); });
  for (auto& result : results) CHECK(gap(result.get(), summary_of(model, x)) < 1e-9);
}

TEST_CASE("Foreign, newer and inconsistent files get their own errors", "[file]") {
  const std::string bytes = read_text(source("tests/fixtures/v1/bnn.gvi"));
  const auto resealed = [&](const std::string& from, const std::string& to) {
    std::string edited = bytes;
    edited.replace(edited.find(from), from.size(), to);
    detail::seal_archive(edited);
    return edited;
  };
  CHECK(detail::crc32("123456789") == 0xcbf43926U);
  CHECK_THROWS_WITH(Model::load(source("data/diabetes.csv")),
                    ContainsSubstring("is not a gvi model file"));
  CHECK_THROWS_WITH(Model::load(source("tests/fixtures/v1/bnn.checkpoint")),
                    ContainsSubstring("gvi-checkpoint file"));
  CHECK_THROWS_WITH(Model::load("absent.gvi"), ContainsSubstring("cannot open absent.gvi"));
  CHECK_THROWS_WITH(decoded(bytes.substr(0, bytes.size() - 1)),
                    ContainsSubstring("truncated or altered"));
  CHECK_THROWS_WITH(decoded(resealed(R"("version":"1")", R"("version":"9")")),
                    ContainsSubstring("a newer gvi"));
  CHECK_THROWS_WITH(decoded(resealed(R"(\"hidden\":[4])", R"(\"hidden\":[3])")),
                    ContainsSubstring("the architecture needs"));
  CHECK_THROWS_WITH(decoded(resealed(R"(\"epochs\":100)", R"(\"epochs\":1.5)")),
                    ContainsSubstring("\"epochs\" is not a whole number"));
}

TEST_CASE("A missing key takes its default, and an unknown one is passed over", "[file]") {
  const auto edited = [](const std::string& kind, const char* part) {
    const auto path =
        source("tests/fixtures/v1/bnn." + std::string(kind == "model" ? "gvi" : kind));
    detail::Archive archive = detail::read_archive(path, kind);
    detail::Json description = detail::parse_description(archive);
    for (const char* key : {"schedule", "noise", "loss_weight"}) description[part].erase(key);
    description[part]["from_a_later_release"] = 1;
    description.erase("prior_family");
    archive.description = description.dump();
    return detail::encode_archive(archive, kind);
  };
  const Model whole = Model::load(source("tests/fixtures/v1/bnn.gvi"));
  CHECK(decoded(edited("model", "settings")).describe() == whole.describe());

  const Folder folder;
  OutputFile(folder / "c").write(edited("checkpoint", "run")).commit();
  Settings settings = whole.settings();
  const Table table = read_table(source("tests/fixtures/houses.csv"));
  const RunOptions run{.checkpoint = folder / "c", .resume = true};
  settings.schedule = "constant";
  CHECK_THROWS_WITH(Model::fit(table, {}, settings, run),
                    ContainsSubstring("its schedule is \"cosine\""));
  CHECK(gap(Model::fit(table, {}, whole.settings(), run).predict(table).mean(),
            whole.predict(table).mean()) < 1);
}

TEST_CASE("Any cut or changed byte of a model file is refused", "[file][property]") {
  const std::string bytes = read_text(source("tests/fixtures/v1/dgp.gvi"));
  check_seeded([&] {
    const auto at = *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, bytes.size()));
    std::string changed = bytes;
    changed[at] = *rc::gen::distinctFrom(bytes[at]);
    RC_ASSERT_THROWS_AS(decoded(changed), std::invalid_argument);
    RC_ASSERT_THROWS_AS(decoded(bytes.substr(0, at)), std::invalid_argument);
    detail::seal_archive(
        changed);  // with a valid checksum, it loads or is refused, and nothing worse
    try {
      RC_ASSERT(decoded(changed).settings().model == "dgp");
    } catch (const std::invalid_argument& error) {
      RC_ASSERT(std::string(error.what()).starts_with("m.gvi"));
    }
  });
}

TEST_CASE("Resuming refuses other data or settings by name", "[file]") {
  const Folder folder;
  const Data data = toy(30);
  const RunOptions run{.checkpoint = folder / "c", .resume = true};
  const Settings settings{.family = "mean-field", .epochs = 3};
  Model::fit(data, settings, run);
  CHECK_THROWS_WITH(Model::fit(data, {.family = "mean-field", .epochs = 3, .batch_size = 5}, run),
                    ContainsSubstring("its batch-size is auto"));
  CHECK_THROWS_WITH(Model::fit(toy(30), settings, run), ContainsSubstring("its data is"));
}

TEST_CASE("A checkpoint that cannot be written costs a warning, and not the fit", "[file]") {
  const Folder folder;
  const Data data = toy(30);
  fs::create_directory(folder / "gone");
  Heard heard;
  RunOptions run = heard.run();
  run.checkpoint = folder / "gone/c";
  run.checkpoint_seconds = 0;
  run.on_progress = [&](double) {
    fs::remove_all(folder / "gone");
    return true;
  };
  CHECK(Model::fit(data, {.epochs = 5}, run)
            .predict(data.x)
            .mean()
            .equal(Model::fit(data, {.epochs = 5}).predict(data.x).mean()));
  CHECK(std::ranges::count(heard.warnings(), "checkpoint-failed") == 1);
}

TEST_CASE("A table's targets come as the metrics take them", "[file]") {
  const Table table = Table::from_text("x,y\n1,2\n2,4\n3,7\n");
  CHECK(Model::fit(table, {}, {.epochs = 1}).targets(table).equal(values({2, 4, 7}).unsqueeze(1)));
}

}  // namespace gvi::test
