find_package(Boost 1.74 CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)

include("${PROJECT_SOURCE_DIR}/cmake/web_page.cmake")
quoll_embed_page("${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cc")

quoll_library(server
  SOURCES access.cc http.cc listener.cc page.cc routes.cc server.cc socket.cc tls.cc
          chat_request.cc constraint_fields.cc fields.cc media_parts.cc replies.cc requests.cc
          responses_request.cc sampling_fields.cc
          anthropic_api.cc chat_turn.cc choices.cc embedding_api.cc generation_api.cc responses_api.cc text_api.cc
          models_api.cc operation_api.cc status_api.cc
          models/downloads.cc models/events.cc models/facts.cc models/loader.cc models/pool.cc models/sharing.cc
          "${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cc"
  PUBLIC quoll_engine quoll_hub
  PRIVATE Boost::headers OpenSSL::SSL spdlog::spdlog)
target_compile_definitions(quoll_server PRIVATE QUOLL_VERSION="${PROJECT_VERSION}")
# Otherwise Boost 1.74 uses std::result_of, which libc++ leaves out of C++20.
target_compile_definitions(quoll_server PRIVATE BOOST_ASIO_HAS_STD_INVOKE_RESULT=1)
