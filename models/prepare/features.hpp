#pragma once

#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "gvi/models/model.hpp"
#include "gvi/nn/bypass.hpp"
#include "prepare/extent.hpp"

/// What a network is given in place of a table's encoded inputs. docs/tables.md has the rules.
namespace gvi::detail {

using Json = nlohmann::ordered_json;

/// The words of Settings::features.
struct Treatments {
  explicit Treatments(const Settings& settings);

  bool clip = false;
  bool missing = false;
  bool dates = false;
  bool levels = false;
  bool linear = false;
  bool whiten = false;
  std::int64_t bins = 0;
  bool as_format_2 = false;  // see Dataset::rules
};

/// Features that come from one column in one way, and share a learned scale.
struct FeatureGroup {
  enum class Kind : std::uint8_t {
    values,   ///< The inputs themselves.
    clipped,  ///< The same, and then clipped softly.
    bins,     ///< How far the input is through each bin, whose edges are the `numbers`.
    cycles,   ///< The input's sine and cosine, with each of the `numbers` as the period.
    means,    ///< The inputs times the `numbers`, a matrix with a row for each.
    levels,   ///< Whether a numbered category is each of the `numbers`.
    lookup,   ///< A numbered category's row of the `numbers`, after a first row for none.
    bounded,  ///< The input, held between the two `numbers`.
  };

  Kind kind = Kind::values;
  std::int64_t column = 0;  // among the encoding's input columns
  std::vector<std::int64_t> inputs;
  std::vector<double> numbers = {};
  // A feature is then (value - shift) / scale.
  std::vector<double> shift = {};
  std::vector<double> scale = {};
  double variance = 0;          // summed over the features, on the training rows
  std::int64_t categories = 0;  // of a numbered column
  /// For `means` and `lookup`: the `numbers` as learned without each training fold. No file keeps
  /// them.
  std::vector<std::vector<double>> out_of_fold = {};

  std::int64_t width() const;
  /// Where there is a linear path, the hidden units read only some kinds, and it reads others.
  bool feeds_units() const { return kind != Kind::bounded; }
  bool feeds_path() const { return kind != Kind::clipped && kind != Kind::bins; }
  /// Before the shift and scale.
  Tensor raw(const Tensor& x, const std::vector<double>& with) const;
  Tensor finished(const Tensor& values) const;
};

class Features {
 public:
  Features() = default;
  /// Each column's inputs, scaled and no more.
  Features(const Encoding& encoding, const Scaling& scaling);
  /// `x` and `y` are unscaled, and `extent` is that of `x`.
  static Features learn(const Encoding& encoding, const Tensor& x, const Tensor& y,
                        const Scaling& scaling, const Extent& extent, const Treatments& treatments);

  /// Checks all that it reads.
  static Features from_json(const nlohmann::ordered_json& json, const Encoding& encoding);
  nlohmann::ordered_json to_json(bool with_folds = false) const;

  bool empty() const { return groups.empty(); }
  std::int64_t width() const;
  /// How a network with a linear path divides them. Those that only one side reads are at the ends.
  BypassOptions path() const;
  /// For each feature, the number of its group.
  std::vector<std::int64_t> group_numbers() const;

  /// The features of unscaled rows. With an `extent`, its median stands in for each wild value. For
  /// the training rows from `first_row` on, no row's own target goes into its features.
  Tensor of(const Tensor& x, torch::ScalarType dtype, const Extent* extent = nullptr,
            std::optional<std::int64_t> first_row = {}) const;

  std::vector<FeatureGroup> groups;
};

/// The fold of each of `count` training rows, from `first`.
Tensor feature_folds(std::int64_t first, std::int64_t count);
constexpr std::int64_t feature_fold_count = 5;

}  // namespace gvi::detail
