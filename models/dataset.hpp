#pragma once

#include <optional>

#include "gvi/models/model.hpp"

namespace gvi::detail {

/// What a fit needs to know about all the training rows together.
struct Overview {
  std::int64_t rows = 0;
  Scaling inputs;
  Scaling targets;
  Tensor sample;  // unscaled inputs, from which a GP takes its inducing points
};

/// Encoded, unscaled rows that have a target, in float64.
struct Dataset {
  Encoding encoding;
  Tensor x;                            // [rows, inputs]
  Tensor y;                            // [rows, targets]
  Tensor lines;                        // [rows]
  std::optional<Overview> whole = {};  // if these rows are one rank's shard

  std::int64_t rows() const { return x.size(0); }
  bool has_classes() const { return !encoding.classes().empty(); }
  Dataset select(const Tensor& rows) const {
    return {encoding, x.index_select(0, rows), y.index_select(0, rows),
            lines.index_select(0, rows)};
  }
};

Tensor to_tensor(Matrix matrix);
/// Refuses, by line and column, a target that is not a count if the likelihood is for counts.
void check_counts(const Table& table, const Encoding& encoding, const Settings& settings);
Dataset encode_rows(const Table& table, const Encoding& encoding, const OnMessage& tell);
Dataset make_dataset(const Table& table, EncodingOptions columns, const Settings& settings,
                     const RunOptions& run);
Dataset make_dataset(const Data& data, const Settings& settings);

/// This rank's shard of a file.
Dataset make_shard(const std::filesystem::path& file, const ReadOptions& read,
                   const EncodingOptions& columns, const Settings& settings, const RunOptions& run);
/// Every rank's rows, in order.
Tensor gather_rows(const Cluster& cluster, const Tensor& rows);
Overview overview_of(const Dataset& data, const Settings& settings);

}  // namespace gvi::detail
