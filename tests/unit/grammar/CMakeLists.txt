quoll_test(grammar SOURCES grammar_test.cc LIBRARIES quoll_chat)
