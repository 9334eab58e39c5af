#include <unistd.h>

#include <fstream>

#include "program.hpp"

namespace {

namespace fs = std::filesystem;

static_assert(std::same_as<gvi::Notice, std::function<void(const std::string&)>>);

void use_encoding(const fs::path& file, const gvi::ReadOptions& read,
                  const gvi::EncodingOptions& columns) {
  gvi::TableReader reader(file, read, {"side"});
  const gvi::Table table = reader.next(10).value();  // NOLINT(bugprone-unchecked-optional-access)
  expect(table.source() == file.string() && table.rows() == 10 && table.names().size() == 3);
  expect(table.has_header() && table.line(0) == 2);
  expect(table.kept_names()[0] == "side" && table.kept(0, 0) == "left");

  const gvi::Notice notice = [](const std::string&) {};
  gvi::Encoding encoding;
  encoding = gvi::Encoding::from_json(gvi::Encoding::learn(table, columns, notice).to_json());
  const auto [rows, width, values] = encoding.inputs(table, notice);
  expect(gvi::Matrix{rows, width, values}.values == encoding.inputs(table, {}).values);
  expect(encoding.targets(table).columns == 1 && encoding.input_names().size() == 3);
  expect(encoding.target_names()[0] == "y" && encoding.classes().empty());
  expect(gvi::Encoding::numeric(2, 1, 3).classes().size() == 3);
  using Task = gvi::EncodingOptions::Task;
  expect(Task::automatic != Task::regression && Task::automatic != Task::classification);
}

void use_model(const gvi::Model& model, const gvi::Table& table, const fs::path& path) {
  model.save(path);
  const gvi::Model loaded = gvi::Model::load(path);
  expect(loaded.describe() == model.describe() && loaded.settings().loss == "gamma:1.25");
  expect(loaded.history().size() == 300 && loaded.network(0)->size() == 3);
  const Tensor x = torch::tensor(loaded.encoding().inputs(table).values, torch::kFloat64);
  expect(loaded.predict(x.view({table.rows(), -1}), {})
             .mean()
             .equal(loaded.predict(table, {}, {}).mean()));
  expect(loaded.targets(table).size(0) == table.rows() && loaded.discounted_rows().size() == 1);
  const auto [line, weight] = loaded.discounted_rows()[0];
  expect(gvi::DiscountedRow{line, weight}.line == 9);
}

}  // namespace

void use_tables() {
  const fs::path folder = fs::temp_directory_path() / c10::str("gvi-released-", getpid());
  fs::create_directories(folder);
  std::string text = "x,side,y\n";
  for (int i = 0; i < 200; ++i) {
    text += c10::str(i % 20, i % 3 == 0 ? ",left," : ",right,", i == 7 ? 90 : i % 20 + i % 7, "\n");
  }
  const fs::path file = folder / "table.csv";
  std::ofstream(file) << text;
  const gvi::ReadOptions read{",", ".", "utf-8", "dmy", true, 0};
  const gvi::EncodingOptions columns{
      {"y"}, {}, {"side"}, "impute", gvi::EncodingOptions::Task::automatic};
  use_encoding(file, read, columns);

  gvi::Settings settings{
      "bnn", {4},    2,   100,          "rbf",    "auto", std::nullopt, "gamma:1.25", 1,
      false, {"kl"}, {1}, "gaussian:1", "auto",   1,      false,        "auto",       "auto",
      0,     300,    0,   0.01,         "cosine", 0,      "auto",       true};
  std::string log;
  const gvi::RunOptions run{[&](const std::string& notice) { log += notice; },
                            [](double) { return true; },
                            folder / "checkpoint",
                            30,
                            true,
                            nullptr,
                            "cpu",
                            1,
                            gvi::Cluster{}};
  const gvi::Table table = gvi::read_table(file, read);
  const gvi::Model model = gvi::Model::fit(file, read, columns, settings, run);
  expect(log.find("read 200 rows") != std::string::npos);
  use_model(model, gvi::Table::from_text(text, read), folder / "model.gvi");
  try {
    gvi::Model::fit(table, {}, settings,
                    {.on_progress = [](double) { return false; }, .prior_from = &model});
    expect(false);
  } catch (const gvi::Stopped&) {
    settings.epochs = 2;
  }

  const gvi::Data data{gvi::normal({30, 1}), gvi::normal({30})};
  expect(gvi::Model::fit(data, settings, {}).encoding().input_names().size() == 1);
  const gvi::TuneOptions options{settings, {"divergence", "divergence_weight", "ensemble"}};
  const auto [best, ranking] = gvi::tune(table, columns, options, {});
  const auto& [chosen, score, finalist, failure] = ranking.front();
  expect(
      gvi::Tuned{best, {gvi::Candidate{chosen, score, finalist, failure}}}.model.settings().loss ==
      chosen.loss);
  expect(gvi::tune(data, options).ranking.size() == ranking.size());
  fs::remove_all(folder);
}
