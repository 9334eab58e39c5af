// A formula, with what it learned from the training rows. It stands between a table's encoded
// columns and the rest of a model, which sees only the columns of its design.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "formula/variables.hpp"
#include "gvi/models/settings.hpp"
#include "inference/mixed/rows.hpp"

namespace gvi::detail {

/// A term has no value in some row, as the log of 0 has none.
struct UndefinedTerm : std::invalid_argument {
  UndefinedTerm(std::int64_t row, const std::string& term);
  /// Throws the same fault, but by its line in the table whose rows were counted.
  [[noreturn]] void refuse_in(const Table& table) const;

  std::int64_t row;
  std::string term;
};

class Formula {
 public:
  /// Settles the columns. Call learn() next.
  Formula(const Table& table, const EncodingOptions& columns, const Settings& settings,
          const OnMessage& tell);
  /// Settles the design, from the encoded inputs of the training rows.
  void learn(const Tensor& x);

  /// Checks all that it reads.
  Formula(const nlohmann::ordered_json& json, Encoding columns, const Settings& settings);
  nlohmann::ordered_json to_json() const;

  /// A table's encoded inputs, with a message for each group term that meets new levels.
  Tensor inputs(const Table& table, const OnMessage& tell) const;
  /// From those to the design. A mixed model's has its layout, and any other has no intercept.
  Tensor design(const Tensor& x) const { return build(x, nullptr).values; }
  /// As the likelihood takes them, with NaN where missing.
  Tensor targets(const Table& table, Learned* learning = nullptr) const;
  Tensor learn_targets(const Table& table) { return targets(table, &learned_); }

  /// Whether it needs more than a plain model of its design's columns.
  bool is_mixed() const;
  /// Whether it is one only so that NUTS can sample it under the weak prior.
  bool is_sampled() const { return is_sampled_; }
  const ExpandedFormula& terms() const { return terms_; }
  std::vector<std::string> level_names(std::size_t group) const;

  Encoding encoding;         // of the table
  Encoding design_encoding;  // names the design's columns and the targets
  MixedLayout layout;
  std::vector<std::vector<std::string>> effect_names;  // for each group term

 private:
  struct Design {
    Tensor values;
    std::vector<std::string> names = {};
    MixedLayout layout = {};
    std::vector<std::vector<std::string>> effect_names = {};
  };

  Design build(const Tensor& x, Learned* learning, bool checks = true) const;
  void describe_design(const Design& design);

  ExpandedFormula terms_;
  std::string likelihood_;
  Learned learned_;
  bool is_sampled_ = false;
};

/// The settings, with the model and the likelihood that their formula calls for.
Settings with_formula_defaults(Settings settings);

}  // namespace gvi::detail
