quoll_test(text
  SOURCES chat_template_test.cc tokenizer_test.cc utf8_test.cc
  LIBRARIES quoll_text)
