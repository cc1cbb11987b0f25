#!/bin/sh
# Runs the packed program of this script's name with the packed libraries.
here=$(dirname "$(readlink -f "$0")")
program=$here/libexec/$(basename "$0")
libraries=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

# A folder that was packed without CUDA's libraries takes the toolkit's, or those that pip installs with PyTorch.
if [ ! -e "$here/lib/libnccl.so.2" ]; then
  of_pip=$(python3 -c 'import glob, nvidia; print(*(lib for top in nvidia.__path__ for lib in glob.glob(top + "/*/lib")), sep=":")' 2>/dev/null)
  libraries=$libraries:/usr/local/cuda/lib64${of_pip:+:$of_pip}
fi

# The machine's own C and C++ libraries are used unless they are too old, since its driver and NCCL's plugins expect them.
if LD_LIBRARY_PATH=$libraries ldd "$program" 2>&1 | grep -q "not found"; then
  exec "$here/system/ld.so" --library-path "$here/system:$libraries" "$program" "$@"
fi
LD_LIBRARY_PATH=$libraries exec "$program" "$@"
