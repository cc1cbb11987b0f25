// The steps that `launch` is compiled for. It is included after each definition of that template.
template void launch(const Fill&, std::size_t, void*);
template void launch(const Move&, std::size_t, void*);
template void launch(const Route&, std::size_t, void*);
template void launch(const Place&, std::size_t, void*);
template void launch(const Pack&, std::size_t, void*);
template void launch(const Unpack&, std::size_t, void*);
template void launch(const Combine&, std::size_t, void*);
