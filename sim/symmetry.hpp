// Finds the parts of a system that nothing can tell apart, so that one of each kind can stand for the rest.
#pragma once

#include <bit>
#include <cstdint>
#include <deque>
#include <vector>

namespace hopcast::sim {

// A 64-bit hash of everything known about a thing.
using Colour = std::uint64_t;

// The finaliser of splitmix64 (Steele, Lea and Flood, 2014), over both arguments.
constexpr Colour blend(Colour colour, std::uint64_t fact) {
  Colour x = colour * 0x9e3779b97f4a7c15 + fact + 0x632be59bd9b4e019;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// A real number as a fact. The last 12 bits are rounded away, since they depend on the order of summation.
constexpr std::uint64_t fact(double value) { return (std::bit_cast<std::uint64_t>(value) + (1 << 11)) >> 12; }

// An undirected edge.
struct Relation {
  std::uint32_t a = 0;
  std::uint32_t b = 0;
  Colour label = 0;
  // Where the vertices stand for classes: how many such neighbours each member of `a` has in `b`, and the reverse.
  std::uint32_t from_a = 1;
  std::uint32_t from_b = 1;
};

struct Partition {
  std::vector<std::uint32_t> class_of;  // by vertex; classes are numbered in order of their first vertex
  std::vector<std::uint32_t> first;     // by class
  std::vector<std::uint32_t> size;      // by class
};

// The coarsest equitable partition, by colour refinement: two vertices share a class only if they began with one
// colour and have, for each label, equally many neighbours in each class. Fair rates are unique, so flows and
// resources that share a class behave alike.
Partition equitable_partition(std::vector<Colour> colours, const std::deque<Relation>& relations);

// Every vertex in a class of its own.
Partition discrete_partition(std::size_t vertices);

}  // namespace hopcast::sim
