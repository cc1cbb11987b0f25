#include "hopcast/input/replacement.hpp"

#include <csignal>
#include <filesystem>
#include <map>

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hopcast/input/files.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::input {
namespace {

namespace fs = std::filesystem;

using Contents = std::map<std::string, std::string>;

Contents contents_of(const testing::TempFolder& folder) {
  Contents contents;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder.path())) {
    contents[entry.path().lexically_relative(folder.path())] =
        entry.is_regular_file() ? read_file(entry.path(), sim::mebibytes(1)) : "";
  }
  return contents;
}

// The status of a process that does only this.
template <class Work>
int status_after(const Work& work) {
  const pid_t child = fork();
  if (child == 0) {
    try {
      work();
    } catch (const Error&) {
      _exit(2);
    }
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status;
}

TEST_CASE("A file is replaced whole, and a failure leaves nothing behind") {
  const testing::TempFolder folder;
  replace_file(folder.write("job.json", "old and longer"), "new");
  CHECK_THROWS_WITH(replace_file(folder.path() + "/no/job.json", "x"), testing::contains("cannot be written"));
  CHECK_THROWS_WITH(replace_file(folder.path(), "x"), testing::contains("Is a directory"));
  CHECK(contents_of(folder) == Contents{{"job.json", "new"}});
}

TEST_CASE("A replaced file keeps its mode, and a link stays a link") {
  const testing::TempFolder folder;
  const std::string path = folder.write("job.json", "old");
  for (const auto mode : {fs::perms(0600), fs::perms(0775)}) {
    fs::permissions(path, mode);
    replace_file(path, "new");
    CHECK(fs::status(path).permissions() == mode);
  }
  for (const std::string target : {"job.json", "later.json"}) {
    const std::string link = folder.path() + "/to-" + target;
    fs::create_symlink(target, link);
    replace_file(link, "linked");
    CHECK(fs::is_symlink(link));
    CHECK(contents_of(folder)[target] == "linked");
  }
}

TEST_CASE("A signal among several files leaves all the old ones and nothing stray") {
  const testing::TempFolder folder;
  const std::string first = folder.write("t.0.et", "old 0");
  const std::string second = folder.write("t.1.et", "old 1");
  const Contents before = contents_of(folder);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    for (const int written : {1, 2, 3}) {
      CAPTURE(number, written);
      const int status = status_after([&] {
        std::signal(number, SIG_DFL);
        Replacement replacement;
        int count = 0;
        for (const std::string& path : {first, folder.path() + "/new/deep/t.2.et", second}) {
          replacement.add({.path = path, .text = "new", .makes_folder = true});
          if (++count == written) std::raise(number);
        }
        replacement.commit();
      });
      CHECK((WIFSIGNALED(status) && WTERMSIG(status) == number));
      CHECK(contents_of(folder) == before);
    }
  }
}

TEST_CASE("A write that runs out of room leaves the old file") {
  const testing::TempFolder folder;
  const std::string path = folder.write("t.json", "old");
  const int status = status_after([&] {
    const rlimit room = {1000, 1000};
    setrlimit(RLIMIT_FSIZE, &room);
    std::signal(SIGXFSZ, SIG_IGN);
    replace_file(path, std::string(2000, 'x'));
  });
  CHECK((WIFEXITED(status) && WEXITSTATUS(status) == 2));
  CHECK(contents_of(folder) == Contents{{"t.json", "old"}});
}

TEST_CASE("Writing to standard output adds to the log that it goes to") {
  const testing::TempFolder folder;
  const std::string log = folder.write("log", "earlier\n");
  const int status = status_after([&] {
    dup2(open(log.c_str(), O_WRONLY | O_APPEND), STDOUT_FILENO);
    replace_file("/dev/stdout", "later\n");
  });
  CHECK(status == 0);
  CHECK(contents_of(folder) == Contents{{"log", "earlier\nlater\n"}});
}

}  // namespace
}  // namespace hopcast::input
