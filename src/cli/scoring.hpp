#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "commands.hpp"
#include "gvi/models/cross_validate.hpp"

/// What the commands that apply a model to a table share. They read it a chunk at a time.
namespace gvi::cli {

using Json = nlohmann::ordered_json;

/// The options of the commands that apply a model to a table.
struct ApplyArguments {
  std::string model;
  std::string data;
  ReadOptions read;
  double level = 0.95;
  std::vector<std::string> keep;
};

void add_apply_options(CLI::App& app, ApplyArguments& arguments);

/// A pipe hides the file that feeds it, so this refuses to replace a table that the model could be
/// reading. One with `own_column` is the command's earlier output.
void check_not_source(const Model& model, const ApplyArguments& arguments,
                      const std::string& output, const std::string& own_column = {});

/// Streams the table through the model, in memory that does not grow with it.
void for_each_chunk(const Model& model, const ApplyArguments& arguments,
                    const std::function<void(const Table&, const Predictive&)>& use);

/// What `gvi evaluate --json` prints.
Json scores_json(const HeldOutScores& scores);

struct Scored {
  Json scores;
  bool are_training_rows;
};

/// `also` sees each chunk that has a target.
using SeeRows = std::function<void(const Predictive&, const Tensor& x, const Tensor& y)>;
Scored score_table(const Model& model, const ApplyArguments& arguments, const SeeRows& also = {});

/// What a reader of the coefficients in Model::describe() should know.
std::string posterior_note(const Json& facts);

/// A mixed model's scales, effects and unusual groups, each under a title. Past `most` effects,
/// only those that are surest to differ from 0 are kept.
std::vector<std::pair<std::string, Json>> group_sections(const Json& facts, std::size_t most);

/// Whether one of Model::describe()'s values is a table, which needs a section of its own.
bool is_table(const std::string& key);

/// A value as a person would write it.
std::string plain_text(const Json& value, int digits = 6);

/// A line for each named value.
std::string aligned(const Json& values);

}  // namespace gvi::cli
