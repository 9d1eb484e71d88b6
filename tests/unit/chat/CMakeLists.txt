quoll_test(chat SOURCES chat_template_test.cc reply_parser_test.cc stop_strings_test.cc tool_types_test.cc
  LIBRARIES quoll_chat)
