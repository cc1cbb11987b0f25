// Lets a caller abandon a long computation, as on Ctrl-C.
#pragma once

#include <functional>

namespace hopcast::sim {

// While it lives, long loops on its thread call `check` often. What that throws unwinds the computation. Results never
// depend on it, which is why it is found through the thread and not handed down through every model.
class Watch {
 public:
  explicit Watch(std::function<void()> check);
  Watch(const Watch&) = delete;
  ~Watch();

 private:
  friend void check_in();

  std::function<void()> check_;
  const Watch* outer_;
};

// Calls the checks of this thread's watches, the newest first.
void check_in();

}  // namespace hopcast::sim
