#include "test.hpp"

namespace gvi::test {
namespace {

/// Runs a script of this folder in an empty one. Exit code 77 means that it could not run here.
void run_script(const std::string& name) {
  if (std::string_view(GVI_COMMAND).empty()) SKIP("the gvi command is not built");
  const Folder folder;
  const std::string command =
      c10::str("cd ", folder / "", " && GVI='" GVI_COMMAND "' MPIRUN='" GVI_MPIRUN "' bash ",
               source("tests/end_to_end/" + name), " >log 2>&1");
  const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
  const std::string log = read_text(folder / "log");
  if (WEXITSTATUS(status) == 77) SKIP(log);
  INFO(log);
  CHECK(status == 0);
}

}  // namespace

TEST_CASE("The command keeps its contract", "[cli][pitfall]") { run_script("command.sh"); }
TEST_CASE("The command misreads nothing and loses nothing", "[cli]") {
  run_script("hard_input.sh");
}
TEST_CASE("The command's output is whole, and harms no input", "[cli]") {
  run_script("safe_output.sh");
}
TEST_CASE("The command weights rows, validates and takes natural gradients", "[cli]") {
  run_script("training.sh");
}
TEST_CASE("The command draws whole functions", "[cli][joint]") { run_script("sample.sh"); }
TEST_CASE("Files of every format version still open", "[cli]") { run_script("fixtures.sh"); }
TEST_CASE("A killed run resumes bit for bit", "[cli]") { run_script("survival.sh"); }
TEST_CASE("MPI ranks fit the one-process model", "[cli][distributed]") {
  run_script("distributed.sh");
}
TEST_CASE("Set-up verifies the micromamba that it downloads", "[setup]") {
  run_script("micromamba.sh");
}
TEST_CASE("Set-up never removes a folder that it did not make", "[setup]") {
  run_script("own_folder.sh");
}
TEST_CASE("The UCI download verifies its files", "[setup]") { run_script("download.sh"); }

}  // namespace gvi::test
