find_package(Boost 1.74 CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)

quoll_library(server
  SOURCES choices.cc fields.cc generation_api.cc http.cc model_api.cc replies.cc requests.cc
          sampling_fields.cc constraint_fields.cc server.cc
          socket.cc
          access.cc listener.cc operation_api.cc tls.cc
          anthropic_api.cc chat_request.cc chat_turn.cc responses_api.cc responses_request.cc
  PUBLIC quoll_engine
  PRIVATE Boost::headers OpenSSL::SSL spdlog::spdlog)
target_compile_definitions(quoll_server PRIVATE QUOLL_VERSION="${PROJECT_VERSION}")
