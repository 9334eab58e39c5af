#pragma once

#include <optional>

#include "gvi/models/model.hpp"
#include "prepare/features.hpp"

namespace gvi::detail {

/// What a fit needs to know about all the training rows together.
struct Overview {
  std::int64_t rows = 0;
  Scaling inputs = {};
  Scaling targets = {};
  Extent input_extent;
  Extent target_extent;
  Tensor subset;  // unscaled inputs, from which a GP takes its inducing points
  double mean_weight = 1;
  Features features = {};
  Tensor resolution = {};  // [targets]: the usual gap between a target's tied values, or else 0
};

/// Encoded, unscaled rows that have a target, in float64.
struct Dataset {
  Encoding encoding;
  Tensor x;                            // [rows, inputs]
  Tensor y;                            // [rows, targets]
  Tensor lines;                        // [rows]
  std::optional<Overview> whole = {};  // if these rows are one rank's shard
  Tensor groups = {};                  // [rows], for validation, if they were named; so is the next
  Tensor times = {};
  std::string source = {};  // the file that `lines` count in; empty for tensors
  /// A checkpoint of release 0.1 goes on as it began: with no wild input tamed, no scale learned,
  /// no noise remembered and no first fit to counts.
  bool as_first_release = false;
  /// One of format 1 or 2 also keeps its inputs: no category is pooled, and no statistic rounded.
  bool as_format_2 = false;

  Tensor weights = {};  // [rows], all positive, if they were named

  std::int64_t rows() const { return x.size(0); }
  bool has_classes() const { return !encoding.classes().empty(); }
  Dataset select(const Tensor& rows) const;
};

Tensor to_tensor(Matrix matrix);
/// Refuses, by line and column, a target that is not a count if the likelihood is for counts.
void check_counts(const Table& table, const Encoding& encoding, const Settings& settings);
/// `weight` names a column, or is empty.
Dataset encode_rows(const Table& table, const Encoding& encoding, const std::string& weight);
Dataset make_dataset(const Table& table, EncodingOptions columns, const Settings& settings,
                     const RunOptions& run);
Dataset make_dataset(Data data, const Settings& settings, const RunOptions& run);

/// This rank's shard of a file.
Dataset make_shard(const std::filesystem::path& file, const ReadOptions& read,
                   const EncodingOptions& columns, const Settings& settings, const RunOptions& run);

}  // namespace gvi::detail
