#pragma once

#include <string>
#include <string_view>

namespace hopcast::tools {

// page.html, with its style, Chart.js and this folder's scripts within it. They draw the page from `json`.
std::string page_html(std::string_view json, std::string_view command_line, std::string_view printed);

}  // namespace hopcast::tools
