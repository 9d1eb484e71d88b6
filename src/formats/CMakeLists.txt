quoll_library(formats
  SOURCES checkpoint.cc codebook_types.cc encoding.cc gguf.cc gguf_types.cc metadata.cc mlx_types.cc
          safetensors.cc stored_matrix.cc tensor.cc
  PUBLIC quoll_base
  PRIVATE nlohmann_json::nlohmann_json)

# The unpackers' short loops run over every weight of a model, and -O2 does not unroll them.
set_source_files_properties(codebook_types.cc gguf_types.cc mlx_types.cc PROPERTIES COMPILE_OPTIONS -O3)
